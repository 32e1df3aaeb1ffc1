"""Training several runs in one process, with results written to the run cache."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from heldout.core.console import throttle
from heldout.core.errors import UserError
from heldout.data.dataset import DevData
from heldout.inference.hardware import use_deterministic_mode
from heldout.training.fit import OutOfMemory, advance, run_training_steps
from heldout.training.result import EpochMetrics, Failure
from heldout.training.run import Run
from heldout.training.runtime import RuntimeConfig
from heldout.training.stream_context import StreamContext

MAX_RUNS_PER_GPU = 16
"""At most; each needs a stream of its own, and PyTorch has 32."""

_SECONDS_BETWEEN_EVENTS = 0.5

Job = tuple[str, Run]
"""A run, with its key."""

Event = tuple[str, list[EpochMetrics] | Failure | None]
"""A key, and that run's history so far, its failure, or None once its result is stored."""

Emit = Callable[[Event], None]


def train_all(
    jobs: Sequence[Job], data: DevData, runtime: RuntimeConfig, emit: Emit, concurrency: int
) -> None:
    """Train `concurrency` jobs at a time, and halve that number whenever memory runs out."""
    waiting = list(jobs)
    with use_deterministic_mode(runtime.device, runtime.threads):
        while waiting:
            batch, waiting = dict(waiting[:concurrency]), waiting[concurrency:]
            for key, payload in _train_interleaved(batch, data, runtime, emit):
                if payload and payload.out_of_memory and len(batch) > 1:
                    waiting.insert(0, (key, batch[key]))
                    concurrency = len(batch) // 2
                else:
                    emit((key, payload))


def _train_interleaved(
    runs: dict[str, Run], data: DevData, runtime: RuntimeConfig, emit: Emit
) -> Iterator[tuple[str, Failure | None]]:
    """Take a step of each run in turn, so that their CUDA streams overlap. Yield each outcome."""
    active = {}
    for index, (key, run) in enumerate(runs.items()):
        context = StreamContext(runtime.device, index)
        on_epoch = throttle(partial(_emit_history, emit, key), _SECONDS_BETWEEN_EVENTS)
        active[key] = context, run_training_steps(run, data, runtime, context, on_epoch)
    while active:
        for key, (context, steps) in list(active.items()):
            failure = None
            try:
                with context.active():
                    while (result := advance(steps)) is None and len(active) == 1:
                        pass
                if result is None:
                    continue
            except UserError as error:
                failure = Failure(str(error), isinstance(error, OutOfMemory))
            except OSError:
                raise
            except Exception as error:  # a user's model can raise anything
                failure = Failure(f"{type(error).__name__}: {error}")
            del active[key]
            yield key, failure


def _emit_history(emit: Emit, key: str, history: list[EpochMetrics]) -> None:
    emit((key, history))
