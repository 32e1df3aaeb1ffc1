"""Which labelings a linear classifier can produce, decided by linear programming.

Import this module by name: SciPy's solver is slow to load, so `heldout.theory` leaves it out.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linprog

from heldout.theory.groups import Floats

_LEAST_MARGIN = 1e-7


def linear_features(points: Floats) -> Floats:
    """A constant for the bias, then the coordinates."""
    return np.column_stack([np.ones(len(points)), points])


def quadratic_features(points: Floats) -> Floats:
    """Every monomial up to degree 2, each once: 6 in the plane, since xy is yx."""
    linear = linear_features(points)
    first, second = np.triu_indices(linear.shape[1])
    return linear[:, first] * linear[:, second]


def separator(features: Floats, labels: ArrayLike) -> Floats | None:
    """Weights w with sign(features @ w) equal to `labels` (-1 or +1), or None if there are none."""
    rows, weights = features.shape
    # Maximize the margin m subject to label * (features @ w) >= m, with w in a box.
    constraints = np.column_stack([-features * np.reshape(labels, (rows, 1)), np.ones(rows)])
    solution = linprog([0] * weights + [-1], constraints, np.zeros(rows), bounds=(-1, 1)).x
    return np.asarray(solution[:-1]) if solution[-1] > _LEAST_MARGIN else None


def count_labelings(features: Floats) -> list[int]:
    """How many labelings are separable on the first 1, 2, ... rows. n rows shatter at 2^n."""
    # Only a separable labeling extends to one, and flipping every label keeps it separable.
    labelings: list[tuple[int, ...]] = [()]
    counts = []
    for n in range(1, len(features) + 1):
        candidates = [(1,)] if n == 1 else [(*old, new) for old in labelings for new in (-1, 1)]
        labelings = [labels for labels in candidates if separator(features[:n], labels) is not None]
        counts.append(2 * len(labelings))
    return counts
