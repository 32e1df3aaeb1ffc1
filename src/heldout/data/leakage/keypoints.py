"""Rotated, mirrored and cropped copies and overlapping views, by keypoint matches.

Each keypoint votes for the images that hold its nearest descriptors, and the pairs with the most
votes are verified. Unlike global features, this proposes pairs that share only a corner.
"""

from collections.abc import Callable, Iterable
from itertools import batched

import numpy as np

from heldout.core.console import show_progress
from heldout.core.parallel import map_threads
from heldout.data.dataset import Images, Rows
from heldout.data.leakage import geometry
from heldout.data.leakage.geometry import MAX_KEYPOINTS, MIRROR_BINS, PREVIEW_SIDE, Keypoints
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
from heldout.data.storage import allocate

_CANDIDATE_COUNT = 8
_VIEW_INLIER_COUNTS = (10, 15, 20, 25)
_VIEW_GROUP_SIZE_RANGE = (10, 30)
_VOTE_COUNT = 5
_VOTER_RANGE = (24, 64)
_MAX_VOTERS = 2_000_000
_DIMENSIONS = 24
_TREE_COUNT = 4
_BLOCK_SIZE = 256
_VOTER_BLOCK_SIZE = 1 << 16
_LOWER_BINS = np.flatnonzero(np.arange(128) < MIRROR_BINS)


