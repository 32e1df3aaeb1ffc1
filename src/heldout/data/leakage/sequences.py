"""Consecutive photos of one specimen, by the number in the file name or by capture time.

If order is irrelevant, an image's nearest neighbor lies anywhere in the sequence. Where it lies
nearby far more often than that, the sequence is cut into the runs that best contain the neighbors.
The runs are then tested and merged in the same way, which joins the viewpoints of one object.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from heldout.data.dataset import Rows
from heldout.data.leakage.appearance import combine_features
from heldout.data.leakage.linking import (
    NO_LINKS,
    Evidence,
    Links,
    count_members,
    deduplicate_links,
    link_equal,
    merge_groups,
)
from heldout.data.leakage.neighbors import Floats

MIN_KAPPA = 0.3
"""The least fraction of nearest neighbors that are nearby, beyond chance, for cutting into runs."""
MAX_P_VALUE = 1e-4

_MIN_PAIR_ODDS = 10
_MAX_LAGS = np.array([1, 3, 10, 30, 100])
_WINDOW_SIZE = 2000
_MIN_ROWS = 6
_NEIGHBOR_WEIGHTS = 1 / np.arange(1, 6)
_MEMBERSHIP_COST = 0.1
_MAX_LEVELS = 3


class Runs(NamedTuple):
    evidence: Evidence
    ordered_rows: Rows
    """The rows of the sequences that were cut into runs, in order."""


class _Proximity(NamedTuple):
    """For each of `_MAX_LAGS`: how many units have a neighbor that near, and how many by chance."""

    observed: NDArray[np.float64]
    expected: NDArray[np.float64]
    total: NDArray[np.float64]

    @property
    def kappas(self) -> NDArray[np.float64]:
        return (self.observed - self.expected) / (self.total - self.expected).clip(min=1)

    @property
    def is_significant(self) -> NDArray[np.bool_]:
        # Counts are halved, because mutual neighbors are one observation.
        trials = np.ceil(self.total / 2).astype(np.int64)
        chance = self.expected / self.total.clip(min=1)
        return np.asarray(bdtrc(np.floor(self.observed / 2) - 1, trials, chance) < MAX_P_VALUE)

    def is_strong(self, min_kappa: float) -> bool:
        return bool((self.is_significant & (self.kappas >= min_kappa)).any())


@dataclass
class _Window:
    """Consecutive rows, each in a unit: a run so far. Units are numbered in order."""

    rows: Rows
    groups: Rows
    units: Rows
    neighbors: Rows
    """Each row's most similar rows outside its unit and its group, as indices into `rows`."""
    is_ordered: bool = False
    is_cut: bool = False


