"""Copying the journal into MLflow, idempotently."""

import json
from dataclasses import asdict, replace
from functools import cached_property
from typing import TYPE_CHECKING

from filelock import FileLock

from heldout.core import paths, records
from heldout.core.errors import UserError
from heldout.core.files import hash_values
from heldout.tracking import journal
from heldout.tracking.artifacts import get_local_directory, upload_artifact
from heldout.tracking.descriptions import describe_run
from heldout.tracking.journal import Entry
from heldout.tracking.location import describe_error
from heldout.tracking.run_names import name_runs
from heldout.tracking.store import open_experiment
from heldout.tracking.tracker import import_stage_runs

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

_ID, _VERSION, _EPOCHS, _FILES, _NAME = (
    f"heldout.{name}" for name in ("id", "version", "epochs", "uploads", "name")
)


class MlflowSync:
    def __init__(self) -> None:
        self._entries: dict[str, Entry] = {}
        self._synced: dict[str, int] = {}
        """The modification time of each finished entry that MLflow has in full."""
        self._run_ids: dict[str, str] = {}
        self._names: dict[str, str] = {}

    @cached_property
    def connection(self) -> tuple["MlflowClient", str]:
        """The client and the experiment id."""
        return open_experiment()

    def has_changes(self) -> bool:
        return bool(self._list_changes())

    def update(self) -> int:
        """Copy each changed entry, and return how many runs were written.

        Raises UserError after all else is written if an artifact could not be uploaded.
        """
        journal.get_directory().mkdir(parents=True, exist_ok=True)
        with FileLock(paths.get_state_directory() / "mirror.lock"):
            client, _ = self.connection
            changes = self._list_changes()
            entries = [
                entry.mark_if_abandoned() for entry in map(journal.read_entry, changes) if entry
            ]
            self._synced |= {
                key: changes[key] for key in changes.keys() - {e.record.id for e in entries}
            }
            if not entries:
                return 0
            self._entries |= {entry.record.id: entry for entry in entries}
            runs = self._search_runs(min(entry.started for entry in entries))
            self._run_ids |= {key: run.info.run_id for key, run in runs.items()}
            # A run that another refers to needs its MLflow id first.
            entries.sort(key=lambda e: (bool(e.record.parent or e.record.training), e.started))
            written, failures = 0, []
            for entry in entries:
                key = entry.record.id
                runs[key] = runs.get(key) or self._get_run(entry)
                written += self._write_metrics(entry, runs[key])
            self._rename_runs()
            for entry in entries:
                key = entry.record.id
                failures += (failed := self._upload_artifacts(client, entry, runs[key]))
                if not failed and entry.record.status != "RUNNING":
                    self._synced[key] = changes[key]
            if failures:
                raise UserError(
                    f"{len(failures)} artifacts were not uploaded, such as {failures[0]}"
                )
            return written

    def _list_changes(self) -> dict[str, int]:
        times = {f.stem: f.stat().st_mtime_ns for f in journal.get_directory().glob("[!.]*.json")}
        return {key: time for key, time in times.items() if self._synced.get(key) != time}

    def _search_runs(self, start: int) -> dict[str, "Run"]:
        """Return our runs by record id, including deleted ones, so that they stay deleted."""
        from mlflow.entities import ViewType

        client, experiment = self.connection
        # The first pass reads all: a rebuilt journal has other start times than the store.
        recent = f"attributes.start_time >= {start}" if self._run_ids else ""
        runs: dict[str, Run] = {}
        token = None
        while True:
            page = client.search_runs([experiment], recent, ViewType.ALL, page_token=token)
            runs |= {run.data.tags[_ID]: run for run in page if _ID in run.data.tags}
            self._names |= {key: run.data.tags.get(_NAME, "") for key, run in runs.items()}
            if not (token := page.token):
                return runs

    def _get_run(self, entry: Entry) -> "Run":
        (client, experiment), record = self.connection, entry.record
        if record.id in self._run_ids:
            return client.get_run(self._run_ids[record.id])
        tags = {_ID: record.id, _NAME: record.name, **entry.origin}
        tags |= {"dvc.stage": record.tags["dvc.stage"]} if "dvc.stage" in record.tags else {}
        run = client.create_run(experiment, entry.started, tags, record.name)
        self._run_ids[record.id], self._names[record.id] = run.info.run_id, record.name
        return run

    def _write_metrics(self, entry: Entry, run: "Run") -> bool:
        from mlflow.entities import Metric, Param, RunTag

        (client, _), record, run_id = self.connection, entry.record, run.info.run_id
        version = hash_values(asdict(replace(entry, artifacts={})))
        if run.info.lifecycle_stage != "active" or run.data.tags.get(_VERSION) == version:
            return False
        # With fixed timestamps, a point that is logged again is the same point.
        start, logged = run.info.start_time, int(run.data.tags.get(_EPOCHS, 0))
        by_step = list(enumerate(record.history, start=1))[logged:]
        metrics = [Metric(k, v, start + step, step) for step, at in by_step for k, v in at.items()]
        metrics += [
            Metric(k, v, entry.updated, 0)
            for k, v in record.metrics.items()
            if run.data.metrics.get(k) != v
        ]
        params = [Param(*item) for item in record.params.items() if item[0] not in run.data.params]
        tags = [
            RunTag(k, v)
            for k, v in self._make_tags(entry, run).items()
            if run.data.tags.get(k) != v
        ]
        client.log_batch(run_id, metrics, params, tags)
        if record.status != "RUNNING":
            client.set_terminated(run_id, record.status, entry.updated)
        elif run.info.status != "RUNNING":
            client.update_run(run_id, "RUNNING")
        # These go last, so that an interrupted pass is repeated.
        markers = {_VERSION: version, _EPOCHS: str(max(logged, len(record.history)))}
        client.log_batch(run_id, tags=[RunTag(*marker) for marker in markers.items()])
        return True

    def _make_tags(self, entry: Entry, run: "Run") -> dict[str, str]:
        (client, _), record = self.connection, entry.record
        tags, training = dict(record.tags), self._run_ids.get(record.training or "", "")
        if parent := self._run_ids.get(record.parent or ""):
            tags["mlflow.parentRunId"] = parent
        if training:
            tags["heldout.training_run"] = training
        if training and (trained := client.get_run(training)).info.lifecycle_stage == "active":
            verdict, run_id = trained.data.tags.get("verdict", ""), run.info.run_id
            link = describe_run(trained, verdict, "Its test evaluation", run_id)
            for name, value in ({"heldout.test_run": run_id} | link).items():
                client.set_tag(training, name, value)
        return tags | describe_run(run, tags.get("verdict", ""), "Its training", training)

    def _rename_runs(self) -> None:
        client, _ = self.connection
        for key, name in name_runs(self._entries).items():
            if key in self._run_ids and self._names.get(key) != name:
                run = client.get_run(self._run_ids[key])
                # A name that the user has typed stays.
                generated = run.data.tags.get(_NAME) or self._entries[key].record.name
                is_generated = generated in (
                    run.info.run_name,
                    run.info.run_name.partition(" (")[0],
                )
                if run.info.lifecycle_stage == "active" and is_generated:
                    client.update_run(run.info.run_id, name=name)
                    client.set_tag(run.info.run_id, _NAME, name)
                self._names[key] = name

    @staticmethod
    def _upload_artifacts(client: "MlflowClient", entry: Entry, run: "Run") -> list[str]:
        """Upload the files that changed, and return a description of each failure."""
        if run.info.lifecycle_stage != "active" or not entry.artifacts:
            return []
        directory, failures = get_local_directory(run), []
        is_lost = directory is not None and not directory.exists()
        before = {} if is_lost else json.loads(run.data.tags.get(_FILES, "{}"))
        uploaded = dict(before)
        for name, digest in entry.artifacts.items():
            try:
                if uploaded.get(name) != digest[:8]:
                    upload_artifact(client, run, name, digest)
                    uploaded[name] = digest[:8]
            except Exception as error:  # each artifact store has exceptions of its own
                failures.append(f"{name}: {describe_error(error)}")
        if uploaded != before:
            client.set_tag(run.info.run_id, _FILES, json.dumps(uploaded))
        return failures


def sync_mlflow() -> tuple[MlflowSync, int]:
    """Update the journal from the workspace and MLflow from the journal; count the runs written."""
    if not paths.PIPELINE.exists():
        raise UserError(f"{paths.PIPELINE} is missing. Run this in a project; see heldout init.")
    records.merge_copies()
    import_stage_runs(sorted(paths.STAGE_RUNS.glob("[!.]*.json")))
    sync = MlflowSync()
    try:
        return sync, sync.update()
    except Exception as error:  # each backend has exceptions of its own
        raise UserError(
            f"MLflow is not fully written ({describe_error(error)}). Nothing is lost: fix that, "
            "and run heldout sync."
        ) from None
