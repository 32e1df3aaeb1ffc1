"""The loss that training minimizes: cross-entropy for classes, squared error for values."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from heldout.config.model import TrainingConfig
from heldout.data.dataset import Schema

_MISSING_CLASS = -100


def compute_target_scales(schema: Schema, targets: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return each head's mean and standard deviation as two rows; 0 and 1 for classes."""
    scales = np.array([[0.0, 1.0]] * len(schema.heads))
    for column, head in enumerate(schema.heads):
        known = targets[~np.isnan(targets[:, column]), column]
        if not head.classes and len(known):
            scales[column] = known.mean(), known.std() or 1
    return scales.T


def get_output_scales(schema: Schema, scales: NDArray[np.float64]) -> tuple[Tensor, Tensor]:
    """Return a network's `centre` and `spread`: the scales of each head, for each output."""
    widths = [head.width for head in schema.heads]
    mean, std = (torch.from_numpy(np.repeat(row, widths)).float() for row in scales)
    return mean, std


class Loss:
    """The sum over heads of the mean loss on the rows that have that head's target."""

    def __init__(
        self,
        config: TrainingConfig,
        schema: Schema,
        targets: NDArray[np.float64],
        device: torch.device,
    ) -> None:
        self._heads = schema.heads
        self._smoothing = config.label_smoothing
        self._complete = not np.isnan(targets).any()
        self._class_weights = [
            compute_class_weights(targets[:, column], head.width).to(device)
            if config.class_weights and head.classes
            else None
            for column, head in enumerate(schema.heads)
        ]

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """`targets` holds class indices and standardized values, a column a head."""
        if len(self._heads) == 1:
            return self._compute_head_loss(0, outputs, targets[:, 0])
        parts = outputs.split([head.width for head in self._heads], dim=1)
        losses = [self._compute_head_loss(i, part, targets[:, i]) for i, part in enumerate(parts)]
        return torch.stack(losses).sum()

    def _compute_head_loss(self, column: int, outputs: Tensor, targets: Tensor) -> Tensor:
        known = None if self._complete else ~targets.isnan()
        if self._heads[column].classes:
            labels = (targets if known is None else targets.nan_to_num(_MISSING_CLASS)).long()
            losses = functional.cross_entropy(
                outputs, labels, reduction="none", label_smoothing=self._smoothing
            )
            if (weights := self._class_weights[column]) is not None:
                losses = losses * weights[labels.clamp_min(0)]
        else:
            losses = (outputs[:, 0] - targets.nan_to_num()).square()
        return losses.mean() if known is None else (losses * known).sum() / known.sum().clamp_min(1)


def compute_class_weights(labels: NDArray[np.float64], classes: int) -> Tensor:
    """Return class weights with equal totals per class, and a mean of 1 over the rows."""
    counts = np.bincount(labels[~np.isnan(labels)].astype(np.int64), minlength=classes)
    weights = counts.sum() / max(int(np.count_nonzero(counts)), 1) / np.maximum(counts, 1)
    return torch.from_numpy(weights).float()
