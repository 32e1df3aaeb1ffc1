"""Paired comparisons rarely call luck a difference, and find real ones."""

import numpy as np
import pytest

from heldout.theory import OutOfRange, compare

TRIALS = 500
GROUPS = np.arange(600) // 4


def simulate_clear_rate(seeds, seed_spread, shift=0.0, group_spread=0.0):
    """Rows are easy or hard for both settings alike; a row is wrong where its score passes 1.3."""
    rng = np.random.default_rng(0)

    def draw_losses(hardness):
        luck = rng.normal(0, seed_spread, (seeds, 1)) + rng.normal(0, 0.4, (seeds, len(GROUPS)))
        return hardness + rng.normal(0, group_spread, GROUPS[-1] + 1)[GROUPS] + luck > 1.3

    trials = rng.normal(size=(TRIALS, len(GROUPS)))
    return np.mean(
        [compare(draw_losses(rows + shift), draw_losses(rows), GROUPS).clear for rows in trials]
    )


@pytest.mark.parametrize("seeds", [2, 3, 5])
@pytest.mark.parametrize(("seed_spread", "group_spread"), [(0, 0), (0.1, 0), (0.4, 0), (0, 1)])
def test_equal_settings_are_rarely_told_apart(seeds, seed_spread, group_spread):
    assert simulate_clear_rate(seeds, seed_spread, group_spread=group_spread) <= 0.06


@pytest.mark.parametrize(("seeds", "power"), [(2, 0.4), (3, 0.85), (5, 0.98)])
def test_a_real_difference_is_found(seeds, power):
    assert simulate_clear_rate(seeds, seed_spread=0.03, shift=0.22) >= power


def test_the_difference_is_a_minus_b():
    difference = compare(np.ones((2, 8)), np.zeros((2, 8)), np.arange(8))
    assert (difference.mean, difference.clear) == (1, True)


def test_one_seed_or_one_group_is_never_clear():
    assert not compare(np.ones((1, 8)), np.zeros((1, 8)), np.arange(8)).clear
    assert not compare(np.ones((3, 8)), np.zeros((3, 8)), np.zeros(8)).clear


def test_a_gain_within_one_group_is_not_clear():
    a, b = np.tile(np.arange(200) < 20, (3, 1)), np.zeros((3, 200))
    assert compare(a, b, np.arange(200)).clear
    assert not compare(a, b, np.arange(200) // 20).clear


def test_mismatched_shapes_are_refused():
    with pytest.raises(OutOfRange, match=r"^b must"):
        compare(np.ones((2, 4)), np.ones((3, 4)), np.arange(4))
    with pytest.raises(OutOfRange, match=r"^groups must"):
        compare(np.ones((2, 4)), np.ones((2, 4)), np.arange(5))
