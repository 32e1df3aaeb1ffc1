"""Global image features, by which file names and sequences are tested."""

from collections.abc import Callable

import numpy as np

from heldout.data.dataset import Images, Rows
from heldout.data.leakage.neighbors import Floats
from heldout.data.leakage.similarity import describe_rotated

FeatureFunction = Callable[[Images], Floats]
"""Maps N x H x W x C images to N x D features."""

_COLOR_LEVELS = 6
_GRID_SIDE = 8
_BLOCK_SIZE = 1024


def compute_pixel_features(images: Images, thumbnails: Images) -> list[Floats]:
    """Return color histograms, coarse color layouts and rotation-invariant shapes."""
    blocks = [
        _describe_block(images[i : i + _BLOCK_SIZE], thumbnails[i : i + _BLOCK_SIZE])
        for i in range(0, len(images), _BLOCK_SIZE)
    ]
    return [np.concatenate(component) for component in zip(*blocks, strict=True)]


def combine_features(components: list[Floats], rows: Rows, strata: Rows | None = None) -> Floats:
    """Return unit vectors for `rows` in which each component has the same weight.

    Features are centered within `strata` (one for each of `rows`), so that they describe the
    specimen and not the class.
    """
    strata = np.zeros(len(rows), np.int64) if strata is None else strata
    order = np.argsort(strata, kind="stable")
    features = np.hstack([component[rows] for component in components], dtype=np.float32)
    for members in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        # The mean of a few rows would remove what they share, so small classes are pooled.
        if len(members) >= 20:
            features[members] -= features[members].mean(axis=0)
    if (is_small := np.bincount(strata + 1)[strata + 1] < 20).any():
        features[is_small] -= features[is_small].mean(axis=0)
    offsets = np.cumsum([component.shape[1] for component in components])[:-1]
    for values in np.split(features, offsets, axis=1):
        norms = np.sqrt(np.vecdot(values, values) * len(components))
        values /= norms.clip(min=1e-6)[:, None]
    return features


def _describe_block(images: Images, thumbnails: Images) -> tuple[Floats, Floats, Floats]:
    count, height, width, channels = images.shape
    ys, xs = ((np.arange(32) * 2 + 1) * side // 64 for side in (height, width))
    pixels = np.asarray(images)[:, ys[:, None], xs]
    levels = _COLOR_LEVELS if channels > 1 else _COLOR_LEVELS**2
    bins = (pixels.astype(np.int32) * levels >> 8) @ levels ** np.arange(channels)
    bins += levels**channels * np.arange(count)[:, None, None]
    histograms = np.bincount(bins.ravel(), minlength=count * levels**channels).reshape(count, -1)
    layouts = (
        pixels.reshape(count, _GRID_SIDE, 4, _GRID_SIDE, 4, channels).sum(2, np.float32).sum(3)
    )
    shapes = describe_rotated(thumbnails).even
    return np.sqrt(histograms, dtype=np.float32), layouts.reshape(count, -1), shapes
