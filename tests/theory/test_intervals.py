"""Intervals on a held-out risk: exact without groups, and honest in simulation with them."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from heldout.theory import OutOfRange, binomial_interval, risk_interval

TRIALS = 1000


def draw_group_sizes(rng, groups, mean):
    """Log-normal: of ten groups, the largest is typically five times the smallest."""
    return np.maximum(1, np.round(mean * rng.lognormal(-0.125, 0.5, (TRIALS, groups))))


def measure_coverage_and_width(task, sums, sizes, truth):
    """The width is relative to that of a normal interval with the estimate's true spread."""
    low, high = np.array([risk_interval(task, *trial) for trial in zip(sums, sizes, strict=True)]).T
    estimates = (sums.sum(1) / sizes.sum(1)) ** (0.5 if task == "regression" else 1)
    return np.mean((low <= truth) & (truth <= high)), np.mean(high - low) / 3.92 / estimates.std()


def simulate_rate(groups, size, rate, correlation):
    rng = np.random.default_rng(0)
    sizes = draw_group_sizes(rng, groups, size)
    strength = 1 / correlation - 1
    rates = rng.beta(rate * strength, (1 - rate) * strength, sizes.shape)
    return measure_coverage_and_width(
        "classification", rng.binomial(sizes.astype(int), rates), sizes, rate
    )


def simulate_rmse(groups, size, correlation):
    rng = np.random.default_rng(0)
    sizes = draw_group_sizes(rng, groups, size)
    effects = rng.normal(0, math.sqrt(correlation), sizes.shape)
    within = 1 - correlation
    squares = within * rng.noncentral_chisquare(sizes, sizes * effects**2 / within)
    return measure_coverage_and_width("regression", squares, sizes, 1)


@pytest.mark.parametrize("correlation", [0.01, 0.1, 0.3])
@pytest.mark.parametrize(
    ("groups", "size", "rate"),
    [(10, 5, 0.1), (10, 20, 0.1), (10, 20, 0.3), (30, 20, 0.02), (30, 50, 0.02)],
)
def test_error_rate_over_groups_is_covered(groups, size, rate, correlation):
    assert simulate_rate(groups, size, rate, correlation)[0] >= 0.93


@pytest.mark.parametrize("correlation", [0.01, 0.3])
def test_many_groups_cost_little_width(correlation):
    assert simulate_rate(100, 5, 0.1, correlation)[1] <= 1.4


@pytest.mark.parametrize("correlation", [0.0, 0.3, 0.8])
@pytest.mark.parametrize(("groups", "size"), [(10, 5), (10, 20), (30, 20), (100, 5)])
def test_rmse_over_groups_is_covered(groups, size, correlation):
    coverage, width = simulate_rmse(groups, size, correlation)
    assert coverage >= 0.93
    # Ten groups cannot rule out an eleventh with a large error.
    assert width <= (2.5 if groups == 10 else 2)


@pytest.mark.parametrize(("errors", "n"), [(1, 10), (7, 50), (49, 50)])
def test_each_end_leaves_half_of_alpha_in_the_binomial_tail(errors, n):
    def chance(counts, p):
        return sum(math.comb(n, k) * p**k * (1 - p) ** (n - k) for k in counts)

    low, high = binomial_interval(errors, n)
    assert chance(range(errors, n + 1), low) == pytest.approx(0.025)
    assert chance(range(errors + 1), high) == pytest.approx(0.025)


@pytest.mark.parametrize("errors", [0, 13, 200])
def test_groups_of_one_give_the_exact_interval(errors):
    wrong = np.arange(200) < errors
    assert risk_interval("classification", wrong, np.ones(200)) == binomial_interval(errors, 200)


def test_without_errors_only_the_groups_count():
    interval = risk_interval("classification", [0] * 12, [50] * 12)
    assert interval == pytest.approx((0, 1 - 0.025 ** (1 / 12)))


def test_a_lone_group_counts_as_one_row():
    assert risk_interval("classification", [0], [500]) == binomial_interval(0, 1)
    assert risk_interval("regression", [2000], [500]) == risk_interval("regression", [4], [1])


def test_the_rmse_interval_is_in_the_targets_units():
    squares, sizes = np.array([3.0, 9, 4, 20]), [4, 5, 3, 8]
    scaled = np.multiply(risk_interval("regression", squares, sizes), 1000)
    assert risk_interval("regression", squares * 1e6, sizes) == pytest.approx(scaled)


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(
    st.sampled_from(["classification", "regression"]),
    st.lists(st.tuples(st.floats(0, 1), st.integers(1, 10**5)), min_size=1, max_size=8),
    st.floats(1e-30, 0.05),
)
def test_any_interval_is_finite_holds_the_estimate_and_grows_with_confidence(task, groups, alpha):
    fractions, sizes = np.array(groups).T
    sums = np.round(fractions * sizes)
    estimate = (sums.sum() / sizes.sum()) ** (0.5 if task == "regression" else 1)
    low, high = risk_interval(task, sums, sizes, alpha)
    wider_low, wider_high = risk_interval(task, sums, sizes, alpha / 10)
    assert 0 <= wider_low <= low <= estimate <= high <= wider_high < math.inf


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (("ranking", [1], [2]), "task"),
        (("classification", [3], [2]), "sums"),
        (("regression", [math.nan], [2]), "sums"),
        (("regression", [1, 2], [2]), "sums"),
        (("regression", [], []), "sizes"),
        (("regression", [0], [0]), "sizes"),
        (("regression", [1], [2], 0), "alpha"),
    ],
)
def test_bad_arguments_are_named(arguments, name):
    with pytest.raises(OutOfRange, match=f"^{name} must be"):
        risk_interval(*arguments)
