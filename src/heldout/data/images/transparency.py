"""Distinguishes an alpha channel from a band of measurements that is tagged as one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

DATA_BAND_DROPPED = "the band tagged as alpha holds data, and is not used"


def is_cutout(alpha: NDArray[Any]) -> bool:
    """Return whether nearly every pixel is either fully opaque or fully transparent."""
    is_opaque = alpha == (np.iinfo(alpha.dtype).max if alpha.dtype.kind in "iu" else 1)
    return bool(is_opaque.any() and (is_opaque | (alpha == 0)).mean() >= 0.9)


def is_transparency(rgba: NDArray[np.uint8]) -> bool:
    """Return whether the alpha of a format made for graphics, such as PNG, is transparency.

    It is a measurement only if almost nothing is opaque and the colors vary everywhere.
    """
    colors, alpha = rgba[..., :3], rgba[..., 3]
    if (alpha == 255).mean() >= 0.05 or is_cutout(alpha):
        return True
    is_hidden = alpha == 0
    background = colors[is_hidden] if is_hidden.mean() >= 0.1 else colors.reshape(-1, 3)
    return bool((background == background[0]).all(axis=1).mean() >= 0.9)
