"""The training loop."""

from collections.abc import Callable, Generator
from dataclasses import replace
from itertools import islice

import numpy as np
import torch

from heldout.core.errors import OUT_OF_MEMORY, UserError
from heldout.data.dataset import DevData
from heldout.inference.hardware import use_deterministic_mode
from heldout.training.cuda_graph import Step, select_step_function
from heldout.training.probe import solve_probe
from heldout.training.progress import Checkpointer, Progress
from heldout.training.resolution import resolve_resolution
from heldout.training.result import EpochMetrics, Result, restore
from heldout.training.run import Run
from heldout.training.runtime import RuntimeConfig
from heldout.training.stream_context import StreamContext
from heldout.training.trainer import Trainer

EpochCallback = Callable[[list[EpochMetrics]], None]
"""Receives the history after each epoch."""

Training = Generator[None, None, Result]

_TRIAL_STEP_COUNT = 3


class OutOfMemory(UserError):
    pass


def fit(
    run: Run,
    data: DevData,
    runtime: RuntimeConfig | None = None,
    on_epoch: EpochCallback | None = None,
) -> Result:
    """Train `run` on `data`. With `runtime.cache`, reuse a finished run or resume a partial one."""
    runtime = runtime or RuntimeConfig()
    context = StreamContext(runtime.device)
    with use_deterministic_mode(runtime.device, runtime.threads), context.active():
        steps = run_training_steps(run, data, runtime, context, on_epoch)
        while (result := advance(steps)) is None:
            pass
    return result


def advance(steps: Training) -> Result | None:
    """Take one step. Return the result after the last step, and None before it."""
    try:
        next(steps)
    except StopIteration as finished:
        result: Result = finished.value
        return result
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or "allocate" in str(error):
            raise OutOfMemory(OUT_OF_MEMORY) from None
        raise
    except ValueError as error:
        if "more than 1 value per channel" in str(error):
            raise UserError(
                "train.batch_size: this model's BatchNorm needs at least 2 rows per step. Raise it."
            ) from None
        raise
    return None


def run_training_steps(
    run: Run,
    data: DevData,
    runtime: RuntimeConfig,
    context: StreamContext,
    on_epoch: EpochCallback | None,
) -> Training:
    """Train `run`, yielding after each step so that one thread can drive several streams."""
    key = runtime.key(run, data)
    if runtime.cache and (finished := runtime.cache.load(key)):
        return finished

    run = resolve_resolution(run, data, runtime)
    result = solve_probe(key, run, data, runtime) if run.solves_head else None
    if result and on_epoch:
        on_epoch(result.history)
    if not result or not (run.is_solved or run.is_fitted(result.best.train.error)):
        result = yield from _run_epochs(key, run, data, runtime, context, on_epoch, result)
    if runtime.cache:
        runtime.cache.save(result)
    return result


def _run_epochs(
    key: str,
    run: Run,
    data: DevData,
    runtime: RuntimeConfig,
    context: StreamContext,
    on_epoch: EpochCallback | None,
    probe: Result | None,
) -> Training:
    initial = probe
    if probe and "head.landmarks" in probe.weights:
        # Once features drift away from a kernel's landmarks, its outputs and gradients vanish.
        initial = solve_probe(key, run.but({"model.head": "linear"}), data, runtime)
    trainer, progress = Trainer(run, data, runtime, context, initial), Progress(run.train)
    network = trainer.network
    if probe:  # epoch 0, which a later epoch must beat
        rank = trainer.compute_rank(probe.val_outputs)
        progress.record_epoch(probe.best, rank, probe.val_outputs, {})
        progress.trace += list(probe.trace)
    checkpointer = Checkpointer(runtime, key, progress, trainer.get_state())
    checkpointer.resume()
    step: Step = trainer.step
    if runtime.device.type == "cuda":
        network.train()
        trial = list(islice(trainer.iterate_batches(0), _TRIAL_STEP_COUNT))
        step = select_step_function(step, trainer.get_state(), trial, context)

    for epoch in range(progress.next_epoch, run.train.max_epochs + 1):
        network.train()
        context.seed(run.seed, "dropout", epoch)
        for batch in trainer.iterate_batches(epoch - 1):
            step(*batch)
            yield
        metrics, val_outputs = trainer.evaluate(epoch, progress.trace)
        rank = trainer.compute_rank(val_outputs)
        progress.record_epoch(metrics, rank, val_outputs, network.get_mutable_state())
        is_last = run.is_fitted(metrics.train.error) or progress.should_stop()
        if not is_last:
            checkpointer.save_if_due()
        if on_epoch:
            on_epoch(progress.history)
        if is_last:
            break

    if probe and progress.best_index == 0:
        return replace(probe, history=progress.history, trace=np.array(progress.trace))
    restore(network.get_mutable_state(), progress.best_weights)
    return Result(
        key=key,
        best=trainer.complete_metrics(progress.history[progress.best_index]),
        history=progress.history,
        parameters=sum(parameter.numel() for parameter in network.parameters()),
        val_outputs=progress.best_outputs,
        trace=np.array(progress.trace),
        weights={name: tensor.cpu() for name, tensor in progress.best_weights.items()},
        resolution=run.model.fixed_resolution,
        solved_head=initial.solved_head if initial else None,
    )
