"""Replaying the training step as a CUDA graph, once it has been shown to equal the eager step."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from heldout.core.console import print_status
from heldout.inference.tensors import Tensors
from heldout.training.result import restore, snapshot
from heldout.training.stream_context import StreamContext

Batch = tuple[Tensor, ...]
Step = Callable[..., None]
Capture = Callable[[Step, Batch, StreamContext], Step]


def capture_graph(step: Step, example: Batch, context: StreamContext) -> Step:
    static = [tensor.clone() for tensor in example]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=context.stream):
        step(*static)

    def replay(*batch: Tensor) -> None:
        for into, tensor in zip(static, batch, strict=True):
            into.copy_(tensor)
        graph.replay()

    return replay


def select_step_function(
    step: Step,
    state: Tensors,
    batches: Sequence[Batch],
    context: StreamContext,
    capture: Capture = capture_graph,
) -> Step:
    """The captured step if it gives the same bits on these batches, else the eager one.

    `state` holds every tensor that the step changes, and is left as it was found.
    """
    start = snapshot(state)

    def outcome(candidate: Step) -> Tensors:
        restore(state, start)
        context.seed(0, "trial")
        for batch in batches:
            candidate(*batch)
        return snapshot(state)

    try:
        expected = outcome(step)  # doubles as the warm-up that capture needs
        replay = capture(step, batches[0], context)
        if all(torch.equal(tensor, expected[name]) for name, tensor in outcome(replay).items()):
            return replay
        problem = "its replayed step differs from the eager one"
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        context.recover()
        problem = "its step cannot be captured as a graph"
        if "deterministic" in str(error):
            context.allow_nondeterminism()
            problem = "it has no deterministic kernel, so its weights may differ from run to run"
    finally:
        restore(state, start)
    print_status(f"This model trains eagerly: {problem}.")
    return step
