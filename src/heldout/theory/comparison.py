"""Is one setting better than another, given the variation over seeds and validation rows?"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from heldout.theory.checks import check_probability, require
from heldout.theory.groups import (
    Floats,
    compute_jackknife_variance,
    count_effective_groups,
    get_t_quantile,
)


@dataclass(frozen=True)
class Difference:
    """mean(a) - mean(b), with an interval."""

    mean: float
    low: float
    high: float
    complete: bool = True
    """False with one seed or one group: the interval then lacks that source of variation."""

    @property
    def clear(self) -> bool:
        """Whether chance is ruled out as the cause."""
        return self.complete and (self.low > 0 or self.high < 0)


def compare(a: ArrayLike, b: ArrayLike, groups: ArrayLike, alpha: float = 0.05) -> Difference:
    """Compare two settings by their losses, each seeds x rows, on the same rows.

    `groups` gives each row's group. Rows are paired. Seeds are not: two trainings from one seed
    soon part ways, and pairing them would halve the few degrees of freedom that seeds provide.
    Each source of variation gets its own Student quantile (Banerjee 1961), so that thousands of
    rows cannot hide how little two seeds say.
    """
    check_probability("alpha", alpha)
    first, second = (np.atleast_2d(np.asarray(losses, dtype=float)) for losses in (a, b))
    require(first.ndim == 2 and first.size, "a", "seeds x rows", f"of shape {first.shape}")
    require(second.shape == first.shape, "b", f"of shape {first.shape}", second.shape)
    require(np.shape(groups) == first.shape[1:], "groups", "one for each row", np.shape(groups))
    require(np.isfinite(np.stack([first, second])).all(), "a and b", "finite", "NaN or infinite")

    group = np.unique(np.asarray(groups), return_inverse=True)[1]
    sizes = np.bincount(group).astype(float)

    def sampling_variance(losses: Floats) -> float:
        if len(sizes) == 1:
            return 0.0
        return compute_jackknife_variance(np.bincount(group, losses).astype(float), sizes)

    gaps = (first - second).mean(axis=0)
    squared_margin = get_t_quantile(
        count_effective_groups(sizes) - 1, alpha
    ) ** 2 * sampling_variance(gaps)

    seeds = len(first)
    variances = np.array([x.mean(axis=1).var(ddof=min(1, seeds - 1)) for x in (first, second)])
    if variances.any():
        welch_degrees = (seeds - 1) / np.square(variances / variances.sum()).sum()
        # Seeds that err on different rows show in both variances. Take that scatter out of this
        # one, but less than all of it (seeds, not seeds - 1), or few seeds would be over-trusted.
        residuals = (seed - x.mean(axis=0) for x in (first, second) for seed in x)
        scatter = sum(map(sampling_variance, residuals)) / seeds
        between_seeds = max(0.0, variances.sum() - scatter) / seeds
        squared_margin += get_t_quantile(welch_degrees, alpha) ** 2 * between_seeds

    mean, margin = float(gaps.mean()), math.sqrt(squared_margin)
    return Difference(mean, mean - margin, mean + margin, complete=min(seeds, len(sizes)) > 1)
