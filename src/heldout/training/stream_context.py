"""A run's own RNG state and CUDA stream, which isolate the runs of one process."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import torch

from heldout.core.rng import make_rng


@cache
def _get_stream(device: torch.device, number: int) -> torch.cuda.Stream:
    # Graphs on one stream share a cuBLAS workspace, and PyTorch's pool of streams is small.
    return torch.cuda.Stream(device)


class StreamContext:
    def __init__(self, device: torch.device, number: int = 0) -> None:
        self.device = device
        self.deterministic = True
        self._cpu_state = torch.get_rng_state()
        self.stream = _get_stream(device, number) if device.type == "cuda" else None
        if self.stream:
            self._cuda_generator = torch.cuda.default_generators[self.stream.device_index]
            self._cuda_state = self._cuda_generator.clone_state()

    def seed(self, seed: int, purpose: str, epoch: int = 0) -> None:
        """Seed the generators of initializers and dropout from `(seed, purpose, epoch)`."""
        number = int(make_rng(seed, purpose, epoch).integers(2**63))
        torch.default_generator.manual_seed(number)
        if self.stream:
            self._cuda_generator.manual_seed(number)
        elif self.device.type == "mps":
            torch.mps.manual_seed(number)

    def recover(self) -> None:
        """A failed capture leaves the CUDA generator's state marked as capturing."""
        if self.stream:
            self._cuda_state = self._cuda_generator.clone_state()
            self._cuda_generator.graphsafe_set_state(self._cuda_state)

    def allow_nondeterminism(self) -> None:
        self.deterministic = False
        torch.set_deterministic_debug_mode("default")

    @contextmanager
    def active(self) -> Iterator[None]:
        with ExitStack() as undo:
            undo.callback(torch.set_rng_state, torch.get_rng_state())
            torch.set_rng_state(self._cpu_state)
            if self.stream:
                cuda = self._cuda_generator
                undo.enter_context(torch.cuda.stream(self.stream))
                undo.callback(cuda.graphsafe_set_state, cuda.graphsafe_get_state())
                cuda.graphsafe_set_state(self._cuda_state)
                # Unlike use_deterministic_algorithms, this does not import the compiler.
                set_mode = torch.set_deterministic_debug_mode
                undo.callback(set_mode, torch.get_deterministic_debug_mode())
                set_mode("error" if self.deterministic else "default")
            yield
            self._cpu_state = torch.get_rng_state()
