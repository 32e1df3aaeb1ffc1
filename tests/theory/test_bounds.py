"""The bounds against independently computed values, exact integers and their own laws."""

import math
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from heldout import theory
from heldout.core.errors import UserError

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
fractions = st.floats(0, 1)
chances = st.floats(1e-9, 0.5)


@pytest.mark.parametrize(
    ("n", "vc_dim", "delta", "polynomial", "sauer"),
    [
        (100, 1, 0.1, 0.84816, 0.84816),
        (1_000, 1, 0.1, 0.30054, 0.30054),
        (10_000, 50, 0.05, 0.63217, 0.52992),
        (60_000, 785, 0.05, 1.10666, 0.79421),
    ],
)
def test_vc_penalty(n, vc_dim, delta, polynomial, sauer):
    assert round(theory.vc_penalty(vc_dim, n, delta, "polynomial"), 5) == polynomial
    assert round(theory.vc_penalty(vc_dim, n, delta), 5) == sauer


@pytest.mark.parametrize(
    ("vc_dim", "epsilon", "n"),
    [(3, 0.1, 29_300), (4, 0.1, 38_998), (5, 0.1, 48_916), (10, 0.05, 452_957)],
)
def test_sample_complexity(vc_dim, epsilon, n):
    assert theory.sample_complexity(vc_dim, epsilon, epsilon, "polynomial") == n


def test_the_first_iterate_towards_the_sample_complexity():
    assert round(1000 * (theory.vc_penalty(3, 1000, 0.1, "polynomial") / 0.1) ** 2) == 21_193


@pytest.mark.parametrize(("n", "penalty"), [(1_000, 0.04295), (10_000, 0.01358)])
def test_hoeffding(n, penalty):
    assert round(theory.hoeffding_penalty(n, 0.05), 5) == penalty


def test_lines_in_the_plane_stay_under_sauers_bound():
    sizes = range(1, 9)
    assert [theory.cover_count(3, n) for n in sizes] == [2, 4, 8, 14, 22, 32, 44, 58]
    sauer = [math.exp(theory.log_sauer_bound(3, n)) for n in sizes]
    assert sauer == pytest.approx([2, 4, 8, 15, 26, 42, 64, 93])


def test_separable_fraction():
    separable = [round(theory.cover_count(20, n) / 2**n, 4) for n in (20, 30, 40, 50, 60)]
    assert separable == [1, 0.9693, 0.5, 0.0762, 0.0043]


@pytest.mark.parametrize(
    ("q", "c", "p"), [(0, 0.01, 0.00995017), (0.1, 0.05, 0.22007860), (0.5, 0.1, 0.71287863)]
)
def test_kl_inverse(q, c, p):
    assert round(theory.kl_inverse(q, c), 8) == p


@pytest.mark.parametrize(("draws", "bound"), [(150_000, 0.01413357), (1_000, 0.02860706)])
def test_pac_bayes_bound(draws, bound):
    assert round(theory.pac_bayes_bound(0.01, 3, 30_000, draws), 8) == bound


def test_one_sided_bound_equals_the_one_logged_by_wu_et_al_2024():
    bound = theory.pac_bayes_bound(0.33796667, 80.83292, 30_000, 30_000, one_sided=True)
    assert round(bound, 7) == 0.3837804


def test_held_out_bound():
    assert round(theory.held_out_bound(0.01, 30_000, 0.035), 4) == 0.0116


def test_a_prior_that_is_not_moved_restates_the_held_out_bound():
    assert round(theory.binomial_interval(173, 30_000, 2 * 0.035)[1], 4) == 0.0066
    bound = theory.pac_bayes_bound(173 / 30_000, 0, 30_000, 30_000, one_sided=True)
    assert bound == pytest.approx(0.0095, abs=1e-4)


def test_choices_divide_both_deltas():
    paid = theory.pac_bayes_bound(0.02, 900, 50_000, 50_000, choices=40)
    assert paid == pytest.approx(theory.pac_bayes_bound(0.02, 900, 50_000, 50_000, 1 / 1600, 25e-5))


def test_an_exact_error_is_the_limit_of_many_draws():
    exact = theory.pac_bayes_bound(0.1, 50, 1000, None)
    assert exact == pytest.approx(theory.pac_bayes_bound(0.1, 50, 1000, 10**17))


@pytest.mark.parametrize("n", range(1, 9))
def test_maurers_constant_holds_for_few_samples(n):
    moment = sum(math.comb(n, k) * (k / n) ** k * (1 - k / n) ** (n - k) for k in range(n + 1))
    assert moment <= 2 * math.sqrt(n)


