"""Upper bounds on an error rate, by inverting the binary KL divergence."""

import math

from scipy.special import rel_entr, xlog1py

from heldout.theory.checks import (
    check_count,
    check_fraction,
    check_non_negative,
    check_probability,
    require,
)


def binary_kl(q: float, p: float) -> float:
    """The divergence of a coin of bias `q` from one of bias `p`, in nats."""
    check_fraction("q", q)
    check_fraction("p", p)
    if p == 1:
        return 0.0 if q == 1 else math.inf
    return max(0.0, float(rel_entr(q, p) + xlog1py(1 - q, (p - q) / (1 - p))))


def kl_inverse(q: float, c: float) -> float:
    """The largest p with binary_kl(q, p) <= c, rounded up so that a bound stays a bound."""
    check_fraction("q", q)
    check_non_negative("c", c)
    low, high = float(q), 1.0 if c else float(q)
    while low < (middle := (low + high) / 2) < high:
        low, high = (middle, high) if binary_kl(q, middle) <= c else (low, middle)
    return high


def held_out_bound(error: float, n: int, delta: float) -> float:
    """Bound the risk of one model from its `error` on `n` samples that it never saw.

    It holds with probability 1 - `delta`. A sample's loss may be anything from 0 to 1, such as
    the error rate within a group.
    """
    check_fraction("error", error)
    check_count("n", n)
    check_probability("delta", delta)
    return kl_inverse(error, -math.log(delta) / n)


def pac_bayes_bound(
    error: float,
    kl: float,
    n: int,
    draws: int | None,
    delta: float = 0.025,
    delta_draws: float = 0.01,
    choices: int = 1,
    one_sided: bool = False,
) -> float:
    """The PAC-Bayes-kl bound on the risk of a classifier whose weights are drawn at random.

    It holds with probability 1 - `delta` - `delta_draws`, or 1 - `delta` if `draws` is None.

    Args:
        error: the mean error of the draws, on `n` samples that the prior never saw.
        kl: the divergence of the posterior from the prior, in nats.
        draws: how many independent draws of the weights `error` averages; None if it is exact.
        choices: among how many settings, priors included, this one was picked on those samples.
            Both steps pay a union bound over them.
        one_sided: charge the draws ln(1 / delta_draws), which is all that an upper bound needs,
            in place of the customary ln(2 / delta_draws).
    """
    check_fraction("error", error)
    check_non_negative("kl", kl)
    check_count("n", n)
    check_probability("delta", delta)
    require(choices >= 1, "choices", "1 or more", choices)
    if draws is not None:
        check_count("draws", draws)
        check_probability("delta_draws", delta_draws)
        check_probability("delta + delta_draws", delta + delta_draws)
        sides = 1 if one_sided else 2
        error = kl_inverse(error, (math.log(sides * choices) - math.log(delta_draws)) / draws)
    # Maurer (2004) proves 2 sqrt(n) from n = 8 up; direct summation confirms it below that.
    return kl_inverse(error, (kl + math.log(2 * choices) + math.log(n) / 2 - math.log(delta)) / n)
