"""Scores of class predictions: per-class rates, balanced accuracy, AUC and calibration."""

import numpy as np
from numpy.typing import NDArray

from heldout.metrics.estimates import Estimate, check_group_count, estimate_rate
from heldout.metrics.tasks import Indices, Values, sum_by_group
from heldout.theory.groups import count_effective_groups, get_t_quantile
from heldout.theory.intervals import compute_bounded_interval

_CALIBRATION_BINS = 10


def score_class(
    target: NDArray[np.bool_], predicted: NDArray[np.bool_], groups: Indices, alpha: float
) -> dict[str, Estimate]:
    """Return a class's sensitivity, specificity, precision and F1 from masks of its rows."""
    rates = {
        "sensitivity": (target, predicted),
        "specificity": (~target, ~predicted),
        "precision": (predicted, target),
        "f1": (target | predicted, target & predicted),
    }
    scores = {
        name: estimate_rate(hits[rows] * 1.0, groups[rows], alpha)
        for name, (rows, hits) in rates.items()
        if rows.any()
    }
    if "f1" in scores:  # F1 is a monotonic function of the Jaccard index, which is a rate
        scores["f1"] = scores["f1"].transform(lambda jaccard: 2 * jaccard / (1 + jaccard))
    return scores


def estimate_balanced_accuracy(
    is_right: Values, labels: Indices, groups: Indices, alpha: float
) -> Estimate:
    """Estimate the mean over the classes in `labels` of each class's accuracy."""
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    accuracies = np.bincount(classes, is_right) / counts
    value, weights = float(accuracies.mean()), 1 / (len(counts) * counts[classes])
    # Residuals from the overall mean, since a class of one row has none from its own.
    influence = weights * (is_right - np.where(counts > 5, accuracies, value)[classes])
    return _estimate_from_influence(value, influence, classes, groups, 1 / len(counts), alpha)


def estimate_auc(
    probabilities: Values, labels: Indices, groups: Indices, alpha: float
) -> tuple[Estimate, dict[int, Estimate]]:
    """Return the macro-averaged one-against-rest AUC, and each class's, with DeLong's variance."""
    present = np.unique(labels[labels >= 0]).tolist()
    by_class, total = {}, np.zeros(len(labels))
    for label, scores in zip(present, np.ascontiguousarray(probabilities.T[present]), strict=True):
        is_positive, influence = labels == label, np.empty(len(labels))
        positives, negatives = scores[is_positive], scores[~is_positive]
        wins = _compute_placements(positives, negatives)
        value = float(wins.mean())
        influence[is_positive] = (wins - value) / len(positives)
        influence[~is_positive] = (1 - _compute_placements(negatives, positives) - value) / len(
            negatives
        )
        by_class[label] = _estimate_from_influence(
            value, influence, is_positive * 1, groups, 1, alpha
        )
        total += influence / len(present)
    value = float(np.mean([estimate.value for estimate in by_class.values()]))
    classes = np.unique(labels, return_inverse=True)[1]
    scale = min(1, 2 / len(present))  # a row counts for its own class and against the others
    return _estimate_from_influence(value, total, classes, groups, scale, alpha), by_class


def estimate_specimen_error(
    probabilities: Values, labels: Indices, groups: Indices, alpha: float
) -> Estimate | None:
    """Score each group by its mean probabilities, if there are groups and each has one label."""
    _, first, indices = np.unique(groups, return_index=True, return_inverse=True)
    if len(first) == len(groups) or (labels != labels[first][indices]).any():
        return None
    order = np.argsort(indices, kind="stable")
    sums = np.add.reduceat(
        probabilities[order], np.searchsorted(indices[order], np.arange(len(first)))
    )
    return estimate_rate((sums.argmax(axis=1) != labels[first]) * 1.0, np.arange(len(first)), alpha)


def compute_calibration(
    confidence: Values, is_right: Values
) -> tuple[float, float, Values, Values]:
    """Return the expected calibration error, its floor, and each bin's confidence and accuracy.

    The floor is the error that a perfectly calibrated model shows on as many rows.
    """
    bins = np.minimum(confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(np.int64)
    (expected, sizes), (hits, _), (variances, _) = (
        sum_by_group(values, bins)
        for values in (confidence, is_right, confidence * (1 - confidence))
    )
    error, floor = np.abs(expected - hits).sum(), np.sqrt(2 / np.pi * variances).sum()
    return float(error / len(bins)), float(floor / len(bins)), expected / sizes, hits / sizes


def _compute_placements(scores: Values, others: Values) -> Values:
    """Return the fraction of `others` below each score, counting ties as one half."""
    ordered = np.sort(others)
    below, up_to = np.searchsorted(ordered, scores), np.searchsorted(ordered, scores, "right")
    return np.asarray((below + up_to) / (2 * len(others)), np.float64)


def _estimate_from_influence(
    value: float, influence: Values, classes: Indices, groups: Indices, scale: float, alpha: float
) -> Estimate:
    """Build an interval from each row's influence. One whole class moves `value` by `scale`."""
    sizes = np.bincount(groups)
    if reason := check_group_count(sizes[sizes > 0]):
        return Estimate(value, reason=reason)
    # The added group is a typical one of the class that has the fewest groups.
    count = int(classes.max()) + 1
    cells, cell_sizes = np.unique(groups * count + classes, return_counts=True)
    weights = np.bincount(cells % count, cell_sizes**2.0) / np.bincount(classes) ** 2.0
    degrees = (
        min(count_effective_groups(sizes * 1.0), float(weights.sum() ** 2 / (weights**3).sum())) - 1
    )
    correction = (get_t_quantile(max(degrees, 9), alpha) / get_t_quantile(np.inf, alpha)) ** 2
    variance = float(np.square(np.bincount(groups, influence)).sum()) * correction
    return Estimate(value, *compute_bounded_interval(value, variance, scale * weights.max(), alpha))