class KeypointSearch:
    """The keypoints of all rows. `sizes` holds the original width and height of each image."""

    def __init__(self, strata: Rows, images: Iterable[Images], sizes: Rows) -> None:
        row_count, self._strata = len(strata), strata
        self._points = allocate((row_count, MAX_KEYPOINTS, 3), np.float16)
        self._descriptors = allocate((row_count, MAX_KEYPOINTS, 64), np.uint8)
        self._previews = allocate((row_count, PREVIEW_SIDE, PREVIEW_SIDE), np.uint8)
        self._shapes = np.zeros((row_count, 3), np.int64)

        def detect_row(item: tuple[int, Images]) -> None:
            row, image = item
            points, descriptors, preview = geometry.detect_keypoints(image, sizes[row])
            count, height, width = self._shapes[row] = len(points), *preview.shape
            self._points[row, :count], self._descriptors[row, :count] = points, descriptors
            self._previews[row, :height, :width] = preview

        with show_progress("Detecting keypoints", row_count) as update:
            for batch in batched(enumerate(images), _BLOCK_SIZE):
                list(map_threads(detect_row, batch))
                update(batch[-1][0], "")

    def find_links(self, queries: Rows, database: Rows) -> Evidence:
        """Link `queries` to the rows of `database` that show part of the same scene."""
        rows, singletons = np.union1d(queries, database), np.arange(len(self._strata))
        links, matches = self._verify_pairs(self._propose_pairs(queries, database))
        if queries is database:
            # The members of a large group fill each other's candidates, and hide other relatives.
            groups = merge_groups(singletons, links)
            is_large = count_members(groups) > _VOTE_COUNT
            if is_large.any():
                kept = rows[(select_representatives(groups, 2) | ~is_large)[rows]]
                pairs = self._propose_pairs(kept[is_large[kept]], kept)
                extra = self._verify_pairs(pairs[np.not_equal(*groups[pairs].T)])
                links, matches = np.vstack([links, extra[0]]), np.vstack([matches, extra[1]])
        inlier_counts, is_stationary, is_copy = matches[:, 0], matches[:, 1] > 0, matches[:, 2] > 0

        # A fixed background or overlay matches in place across most of a class.
        groups = merge_groups(singletons, links[is_stationary])
        background_rows = rows[find_dominant(groups[rows], self._strata[rows])]
        is_kept = ~(is_stationary & np.isin(links[:, 0], background_rows))
        warning = (
            f"{len(background_rows):,} images match most of their class in place. That was taken "
            "as a fixed background; if they are one video, they leak."
        )
        warning = "" if is_kept.all() else warning

        # Faces, scans or cars match each other loosely. Where that forms large groups, or would
        # count against a published split, a view needs more inliers.
        max_sizes = (count_members(self._strata[rows]) // 10).clip(*_VIEW_GROUP_SIZE_RANGE)
        for min_count in _VIEW_INLIER_COUNTS:
            groups = merge_groups(singletons, links[is_kept])[rows]
            is_doubtful = np.isin(links[:, 0], rows[count_members(groups) > max_sizes])
            is_kept &= is_copy | (inlier_counts >= min_count) | ~is_doubtful & (queries is database)
        return Evidence(links[is_kept & is_copy], warning=warning, views=links[is_kept & ~is_copy])

    def _get_keypoints(self, row: int) -> Keypoints:
        count, height, width = self._shapes[row]
        preview = np.ascontiguousarray(self._previews[row, :height, :width])
        points = self._points[row, :count].astype(np.float32)
        return Keypoints(points, self._descriptors[row, :count], preview)

    def _verify_pairs(self, pairs: Links) -> tuple[Links, Rows]:
        """Return the pairs that match, by descending inlier count, and each one's `Match`."""
        matches = np.zeros((len(pairs), 3), np.int64)

        def verify_block(start: int) -> None:
            for index, pair in enumerate(pairs[start : start + _BLOCK_SIZE].tolist(), start):
                matches[index] = geometry.verify_pair(*map(self._get_keypoints, pair)) or 0

        starts = range(0, len(pairs), _BLOCK_SIZE)
        with show_progress("Matching keypoints", len(starts)) as update:
            for done, _ in enumerate(map_threads(verify_block, starts)):
                update(done, "")
        order = np.argsort(-matches[:, 0], kind="stable")[: np.count_nonzero(matches[:, 0])]
        return pairs[order], matches[order]

    def _propose_pairs(self, queries: Rows, database: Rows) -> Links:
        """Return each query paired with the `_CANDIDATE_COUNT` rows that get most of its votes."""
        voter_count = int(np.clip(_MAX_VOTERS // len(database), *_VOTER_RANGE))
        sources, targets = (self._list_voters(rows, voter_count) for rows in (queries, database))
        if not len(sources) or len(targets) <= _VOTE_COUNT:
            return NO_LINKS
        project = self._fit_projection(targets[:: -(-len(targets) // 20_000)])
        described = project(targets)
        indices, scores = find_nearest(
            described if queries is database else project(sources),
            described,
            _VOTE_COUNT + 1,
            _TREE_COUNT,
        )
        del described
        # Votes are counted in blocks of whole images, which bounds the memory of sorting them.
        starts = np.unique(np.searchsorted(sources[:, 0], sources[::_VOTER_BLOCK_SIZE, 0]))[1:]
        blocks = zip(*(np.split(each, starts) for each in (sources, indices, scores)), strict=True)
        return deduplicate_links(np.vstack([self._count_votes(targets, *each) for each in blocks]))

    def _count_votes(self, targets: Rows, sources: Rows, indices: Rows, scores: Floats) -> Links:
        """Return the best candidates of the rows of `sources`, whose neighbors index `targets`."""
        # A vote weighs more the further it stands out from the last neighbor.
        weights = (1 - (1 - scores[:, :-1]) / (1.001 - scores[:, -1:])) ** 2 * (scores[:, :-1] > -1)
        voted_rows = targets[indices[:, :-1].clip(max=len(targets) - 1), 0]
        row_count = len(self._strata)
        keys, inverse = np.unique(sources[:, :1] * row_count + voted_rows, return_inverse=True)
        pairs = np.stack(np.divmod(keys, row_count), axis=1)
        votes = np.bincount(inverse.ravel(), weights.ravel()) * np.not_equal(*pairs.T)
        pairs = pairs[np.lexsort((-votes, pairs[:, 0]))]
        ranks = np.arange(len(pairs)) - np.searchsorted(pairs[:, 0], pairs[:, 0])
        return np.asarray(pairs[ranks < _CANDIDATE_COUNT])

    def _list_voters(self, rows: Rows, voter_count: int) -> Rows:
        """Return (row, keypoint index) for the strongest keypoints of `rows`."""
        indices, keypoints = np.nonzero(np.arange(voter_count) < self._shapes[rows, :1])
        return np.stack([rows[indices], keypoints], axis=1)

    def _fit_projection(self, sample: Rows) -> Callable[[Rows], Descriptors]:
        """Return a function from voters to the principal components of `sample`'s descriptors."""

        def split_parity(voters: Rows) -> tuple[Floats, Floats]:
            values = geometry.normalize_descriptors(self._descriptors[*voters.T])
            lower, upper = values[:, _LOWER_BINS], values[:, MIRROR_BINS[_LOWER_BINS]]
            return lower + upper, lower - upper

        even, odd = split_parity(sample)
        mean = even.mean(axis=0)
        even_basis, odd_basis = (
            np.linalg.eigh(values.T @ values)[1][:, : -_DIMENSIONS - 1 : -1]
            for values in (even - mean, odd)
        )

        def project(voters: Rows) -> Descriptors:
            values = np.empty((2, len(voters), _DIMENSIONS), np.float32)
            for start in range(0, len(voters), _VOTER_BLOCK_SIZE):
                even, odd = split_parity(voters[start : start + _VOTER_BLOCK_SIZE])
                block = np.stack([(even - mean) @ even_basis, odd @ odd_basis])
                norms = np.sqrt(np.square(block).sum(axis=(0, 2), keepdims=True))
                values[:, start : start + _VOTER_BLOCK_SIZE] = block / norms.clip(min=1e-6)
            return Descriptors(values[0], values[1], values[0])

        return project
