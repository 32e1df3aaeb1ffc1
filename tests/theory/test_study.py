"""The study `theory`, and the formulas that only it uses."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from heldout.core.findings import Finding, Plot
from heldout.studies.theory import Options, bias_variance, learning_curves, study
from heldout.theory import cover_count, least_squares_errors
from heldout.theory.shattering import (
    count_labelings,
    linear_features,
    quadratic_features,
    separator,
)


def run_study(seed, **options):
    return study(SimpleNamespace(seed=seed), Options(**options), data=None, execute=None)


@pytest.fixture(scope="module")
def finding():
    return run_study(0)


def test_every_measurement_follows_its_formula(finding):
    for quantity, measured, formula in finding.tables[0].rows:
        assert measured == pytest.approx(formula, rel=0.08), quantity
    plots = [figure for figure in finding.figures if isinstance(figure, Plot)]
    pairs = [
        (measured, formula)
        for plot in plots
        for measured, formula in itertools.pairwise(plot.series)
        if formula.label == f"{measured.label}, formula"
    ]
    assert len(pairs) == 15
    for measured, formula in pairs:
        assert measured.y == pytest.approx(formula.y, rel=0.08), measured.label


def test_the_lessons_hold(finding):
    def measured(experiment, *keys):
        return [finding.numbers[experiment][key]["measured"] for key in keys]

    assert measured("puzzle", "fit", "vote") == [1024, 0.5]
    assert measured("shattering", "three", "four", "linear", "quadratic") == [8, 14, 6, 6]
    inside, outside = measured("best_of_many", "in", "out")
    assert inside < 0.3 < 0.49 < outside
    matched, penalized, high = measured("noise", "matched", "penalized", "high")
    assert matched < penalized < high / 2
    assert np.less(*measured("learning_curves", "simple_15", "complex_15"))
    assert np.greater(*measured("learning_curves", "simple_100", "complex_100"))


def test_two_rules_solve_the_puzzle_and_disagree(finding):
    caption = finding.figures[0].caption
    assert "6 of the 6 examples and answers +1" in caption
    assert "6 of the 6 examples and answers -1" in caption


def test_the_finding_depends_on_the_seed_alone_and_survives_saving(finding, tmp_path):
    finding.save(tmp_path / "theory.json")
    assert Finding.load(tmp_path / "theory.json") == run_study(0)
    assert run_study(1).numbers != finding.numbers


@pytest.mark.parametrize(
    ("model", "expected"),
    [("b", (0, 0.5, 0.25)), ("ax + b", (0.7759, 0.2067, 1.6763)), ("ax", (1.428, 0.2706, 0.2366))],
)
def test_slope_bias_and_variance_on_a_sine(model, expected):
    actual = bias_variance.integrate_exactly(bias_variance.MODELS[model])
    assert actual == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize(("n", "expected"), [(20, (0.55, 1.45, 1.89)), (100, (0.91, 1.09, 1.0998))])
def test_least_squares_errors(n, expected):
    assert least_squares_errors(8, n) == pytest.approx(expected, abs=5e-5)
    simulated = learning_curves.simulate(np.random.default_rng(0), 5000, 8, n)
    assert simulated == pytest.approx(expected[::2], rel=0.02)


@pytest.mark.parametrize(("features", "weights"), [(linear_features, 3), (quadratic_features, 6)])
def test_linear_programs_agree_with_covers_count(features, weights):
    points = features(np.random.default_rng(0).normal(size=(7, 2)))
    assert count_labelings(points) == [cover_count(weights, n) for n in range(1, 8)]


def test_points_on_a_line_are_not_shattered_and_equal_points_cannot_differ():
    assert count_labelings(linear_features(np.array([[0, 0], [1, 1], [2, 2]]))) == [2, 4, 6]
    assert separator(quadratic_features(np.ones((2, 2))), [1, -1]) is None
