"""The sampling variation of a mean over rows, when groups are what was drawn independently."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

Floats = NDArray[np.float64]


def count_effective_groups(sizes: Floats) -> float:
    """Kish's count: so many groups of one size would weigh as evenly as these do."""
    return float(sizes.sum() ** 2 / np.square(sizes).sum())


def compute_jackknife_variance(sums: Floats, sizes: Floats) -> float:
    """The variance of sum(sums) / sum(sizes), from leaving out each of two or more groups."""
    shifts = (sums - sizes * sums.sum() / sizes.sum()) / (sizes.sum() - sizes)
    return float(np.square(shifts).sum() * (1 - 1 / len(sizes)))


def get_t_quantile(degrees: float, alpha: float) -> float:
    """The half-width of a two-sided Student interval, in standard errors."""
    return -float(stdtrit(max(degrees, 1), alpha / 2))