def find_runs(sequences: list[Rows], features: list[Floats], groups: Rows, strata: Rows) -> Runs:
    """Return links within the runs of `sequences`, given the `groups` that are already known."""
    windows = [
        _Window(rows, np.arange(len(rows)), np.arange(len(rows)), NO_LINKS)
        for sequence in sequences
        if len(sequence) >= _MIN_ROWS
        for rows in np.array_split(sequence, -(-len(sequence) // _WINDOW_SIZE))
    ]
    if not windows:
        return Runs(Evidence(), NO_LINKS[:, 0])

    def test_windows(selected: list[_Window]) -> list[_Proximity]:
        for window in selected:
            _update_neighbors(window, combine_features(features, window.rows, strata[window.rows]))
        return [_measure_proximity(w.units, w.units[w.neighbors[:, 0]], w.units) for w in selected]

    proximities = test_windows(windows)
    pooled = _pool_proximities(proximities)
    pairs = [_link_adjacent(window, _find_pair_lag(pooled)) for window in windows]
    for window, is_ordered in zip(windows, _select_strong(proximities, MIN_KAPPA), strict=True):
        window.is_ordered, window.groups = is_ordered, groups[window.rows]
        window.units = np.cumsum(np.diff(window.groups, prepend=window.groups[0]) != 0)

    # Known relatives can hide the order, if they are scattered copies, or explain it.
    active = [w for w in windows if w.is_ordered or len(set(w.groups.tolist())) < len(w.rows) * 0.9]
    for level in range(_MAX_LEVELS):
        if not active:
            break
        proximities = test_windows(active)
        is_strong = _select_strong(proximities, MIN_KAPPA)
        is_fair = _select_strong(proximities, MIN_KAPPA / 2)
        active = [
            window
            for window, strong, fair in zip(active, is_strong, is_fair, strict=True)
            if strong or (fair and (window.is_ordered or level))
        ]
        for window in active:
            window.units, window.is_cut = _merge_units(window), True

    cut = [window for window in windows if window.is_cut and not _crosses_groups(window)]
    links = np.concatenate([*(link_equal(window.rows, window.units) for window in cut), *pairs])
    ordered_rows = np.concatenate([NO_LINKS[:, 0], *(window.rows for window in cut)])
    return Runs(Evidence(deduplicate_links(links), _describe_proximity(pooled)), ordered_rows)


def link_interleaved(
    sequences: list[Rows], is_query: NDArray[np.bool_], features: list[Floats], strata: Rows
) -> Evidence:
    """Link queries to their nearest other rows, where those are nearby beyond chance."""
    proximities, pairs, lags = [], [NO_LINKS], [NO_LINKS[:, 0]]
    for sequence in sequences:
        for rows in np.array_split(sequence, -(-len(sequence) // _WINDOW_SIZE)):
            queries, others = np.flatnonzero(is_query[rows]), np.flatnonzero(~is_query[rows])
            if len(queries) and len(others) >= _MIN_ROWS:
                values = combine_features(features, rows, strata[rows])
                nearest = others[(values[queries] @ values[others].T).argmax(axis=1)]
                proximities.append(_measure_proximity(queries, nearest, others))
                pairs.append(np.stack([rows[queries], rows[nearest]], axis=1))
                lags.append(np.abs(queries - nearest))
    if not proximities:
        return Evidence()
    max_lag = _find_pair_lag(pooled := _pool_proximities(proximities))
    if pooled.is_strong(MIN_KAPPA):
        max_lag = max(max_lag, int(_MAX_LAGS[pooled.kappas.argmax()]))
    return Evidence(np.concatenate(pairs)[np.concatenate(lags) <= max_lag])


def is_mixed(sequence: Rows, features: list[Floats], strata: Rows) -> bool:
    """Return whether adjacent images of different classes in `sequence` show one specimen."""
    rows = sequence[:_WINDOW_SIZE]
    if np.count_nonzero(np.diff(strata[rows])) < 3 * len(np.unique(strata[rows])):
        return False
    window = _Window(rows, strata[rows], np.arange(len(rows)), NO_LINKS)
    _update_neighbors(window, combine_features(features, rows, strata[rows]))
    proximity = _measure_proximity(window.units, window.neighbors[:, 0], window.units)
    return proximity.is_strong(MIN_KAPPA)


def _update_neighbors(window: _Window, features: Floats) -> None:
    similarities = features @ features.T
    # Noise breaks ties, which would otherwise favor low indices.
    similarities += np.random.default_rng(0).random(similarities.shape, np.float32) * 1e-5
    for labels in window.groups, window.units:
        similarities[labels[:, None] == labels] -= 4
    count = len(_NEIGHBOR_WEIGHTS)
    nearest = np.argpartition(-similarities, count, axis=1)[:, :count]
    order = np.argsort(-np.take_along_axis(similarities, nearest, axis=1), axis=1)
    window.neighbors = np.take_along_axis(nearest, order, axis=1)


def _measure_proximity(positions: Rows, neighbor_positions: Rows, candidates: Rows) -> _Proximity:
    """Compare lags to neighbors with lags to random `candidates`, which are sorted positions."""
    lags, weights = _MAX_LAGS[:, None], 1 / np.bincount(positions)[positions]

    def count_candidates(lag: Rows | int) -> Rows:
        last = np.searchsorted(candidates, positions + lag, "right")
        return np.asarray(last - np.searchsorted(candidates, positions - lag))

    own_counts = count_candidates(0)
    chances = (count_candidates(lags) - own_counts) / (len(candidates) - own_counts).clip(min=1)
    distances = np.abs(neighbor_positions - positions)
    observed, expected = ((distances <= lags) & (distances > 0)) @ weights, chances @ weights
    is_informative = expected < weights.sum() / 2
    return _Proximity(*(is_informative * values for values in (observed, expected, weights.sum())))


def _pool_proximities(proximities: list[_Proximity]) -> _Proximity:
    return _Proximity(*np.sum(proximities, axis=0))


def _select_strong(proximities: list[_Proximity], min_kappa: float) -> list[bool]:
    """Return which windows are strong: by themselves, or at half of `min_kappa` if all are."""
    is_pool_strong = _pool_proximities(proximities).is_strong(min_kappa)
    return [
        each.is_strong(min_kappa) or (is_pool_strong and float(each.kappas.max()) >= min_kappa / 2)
        for each in proximities
    ]


def _find_pair_lag(proximity: _Proximity) -> int:
    """Return the largest lag at which a nearest neighbor is rarely that near by chance, or 0."""
    has_odds = proximity.observed >= _MIN_PAIR_ODDS * proximity.expected
    return int((_MAX_LAGS * (has_odds & proximity.is_significant))[:2].max())


def _link_adjacent(window: _Window, max_lag: int) -> Links:
    """Return the mutual nearest neighbors that are at most `max_lag` apart."""
    nearest, indices = window.neighbors[:, 0], np.arange(len(window.rows))
    is_linked = (nearest[nearest] == indices) & (np.abs(nearest - indices) <= max_lag)
    return np.stack([window.rows, window.rows[nearest]], axis=1)[is_linked]


def _merge_units(window: _Window) -> Rows:
    """Return the maximum-likelihood runs, by dynamic programming over the last run's start.

    In the model, a neighbor comes with equal probability from the run or from the whole window.
    """
    units, count = window.units, int(window.units[-1]) + 1
    sizes = np.bincount(units)
    edges = np.zeros((count, count))
    weights = _NEIGHBOR_WEIGHTS / _NEIGHBOR_WEIGHTS.sum() / sizes[units, None]
    np.add.at(edges, (units[:, None], units[window.neighbors]), weights)
    np.fill_diagonal(edges, 0)
    edges += edges.T
    offsets = np.r_[0, np.cumsum(sizes)]
    best, starts, inside = np.zeros(count + 1), np.zeros(count + 1, np.int64), np.zeros(count)
    for end in range(1, count + 1):
        inside[:end] += np.cumsum(edges[end - 1, :end][::-1])[::-1]
        lengths = end - np.arange(end)
        gains = inside[:end] * np.log1p((count - 1) / np.maximum(lengths - 1, 1))
        gains -= _MEMBERSHIP_COST * lengths
        gains[3 * (offsets[end] - offsets[:end]) > len(units)] = -np.inf
        gains[-1] = 0
        starts[end] = np.argmax(best[:end] + gains)
        best[end] = best[starts[end]] + gains[starts[end]]
    is_start, end = np.zeros(count, np.bool_), count
    while end:
        is_start[end := int(starts[end])] = True
    return (np.cumsum(is_start) - 1)[units]


def _crosses_groups(window: _Window) -> bool:
    """Return whether the runs cut across the known groups, as sorting by exposure or pose does."""
    indices = np.arange(len(window.rows))
    cells = window.groups * len(indices) + window.units
    is_scattered = count_members(cells) < count_members(window.groups)
    merged = merge_groups(window.units, link_equal(indices, window.groups))
    return bool(is_scattered.mean() > 0.5 and count_members(merged).max() > len(indices) / 4)


def _describe_proximity(proximity: _Proximity) -> str:
    index = proximity.kappas.argmax()
    observed, expected, total = (values[index] for values in proximity)
    return (
        f"For {observed / total:.0%} of images the most similar one is at most {_MAX_LAGS[index]} "
        f"away in this order; chance gives {expected / total:.0%}."
        if total
        else ""
    )
