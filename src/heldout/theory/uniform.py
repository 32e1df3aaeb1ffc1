"""Bounds on |E_in - E_out| that hold for a whole hypothesis set at once.

They assume 0-1 loss, independent rows, and a set that was fixed before the rows were seen; the VC
bounds also assume two classes. A penalty of 1 or more is vacuous, and is returned as it is.
"""

import math
from bisect import bisect_left

from heldout.theory.checks import (
    LARGEST_COUNT,
    OutOfRange,
    check_count,
    check_non_negative,
    check_probability,
    require,
)
from heldout.theory.growth import Growth, log_growth


def hoeffding_probability(epsilon: float, n: int, hypotheses: int = 1) -> float:
    """At most this chance that any of the hypotheses has a gap above `epsilon`: 2M exp(-2 e^2 n).

    One hypothesis gives Hoeffding's inequality, and more give the union bound. Capped at 1.
    """
    check_non_negative("epsilon", epsilon)
    check_count("n", n)
    return math.exp(min(0, _log_union(hypotheses) - 2 * epsilon * epsilon * n))


def hoeffding_penalty(n: int, delta: float, hypotheses: int = 1) -> float:
    """The gap that none of the hypotheses exceeds, with probability 1 - `delta`."""
    check_count("n", n)
    check_probability("delta", delta)
    return math.sqrt((_log_union(hypotheses) - math.log(delta)) / (2 * n))


def vc_probability(vc_dim: int, n: int, epsilon: float, growth: Growth = "sauer") -> float:
    """The VC inequality's 4 m(2n) exp(-epsilon^2 n / 8), capped at 1."""
    check_non_negative("epsilon", epsilon)
    return math.exp(min(0, _log_vc_factor(vc_dim, n, growth) - epsilon * epsilon * n / 8))


def vc_penalty(vc_dim: int, n: int, delta: float, growth: Growth = "sauer") -> float:
    """sqrt(8/n ln(4 m(2n) / delta)): with probability 1 - `delta`, no gap exceeds it."""
    check_probability("delta", delta)
    return math.sqrt(8 * (_log_vc_factor(vc_dim, n, growth) - math.log(delta)) / n)


def sample_complexity(vc_dim: int, epsilon: float, delta: float, growth: Growth = "sauer") -> int:
    """The fewest rows for which the VC penalty is at most `epsilon`."""
    require(0 < epsilon <= 1, "epsilon", "above 0 and at most 1", epsilon)

    def enough(n: int) -> bool:
        return vc_penalty(vc_dim, n, delta, growth) <= epsilon

    if not enough(LARGEST_COUNT):
        raise OutOfRange(f"epsilon {epsilon} needs more than 10^18 rows; choose a larger one.")
    return bisect_left(range(LARGEST_COUNT), True, lo=1, key=enough)


def _log_union(hypotheses: int) -> float:
    require(hypotheses >= 1, "hypotheses", "1 or more", hypotheses)
    return math.log(2 * hypotheses)


def _log_vc_factor(vc_dim: int, n: int, growth: Growth) -> float:
    return math.log(4) + log_growth(vc_dim, n, growth, samples=2)
