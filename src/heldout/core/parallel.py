"""Thread pools and process pools, on `concurrent.futures`."""

import multiprocessing
import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)
from contextlib import contextmanager
from typing import Any

import psutil
from joblib import cpu_count
from joblib.externals import loky

from heldout.core.allocator import keep_freed_memory
from heldout.core.errors import UserError
from heldout.core.processes import exit_with_parent

CAN_FORK = sys.platform == "linux"
_MIN_FILES_FOR_WORKERS = 32


def get_context(fork: bool = True) -> Any:
    """Return fork, which skips imports, where it is safe; else loky, which skips `__main__`."""
    return (
        multiprocessing.get_context("fork")
        if fork and CAN_FORK
        else loky.backend.get_context("loky")
    )


@contextmanager
def open_process_pool(
    worker_count: int, context: Any, remedy: str, *initializers: Callable[[], None]
) -> Iterator[Executor]:
    """Yield a pool whose workers end with this process. `remedy` is advice for a killed one."""
    start = {"initializer": _initialize_worker, "initargs": (os.getpid(), *initializers)}
    if context.get_start_method() == "fork":
        pool: Any = ProcessPoolExecutor(worker_count, context, **start)  # type: ignore[call-overload]
    else:
        pool = loky.ProcessPoolExecutor(worker_count, context=context, **start)
    other_children = set(multiprocessing.active_children())
    try:
        yield pool
    except BrokenExecutor:
        raise UserError(f"A worker process was killed (out of memory?). {remedy}") from None
    except BaseException:
        # The pool does not know a worker whose start was interrupted.
        for process in set(multiprocessing.active_children()) - other_children:
            process.kill()
        raise
    finally:
        pool.shutdown()


def map_ahead[Item, Result](
    pool: Executor, work: Callable[[Item], Result], items: Iterable[Item], depth: int
) -> Iterator[Result]:
    """Yield `work(item)` in order, with at most `depth` results computed in advance."""
    pending: deque[Future[Result]] = deque()
    for item in items:
        pending.append(pool.submit(work, item))
        if len(pending) > depth:
            yield pending.popleft().result()
    yield from (future.result() for future in pending)


def map_threads[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Map a function that releases the GIL over `items`, on every core."""
    keep_freed_memory()
    with ThreadPoolExecutor(cpu_count()) as pool:
        yield from map_ahead(pool, work, items, 4 * cpu_count())


def map_batches[Result](
    work: Callable[[Sequence[str]], Result], files: Sequence[str], bytes_per_file: int
) -> Iterator[Result]:
    """Map a function that holds the GIL over batches of files, on every core."""
    if len(files) < _MIN_FILES_FOR_WORKERS:
        yield from (work([file]) for file in files)
        return
    keep_freed_memory()
    size = max(1, min(len(files) // (16 * cpu_count()), (1 << 22) // bytes_per_file, 1024))
    batches = (files[start : start + size] for start in range(0, len(files), size))
    with open_process_pool(cpu_count(), get_context(), "Shrink the largest images.") as pool:
        yield from map_ahead(pool, work, batches, 2 * cpu_count())


def _initialize_worker(parent: int, *initializers: Callable[[], None]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # only the parent reports an interruption
    exit_with_parent(psutil.Process(parent))
    for initialize in initializers:
        initialize()
