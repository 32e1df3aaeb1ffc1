"""Exact duplicates, and near duplicates and bursts by the correlation of thumbnails."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from heldout.core.console import show_progress
from heldout.core.parallel import map_threads
from heldout.data.dataset import Images, Rows
from heldout.data.leakage.linking import (
    NO_LINKS,
    Evidence,
    Links,
    count_members,
    deduplicate_links,
    find_dominant,
    merge_groups,
    select_representatives,
)
from heldout.data.leakage.neighbors import Descriptors, Floats, find_nearest
from heldout.data.leakage.similarity import MIN_CORRELATION
from heldout.data.raw import Mask

MAX_RATIO = 0.2
"""The largest ratio of a copy's distance to that of the reference neighbors."""

_NOISE = 0.001
_PROBES = 3
_COPIES = 16
_REFERENCES = 4
_MIN_PROBE_SCORE = 0.45
_BLOCK_SIZE = 256
_MAX_PAIRS = 10
_BURST_CORRELATIONS = (MIN_CORRELATION, 0.97)
_BURST_ROUNDS = 4
_BURST_QUANTILE = 0.1


def find_exact(contents: NDArray[np.uint64]) -> Links:
    """Return pairs of identical images; each is paired with at most `_MAX_PAIRS` later ones."""
    order = np.argsort(contents, kind="stable")
    pairs = [np.stack([order[:-gap], order[gap:]], axis=1) for gap in range(1, _MAX_PAIRS + 1)]
    return np.concatenate([pair[contents[pair[:, 0]] == contents[pair[:, 1]]] for pair in pairs])


class DuplicateSearch:
    """A search under one family of transforms, given by its descriptor and its correlation.

    Digits, or objects on a white table, all correlate well. So a copy must also be much closer
    than the image's reference neighbors: those of rank 17 to 20, or those outside its burst.
    """

    def __init__(
        self,
        thumbnails: Images,
        strata: Rows,
        describe: Callable[[Images], Descriptors],
        correlate: Callable[[Images, Images], Floats],
    ) -> None:
        self._thumbnails, self._strata, self._correlate = thumbnails, strata, correlate
        blocks = np.array_split(thumbnails, -(-len(thumbnails) // _BLOCK_SIZE))
        components = zip(*map_threads(describe, blocks), strict=True)
        self._descriptors = Descriptors(*map(np.concatenate, components))
        self._burst_references = np.ones(len(thumbnails), np.float32)

    def find_links(self, queries: Rows, database: Rows) -> Evidence:
        """Link `queries` to their copies. Search `database` against itself before other queries."""
        neighbors, scores = self._score_neighbors(queries, database)
        references = scores[:, _COPIES:].max(axis=1, keepdims=True)
        burst_links = [
            self._find_bursts(queries, neighbors, scores, threshold)
            for threshold in _BURST_CORRELATIONS
            if queries is database
        ]
        references = np.minimum(references, self._burst_references[neighbors])
        links = _select_links(queries, neighbors, scores, _is_copy(scores, references))
        return Evidence(deduplicate_links(np.concatenate([links, *burst_links])))

    def _score_neighbors(self, queries: Rows, database: Rows) -> tuple[Rows, Floats]:
        """Return each query's neighbors and their correlations, which are 0 where not computed."""
        described = self._descriptors.select(database)
        indices, coarse_scores = find_nearest(
            described if queries is database else self._descriptors.select(queries),
            described,
            _COPIES + _REFERENCES,
        )
        ranks, is_filled = np.arange(indices.shape[1]), coarse_scores > -1
        neighbors = np.where(is_filled, database[indices * is_filled], queries[:, None])
        scores = np.zeros_like(coarse_scores)

        def correlate_block(pairs: Rows) -> None:
            a, b, odd = queries[pairs[:, 0]], neighbors[*pairs.T], self._descriptors.odd
            others, is_mirrored = self._thumbnails[b], np.vecdot(odd[a], odd[b]) < 0
            others[is_mirrored] = others[is_mirrored, :, ::-1]
            scores[*pairs.T] = self._correlate(self._thumbnails[a], others)

        def correlate_selected(is_selected: Mask) -> None:
            pairs = np.argwhere(is_selected & is_filled & (scores == 0))
            blocks = [pairs[i : i + _BLOCK_SIZE] for i in range(0, len(pairs), _BLOCK_SIZE)]
            with show_progress("Comparing thumbnails", len(blocks)) as update:
                for done, _ in enumerate(map_threads(correlate_block, blocks)):
                    update(done, "")

        # Most images have no copy, which their first few neighbors show.
        correlate_selected((ranks < _PROBES) & (coarse_scores > _MIN_PROBE_SCORE))
        correlate_selected(scores.max(axis=1, keepdims=True) > MIN_CORRELATION)
        return neighbors, scores

    def _find_bursts(self, rows: Rows, neighbors: Rows, scores: Floats, threshold: float) -> Links:
        """Return the links of bursts that are longer than the neighbor list.

        Images that correlate above `threshold` form tentative bursts. Each is reduced to two
        representatives, whose neighbors then lie outside it, or extend it.
        """
        groups, links = np.arange(len(self._strata)), []
        queries, outer_neighbors, outer_scores = rows, neighbors, scores
        for _ in range(_BURST_ROUNDS):
            close = _select_links(queries, outer_neighbors, outer_scores, outer_scores > threshold)
            if np.equal(*groups[close].T).all():
                break
            links.append(close)
            groups = merge_groups(groups, close)
            is_burst = count_members(groups[rows]) > _COPIES // 2
            is_kept = select_representatives(groups[rows], 2) | ~is_burst
            is_burst &= ~find_dominant(groups[rows], self._strata[rows])
            if not is_burst.any():
                return NO_LINKS
            queries = rows[is_kept & is_burst]
            outer_neighbors, outer_scores = self._score_neighbors(queries, rows[is_kept])
        if not links:
            return NO_LINKS

        references = outer_scores[:, _COPIES:].max(axis=1, keepdims=True)
        is_copy = _is_copy(outer_scores, references)
        links.append(_select_links(queries, outer_neighbors, outer_scores, is_copy))
        is_accepted = np.zeros(len(groups), np.bool_)
        for group in np.unique(groups[queries]):
            is_member, reference = groups[rows] == group, references[groups[queries] == group].max()
            if _is_copy(np.quantile(scores[is_member].max(axis=1), _BURST_QUANTILE), reference):
                is_accepted[rows[is_member]] = True
                self._burst_references[rows[is_member]] = reference
        pairs = np.concatenate(links)
        return pairs[is_accepted[pairs[:, 0]]]


def _is_copy(scores: Floats | np.floating, references: Floats | np.floating) -> Mask:
    is_distinct = 1 - scores + _NOISE < MAX_RATIO * (1 - references)
    return np.asarray(is_distinct & (scores > MIN_CORRELATION))


def _select_links(queries: Rows, neighbors: Rows, scores: Floats, is_selected: Mask) -> Links:
    """Return the selected (query, neighbor) pairs, by descending score."""
    links = np.stack([queries[np.nonzero(is_selected)[0]], neighbors[is_selected]], axis=1)
    return links[np.argsort(-scores[is_selected], kind="stable")]
