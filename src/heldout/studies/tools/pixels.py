"""Images as flat vectors, for kernel methods and random features."""

import numpy as np
from numpy.typing import NDArray

from heldout.core.rng import sample_rows
from heldout.data.dataset import DevData, Rows


def flatten_pixels(data: DevData, rows: Rows) -> NDArray[np.float64]:
    """A row of values from 0 to 1 for each image, thinned to about 32 pixels a side."""
    stride = max(1, min(data.schema.shape[:2]) // 32)
    return data.images[:, ::stride, ::stride][rows].reshape(len(rows), -1) / 255


def compute_mean_squared_distance(data: DevData) -> float:
    """Between the `flat_pixels` of two training rows; the natural scale for a kernel."""
    pixels = flatten_pixels(data, sample_rows(data.train_rows, 2000, 0, "distance"))
    return float(2 * pixels.var(axis=0).sum()) or 1.0
