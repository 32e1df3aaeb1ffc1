"""Drawing a Matrix. Of a large one, the part where the confusions are."""

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from numpy.typing import NDArray

from heldout.core.findings import Matrix
from heldout.reporting import style

_MAX_CLASSES = 16


def draw_matrix(matrix: Matrix) -> Figure:
    """Cells show counts, and are shaded by their fraction of the whole row."""
    counts = np.array(matrix.counts)
    shown = _select_most_confused(counts)
    fractions = (counts[shown] / np.maximum(1, counts[shown].sum(axis=1, keepdims=True)))[:, shown]
    counts = counts[np.ix_(shown, shown)]

    names, x_label = [style.wrap_text(matrix.labels[index], 16) for index in shown], matrix.x_label
    if len(shown) < len(matrix.labels):
        x_label += f" (the {len(shown)} most confused of {len(matrix.labels):,} classes)"
    side = max(200, len(shown) * max(18, 6 * len(str(counts.max())) + 3))
    label_width = 7 * max(map(len, names))
    is_upright = label_width < side / len(shown)
    height = side + 50 + (0 if is_upright else label_width)
    figure, axes = style.make_axes(
        height, x_label, matrix.y_label, max(style.WIDTH, side + label_width + 44)
    )
    edges = np.arange(len(shown) + 1) - 0.5
    # The square root keeps rare confusions visible beside a heavy diagonal.
    shading = PowerNorm(0.5, vmin=0, vmax=1)
    axes.pcolormesh(edges, edges, fractions, cmap="Blues", norm=shading, ec="white", lw=0.5)
    for row, column in np.argwhere(counts).tolist():
        color = "white" if fractions[row, column] > 0.4 else style.INK
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", c=color, size=9)

    axes.set_xticks(range(len(shown)), names, rotation=0 if is_upright else 90)
    axes.set_yticks(range(len(shown)), names)
    axes.invert_yaxis()
    axes.tick_params(length=0, pad=5, labelcolor=style.INK)
    axes.spines[:].set_visible(False)
    return figure


def _select_most_confused(counts: NDArray[np.int64]) -> list[int]:
    """The classes of the largest cells off the diagonal, in their own order."""
    classes = len(counts)
    mistakes = counts * ~np.eye(classes, dtype=bool)
    largest = np.argsort(-mistakes, axis=None, kind="stable")[: _MAX_CLASSES**2]
    involved = dict.fromkeys(index for cell in largest.tolist() for index in divmod(cell, classes))
    return sorted(list(involved)[:_MAX_CLASSES])
