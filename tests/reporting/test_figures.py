"""Figures keep their text, fit their frame, and cope with any numbers."""

from xml.etree import ElementTree

import numpy as np
import pytest

from heldout.core.findings import Matrix, Plot, Series
from heldout.reporting.figures import draw, list_figure_rows, render_svg
from heldout.reporting.style import use_style

pytestmark = pytest.mark.filterwarnings("error")


def plot(*series, **options):
    series = [Series(**{"label": f"series {i}", **one}) for i, one in enumerate(series)]
    return Plot(name="p", title="T", x_label="across", y_label="up", series=series, **options)


def matrix(labels, counts):
    return Matrix(name="m", title="T", x_label="said", y_label="true", labels=labels, counts=counts)


def list_texts(figure):
    return [node.text for node in ElementTree.fromstring(render_svg(figure)).iterfind(".//{*}text")]


def test_names_stay_text(names):
    short = names[:-1]
    bars = plot({"x": short, "y": [1] * len(short), "style": "bars"})
    legend = plot(*({"label": name, "x": [1], "y": [1]} for name in short))
    for figure in (bars, legend, matrix(short, np.eye(len(short), dtype=int).tolist())):
        assert set(short) <= set(list_texts(figure))


def test_control_characters_do_not_break_the_file():
    assert "a b" in list_texts(plot({"x": ["a\x01b"], "y": [1], "style": "bars"}))


BAND = {"x": [1, 2, 3], "y": [1, None, 3], "low": [-1, 0, 2], "high": [2, 0, 4]}
AWKWARD = {
    "no series": plot(),
    "no points": plot({"x": [], "y": []}, {"x": [], "y": [], "style": "bars"}, log_x=True),
    "only holes": plot({"x": [1, 2], "y": [None, None]}, log_y=True),
    "one point": plot({"x": [5], "y": [0.1]}, log_x=True, log_y=True, marks={"here": 5}),
    "zeros on a log axis": plot({"x": [0, 1], "y": [0, 0]}, log_y=True, percent=True),
    "a band below zero": plot(BAND, {**BAND, "style": "points"}, log_y=True),
    "huge and tiny": plot({"x": [1e-9, 1e12], "y": [-3e15, 2e15]}, log_x=True, log_y=True),
    "bars on a log axis": plot({**BAND, "x": list("abc"), "style": "bars"}, log_y=True),
    "long names": plot(*[{"label": "W" * 99, "x": ["W" * 99, "b c " * 40], "y": [1, 2]}] * 9),
    "many classes": plot(
        {"x": [f"class {i}" for i in range(1000)], "y": [1] * 1000, "style": "bars"}
    ),
    "an empty class": matrix(["long name " * 9, "b"], [[0, 0], [3, 100_000]]),
}


@pytest.mark.parametrize("figure", AWKWARD.values(), ids=AWKWARD)
def test_everything_drawn_is_inside_the_frame(figure):
    drawn = draw(figure)
    with use_style():
        drawn.draw_without_rendering()
        used = drawn.get_tightbbox()
    assert drawn.bbox_inches.padded(0.02).contains(*used.min)
    assert drawn.bbox_inches.padded(0.02).contains(*used.max)


def test_a_log_axis_still_shows_zero():
    figure = plot({"x": [0, 1e-5, 1e-3], "y": [0.1, 0.2, 0.3]}, log_x=True, percent=True)
    assert {"0", "1e-05", "20%"} <= set(list_texts(figure))


def test_series_differ_in_more_than_color():
    styles = ["line", "line", "points", "dashed", "dashed"]
    figure = plot(*({"x": [1, 2], "y": [1, 2], "style": style} for style in styles))
    lines = draw(figure).axes[0].lines
    assert len({line.get_color() for line in lines}) == 5
    assert len({line.get_marker() for line in lines[:3]}) == 3
    drawing = ElementTree.fromstring(render_svg(figure))
    styles = {node.get("style", "").partition(";")[2].partition(";")[0] for node in drawing.iter()}
    assert sum("dasharray" in style for style in styles) == 2


def test_a_series_can_share_a_color():
    line = {"x": [1, 2], "y": [1, 2]}
    first, shared, other = draw(plot(line, {**line, "colour_of": "series 0"}, line)).axes[0].lines
    assert first.get_color() == shared.get_color() != other.get_color()


def test_a_thousand_classes_show_their_worst_confusions_and_export_all():
    counts = 50 * np.eye(1000, dtype=int)
    counts[700, 31] = 17
    figure = matrix([f"class {i}" for i in range(1000)], counts.tolist())
    assert {"class 700", "class 31", "17"} <= set(list_texts(figure))
    assert len(render_svg(figure)) < 100_000
    columns, rows = list_figure_rows(figure)
    assert rows[700][columns.index("class 31")] == 17


def test_a_plots_rows_hold_its_intervals_holes_and_marks():
    columns, rows = list_figure_rows(plot(BAND, marks={"best": 3}))
    assert columns == ["series", "across", "up", "low", "high"]
    assert [list(row[1:]) for row in rows] == [
        [1, 1, -1, 2],
        [2, None, 0, 0],
        [3, 3, 2, 4],
        [3, None, None, None],
    ]
