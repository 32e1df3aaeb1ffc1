"""A run's history, early stopping and checkpoints."""

import time
from dataclasses import asdict, dataclass, field

import numpy as np
import torch

from heldout.config.model import TrainingConfig
from heldout.inference.tensors import Tensors
from heldout.metrics.tasks import Values
from heldout.training.result import EpochMetrics, add_prefix, restore, snapshot, strip_prefix
from heldout.training.runtime import RuntimeConfig

_MAX_CHECKPOINT_TIME_FRACTION = 0.01


@dataclass
class Progress:
    """The metrics of each epoch, and the weights and validation outputs of the best one."""

    config: TrainingConfig
    history: list[EpochMetrics] = field(default_factory=list)
    trace: list[Values] = field(default_factory=list)
    best_index: int = 0
    best_rank: list[float] = field(default_factory=lambda: [np.inf])
    best_weights: Tensors = field(default_factory=dict)
    best_outputs: Values = field(default_factory=lambda: np.empty(0))

    def record_epoch(
        self, metrics: EpochMetrics, rank: list[float], val_outputs: Values, weights: Tensors
    ) -> None:
        """Append an epoch, which is the best if `rank` is the lowest or `patience` is None."""
        self.history.append(metrics)
        if self.config.patience is None or rank < self.best_rank:
            self.best_index, self.best_rank = len(self.history) - 1, rank
            self.best_outputs, self.best_weights = val_outputs, snapshot(weights)

    @property
    def next_epoch(self) -> int:
        return self.history[-1].epoch + 1 if self.history else 1

    def should_stop(self) -> bool:
        is_stalled = len(self.history) - 1 - self.best_index >= (self.config.patience or np.inf)
        return is_stalled or self.history[-1].epoch == self.config.max_epochs


class Checkpointer:
    """Saves and restores `progress` and the live tensors in `state`, if there is a run cache."""

    def __init__(self, runtime: RuntimeConfig, key: str, progress: Progress, state: Tensors):
        self._cache, self._interval = runtime.cache, runtime.checkpoint_seconds
        self._key, self._progress, self._state = key, progress, state
        self._due_time = time.monotonic() + self._interval

    def resume(self) -> None:
        if self._cache and (checkpoint := self._cache.read(self._key, "checkpoint")):
            (fields, tensors), progress = checkpoint, self._progress
            progress.history = list(map(EpochMetrics.from_json, fields["history"]))
            progress.best_index, progress.best_rank = fields["best"]
            progress.trace = list(tensors["trace"].numpy())
            progress.best_weights = strip_prefix("best", tensors)
            progress.best_outputs = tensors["outputs"].numpy()
            restore(self._state, tensors)

    def save_if_due(self) -> None:
        if self._cache and (start := time.monotonic()) >= self._due_time:
            progress = self._progress
            fields = {
                "history": list(map(asdict, progress.history)),
                "best": [progress.best_index, progress.best_rank],
            }
            tensors = self._state | add_prefix("best", progress.best_weights)
            tensors["trace"] = torch.from_numpy(np.array(progress.trace))
            tensors["outputs"] = torch.from_numpy(progress.best_outputs)
            self._cache.write(self._key, "checkpoint", fields, tensors)
            min_interval = (time.monotonic() - start) / _MAX_CHECKPOINT_TIME_FRACTION
            self._due_time = start + (self._interval and max(self._interval, min_interval))