@seeded
@given(st.integers(0, 1500), st.integers(1, 4000) | st.integers(1, 10**18))
def test_growth_agrees_with_exact_integers(vc_dim, n):
    total = term = 1
    for i in range(vc_dim):
        term = term * (n - i) // (i + 1)
        total += term
    assert theory.log_sauer_bound(vc_dim, n) == pytest.approx(math.log(total), rel=1e-11, abs=1e-11)
    assert theory.log_polynomial_bound(vc_dim, n) == pytest.approx(math.log(n**vc_dim + 1))
    assert theory.cover_count(vc_dim % 50 + 1, n) <= n ** (vc_dim % 50 + 1) + 1


@pytest.mark.parametrize(("vc_dim", "n"), [(10**7, 2 * 10**9), (49 * 10**16, 10**18)])
def test_huge_sums_are_close_to_the_entropy_bound(vc_dim, n):
    entropy = n * (math.log(2) - theory.binary_kl(vc_dim / n, 0.5))
    assert theory.log_sauer_bound(vc_dim, n) == pytest.approx(entropy, rel=1e-6)


@seeded
@given(st.integers(1, 10**7), st.integers(1, 10**9), chances)
def test_the_penalty_falls_with_rows_and_rises_with_capacity_and_confidence(vc_dim, n, delta):
    penalty = theory.vc_penalty(vc_dim, n, delta)
    assert theory.vc_penalty(vc_dim, 2 * n, delta) < penalty
    assert theory.vc_penalty(2 * vc_dim, n, delta) >= penalty
    assert theory.vc_penalty(vc_dim, n, delta / 2) > penalty
    assert theory.vc_penalty(vc_dim, n, delta, "polynomial") >= penalty * (1 - 1e-12)


@seeded
@given(st.integers(0, 10**7), st.floats(0.01, 1), chances)
def test_sample_complexity_is_the_first_n_that_suffices(vc_dim, epsilon, delta):
    n = theory.sample_complexity(vc_dim, epsilon, delta)
    assert theory.vc_penalty(vc_dim, n, delta) <= epsilon < theory.vc_penalty(vc_dim, n - 1, delta)


@seeded
@given(st.integers(1, 1000), st.integers(1, 10**9), chances)
def test_penalties_invert_their_inequalities(capacity, n, delta):
    vc, union = theory.vc_penalty(capacity, n, delta), theory.hoeffding_penalty(n, delta, capacity)
    assert theory.vc_probability(capacity, n, vc) == pytest.approx(delta)
    assert theory.hoeffding_probability(union, n, capacity) == pytest.approx(delta)


@seeded
@given(fractions, st.floats(1e-9, 50))
def test_kl_inverse_rounds_up_and_beats_pinsker(q, c):
    p = theory.kl_inverse(q, c)
    assert q <= p <= min(1, q + math.sqrt(c / 2) + 1e-9)
    assert p == 1 or theory.binary_kl(q, p) >= c
    assert p <= theory.kl_inverse(q, 2 * c)
    assert p <= theory.kl_inverse((q + 1) / 2, c)


@pytest.mark.parametrize(
    ("function", "arguments", "name"),
    [
        (theory.vc_penalty, (-1, 10, 0.1), "vc_dim"),
        (theory.vc_penalty, (3, 0, 0.1), "n"),
        (theory.vc_penalty, (3, 2.5, 0.1), "n"),
        (theory.vc_penalty, (3, 10**400, 0.1), "n"),
        (theory.vc_penalty, (3, 10, math.nan), "delta"),
        (theory.vc_penalty, (3, 10, 0.1, "cover"), "growth"),
        (theory.sample_complexity, (3, 0, 0.1), "epsilon"),
        (theory.sample_complexity, (3, 1e-12, 0.1), "epsilon"),
        (theory.hoeffding_penalty, (10, 0.1, 0), "hypotheses"),
        (theory.kl_inverse, (1.5, 1), "q"),
        (theory.pac_bayes_bound, (0.1, -1, 10, 10), "kl"),
        (theory.pac_bayes_bound, (0.1, 1, 10, 0), "draws"),
        (theory.binomial_interval, (11, 10), "errors"),
    ],
)
def test_values_out_of_range_are_named(function, arguments, name):
    with pytest.raises(UserError, match=f"^{name} "):
        function(*arguments)


def test_the_package_loads_nothing_slow():
    code = "import sys, heldout.theory; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "scipy.stats", "scipy.optimize"} & set(loaded)
