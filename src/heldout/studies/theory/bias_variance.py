"""Bias and variance of three models, each fitted to two noiseless points of sin(pi x)."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial.legendre import leggauss

from heldout.core.findings import Plot, Series
from heldout.studies.theory.outcome import Check, Outcome, round_values
from heldout.theory.groups import Floats

Fit = Callable[[Floats, Floats], tuple[Floats, Floats]]
"""From pairs of inputs and their labels, each 2 x samples, to slopes and intercepts."""

_PAIRS_A_TRIAL = 10


def _fit_constant(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    return np.zeros(x.shape[1]), y.mean(axis=0)


def _fit_line(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    slope = (y[1] - y[0]) / (x[1] - x[0])
    return slope, y[0] - slope * x[0]


def _fit_slope(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    return (x * y).sum(axis=0) / (x * x).sum(axis=0), np.zeros(x.shape[1])


MODELS: dict[str, Fit] = {"b": _fit_constant, "ax": _fit_slope, "ax + b": _fit_line}


def decompose(fit: Fit, pairs: Floats, weights: Floats | None = None) -> tuple[float, float, float]:
    """The mean fit's slope, the squared bias and the variance, for x uniform on [-1, 1]."""
    lines = np.array(fit(pairs, np.sin(np.pi * pairs)))
    slope, intercept = mean = np.average(lines, axis=1, weights=weights)
    spread = np.average((lines - mean[:, None]) ** 2, axis=1, weights=weights)
    # The means of x^2, x sin(pi x) and sin(pi x)^2 are 1/3, 1/pi and 1/2.
    bias = slope**2 / 3 + intercept**2 - 2 * slope / np.pi + 1 / 2
    return slope, bias, spread[0] / 3 + spread[1]


def integrate_exactly(fit: Fit) -> tuple[float, float, float]:
    # Two rules without a common node, so that no pair is one point twice.
    (first, first_weights), (second, second_weights) = leggauss(60), leggauss(61)
    pairs = np.reshape(np.meshgrid(first, second, indexing="ij"), (2, -1))
    return decompose(fit, pairs, np.outer(first_weights, second_weights).ravel())


def run_experiment(rng: np.random.Generator, trials: int) -> Outcome:
    pairs = rng.uniform(-1, 1, (2, _PAIRS_A_TRIAL * trials))
    measured = {name: round_values(decompose(fit, pairs)[1:]) for name, fit in MODELS.items()}
    exact = {name: round_values(integrate_exactly(fit)[1:]) for name, fit in MODELS.items()}
    parts = list(enumerate(("bias", "variance")))
    names = [f"{part} of {name}" for name in MODELS for _, part in parts]
    plot = Plot(
        name="bias_variance",
        title="Bias and variance",
        caption="Three models, each fitted to two noiseless points of sin(πx). The expected "
        "out-of-sample error is the (squared) bias plus the variance.",
        x_label="",
        y_label="Mean squared error",
        series=[
            Series(label=label, x=names, y=np.ravel([*values.values()]).tolist(), style="bars")
            for label, values in (("simulated", measured), ("by quadrature", exact))
        ],
    )
    return Outcome(
        f"Less bias costs variance: fitted to two points of a sine, a constant errs by "
        f"{sum(measured['b']):.2f} and a line by {sum(measured['ax + b']):.2f}, of which "
        f"{measured['ax + b'][1]:.2f} is variance.",
        [plot],
        [
            Check(
                f"{part}_{name.replace(' + ', '_')}",
                f"{part.capitalize()} of {name}",
                measured[name][index],
                exact[name][index],
            )
            for name in MODELS
            for index, part in parts
        ],
    )
