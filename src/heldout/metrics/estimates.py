"""Estimates with confidence intervals over groups, declined where no valid interval exists."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from heldout.metrics.tasks import Indices, Values, sum_by_group
from heldout.theory.groups import count_effective_groups
from heldout.theory.intervals import compute_mean_interval, compute_rate_interval

ALPHA = 0.05
MIN_GROUPS = 10
MAX_KURTOSIS = 10
HEAVY_TAILS = (
    "a few very large errors dominate the mean, so larger ones may be unseen; transform the "
    "target (for example by a logarithm) or correct the outliers"
)


@dataclass(frozen=True)
class Estimate:
    """A value and its interval. If `reason` explains why none is valid, the limits are None."""

    value: float
    low: float | None = None
    high: float | None = None
    reason: str = ""

    def transform(self, function: Callable[[float], float]) -> Self:
        """Apply a monotonic function to the value and its limits."""
        if self.low is None or self.high is None:
            return replace(self, value=function(self.value))
        low, high = sorted((function(self.low), function(self.high)))
        return replace(self, value=function(self.value), low=low, high=high)

    def decline(self, reason: str) -> Self:
        """Return the estimate without its interval, unless `reason` is empty."""
        return replace(self, low=None, high=None, reason=reason) if reason else self

    def as_dict(self, name: str) -> dict[str, float | None]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}

    def format_interval(self, format_value: Callable[[float], str]) -> str:
        if self.low is None or self.high is None:
            return "no valid interval"
        return f"95% interval {format_value(self.low)} to {format_value(self.high)}"


def check_group_count(sizes: Indices | Values) -> str:
    """Return why groups of these sizes are too few for an interval, or an empty string."""
    if (count := count_effective_groups(sizes.astype(np.float64))) >= MIN_GROUPS - 1e-9:
        return ""
    return (
        f"the rows amount to {count:.2g} independent group{'s' * (count > 1)}, and an interval "
        f"needs {MIN_GROUPS}; test on more specimens, or name sites in data.site_column and "
        "specimens in data.group_column"
    )


def estimate_rate(indicators: Values, groups: Indices, alpha: float = ALPHA) -> Estimate:
    """Estimate the mean of values from 0 to 1. NaN values are ignored."""
    sums, sizes = sum_by_group(indicators, groups)
    estimate = Estimate(
        float(sums.sum() / sizes.sum()), *compute_rate_interval(sums, sizes * 1.0, alpha)
    )
    return estimate.decline(check_group_count(sizes) if sizes.max() > 1 else "")


def estimate_moment(
    residuals: Values,
    groups: Indices,
    power: int,
    alpha: float,
    reference: tuple[Values, Indices] | None = None,
) -> Estimate:
    """Estimate the mean of `|residuals| ** power`, for a power of 1 or 2, whatever their tails.

    `reference` holds more residuals of the same model and their groups, such as those of the
    validation rows. They only tell how large a group's errors can be.
    """
    sums, sizes = sum_by_group(np.abs(residuals) ** power, groups)
    mean, largest = float(sums.sum() / sizes.sum()), 0.0
    if reference is not None:
        other_sums, other_sizes = sum_by_group(np.abs(reference[0]) ** power, reference[1])
        largest = float((other_sums - other_sizes * mean).max(initial=0))
    gaussian_variance = 2 if power == 2 else math.pi / 2 - 1
    interval = compute_mean_interval(sums, sizes * 1.0, alpha, gaussian_variance, largest)
    return Estimate(mean, *interval).decline(check_group_count(sizes))


def check_tails(*samples: Values) -> str:
    """Return why the tails of any of these residuals rule out an interval, or an empty string."""
    for residuals in samples:
        squares = residuals[~np.isnan(residuals)] ** 2
        if squares.any() and np.mean((squares / squares.mean()) ** 2) > MAX_KURTOSIS:
            return HEAVY_TAILS
    return ""


def divide_estimates(numerator: Estimate, denominator: Estimate) -> Estimate:
    """Estimate a ratio of positive means, adding their log-scale margins in quadrature.

    That is exact for independent estimates, and conservative for positively correlated ones.
    """
    if not denominator.value:
        return Estimate(1.0, reason="the target is constant on these rows")
    ratio = numerator.value / denominator.value
    if (
        numerator.low is None
        or numerator.high is None
        or not (denominator.low and denominator.high)
    ):
        return Estimate(ratio, reason=numerator.reason or denominator.reason)
    if not numerator.low:
        return Estimate(ratio, 0.0, numerator.high / denominator.low)
    down = math.hypot(
        math.log(numerator.value / numerator.low), math.log(denominator.high / denominator.value)
    )
    up = math.hypot(
        math.log(numerator.high / numerator.value), math.log(denominator.value / denominator.low)
    )
    return Estimate(ratio, ratio * math.exp(-down), ratio * math.exp(up))
