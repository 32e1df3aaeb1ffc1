"""Classification and regression: all that depends on the type of target.

Outputs are rows x outputs, and targets are rows x heads. A task reads the leading columns of
both, so the columns of auxiliary heads may follow. A missing target is NaN.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from heldout.config.data import TaskName
from heldout.core.findings import format_error

Values = NDArray[np.float64]
Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Metrics:
    error: float
    """The error rate, or the RMSE in the target's units."""
    loss: float
    """Cross-entropy or mean squared error, without label smoothing or penalties."""


@dataclass(frozen=True)
class Task(ABC):
    """A prediction task. `columns` names its outputs: the classes, or the regression targets."""

    columns: tuple[str, ...]

    name: ClassVar[TaskName]
    error_name: ClassVar[str]
    loss_name: ClassVar[str]
    error_exponent: ClassVar[int]
    """The error raised to this power is the mean of the example errors."""
    is_categorical: ClassVar[bool]

    @abstractmethod
    def compute_example_errors(self, outputs: Values, targets: Values) -> Values:
        """Return each row's 0-1 loss or mean squared error; NaN for a row without a target."""

    @abstractmethod
    def compute_example_losses(self, outputs: Values, targets: Values) -> Values:
        """Return each row's cross-entropy or mean squared error; NaN where it is undefined."""

    @abstractmethod
    def compute_soft_errors(self, outputs: Values, targets: Values) -> Values:
        """Return continuous example errors. For classes they exceed 0.5 for a mistake."""

    @abstractmethod
    def fit_baseline(self, targets: Values) -> Values:
        """Return the outputs of the best constant model: class counts, or target means."""

    @abstractmethod
    def encode_targets(self, targets: Values) -> Values:
        """Return least-squares targets: one-hot classes, or values with the mean imputed."""

    @abstractmethod
    def format_targets(self, targets: Values) -> list[str]:
        """Return each row's class name or values as text."""

    @abstractmethod
    def predict(self, outputs: Values) -> Values:
        """Return predictions in the layout of targets."""

    def get_strata(self, targets: Values) -> Indices:
        """Return each row's class index; regression has a single stratum."""
        return np.zeros(len(targets), np.int64)

    def to_error(self, mean_example_error: float) -> float:
        return float(max(mean_example_error, 0) ** (1 / self.error_exponent))

    def format_error(self, error: float) -> str:
        return format_error(error, self.name)

    def compute_metrics(self, outputs: Values, targets: Values) -> Metrics:
        error = self.to_error(compute_known_mean(self.compute_example_errors(outputs, targets)))
        return Metrics(error, compute_known_mean(self.compute_example_losses(outputs, targets)))

    def compute_baseline_error(self, baseline: Values, targets: Values) -> float:
        outputs = np.broadcast_to(baseline, (len(targets), len(baseline)))
        return self.to_error(compute_known_mean(self.compute_example_errors(outputs, targets)))


class Classification(Task):
    """Outputs are logits. A target is a class index, or -1 for a class absent from training."""

    name, error_name, loss_name = "classification", "error", "cross-entropy"
    error_exponent, is_categorical = 1, True

    def compute_example_errors(self, outputs: Values, targets: Values) -> Values:
        is_wrong = self.predict(outputs)[:, 0] != targets[:, 0]
        return np.where(np.isnan(targets[:, 0]), np.nan, is_wrong)

    def compute_example_losses(self, outputs: Values, targets: Values) -> Values:
        labels = self.get_strata(targets)
        log_probabilities = compute_log_softmax(outputs[:, : len(self.columns)])
        return np.where(labels >= 0, -log_probabilities[np.arange(len(labels)), labels], np.nan)

    def compute_soft_errors(self, outputs: Values, targets: Values) -> Values:
        probabilities, one_hot = self.compute_probabilities(outputs), self.encode_targets(targets)
        best_rival = (probabilities * (1 - one_hot)).max(axis=1)
        return np.asarray((1 - (probabilities * one_hot).sum(axis=1) + best_rival) / 2)

    def compute_probabilities(self, outputs: Values) -> Values:
        return np.exp(compute_log_softmax(outputs[:, : len(self.columns)]))

    def fit_baseline(self, targets: Values) -> Values:
        labels = self.get_strata(targets)
        return np.bincount(labels[labels >= 0], minlength=len(self.columns)).astype(np.float64)

    def encode_targets(self, targets: Values) -> Values:
        return np.asarray(targets[:, :1] == np.arange(len(self.columns)), np.float64)

    def format_targets(self, targets: Values) -> list[str]:
        names = [*self.columns, "(not in training)"]
        return [names[label] for label in self.get_strata(targets).tolist()]

    def predict(self, outputs: Values) -> Values:
        return outputs[:, : len(self.columns)].argmax(axis=1, keepdims=True).astype(np.float64)

    def get_strata(self, targets: Values) -> Indices:
        return np.nan_to_num(targets[:, 0], nan=-1).astype(np.int64)


class Regression(Task):
    """Outputs and targets are in the targets' own units."""

    name, error_name, loss_name = "regression", "RMSE", "squared error"
    error_exponent, is_categorical = 2, False

    def compute_example_errors(self, outputs: Values, targets: Values) -> Values:
        squares = (self.predict(outputs) - self.predict(targets)) ** 2
        return np.asarray(np.ma.masked_array(squares, np.isnan(squares)).mean(1).filled(np.nan))

    compute_example_losses = compute_soft_errors = compute_example_errors

    def fit_baseline(self, targets: Values) -> Values:
        return np.array([compute_known_mean(column) for column in self.predict(targets).T])

    def encode_targets(self, targets: Values) -> Values:
        values = self.predict(targets)
        return np.where(np.isnan(values), self.fit_baseline(targets), values)

    def format_targets(self, targets: Values) -> list[str]:
        rows = self.predict(targets).tolist()
        return ["; ".join("" if np.isnan(v) else f"{v:.15g}" for v in row) for row in rows]

    def predict(self, outputs: Values) -> Values:
        return outputs[:, : len(self.columns)]


def compute_log_softmax(logits: Values) -> Values:
    # SciPy's version would add its import to every training process.
    shifted = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


def compute_known_mean(values: Values) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if known.size else 0.0


def sum_by_group(values: Values, groups: Indices) -> tuple[Values, Indices]:
    """Return each group's sum and row count, ignoring NaN values."""
    is_known = ~np.isnan(values)
    indices = np.unique(groups[is_known], return_inverse=True)[1]
    return np.bincount(indices, values[is_known]).astype(np.float64), np.bincount(indices)
