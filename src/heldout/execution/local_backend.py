"""Running jobs on this machine: one process for each core, or for each GPU."""

import tempfile
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, wait
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import torch

from heldout.core.errors import UserError
from heldout.core.parallel import get_context, open_process_pool
from heldout.data.dataset import DevData
from heldout.execution.worker import MAX_RUNS_PER_GPU, Emit, Job, train_all
from heldout.inference import hardware
from heldout.training.runtime import RuntimeConfig

_BYTES_PER_WORKER = 700 << 20
_worker: dict[str, Any] = {}
"""In a worker process, the arguments of `train_all` that all its jobs share."""


class Backend(Protocol):
    runtime: RuntimeConfig

    def train(self, jobs: Sequence[Job], data: DevData, emit: Emit) -> None:
        """Write each job's result to the run cache, or emit its failure."""


class LocalBackend:
    def __init__(
        self, runtime: RuntimeConfig, devices: Sequence[str], workers: int | None = None
    ) -> None:
        self.runtime = runtime
        if runtime.device.type == "cpu":
            limit = max(1, hardware.get_free_memory() // _BYTES_PER_WORKER)
            devices = ["cpu"] * (workers or min(hardware.count_cores(), limit))
        self._devices = devices[:workers]
        self._concurrency = MAX_RUNS_PER_GPU if runtime.device.type == "cuda" else 1

    def train(self, jobs: Sequence[Job], data: DevData, emit: Emit) -> None:
        if (worker_count := min(len(self._devices), len(jobs))) == 1:
            train_all(jobs, data, self.runtime, emit, self._concurrency)
            return
        size = min(self._concurrency, -(-len(jobs) // worker_count))
        context = get_context(fork=self.runtime.device.type == "cpu")
        if context.get_start_method() == "fork" and not _can_fork_autograd():
            context = get_context(fork=False)
        events, devices = context.SimpleQueue(), context.SimpleQueue()
        for device in self._devices[:worker_count]:
            devices.put(device)
        with tempfile.TemporaryDirectory(prefix="heldout-") as directory:
            source: DevData | Path = data
            if context.get_start_method() != "fork":  # pickling would copy every image
                source = _locate_or_save(data, Path(directory))
            initialize = partial(_initialize_worker, source, self.runtime, devices, events)
            remedy = f"Run it again, or reduce cluster.workers, now {worker_count}."
            with open_process_pool(worker_count, context, remedy, initialize) as pool:
                pending = {
                    pool.submit(_train_jobs, jobs[at : at + size])
                    for at in range(0, len(jobs), size)
                }
                while pending:
                    finished, pending = wait(pending, 0.02, FIRST_EXCEPTION)
                    for future in finished:
                        future.result()
                    while not events.empty():
                        emit(events.get())


def _can_fork_autograd() -> bool:
    """Return whether a forked child can train. It cannot once autograd has device threads."""
    with open_process_pool(1, get_context(), "Run it again.") as pool:
        return pool.submit(_run_backward).exception() is None


def _run_backward() -> None:
    torch.ones(1, requires_grad=True).backward()


def _locate_or_save(data: DevData, directory: Path) -> Path:
    """Return the directory that `data` was loaded from, or else save it in `directory`."""
    if file := getattr(data.images, "filename", None):
        with suppress(UserError):
            if DevData.load(Path(file).parent).digest == data.digest:
                return Path(file).parent
    data.save(directory)
    return directory


def _initialize_worker(
    source: DevData | Path, runtime: RuntimeConfig, devices: Any, events: Any
) -> None:
    torch.set_num_threads(1)
    data = DevData.load(source) if isinstance(source, Path) else source
    _worker.update(
        data=data, runtime=replace(runtime, device=torch.device(devices.get())), emit=events.put
    )


def _train_jobs(jobs: Sequence[Job]) -> None:
    train_all(jobs, **_worker, concurrency=len(jobs))
