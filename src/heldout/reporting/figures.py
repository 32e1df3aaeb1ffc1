"""A finding's figure as a Matplotlib figure, as a vector file, and as rows of numbers."""

import io
from collections.abc import Sequence

from matplotlib.figure import Figure

from heldout.core.findings import Cell, Matrix, Plot
from heldout.reporting.matrices import draw_matrix
from heldout.reporting.plots import draw_plot
from heldout.reporting.style import make_printable, use_style

_DENSE_CLOUD_DPI = 200


def draw(figure: Plot | Matrix) -> Figure:
    """Draw a figure to show in a notebook, or to change and save. A caption gives its title."""
    with use_style():
        return draw_plot(figure) if isinstance(figure, Plot) else draw_matrix(figure)


def render_svg(figure: Plot | Matrix) -> bytes:
    """The same figure always gives the same bytes."""
    stream = io.BytesIO()
    metadata = {"Title": make_printable(figure.title), "Date": None, "Creator": None}
    with use_style():
        draw(figure).savefig(stream, format="svg", dpi=_DENSE_CLOUD_DPI, metadata=metadata)
    return stream.getvalue()


def list_figure_rows(figure: Plot | Matrix) -> tuple[list[str], Sequence[Sequence[Cell]]]:
    """The columns and rows of every number behind a figure, also those that it has no room for."""
    if isinstance(figure, Matrix):
        rows = zip(figure.labels, figure.counts, strict=True)
        corner = f"{figure.y_label} \\ {figure.x_label}"
        return [corner, *figure.labels], [[label, *counts] for label, counts in rows]
    points: list[Sequence[Cell]] = []
    for series in figure.series:
        blank = [None] * len(series.y)
        xs: Sequence[Cell] = series.x
        numbers = zip(xs, series.y, series.low or blank, series.high or blank, strict=True)
        points += [(series.label, *point) for point in numbers]
    points += [[name, x, None, None, None] for name, x in figure.marks.items()]
    return ["series", figure.x_label, figure.y_label, "low", "high"], points
