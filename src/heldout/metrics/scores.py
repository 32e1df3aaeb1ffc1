"""Scoring predictions, whichever model or framework made them."""

import math
from dataclasses import dataclass, field

import numpy as np

from heldout.metrics import classification
from heldout.metrics.estimates import (
    ALPHA,
    Estimate,
    check_tails,
    divide_estimates,
    estimate_moment,
    estimate_rate,
)
from heldout.metrics.tasks import Classification, Indices, Task, Values

__all__ = ["Estimate", "Predictions", "Scores", "compute_scores", "estimate_error"]

_HEAVY_TAIL_FACTOR = 1.15
"""Widens the relative risk where heavy tails make its interval too narrow to report."""


@dataclass(frozen=True)
class Predictions:
    """Outputs and targets in the layout of `heldout.metrics.tasks`, and each row's group."""

    outputs: Values
    targets: Values
    groups: Indices


@dataclass(frozen=True)
class Scores:
    error: Estimate
    baseline_error: float
    relative_risks: dict[str, Estimate]
    """The balanced error, or each target's RMSE, over that of a constant guess."""
    estimates: dict[str, Estimate] = field(default_factory=dict)
    """Further overall metrics by name."""
    by_column: dict[str, dict[str, Estimate]] = field(default_factory=dict)
    """The metrics of each class, or of each regression target."""


def estimate_error(
    example_errors: Values, groups: Indices, task: Task, alpha: float = ALPHA
) -> Estimate:
    """Estimate the error rate or RMSE from `Task.compute_example_errors`."""
    if task.is_categorical:
        return estimate_rate(example_errors, groups, alpha)
    return _estimate_rmse(np.sqrt(example_errors), groups, alpha, None)


def compute_scores(
    outputs: Values,
    targets: Values,
    groups: Indices,
    task: Task,
    baseline: Values | None = None,
    alpha: float = ALPHA,
    reference: Predictions | None = None,
) -> Scores:
    """Score predictions, with intervals over groups.

    Args:
        outputs: logits or log-probabilities, or predicted values; one row for each example.
        targets: rows x heads of class indices or values. NaN is a missing target.
        groups: each row's group. Rows of different groups are independent.
        task: what the columns mean.
        baseline: the outputs of a constant model; by default, the best one for `targets`.
        alpha: one minus the confidence level of each interval.
        reference: the model's validation predictions, which show the tails of regression errors.
    """
    baseline = task.fit_baseline(targets) if baseline is None else baseline
    known = ~np.isnan(task.compute_example_errors(outputs, targets))
    dense_groups = np.unique(groups[known], return_inverse=True)[1]
    predictions = Predictions(outputs[known], targets[known], dense_groups)
    if isinstance(task, Classification):
        return _score_classes(predictions, task, baseline, alpha)
    return _score_values(predictions, task, baseline, alpha, reference)


def _score_classes(
    test: Predictions, task: Classification, baseline: Values, alpha: float
) -> Scores:
    labels, predicted = task.get_strata(test.targets), task.get_strata(task.predict(test.outputs))
    is_right, groups = (labels == predicted) * 1.0, test.groups
    balanced = classification.estimate_balanced_accuracy(is_right, labels, groups, alpha)
    estimates = {"balanced_accuracy": balanced}
    by_class = {
        task.columns[label]: classification.score_class(
            labels == label, predicted == label, groups, alpha
        )
        for label in np.union1d(labels[labels >= 0], predicted).tolist()
    }
    risk = Estimate(1.0, reason="the rows hold only one class")
    if (class_count := len(np.unique(labels))) > 1:
        risk = balanced.transform(lambda accuracy: (1 - accuracy) / (1 - 1 / class_count))
        probabilities = task.compute_probabilities(test.outputs)
        estimates["auc"], aucs = classification.estimate_auc(probabilities, labels, groups, alpha)
        for label, auc in aucs.items():
            by_class[task.columns[label]]["auc"] = auc
    error = estimate_rate(1 - is_right, groups, alpha)
    baseline_error = task.compute_baseline_error(baseline, test.targets)
    return Scores(error, baseline_error, {"balanced error": risk}, estimates, by_class)


def _score_values(
    test: Predictions, task: Task, baseline: Values, alpha: float, reference: Predictions | None
) -> Scores:
    by_target, risks, groups = {}, {}, test.groups
    for column, name in enumerate(task.columns):
        targets = test.targets[:, column]
        if np.isnan(targets).all():
            continue
        residuals, other = test.outputs[:, column] - targets, None
        if reference is not None:
            other = reference.outputs[:, column] - reference.targets[:, column], reference.groups
        tails, deviations = (
            check_tails(residuals, *(other or ())[:1]),
            targets - np.nanmean(targets),
        )
        mse = estimate_moment(residuals, groups, 2, alpha, other)
        unexplained = divide_estimates(mse, estimate_moment(deviations, groups, 2, alpha))
        by_target[name] = {
            "rmse": _estimate_rmse(residuals, groups, alpha, other),
            "mae": estimate_moment(residuals, groups, 1, alpha, other),
            "r2": unexplained.transform(lambda ratio: 1 - ratio).decline(
                tails or check_tails(deviations)
            ),
        }
        guess = estimate_moment(targets - baseline[column], groups, 2, alpha)
        risk = risks[name] = divide_estimates(mse, guess).transform(math.sqrt)
        if tails and risk.high is not None:
            risks[name] = Estimate(risk.value, risk.low, risk.high * _HEAVY_TAIL_FACTOR)
    # Targets have different units, so the overall figures are those of the first.
    name, first = next(iter(by_target.items()))
    column = task.columns.index(name)
    baseline_error = math.sqrt(np.nanmean((test.targets[:, column] - baseline[column]) ** 2))
    return Scores(
        first["rmse"], baseline_error, risks, {"mae": first["mae"], "r2": first["r2"]}, by_target
    )


def _estimate_rmse(
    residuals: Values, groups: Indices, alpha: float, reference: tuple[Values, Indices] | None
) -> Estimate:
    estimate = estimate_moment(residuals, groups, 2, alpha, reference).transform(math.sqrt)
    return estimate.decline(estimate.reason or check_tails(residuals, *(reference or ())[:1]))
