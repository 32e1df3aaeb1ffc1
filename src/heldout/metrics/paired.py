"""Comparing two models' predictions on the same rows."""

import math

import numpy as np

from heldout.metrics.estimates import ALPHA, Estimate, check_group_count, check_tails
from heldout.metrics.tasks import Indices, Task, Values, sum_by_group
from heldout.theory.groups import compute_jackknife_variance, count_effective_groups, get_t_quantile
from heldout.theory.intervals import compute_bounded_interval


def compare_errors(
    errors_a: Values, errors_b: Values, groups: Indices, task: Task, alpha: float = ALPHA
) -> Estimate:
    """Estimate error(a) - error(b) from the example errors of two models on the same rows."""
    known = ~np.isnan(errors_a - errors_b)
    error_a, error_b = (task.to_error(errors[known].mean()) for errors in (errors_a, errors_b))
    sums, counts = sum_by_group(errors_a - errors_b, groups)
    if reason := check_group_count(counts):
        return Estimate(error_a - error_b, reason=reason)
    sizes, mean = counts * 1.0, float(sums.sum() / counts.sum())
    group_count = count_effective_groups(sizes)
    quantile, variance = (
        get_t_quantile(group_count - 1, alpha),
        compute_jackknife_variance(sums, sizes),
    )
    if task.is_categorical:  # a difference from -1 to 1 is rescaled to a mean from 0 to 1
        variance *= (quantile / get_t_quantile(np.inf, alpha)) ** 2
        low, high = compute_bounded_interval((mean + 1) / 2, variance / 4, 1 / group_count, alpha)
        return Estimate(mean, 2 * low - 1, 2 * high - 1)
    # As for a single model, each limit allows for one more group like the most extreme one.
    excess = (sums - mean * sizes) / sizes.sum()
    below, above = (
        quantile * math.sqrt(variance + extreme**2) for extreme in (excess.min(), excess.max())
    )
    scale = error_a + error_b or 1  # the difference of squares factorizes
    estimate = Estimate(mean / scale, (mean - below) / scale, (mean + above) / scale)
    return estimate.decline(check_tails(np.sqrt(errors_a), np.sqrt(errors_b)))
