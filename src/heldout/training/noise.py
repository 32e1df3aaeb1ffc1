"""Randomizing labels and pixels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from heldout.core.rng import make_rng, sample_rows
from heldout.data.dataset import DevData, Rows
from heldout.training.run import Noise

_ROWS_FOR_MOMENTS = 10_000


def randomize_targets(data: DevData, noise: Noise) -> NDArray[np.float64]:
    """Return all targets, some resampled. A larger fraction resamples a superset of the rows."""
    if not noise.labels:
        return data.targets
    rng = make_rng(noise.seed, "labels")
    is_resampled = rng.random(len(data)) < noise.labels
    others = np.column_stack(
        [
            rng.integers(head.width, size=len(data))
            if head.classes
            else rng.choice(data.targets[data.train_rows, column], len(data))
            for column, head in enumerate(data.schema.heads)
        ]
    )
    return np.where(is_resampled[:, None], others, data.targets)


def randomize_images(data: DevData, rows: Rows, noise: Noise) -> NDArray[Any]:
    """Return all images, with those of `rows` randomized. A pixel's channels move together."""
    if noise.pixels == "true":
        return data.images
    rng = make_rng(noise.seed, "pixels")
    height, width, channels = data.schema.shape
    if noise.pixels == "gaussian":
        sample = data.images[sample_rows(data.train_rows, _ROWS_FOR_MOMENTS, 0, "moments")]
        mean, std = sample.mean(dtype=np.float64), sample.std(dtype=np.float32)
    shared_order = rng.permutation(height * width)
    # Gaussian values are not clipped to bytes, which would change their mean and variance.
    images = np.zeros(data.images.shape, np.float16 if noise.pixels == "gaussian" else np.uint8)
    for chunk in np.array_split(rows, len(rows) // 1024 + 1):
        pixels = data.images[chunk].reshape(len(chunk), height * width, channels)
        changed: NDArray[Any]
        if noise.pixels == "gaussian":
            changed = rng.normal(mean, std, pixels.shape)
        elif noise.pixels == "shuffled":
            changed = pixels[:, shared_order]
        else:
            orders = rng.permuted(np.tile(shared_order, (len(chunk), 1)), axis=1)
            changed = np.take_along_axis(pixels, orders[..., None], axis=1)
        images[chunk] = changed.reshape(-1, height, width, channels)
    return images
