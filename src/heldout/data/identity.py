"""The identity of an image, which survives saving it again, converting it and renaming it."""

import hashlib
import posixpath
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Digests = NDArray[np.uint64]

_HASH_SIDE = 8
_MAX_DIFFERING_BITS = 8
_BLOCK_PAIRS = 1 << 24


def hash_names(names: Iterable[str]) -> Digests:
    """Return a 64-bit digest of each name."""
    sums = (hashlib.sha256(name.encode(errors="backslashreplace")).digest()[:8] for name in names)
    return np.frombuffer(b"".join(sums), "<u8")


def hash_stems(paths: Iterable[str]) -> Digests:
    """Return a digest of each path without its extension."""
    return hash_names(posixpath.splitext(path)[0] for path in paths)


def hash_appearance(thumbnails: NDArray[np.uint8]) -> Digests:
    """Return perceptual hashes: the signs of the lowest DCT coefficients about their median."""
    side = thumbnails.shape[-1]
    basis = np.cos(np.pi * np.outer(np.arange(1, _HASH_SIDE + 1), np.arange(side) + 0.5) / side)
    hashes = []
    for block in np.array_split(thumbnails, len(thumbnails) // 4096 + 1):
        coefficients = (basis @ block @ basis.T).reshape(len(block), -1).round(3)
        bits = coefficients > np.median(coefficients, axis=1, keepdims=True)
        hashes.append(np.packbits(bits, axis=1).view("<u8")[:, 0])
    return np.concatenate(hashes)


def match_appearance(
    queries: Digests, known: Digests, values: NDArray[np.int8], missing: int
) -> NDArray[np.int8]:
    """Return for each query the least of `values` among its closest matches in `known`."""
    result = np.full(len(queries), missing, np.int8)
    step = max(1, _BLOCK_PAIRS // max(len(known), 1))
    for start in range(0, len(queries) if len(known) else 0, step):
        distances = np.bitwise_count(queries[start : start + step, None] ^ known)
        limits = np.minimum(distances.min(axis=1, keepdims=True) + 2, _MAX_DIFFERING_BITS)
        result[start : start + step] = np.where(distances <= limits, values, missing).min(axis=1)
    return result
