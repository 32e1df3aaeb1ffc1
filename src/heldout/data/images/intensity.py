"""Scales 16-bit and floating-point images to bytes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type ValueRange = tuple[float, float]
"""The values that become black and white."""

_OUTLIER_PERCENT = 0.1


def measure_value_range(values: NDArray[Any]) -> ValueRange:
    """Return the range of a floating-point image, without outliers such as hot pixels."""
    low, high = np.percentile(values, [_OUTLIER_PERCENT, 100 - _OUTLIER_PERCENT], method="nearest")
    return (float(low), float(high)) if low < high else (float(values.min()), float(values.max()))


def convert_to_uint8(values: NDArray[Any], value_range: ValueRange) -> NDArray[np.uint8]:
    """Return gray or RGB `values` as height x width x 3 bytes, clipped to `value_range`."""
    low, high = value_range
    scaled = (np.atleast_3d(values) - np.float32(low)) * np.float32(255 / ((high - low) or 1))
    pixels: NDArray[np.uint8] = np.rint(scaled.clip(0, 255)).astype(np.uint8)
    return np.repeat(pixels, 3 // pixels.shape[-1], axis=-1)
