"""Outliers, and the error that a split by image would have claimed."""

import numpy as np

from heldout.data.dataset import Rows
from heldout.data.leakage.appearance import combine_features
from heldout.data.leakage.neighbors import Floats
from heldout.data.raw import Raw

MIN_OUTLIER_Z_SCORE = 6.0

_SAMPLE_SIZE = 2000
_MIN_REFERENCE_GROUPS = 20
_BLOCK_SIZE = 256


def find_outliers(features: list[Floats], groups: Rows, reference_rows: Rows) -> Rows:
    """Return the rows that lie far from all other groups in any feature space, farthest first."""
    sample = np.random.default_rng(0).permutation(reference_rows)[:_SAMPLE_SIZE]
    if len(np.unique(groups[sample])) < _MIN_REFERENCE_GROUPS:
        return reference_rows[:0]
    z_scores = np.zeros(len(groups))
    for values in features:
        reference, distances = values[sample], np.empty(len(groups))
        for start in range(0, len(groups), _BLOCK_SIZE):
            block = slice(start, start + _BLOCK_SIZE)
            squares = np.vecdot(reference, reference) - 2 * values[block] @ reference.T
            squares[groups[block, None] == groups[sample]] = np.inf
            # The third neighbor, so that a few placeholders do not vouch for each other.
            third = np.partition(squares, 2, axis=1)[:, 2] + np.vecdot(values[block], values[block])
            distances[block] = np.sqrt(third.clip(min=0))
        # Distances are skewed, so the spread is taken from their upper half.
        median, upper = np.quantile(distances[sample], [0.5, 0.84])
        z_scores = np.maximum(
            z_scores, (distances - median) / max(upper - median, 0.05 * upper, 1e-6)
        )
    return np.argsort(-z_scores, kind="stable")[: np.count_nonzero(z_scores > MIN_OUTLIER_Z_SCORE)]


def compare_neighbor_errors(
    raw: Raw, features: list[Floats], rows: Rows, groups: Rows
) -> tuple[float, float]:
    """Return a nearest-neighbor model's error on `rows`, leaving out one image and one group."""
    values, task = combine_features(features, rows), raw.schema.task
    queries = np.random.default_rng(0).permutation(len(rows))[:_SAMPLE_SIZE]
    nearest = []
    for block in np.array_split(queries, len(queries) // _BLOCK_SIZE + 1):
        similarities = values[block] @ values.T
        similarities[np.arange(len(block)), block] = -np.inf
        by_image = similarities.argmax(axis=1)
        similarities[groups[rows[block], None] == groups[rows]] = -np.inf
        nearest.append([by_image, similarities.argmax(axis=1)])
    by_image_error, by_group_error = (
        task.compute_metrics(
            task.encode_targets(raw.targets[rows[indices]]), raw.targets[rows[queries]]
        ).error
        for indices in np.hstack(nearest)
    )
    return by_image_error, by_group_error
