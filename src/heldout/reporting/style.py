"""The Matplotlib style, and the preparation of text for figures."""

import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Lengths are in points. A figure of this width is shown at its natural size on a phone.
WIDTH = 350
FONT_SIZE = 10
LINE_HEIGHT = 12.5

INK, MUTED, FAINT = "#1d2733", "#566270", "#e3e7ec"
# Okabe and Ito's palette for colour-blind readers, without its yellow, which fades on white.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
MARKERS = "os^DvPX*"
DASHES = ((4, 2), (1, 1.5), (6, 1.5, 1, 1.5), (8, 3), (2.5, 1, 2.5, 3))
HATCHES = ("", "////", "....", "xxxx", "\\\\\\\\")

_STYLE = {
    "font.size": FONT_SIZE,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "text.color": INK,
    "text.parse_math": False,
    "axes.edgecolor": MUTED,
    "axes.labelcolor": INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "grid.color": FAINT,
    "lines.linewidth": 1.6,
    "lines.markersize": 4.5,
    "legend.frameon": False,
    # Text stays text: it can be edited, and the viewer's fonts cover every script.
    "svg.fonttype": "none",
    "svg.hashsalt": "heldout",
}


@contextmanager
def use_style() -> Iterator[None]:
    """The same look, and the same bytes, whatever the user's matplotlibrc says."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        # Matplotlib only measures the text, so a glyph that its own font lacks does no harm.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def make_printable(text: str) -> str:
    """Blank out what XML cannot hold, but keep the joiners that some scripts need."""
    return "".join(c if c.isprintable() or c in "\u200c\u200d" else " " for c in text)


def wrap_text(text: str, width: int, lines: int = 1) -> str:
    """Wrap text to `width` characters, and elide the middle of what exceeds `lines`."""
    wrapped = textwrap.wrap(text := make_printable(text).strip(), width)
    if len(wrapped) > lines:
        rest, half = " ".join(wrapped[lines - 1 :]), (width - 1) // 2
        wrapped[lines - 1 :] = [f"{rest[:half]}…{text[-half:]}"]
    return "\n".join(wrapped)


def make_axes(
    height: float, x_label: str, y_label: str, width: float = WIDTH
) -> tuple[Figure, Axes]:
    """Return a figure of this size in points, and its labelled axes."""
    figure = Figure((width / 72, height / 72), layout="constrained")
    labels = {"xlabel": wrap_text(x_label, 36, 3), "ylabel": wrap_text(y_label, 30, 3)}
    return figure, figure.add_subplot(**labels)
