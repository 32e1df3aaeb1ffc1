"""Mirror-invariant nearest neighbors by a random projection forest.

Mirroring keeps a descriptor's even component and negates its odd one, so the better of a pair's
two correlations is `even . even + |odd . odd|`. The trees split on the even component alone.
FAISS has no such metric: with both orientations indexed, it takes five times as long.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from heldout.core.parallel import map_threads
from heldout.data.dataset import Rows

Floats = NDArray[np.float32]
_Keys = NDArray[np.int64]
"""A distance in the high 32 bits and a row in the low ones, so that one sort ranks neighbors."""
_Blocks = list[tuple[Rows, Rows]]
"""Disjoint sets of queries, each with the database rows to compare them with."""

_LEAF_SIZE = 640
_DISTANCE_SCALE = 1 << 24
_ROW_MASK = (1 << 32) - 1
_EMPTY_KEY = 2 * _DISTANCE_SCALE << 32 | _ROW_MASK


class Descriptors(NamedTuple):
    even: Floats
    odd: Floats
    """Concatenated with `even`, a unit vector."""
    coarse: Floats
    """The most stable dimensions of `even`, on which the trees split."""

    def select(self, rows: Rows) -> "Descriptors":
        return Descriptors(*(component[rows] for component in self))


def find_nearest(
    queries: Descriptors, database: Descriptors, count: int, tree_count: int = 12
) -> tuple[Rows, Floats]:
    """Return `count` database rows for each query, best first, and their correlations.

    Unfilled entries have a correlation of -1. No query affects another's result.
    """
    best = np.full((len(queries.even), count), _EMPTY_KEY)
    for blocks in _iterate_trees(queries, database, tree_count):
        updates = map_threads(partial(_update_best, best, queries, database), blocks)
        for (block, _), keys in zip(blocks, updates, strict=True):
            best[block] = keys
    return best & _ROW_MASK, _decode_correlations(best)


def _update_best(
    best: _Keys, queries: Descriptors, database: Descriptors, pair: tuple[Rows, Rows]
) -> _Keys:
    """Return the best keys of a block of queries after comparing it with one more leaf."""
    block, leaf = pair
    kept, count = best[block], best.shape[1]

    def multiply(query_values: Floats, database_values: Floats) -> Floats:
        left = query_values[block]  # NumPy halves the work of an array times its own transpose
        return np.asarray(left @ (left if block is leaf else database_values[leaf]).T)

    scores = np.abs(multiply(queries.odd, database.odd))
    scores += multiply(queries.even, database.even)

    # Few rows beat a query's worst neighbor, so only those are ranked.
    floor = _decode_correlations(kept[:, -1:])
    if (floor == -1).any() and len(leaf) > count:
        floor = np.partition(scores, -count - 1, axis=1)[:, -count - 1, None]
    query, index = np.divmod(np.flatnonzero(scores >= floor), len(leaf))
    known = np.ascontiguousarray(kept.T, np.int32)  # the low 32 bits
    is_new = (known.take(query, axis=1) != leaf[index].astype(np.int32)).all(axis=0)
    if queries is database:
        is_new &= leaf[index] != block[query]
    query, index = query[is_new], index[is_new]

    rank = np.arange(len(query)) - np.searchsorted(query, query)
    keys = np.full((len(block), rank.max(initial=0) + 1), _EMPTY_KEY)
    distances = ((1 - scores[query, index]) * _DISTANCE_SCALE).astype(np.int64)
    keys[query, rank] = distances << 32 | leaf[index]
    return np.sort(np.hstack([kept, keys]), axis=1)[:, :count]


def _decode_correlations(keys: _Keys) -> Floats:
    return (1 - (keys >> 32) / _DISTANCE_SCALE).astype(np.float32)


def _chunk_rows(rows: Rows) -> list[Rows]:
    """Return chunks whose products fit in the CPU cache."""
    return np.array_split(rows, -(-len(rows) // _LEAF_SIZE)) if len(rows) else []


def _iterate_trees(
    queries: Descriptors, database: Descriptors, tree_count: int
) -> Iterator[_Blocks]:
    query_rows, rows = np.arange(len(queries.even)), np.arange(len(database.even))
    if len(rows) <= tree_count * _LEAF_SIZE:  # exhaustive search costs no more than the forest
        return ([(block, leaf) for block in _chunk_rows(query_rows)] for leaf in _chunk_rows(rows))
    rng, is_self_search = np.random.default_rng(0), queries is database

    def build_leaves(block: Rows, leaf: Rows) -> _Blocks:
        if len(leaf) <= _LEAF_SIZE:
            return [(chunk, leaf) for chunk in ([leaf] if is_self_search else _chunk_rows(block))]
        # The difference of two random rows tends to be a direction of high variance.
        direction = np.subtract(*database.coarse[rng.choice(leaf, 2, replace=False)])
        projections = database.coarse.take(leaf, axis=0) @ direction
        upper = np.argpartition(projections, len(leaf) // 2)[len(leaf) // 2 :]
        right = above = np.zeros(len(leaf), np.bool_)
        above[upper] = True
        if not is_self_search:
            right = queries.coarse.take(block, axis=0) @ direction >= projections[upper[0]]
        return build_leaves(block[~right], leaf[~above]) + build_leaves(block[right], leaf[above])

    return (build_leaves(query_rows, rows) for _ in range(tree_count))
