"""Seeded random number generators."""

import zlib

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]


def make_rng(seed: int, purpose: str, epoch: int = 0) -> np.random.Generator:
    """Return an RNG seeded by `(seed, purpose, epoch)`, independent of execution order."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), epoch])


def sample_rows(rows: Rows, size: int, seed: int, purpose: str) -> Rows:
    """Return a random sample of at most `size` of `rows`, in their original order."""
    return rows[np.sort(make_rng(seed, purpose).permutation(len(rows))[:size])]
