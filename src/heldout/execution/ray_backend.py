"""Spreading runs over a Ray cluster whose nodes share no files."""

import logging
import os
import socket
import sys
import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from heldout.config.model import TrainParams
from heldout.core.errors import UserError
from heldout.core.files import hash_values, list_files, write_bytes
from heldout.data.dataset import DevData
from heldout.execution.worker import MAX_RUNS_PER_GPU, Emit, Event, Job, train_all
from heldout.models.custom import list_custom_files
from heldout.training.result import Failure
from heldout.training.run_cache import RunCache
from heldout.training.runtime import RuntimeConfig

_ATTEMPTS = 4
_CONNECT_SECONDS = 10

Files = dict[str, bytes]


class RayBackend:
    def __init__(self, address: str, params: TrainParams, runtime: RuntimeConfig) -> None:
        self._ray = ray = _connect(address)
        self._params = params
        nodes = [node for node in ray.nodes() if node["Alive"]]
        has_gpus = any(node["Resources"].get("GPU") for node in nodes)
        self._gpus = int(has_gpus and params.device != "cpu")
        needs = {"num_cpus": 1, "num_gpus": self._gpus}
        self._remote = ray.remote(_train_remotely).options(max_retries=0, **needs)

        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        probes = [
            ray.remote(_hash_numerics)
            .options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True),
                **needs,
            )
            .remote(params)
            for node in nodes
            if node["Resources"].get("GPU" if self._gpus else "CPU")
        ]
        # Nodes like this machine give its keys, so their runs and its own stand in for each other.
        kinds = sorted(set(ray.get(probes)))
        self.runtime = replace(runtime, foreign_numerics="+".join(kinds))
        self._shared: dict[str, Any] = {}

    def train(self, jobs: Sequence[Job], data: DevData, emit: Emit) -> None:
        ray, cache = self._ray, self.runtime.cache
        assert cache
        if data.digest not in self._shared:  # Ray copies an object to each node once
            self._shared[data.digest] = ray.put(data.in_memory())
        spread = -(-len(jobs) // max(1, int(ray.cluster_resources().get("GPU", 1))))
        size = min(MAX_RUNS_PER_GPU, spread) if self._gpus else 1
        waiting = deque((jobs[start : start + size], 1) for start in range(0, len(jobs), size))
        live: dict[Any, tuple[Sequence[Job], int]] = {}
        while waiting or live:
            while waiting:
                task, attempt = waiting.popleft()
                inputs = (self._shared[data.digest], self._params, self.runtime.foreign_numerics)
                live[self._remote.remote(task, *inputs, _collect_files(task, cache))] = (
                    task,
                    attempt,
                )
            stream = ray.wait(list(live))[0][0]
            try:
                event, stored = ray.get(next(stream))
            except StopIteration:
                del live[stream]
            except ray.exceptions.RayError as error:
                task, attempt = live.pop(stream)
                unfinished = [job for job in task if not cache.path(job[0], "result").exists()]
                if unfinished and attempt < _ATTEMPTS:
                    waiting.append((unfinished, attempt + 1))
                else:
                    for key, _ in unfinished:
                        emit((key, Failure(f"Ray lost it {attempt} times: {error!r:.80}")))
            else:
                if stored:
                    write_bytes(cache.path(event[0], "result"), stored)
                emit(event)


def _connect(address: str) -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise UserError("cluster.address needs Ray: install heldout's extra, ray.") from None
    if ray.is_initialized():
        return ray
    is_reachable = False
    try:
        if ":" in address:  # Ray itself would keep trying for minutes
            host, _, port = address.rpartition("/")[2].rpartition(":")
            socket.create_connection((host, int(port)), _CONNECT_SECONDS).close()
            is_reachable = True
        # The nodes run this very code, whatever they have installed.
        code = {"py_modules": [sys.modules["heldout"]], "excludes": ["__pycache__"]}
        ray.init(address, runtime_env=code, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        if is_reachable:
            raise UserError(_explain_failure(address, error)) from None
        raise UserError(
            f"cluster.address: no Ray cluster answers at {address} ({error}). Start one, or set "
            "the address to null."
        ) from None
    return ray


def _explain_failure(address: str, error: Exception) -> str:
    reason = " ".join(str(error).split())[:400]
    if "version mismatch" in reason.lower():
        return (
            f"cluster.address: the cluster at {address} runs another Ray or Python. Install the "
            f"same versions here. {reason}"
        )
    return (
        f"cluster.address: could not join the Ray cluster at {address} ({reason}). This machine "
        f"must be one of its nodes, with the same token: run ray start --address={address} here."
    )


def _collect_files(task: Sequence[Job], cache: RunCache) -> Files:
    """Return the user's model files and the initial weights that these jobs need."""
    own = {
        file
        for _, run in task
        for path in list_custom_files(run.model)
        for file in list_files(path)
    }
    if any(file.is_absolute() or ".." in file.parts for file in own):
        raise UserError("model.files: on a cluster, it must be a relative path in the project.")
    starts = {cache.path(run.start.key, "result") for _, run in task if run.start}
    files = {str(file): file.read_bytes() for file in own}
    return files | {f".store/{file.name}": file.read_bytes() for file in starts}


def _hash_numerics(params: TrainParams) -> str:
    return hash_values(RuntimeConfig.from_params(params, threads=1).numerics())


def _train_remotely(
    task: Sequence[Job], data: DevData, params: TrainParams, numerics: str, files: Files
) -> Iterator[tuple[Event, bytes | None]]:
    """Train in a temporary directory on a node, yielding each event and any result file."""
    with (
        tempfile.TemporaryDirectory() as directory,
        chdir(directory),
        ThreadPoolExecutor(1) as thread,
    ):
        for name, content in files.items():
            write_bytes(Path(name), content)
        cache = RunCache(Path(".store"))
        runtime = replace(
            RuntimeConfig.from_params(params, threads=1), cache=cache, foreign_numerics=numerics
        )
        events: SimpleQueue[Event | None] = SimpleQueue()
        work = thread.submit(train_all, task, data, runtime, events.put, len(task))
        work.add_done_callback(lambda _: events.put(None))
        for key, payload in iter(events.get, None):
            yield (
                (key, payload),
                cache.path(key, "result").read_bytes() if payload is None else None,
            )
        work.result()
