"""Merging groups of rows along links."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from heldout.data.dataset import Rows

Links = NDArray[np.int64]
"""Pairs of row indices, with shape (pair count, 2)."""

NO_LINKS: Links = np.empty((0, 2), np.int64)


class Evidence(NamedTuple):
    """The result of one search."""

    links: Links = NO_LINKS
    """Pairs of related rows, strongest first."""
    note: str = ""
    """A sentence with the statistic behind the links."""
    warning: str = ""
    """A sentence on matches that were rejected but may be leaks."""
    views: Links = NO_LINKS
    """Less certain pairs, which align but are not copies."""


PairSearch = Callable[[Rows, Rows], Evidence]
"""Links query rows to database rows. Given one array twice, it searches within that array."""


@dataclass
class Relations:
    """What the search found. It is empty for a source that is not searched."""

    links: dict[str, Links] = field(default_factory=dict)
    """By kind of evidence, the most reliable first."""
    notes: dict[str, str] = field(default_factory=dict)
    method: str = ""
    """A sentence on which searches ran, and why others did not."""
    warning: str = ""
    features: list[NDArray[np.float32]] = field(default_factory=list)
    ordered_rows: list[Rows] = field(default_factory=list)
    """Sequences whose order carries strong evidence."""
    find_overlaps: PairSearch | None = None


def renumber(groups: Rows) -> Rows:
    """Number groups from 0 by first appearance, so that removed rows leave no trace."""
    _, first, inverse = np.unique(groups, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def merge_groups(groups: Rows, links: Links, size_limits: Rows | None = None) -> Rows:
    """Merge along `links` in order, skipping those that would exceed their rows' `size_limits`."""
    if not len(links):
        return groups
    from scipy.cluster.hierarchy import DisjointSet

    sizes, roots = np.bincount(groups), np.arange(groups.max() + 1)
    sets = DisjointSet(linked := np.unique(groups[links]).tolist())
    limits = np.full(len(groups), len(groups)) if size_limits is None else size_limits
    for (a, b), limit in zip(groups[links].tolist(), limits[links].max(axis=1), strict=True):
        if (size := sizes[sets[a]] + sizes[sets[b]]) <= limit and sets.merge(a, b):
            sizes[sets[a]] = size
    roots[linked] = [sets[group] for group in linked]
    return roots[groups]


def link_equal(rows: Rows, keys: Rows) -> Links:
    """Return links that chain together the `rows` with equal `keys`."""
    order = np.argsort(keys, kind="stable")
    return np.stack([rows[order[:-1]], rows[order[1:]]], axis=1)[np.diff(keys[order]) == 0]


def deduplicate_links(links: Links) -> Links:
    """Return each unordered pair once, lower row first, in order of first appearance."""
    links = np.sort(links[links[:, 0] != links[:, 1]], axis=1)
    return links[np.sort(np.unique(links, axis=0, return_index=True)[1])]


def count_members(groups: Rows) -> Rows:
    """Return the size of each row's group."""
    _, inverse, counts = np.unique(groups, return_inverse=True, return_counts=True)
    return counts[inverse]


def select_representatives(groups: Rows, count: int) -> NDArray[np.bool_]:
    """Return a mask of at most `count` evenly spaced rows of each group."""
    ranks = np.argsort(np.argsort(groups, kind="stable")) - np.searchsorted(np.sort(groups), groups)
    return np.asarray(ranks * count % count_members(groups) < count)


def find_dominant(groups: Rows, strata: Rows) -> NDArray[np.bool_]:
    """Return a mask of the rows whose group holds over two thirds of a class of 12 rows or more.

    What most of a class has in common, such as a background, is no evidence of a specimen.
    """
    class_sizes = count_members(strata)
    cell_sizes = count_members(groups * (strata.max() + 2) + strata)
    return np.isin(groups, groups[(3 * cell_sizes > 2 * class_sizes) & (class_sizes >= 12)])
