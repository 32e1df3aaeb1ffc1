"""Capacity, counted: which labelings lines, planes and conics can produce."""

from collections.abc import Callable
from itertools import product

import numpy as np

from heldout.core.findings import Gallery, Plot, Thumbnail
from heldout.studies.theory.outcome import Check, Outcome, make_curve, make_pair
from heldout.theory import cover_count, log_polynomial_bound, log_sauer_bound
from heldout.theory.groups import Floats
from heldout.theory.shattering import (
    count_labelings,
    linear_features,
    quadratic_features,
    separator,
)

_SIZES = range(1, 10)
_DIMENSIONS = range(1, 6)
_TRIANGLE = np.array([[-0.55, -0.45], [0.55, -0.45], [0, 0.5]])
_SQUARE = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])
_SIDE = 96


def run_experiment(rng: np.random.Generator, trials: int) -> Outcome:
    # Random points are in general position, where no other arrangement allows more labelings.
    points = rng.normal(size=(len(_SIZES), 2))
    lines, conics = (count_labelings(f(points)) for f in (linear_features, quadratic_features))
    clouds = (linear_features(rng.normal(size=(d + 2, d))) for d in _DIMENSIONS)
    shattered = [_count_shattered(count_labelings(cloud)) for cloud in clouds]
    dimension_plot = Plot(
        name="vc_dimension",
        title="A linear model in d dimensions shatters d + 1 points",
        caption="A linear program decides each labeling of up to d + 2 random points.",
        x_label="Dimensions, d",
        y_label="Most points shattered",
        series=make_pair("counted", _DIMENSIONS, shattered, np.add(_DIMENSIONS, 1)),
    )
    top = _DIMENSIONS[-1]
    return Outcome(
        f"Capacity can be counted: lines produce {lines[2]} of the 8 labelings of three points "
        f"and {lines[3]} of the 16 of four, and quadratic features shatter "
        f"{_count_shattered(conics)} points.",
        [_draw_labelings(), dimension_plot, _plot_features(lines, conics), _plot_growth(lines)],
        [
            Check("three", "Labelings of 3 points by lines", lines[2], cover_count(3, 3)),
            Check("four", "Labelings of 4 points by lines", lines[3], cover_count(3, 4)),
            Check("linear", f"Points shattered in {top} dimensions", shattered[-1], top + 1),
            Check("quadratic", "Points shattered by conics", _count_shattered(conics), 6),
        ],
    )


def _count_shattered(counts: list[int]) -> int:
    return max(n for n, count in enumerate(counts, start=1) if count == 2**n)


def _plot_features(lines: list[int], conics: list[int]) -> Plot:
    labelings = 2.0 ** np.array(_SIZES)
    models = (("linear", lines, 3), ("quadratic", conics, 6))
    return Plot(
        name="features",
        title="Linear against quadratic features",
        caption="In the plane, the sign of a linear function has 3 free weights and that of a "
        "quadratic has 6. The formula is Cover's count.",
        x_label="Points, N",
        y_label="Separable labelings",
        percent=True,
        series=[
            series
            for name, counts, weights in models
            for series in make_pair(
                name,
                _SIZES,
                counts / labelings,
                [cover_count(weights, n) for n in _SIZES] / labelings,
            )
        ],
    )


def _plot_growth(lines: list[int]) -> Plot:
    bounds = {
        "Sauer's sum": np.exp([log_sauer_bound(3, n) for n in _SIZES]),
        "N³ + 1": np.exp([log_polynomial_bound(3, n) for n in _SIZES]),
        "all labelings": 2.0 ** np.array(_SIZES),
    }
    return Plot(
        name="growth",
        title="The growth function of lines, and its bounds",
        caption="Cover's formula is exact. Sauer's sum and the polynomial are only upper bounds.",
        x_label="Points, N",
        y_label="Labelings",
        log_y=True,
        series=make_pair("counted", _SIZES, lines, [cover_count(3, n) for n in _SIZES])
        + [make_curve(name, _SIZES, bound, style="dashed") for name, bound in bounds.items()],
    )


def _draw_labelings() -> Gallery:
    crossed = (1, -1, 1, -1)
    images = [
        _draw_labeling(_TRIANGLE, labels, linear_features, "line")
        for labels in product((1, -1), repeat=3)
    ]
    return Gallery(
        name="shattering",
        title="Three points against four",
        caption="Every labeling of three points, then the crossed labeling of four. Discs are +1 "
        "and squares -1; the shading is the classifier that a linear program found.",
        pictures=[
            *images,
            _draw_labeling(_SQUARE, crossed, linear_features, "line"),
            _draw_labeling(_SQUARE, crossed, quadratic_features, "conic"),
        ],
    )


def _draw_labeling(
    points: Floats, labels: tuple[int, ...], features: Callable[[Floats], Floats], shape: str
) -> Thumbnail:
    x, y = np.meshgrid(np.linspace(-1, 1, _SIDE), np.linspace(1, -1, _SIDE))
    plane = np.column_stack([x.ravel(), y.ravel()])
    pixels = np.full((len(plane), 3), 255, np.uint8)
    weights = separator(features(points), labels)
    if weights is not None:
        pixels[:] = np.where(
            features(plane) @ weights[:, None] > 0, (190, 220, 240), (253, 238, 224)
        )
    for point, label in zip(points, labels, strict=True):
        distance = np.linalg.norm(plane - point, ord=2 if label > 0 else np.inf, axis=1)
        pixels[distance < 0.13] = (0, 114, 178) if label > 0 else (213, 94, 0)
    caption = f"{'no' if weights is None else 'a'} {shape} fits"
    return Thumbnail.of(pixels.reshape(_SIDE, _SIDE, 3), caption)
