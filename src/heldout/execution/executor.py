"""`execute(runs)`: training with parallelism, caching, resumption and tracking."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from heldout.config.params import Params
from heldout.core.console import format_count, print_status, show_progress
from heldout.core.errors import UserError
from heldout.core.files import flatten_keys, hash_values
from heldout.data.dataset import DevData
from heldout.execution import run_records
from heldout.execution.local_backend import Backend, LocalBackend
from heldout.execution.worker import Event
from heldout.inference import hardware
from heldout.models.network import Network
from heldout.tracking.journal import Record
from heldout.tracking.tracker import Tracker
from heldout.training.result import Failure, Result
from heldout.training.run import Run
from heldout.training.runtime import RuntimeConfig
from heldout.training.trainer import build_trained_network

_LINEAR_COST = 0.08
"""The time of a linear model's epoch, as a fraction of the default CNN's."""


def _estimate_cost(run: Run, data: DevData) -> float:
    view_count = len(run.rows(data)[0]) * (run.augment.copies + 1)
    return view_count * run.train.max_epochs * (_LINEAR_COST if run.model.name == "linear" else 1)


class Executor:
    def __init__(
        self,
        title: str,
        data: DevData,
        backend: Backend,
        tracker: Tracker | None = None,
        parent: str | None = None,
    ) -> None:
        """`parent` is the id of the record that the runs nest under."""
        assert backend.runtime.cache, "results come back through the store"
        self.runtime = backend.runtime
        self._cache = backend.runtime.cache
        self._title, self._data, self._backend = title, data, backend
        self._tracker, self._parent = tracker, parent
        self._seen: set[str] = set()

    @classmethod
    def from_params(
        cls,
        title: str,
        params: Params,
        base: Run,
        data: DevData,
        runtime: RuntimeConfig,
        tracker: Tracker | None = None,
    ) -> Self:
        """Return an executor of single-threaded runs on the backend that `params.cluster` names."""
        runtime = replace(runtime, threads=1)
        backend: Backend
        if params.cluster.address:
            from heldout.execution.ray_backend import RayBackend

            backend = RayBackend(params.cluster.address, params.train, runtime)
        else:
            devices = hardware.find_devices(params.train.device)
            backend = LocalBackend(runtime, devices, params.cluster.workers)
        if tracker is None:
            return cls(title, data, backend)
        options = params.studies.get(title) or {}
        parent = tracker.make_id(hash_values(backend.runtime.key(base, data), options))
        record = run_records.make_record(parent, tracker.stage, base, data, None)
        logged = {name: str(value) for name, value in flatten_keys(options, title).items()}
        tracker.log(replace(record, params=record.params | logged))
        return cls(tracker.stage, data, backend, tracker, parent)

    @property
    def runs(self) -> int:
        """The number of distinct runs requested so far."""
        return len(self._seen)

    def __call__(self, runs: Sequence[Run], data: DevData | None = None) -> list[Result]:
        """Return the result of each run. If any fails, the others finish before this raises."""
        outcomes = self.attempt(runs, data)
        if failures := [outcome for outcome in outcomes if isinstance(outcome, Failure)]:
            raise UserError(f"{len(failures)} of {len(runs)} runs failed. {failures[0].reason}")
        return [outcome for outcome in outcomes if isinstance(outcome, Result)]

    def attempt(self, runs: Sequence[Run], data: DevData | None = None) -> list[Result | Failure]:
        """Return the result or failure of each run, on the study's data or on `data`."""
        data = self._data if data is None else data
        keys = [self.runtime.key(run, data) for run in runs]
        self._seen.update(keys)
        records = {
            key: run_records.make_record(self._record_id(key), name, run, data, self._parent)
            for key, run, name in zip(keys, runs, run_records.name_runs(runs), strict=True)
        }
        outcomes: dict[str, Result | Failure] = {}

        def collect(key: str) -> None:
            if result := self._cache.load(key):
                outcomes[key] = replace(result, weights={})
                self._log(run_records.with_result(records[key], result))

        for key in records:
            collect(key)
        jobs = {key: run for key, run in zip(keys, runs, strict=True) if key not in outcomes}
        if not jobs:
            return [outcomes[key] for key in keys]

        print_status(
            f"{self._title}: {format_count(len(jobs), 'run')} to train, {len(outcomes)} reused."
        )
        costs = {key: _estimate_cost(run, data) for key, run in jobs.items()}
        models = (run.model for run in jobs.values() if run.model.name != "linear")
        # Rows and epochs do not say how long another architecture takes.
        has_one_model = len({(m.name, m.width, m.depth, m.tune) for m in models}) <= 1
        done = dict.fromkeys(jobs, 0.0)
        has_fixed_length = all(
            run.stop_at is None and 3 * (run.train.patience or math.inf) >= run.train.max_epochs
            for run in jobs.values()
        )
        with show_progress(self._title, sum(costs.values())) as update:

            def handle(event: Event) -> None:
                key, payload = event
                fraction = (
                    len(payload) / jobs[key].train.max_epochs if isinstance(payload, list) else 1
                )
                done[key] = costs[key] * fraction
                if payload is None:
                    collect(key)
                elif isinstance(payload, Failure):
                    outcomes[key] = payload
                    self._log(
                        replace(records[key], status="FAILED", tags={"error": payload.reason})
                    )
                else:
                    self._log(run_records.with_history(records[key], payload))
                is_length_known = has_fixed_length or 3 * len(outcomes) > len(records) > 4
                update(
                    sum(done.values()),
                    f"{len(outcomes)} of {len(records)} runs done",
                    is_length_known and has_one_model,
                )

            # The longest go first, so that no worker is left alone with one at the end.
            self._backend.train(sorted(jobs.items(), key=lambda job: -costs[job[0]]), data, handle)
        return [outcomes[key] for key in keys]

    def network(self, run: Run, data: DevData | None = None) -> Network:
        """Return the trained network of a run."""
        data = self._data if data is None else data
        stored = self._cache.load(self([run], data)[0].key)
        assert stored
        return build_trained_network(run, data, self.runtime, stored)

    def _record_id(self, key: str) -> str:
        # A run that a later study reuses is logged again, so the earlier study keeps its child.
        return hash_values(self._parent, key)

    def _log(self, record: Record) -> None:
        if self._tracker:
            self._tracker.log(record)
