"""Drawing a Plot. Series differ in marker, dash or hatch as well as in colour."""

import math
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from numpy.typing import NDArray

from heldout.core.findings import Plot, Series
from heldout.reporting import style

Floats = NDArray[np.float64]

_MAX_CATEGORIES = 30
_MAX_MARKERS = 16
_DENSE_CLOUD = 500


def draw_plot(plot: Plot) -> Figure:
    """Draw a plot. Categories go on the vertical axis, where their names fit."""
    categories = _index_categories(plot)
    positions = [
        np.array([categories[str(x)] for x in series.x] if categories else series.x, dtype=float)
        for series in plot.series
    ]
    step, lines = (
        max(1, math.ceil(len(categories) / _MAX_CATEGORIES)),
        3 if len(categories) <= 12 else 1,
    )
    names = [style.wrap_text(name, 20, lines) for name in list(categories)[::step]]
    labels = [style.wrap_text(series.label, 30) for series in plot.series]
    columns = max(1, int(style.WIDTH // (7 * max(map(len, labels), default=0) + 38)))
    row = max([9 * len(labels), *(style.LINE_HEIGHT * len(n.splitlines()) for n in names)]) + 9
    height = min(max(60, row * len(names)), 640) if names else 180
    height += 50 + 14 * math.ceil(len(labels) / columns)
    x_label, y_label = (plot.y_label, plot.x_label) if names else (plot.x_label, plot.y_label)
    figure, axes = style.make_axes(height, x_label, y_label)

    canvas = _Canvas(axes, plot, sideways=bool(names))
    handles = [canvas.add(index, x) for index, x in enumerate(positions)]
    values = [y for series in plot.series for y in series.y if y is not None and math.isfinite(y)]
    _format_axis(axes.xaxis if names else axes.yaxis, values, plot.log_y, plot.percent)
    axes.grid(axis="x" if names else "y")
    if names:
        axes.set_yticks(range(0, len(categories), step), names, color=style.INK)
        axes.set_ylim(len(categories) - 0.5, -0.5)
    else:
        _format_axis(axes.xaxis, [x for xs in positions for x in xs], plot.log_x)
        for name, x in plot.marks.items():
            axes.axvline(x, color=style.MUTED, linewidth=0.8, linestyle=":")
            options: dict[str, Any] = {
                "rotation": 90,
                "ha": "right",
                "va": "top",
                "color": style.MUTED,
            }
            axes.text(
                x, 1, style.wrap_text(name, 24), transform=axes.get_xaxis_transform(), **options
            )
    if len(handles) > 1:
        figure.legend(handles, labels, loc="outside upper center", ncols=columns, columnspacing=1)
    return figure


def _format_axis(axis: Axis, values: list[float], log: bool, percent: bool = False) -> None:
    smallest = min((value for value in values if value > 0), default=0)
    set_scale = getattr(axis.axes, f"set_{'x' if axis is axis.axes.xaxis else 'y'}scale")
    if log and smallest and min(values) == 0:  # a log scale would hide the zero
        set_scale("symlog", linthresh=10.0 ** math.floor(math.log10(smallest)), linscale=0.6)
    elif log and min(values, default=0) > 0 and max(values) > 3 * smallest:
        set_scale("log")
        subs = (1, 2, 5) if max(values) < 100 * smallest else (1,)
        axis.set_major_locator(ticker.LogLocator(subs=subs, numticks=6))
    else:
        is_integer = not percent and all(float(value).is_integer() for value in values)
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10], integer=is_integer))
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(lambda x, _: f"{100 * x:,g}%" if percent else f"{x:,g}")


class _Canvas:
    """Puts a plot's series on its axes."""

    def __init__(self, axes: Axes, plot: Plot, sideways: bool) -> None:
        self._axes, self._series, self._sideways = axes, plot.series, sideways

    def add(self, index: int, x: Floats) -> Artist:
        series = self._series[index]
        y, color = np.array(series.y, dtype=float), self._get_color(series)
        rank, alike = self._get_rank(index)
        if series.style == "bars":
            slot = 0.8 * min(np.diff(np.unique(x)), default=1) / alike
            x = x + slot * (rank - (alike - 1) / 2)
            handle = self._draw_bars(x, y, slot, color, style.HATCHES[rank % len(style.HATCHES)])
        else:
            if self._sideways and series.style == "points":
                x = x + 0.6 / alike * (rank - (alike - 1) / 2)
            (handle,) = self._axes.plot(
                *self._orient(x, y), color=color, **self._get_line_style(index)
            )
        if series.low is not None and series.high is not None:
            self._draw_interval(series, x, np.where(np.isnan(y), np.nan, [series.low, series.high]))
        return handle

    def _orient(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        return (y, x) if self._sideways else (x, y)

    def _get_rank(self, index: int) -> tuple[int, int]:
        """A series' index among those of its style, and how many those are."""
        styles = [series.style for series in self._series]
        return styles[:index].count(styles[index]), styles.count(styles[index])

    def _get_color(self, series: Series) -> str:
        owners = [other.label for other in self._series if other.colour_of is None]
        label = series.colour_of or series.label
        return style.COLORS[owners.index(label) % len(style.COLORS) if label in owners else -1]

    def _get_line_style(self, index: int) -> dict[str, Any]:
        series = self._series[index]
        points = len(series.x)
        if series.style == "dashed" and points > 1:
            return {"dashes": style.DASHES[self._get_rank(index)[0] % len(style.DASHES)]}
        earlier = sum(other.style in ("line", "points") for other in self._series[:index])
        marker = style.MARKERS[earlier % len(style.MARKERS)]
        if series.style == "line":
            # Next to a hole a point may stand alone, and only its marker shows it.
            every = 1 if None in series.y else max(1, math.ceil(points / _MAX_MARKERS))
            return {"marker": marker, "markevery": every, "markersize": 3.8}
        if points > _DENSE_CLOUD:
            return {"marker": marker, "ls": "", "ms": 2.5, "alpha": 0.4, "rasterized": True}
        return {"marker": marker, "ls": "", "zorder": 3}

    def _draw_bars(self, x: Floats, y: Floats, width: float, color: str, hatch: str) -> Artist:
        # One collection, because Axes.bar builds a patch for each of a thousand classes.
        x, y = x[np.isfinite(y), None], y[np.isfinite(y), None]
        corners = self._orient(x + width * np.array([-0.5, -0.5, 0.5, 0.5]), y * [0, 1, 1, 0])
        outlines = list(np.stack(corners, axis=-1))
        bars = PolyCollection(outlines, fc=color, ec="white", lw=0, hatch=hatch)
        (bars.sticky_edges.x if self._sideways else bars.sticky_edges.y).append(0)
        return self._axes.add_collection(bars)

    def _draw_interval(self, series: Series, x: Floats, ends: Floats) -> None:
        if series.style in ("line", "dashed") and len(x) > 1:
            fill = self._axes.fill_betweenx if self._sideways else self._axes.fill_between
            fill(x, ends[0], ends[1], color=self._get_color(series), alpha=0.16, linewidth=0)
        else:
            whiskers = self._axes.hlines if self._sideways else self._axes.vlines
            color = style.INK if series.style == "bars" else self._get_color(series)
            whiskers(x, ends[0], ends[1], color=color, linewidth=1.1)


def _index_categories(plot: Plot) -> dict[str, int]:
    """Each name's index in order of appearance; none if x holds numbers."""
    xs = [x for series in plot.series for x in series.x]
    names = dict.fromkeys(map(str, xs)) if any(isinstance(x, str) for x in xs) else {}
    return {name: index for index, name in enumerate(names)}
