"""Arrays that may be larger than memory."""

import math
import tempfile

import numpy as np
from numpy.typing import NDArray

from heldout.core import paths
from heldout.data.dataset import Images, Rows

_MAX_BYTES_IN_MEMORY = 1 << 28


def allocate[T: np.generic](shape: tuple[int, ...], dtype: type[T]) -> NDArray[T]:
    """Return an uninitialized array. A large one is mapped from an anonymous temporary file."""
    if math.prod(shape) * np.dtype(dtype).itemsize <= _MAX_BYTES_IN_MEMORY:
        return np.empty(shape, dtype)
    # The system's temporary directory is often in memory, so a project uses its own.
    directory = paths.get_state_directory() if paths.PIPELINE.exists() else None
    if directory:
        directory.mkdir(exist_ok=True)
    with tempfile.TemporaryFile(dir=directory) as file:
        return np.memmap(file, dtype, "w+", shape=shape)


def copy_rows(images: Images, rows: Rows) -> Images:
    """Return `images[rows]`, memory-mapped if it is large."""
    # Only with a mode other than "raise" does NumPy write to `out` without a buffer.
    return images.take(rows, 0, allocate((len(rows), *images.shape[1:]), np.uint8), "clip")
