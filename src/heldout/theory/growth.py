"""The growth function: in how many ways a hypothesis set can label `n` points."""

import math
from typing import Literal

import numpy as np
from scipy.special import betainc

from heldout.theory.checks import check_count, require

Growth = Literal["sauer", "polynomial"]

_SMALLEST_TAIL = 1e-200
_MOST_TERMS = 2**20


def log_sauer_bound(vc_dim: int, n: int) -> float:
    """ln of Sauer's sum, C(n, 0) + C(n, 1) + ... + C(n, vc_dim)."""
    return log_growth(vc_dim, n, "sauer")


def log_polynomial_bound(vc_dim: int, n: int) -> float:
    """ln(n^vc_dim + 1), the simpler and looser bound."""
    return log_growth(vc_dim, n, "polynomial")


def cover_count(weights: int, n: int) -> int:
    """The labelings of `n` points in general position that a linear classifier can produce.

    `weights` includes the bias, so lines in the plane have 3. The count is exact (Cover 1965).
    """
    check_count("weights", weights)
    check_count("n", n)
    return 2 * sum(math.comb(n - 1, i) for i in range(min(weights, n)))


def log_growth(vc_dim: int, n: int, growth: Growth, samples: int = 1) -> float:
    """ln of the chosen bound on `samples` samples of `n` points each."""
    check_count("vc_dim", vc_dim, least=0)
    check_count("n", n)
    require(growth in ("sauer", "polynomial"), "growth", "sauer or polynomial", growth)
    points = samples * int(n)
    if growth == "polynomial":
        return float(np.logaddexp(vc_dim * math.log(points), 0))
    return _log_binomial_sum(points, int(vc_dim))


def _log_binomial_sum(n: int, d: int) -> float:
    # The sum is 2^n times a tail of the fair binomial distribution.
    tail = 1.0 if d >= n else float(betainc(float(n - d), float(d + 1), 0.5))
    if tail > _SMALLEST_TAIL:
        return n * math.log(2) + math.log(tail)
    # So far out the terms fall off geometrically: sum them relative to the largest, C(n, d).
    i = d - np.arange(min(d, _MOST_TERMS, 50 * n // (n - 2 * d)), dtype=float)
    terms = np.cumprod(i / (n - i + 1))
    # What is left is below a geometric series, so cutting it short never shrinks the bound.
    rest = terms[-1] * (i[-1] - 1) / (n - 2 * i[-1] + 3) if d else 0.0
    return _log_binomial(n, d) + math.log1p(terms.sum() + rest)


def _log_binomial(n: int, k: int) -> float:
    if k < 100:
        return math.log(math.comb(n, k))
    # Stirling's series, because differences of log-gammas lose their digits when n dwarfs k.
    entropy = k * math.log(n / k) - (n - k) * math.log1p(-k / n)
    of_n, of_k, of_rest = (1 / (12 * m) - 1 / (360 * m**3) for m in (n, k, n - k))
    return entropy + math.log(n / (2 * math.pi * k * (n - k))) / 2 + of_n - of_k - of_rest
