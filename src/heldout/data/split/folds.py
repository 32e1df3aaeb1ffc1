"""Stratified subsets and folds of whole groups."""

import numpy as np

from heldout.core.rng import make_rng
from heldout.data.dataset import DevData, Rows


def select_nested_rows(data: DevData, size: int, seed: int, rows: Rows | None = None) -> Rows:
    """Return about `size` of `rows` (default: training rows); larger subsets contain smaller."""
    rows = data.train_rows if rows is None else rows
    if size >= len(rows):
        return rows
    _, first, group = np.unique(data.groups[rows], return_index=True, return_inverse=True)
    strata = data.schema.task.get_strata(data.targets[rows[first]])
    noise = make_rng(seed, "subset").random(len(first))
    # Each class's groups are spread evenly over the interval from 0 to 1.
    ranks = np.argsort(np.lexsort((noise, strata))) - np.searchsorted(np.sort(strata), strata)
    order = np.argsort((ranks + noise) / np.bincount(strata + 1)[strata + 1])
    group_count = np.searchsorted(np.cumsum(np.bincount(group)[order]), size) + 1
    return rows[np.isin(group, order[:group_count])]


def make_folds(data: DevData, count: int, seed: int) -> list[tuple[Rows, Rows]]:
    """Return the (training, held-out) rows of `count` folds over all rows of `data`."""
    _, first, group = np.unique(data.groups, return_index=True, return_inverse=True)
    # Round-robin by target, largest groups first. StratifiedGroupKFold loops over groups in Python.
    noise = make_rng(seed, "folds").random(len(first))
    order = np.lexsort((noise, -np.bincount(group), data.targets[first, 0]))
    fold = (np.argsort(order) % count)[group]
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(count)]
