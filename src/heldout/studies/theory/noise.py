"""A polynomial of too high an order fits the noise; a small weight penalty holds it back."""

import numpy as np
from numpy.polynomial.polynomial import polyvander

from heldout.core.findings import Plot
from heldout.studies.theory.outcome import Check, Outcome, make_curve, make_pair, round_values
from heldout.theory.groups import Floats

_NOISE = 0.25
_PENALTY = 0.1
_ROWS = 12
_ORDERS = range(10)


def _make_grid(n: int) -> Floats:
    """The centres of n equal cells of [-1, 1]."""
    return (2 * np.arange(n) + 1.0) / n - 1


_GRID = _make_grid(100)


def run_experiment(rng: np.random.Generator, trials: int) -> Outcome:
    x = _make_grid(_ROWS)
    samples = _evaluate_target(x) + rng.normal(0, _NOISE, (trials, _ROWS))
    # Each is (in sample, out of sample) x (measured, formula) x orders.
    plain, penalized = (
        np.stack([_compute_errors(x, samples, order, penalty) for order in _ORDERS], axis=-1)
        for penalty in (0, _PENALTY)
    )
    plot = Plot(
        name="noise_orders",
        title="Higher orders fit the noise",
        caption=f"A quadratic target at {_ROWS} evenly spread points, with noise of variance "
        f"{_NOISE**2:g}. Below order 2 the excess error is bias, not noise. The penalty adds "
        f"{_PENALTY:g} times every squared weight to the sum of squared errors.",
        x_label="Order of the polynomial",
        y_label="Mean squared error",
        log_y=True,
        series=make_pair("in sample", _ORDERS, *plain[0])
        + make_pair("out of sample", _ORDERS, *plain[1])
        + make_pair("out, penalized", _ORDERS, *penalized[1]),
    )
    top = _ORDERS[-1]
    cases = {
        "matched": ("order 2", plain[1, :, 2]),
        "high": (f"order {top}", plain[1, :, top]),
        "penalized": (f"order {top} with the penalty", penalized[1, :, top]),
    }
    return Outcome(
        "Spare capacity fits noise: on a noisy quadratic, the out-of-sample error is "
        + ", ".join(f"{errors[0]:.2f} at {name}" for name, errors in cases.values())
        + ".",
        [_plot_five_points(rng, trials), plot],
        [
            Check(key, f"Out-of-sample error at {name}", *round_values(errors))
            for key, (name, errors) in cases.items()
        ],
    )


def _evaluate_target(x: Floats) -> Floats:
    return 1.5 * x**2 + 0.3 * x - 0.5


def _make_smoother(x: Floats, at: Floats, order: int, penalty: float) -> Floats:
    """The matrix that takes labels at `x` to the fitted polynomial's values `at` other points."""
    stacked = np.vstack([polyvander(x, order), np.sqrt(penalty) * np.eye(order + 1)])
    return np.asarray(polyvander(at, order) @ np.linalg.pinv(stacked)[:, : len(x)])


def _compute_errors(x: Floats, samples: Floats, order: int, penalty: float) -> list[list[float]]:
    """The fit is linear in the labels, so its expected error is a squared bias plus a variance."""
    residual = _make_smoother(x, x, order, penalty) - np.eye(len(x))
    outside = _make_smoother(x, _GRID, order, penalty)
    return [
        [
            np.square(samples @ matrix.T - truth).mean() + new_noise,
            np.square(matrix @ _evaluate_target(x) - truth).mean()
            + _NOISE**2 * np.square(matrix).sum(axis=1).mean()
            + new_noise,
        ]
        for matrix, truth, new_noise in (
            (residual, 0, 0),
            (outside, _evaluate_target(_GRID), _NOISE**2),
        )
    ]


def _plot_five_points(rng: np.random.Generator, trials: int) -> Plot:
    x = _make_grid(5)
    samples = _evaluate_target(x) + rng.normal(0, _NOISE, (trials, len(x)))
    plain, penalized = (samples @ _make_smoother(x, _GRID, 4, p).T for p in (0, _PENALTY))
    typical = np.square(plain - _evaluate_target(_GRID)).mean(axis=1).argsort()[trials // 2]
    return Plot(
        name="noise_fit",
        title="A quartic through five noisy points",
        caption="Its in-sample error is zero, which five weights can promise for five points at "
        f"most. Of {trials:,} samples, this one has the median out-of-sample error.",
        x_label="x",
        y_label="y",
        series=[
            make_curve("sample", x, samples[typical], style="points"),
            make_curve(
                "target", _GRID, _evaluate_target(_GRID), style="dashed", colour_of="sample"
            ),
            make_curve("quartic", _GRID, plain[typical], style="dashed"),
            make_curve("quartic, penalized", _GRID, penalized[typical], style="dashed"),
        ],
    )
