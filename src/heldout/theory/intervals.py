"""Two-sided confidence intervals on a held-out risk, over independent rows or over groups.

A sample may lack the rare group that holds most of the errors. So, after Fay and Feuer (1997),
each limit is computed as if one more group had been observed at that extreme. Without groups
this gives exactly the Clopper-Pearson interval.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainccinv, betaincinv, gammainccinv, gammaincinv, ndtri

from heldout.theory.checks import check_count, check_probability, require
from heldout.theory.groups import (
    Floats,
    compute_jackknife_variance,
    count_effective_groups,
    get_t_quantile,
)

_SMALLEST_ALPHA = 1e-100


def binomial_interval(errors: int, n: int, alpha: float = 0.05) -> tuple[float, float]:
    """The exact (Clopper-Pearson) interval on an error rate, from `errors` among `n` rows."""
    check_count("n", n)
    check_count("errors", errors, least=0, most=n)
    _check_alpha(alpha)
    return compute_bounded_interval(errors / n, errors * (n - errors) / n**3, 1 / n, alpha)


def risk_interval(
    task: str, sums: ArrayLike, sizes: ArrayLike, alpha: float = 0.05
) -> tuple[float, float]:
    """Return an interval on the error rate, or for regression on the RMSE. It is always finite.

    Args:
        task: `classification` or `regression`.
        sums: each group's count of errors, or its sum of squared errors.
        sizes: each group's row count. A single group counts as one row.
        alpha: one minus the confidence level.
    """
    require(task in ("classification", "regression"), "task", "classification or regression", task)
    _check_alpha(alpha)
    totals, rows = np.asarray(sums, dtype=float), np.asarray(sizes, dtype=float)
    require(rows.ndim == 1 and rows.size, "sizes", "one number a group", f"of shape {rows.shape}")
    require(totals.shape == rows.shape, "sums", f"of shape {rows.shape}", totals.shape)
    require(np.isfinite(rows).all() and rows.min() >= 1, "sizes", "finite and 1 or more", rows)
    require(np.isfinite(totals).all() and totals.min() >= 0, "sums", "finite and 0 or more", totals)
    if task == "regression":
        low, high = compute_mean_interval(totals, rows, alpha, relative_variance=2)
        return math.sqrt(low), math.sqrt(high)
    require((totals <= rows).all(), "sums", "at most sizes", totals)
    return compute_rate_interval(totals, rows, alpha)


def compute_rate_interval(sums: Floats, sizes: Floats, alpha: float) -> tuple[float, float]:
    """Return an interval on `sums.sum() / sizes.sum()`, for a count out of each group's rows."""
    row_count = float(sizes.sum())
    rate, weight = float(sums.sum()) / row_count, 1 / count_effective_groups(sizes)
    # The variance lies between that of independent rows and that of identical rows in each group.
    limits = rate * (1 - rate) / row_count, rate * (1 - rate) * weight
    variance = min(max(_estimate_variance(sums, sizes, alpha), limits[0]), limits[1])
    return compute_bounded_interval(rate, variance, weight, alpha)


def compute_bounded_interval(
    mean: float, variance: float, weight: float, alpha: float
) -> tuple[float, float]:
    """Return an interval on a mean in [0, 1], from beta distributions with matching moments.

    Args:
        mean: the estimate.
        variance: its sampling variance.
        weight: the size of the added group, as a fraction of the sample.
        alpha: one minus the confidence level.
    """

    def compute_limit(extreme: int) -> float:
        if mean == extreme:
            return mean
        shifted = (mean + weight * extreme) / (1 + weight)
        squares = variance + weight * (mean - shifted) ** 2 + (weight * (extreme - shifted)) ** 2
        size = max(shifted * (1 - shifted) * (1 + weight) * (1 + 2 * weight) / squares - 1, 1)
        invert = betainccinv if extreme else betaincinv
        limit = float(invert(shifted * size, (1 - shifted) * size, alpha / 2))
        return max(limit, mean) if extreme else min(limit, mean)

    return compute_limit(0), compute_limit(1)


def compute_mean_interval(
    sums: Floats, sizes: Floats, alpha: float, relative_variance: float, largest_sum: float = 0
) -> tuple[float, float]:
    """Return an interval on the mean of non-negative values, from gamma distributions.

    Args:
        sums: the sum of the values in each group.
        sizes: each group's row count.
        alpha: one minus the confidence level.
        relative_variance: the least variance of one value, over its squared mean.
        largest_sum: the largest excess of a group's sum over its expectation, in other data.
    """
    row_count = float(sizes.sum())
    if (mean := float(sums.sum()) / row_count) == 0:
        return 0.0, 0.0
    # In units of the mean, so that tiny or huge targets do not underflow.
    variance = max(_estimate_variance(sums / mean, sizes, alpha), relative_variance / row_count)
    variance = min(variance, 2)  # that of a single Gaussian square
    added = max(float((sums / mean - sizes).max()), largest_sum / mean) / row_count
    added = max(added, relative_variance / count_effective_groups(sizes))
    low = variance * gammaincinv(1 / variance, alpha / 2)
    scale = (variance + added**2) / (1 + added)
    high = scale * gammainccinv((1 + added) / scale, alpha / 2)
    # A sample whose mean is too low also understates the variance; the pivot 1 / low does not.
    return mean * min(float(low), 1), mean * max(float(high), 1 / float(low), 1)


def _estimate_variance(sums: Floats, sizes: Floats, alpha: float) -> float:
    """Return the jackknife variance of the mean, inflated by Student's quantile for few groups."""
    if len(sizes) == 1:
        return math.inf
    quantile = get_t_quantile(count_effective_groups(sizes) - 1, alpha)
    return compute_jackknife_variance(sums, sizes) * float(quantile / ndtri(alpha / 2)) ** 2


def _check_alpha(alpha: float) -> None:
    check_probability("alpha", alpha)
    require(alpha >= _SMALLEST_ALPHA, "alpha", f"at least {_SMALLEST_ALPHA}", alpha)
