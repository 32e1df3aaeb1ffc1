"""Incremental stratified assignment of whole groups to splits.

This is Adams's apportionment: the next group goes to the split with the fewest rows of its
classes relative to its fraction. Every split gets one group of a class before any gets a second.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from heldout.data.dataset import Rows
from heldout.data.leakage.linking import renumber
from heldout.data.raw import Split, SplitCodes

UNASSIGNED = -1
_MAX_BINS = 10
_MIN_GROUPS_PER_BIN = 15
_GROUPS_PER_CYCLE = 40
_BLOCK_TRIALS = 32
_TOLERANCE = 0.03
_DECIMALS = 9  # so that 3 / 0.6 and 1 / 0.2 tie


def compute_quantile_bins(values: NDArray[np.float64], groups: int) -> Rows:
    """Return strata for regression. Missing values sort last, and so share a bin."""
    bins = min(max(groups // _MIN_GROUPS_PER_BIN, 1), _MAX_BINS)
    return np.searchsorted(np.sort(values), values) * bins // len(values)


def assign_groups(
    strata: Rows, groups: Rows, splits: SplitCodes, fractions: Mapping[Split, float], seed: int
) -> SplitCodes:
    """Return `splits` with its `UNASSIGNED` rows filled in. Groups are numbered densely from 0."""
    splits = splits.copy()
    choices = np.array(list(fractions), np.int8)
    weights = np.array(list(fractions.values())) / sum(fractions.values())
    totals = np.bincount(strata)
    counts = np.stack(
        [np.bincount(strata[splits == split], minlength=len(totals)) for split in choices]
    )
    sizes = np.bincount(groups)

    # A group that would overfill a counts-out split goes first, while training has room for it.
    oversized = sizes[groups] > weights.min() * totals[strata]
    permutation = np.random.default_rng(seed).permutation(len(sizes))
    priority = np.where(np.bincount(groups, ~oversized) == 0, sizes, 0)
    rows = np.lexsort((permutation[groups], -priority[groups]))
    rows = rows[splits[rows] == UNASSIGNED]

    grouped = rows[sizes[groups[rows]] > 1]
    for members in _split_runs(grouped, groups):
        member_strata = strata[members]
        load = (counts[:, member_strata] / totals[member_strata] ** 2).mean(axis=1) * totals[
            member_strata
        ].mean() ** 2
        choice = np.argmin((load / weights).round(_DECIMALS))
        splits[members] = choices[choice]
        np.add.at(counts[choice], member_strata, 1)

    # The same rule for single-row groups, vectorized over a class.
    singles = rows[sizes[groups[rows]] == 1]
    for members in _split_runs(singles[np.argsort(strata[singles], kind="stable")], strata):
        loads = counts[:, strata[members[0]], None] + np.arange(len(members))
        order = np.argsort((loads / weights[:, None]).round(_DECIMALS), axis=None, kind="stable")
        splits[members] = choices[order[: len(members)] // len(members)]
    return splits


def assign_blocks(
    ordered: Rows,
    strata: Rows,
    groups: Rows,
    splits: SplitCodes,
    fractions: Mapping[Split, float],
    seed: int,
) -> SplitCodes:
    """Return `splits` with the `ordered` rows of each class assigned in contiguous blocks.

    The blocks cycle through training, validation, test and validation. If one specimen was cut
    into adjacent groups, they then share a split or meet in validation. Classes that the history
    knows, or that would miss a split, stay `UNASSIGNED`.
    """
    splits, all_sizes = splits.copy(), np.bincount(groups)
    for rows in _split_runs(ordered[np.argsort(strata[ordered], kind="stable")], strata):
        members, sequence = groups[rows], renumber(groups[rows])
        sizes = np.zeros(sequence.max() + 1, np.int64)
        sizes[sequence] = all_sizes[members]
        is_member = np.isin(groups, members)
        if (splits[is_member] != UNASSIGNED).any():
            continue
        starts = np.random.default_rng([seed, len(rows)]).permutation(len(sizes))[:_BLOCK_TRIALS]
        trials = [_cycle_splits(sequence, sizes, int(start), fractions) for start in starts]
        counts = np.stack([np.bincount(trial, sizes, len(Split)) for trial in trials])
        counts, targets = counts[:, list(fractions)], np.array(list(fractions.values()))
        errors = np.abs(counts / sizes.sum() - targets / targets.sum()).max(axis=1)
        errors[(counts == 0).any(axis=1)] = np.inf
        if np.isfinite(errors.min()):
            by_group = np.full(len(all_sizes), UNASSIGNED, np.int8)
            by_group[members] = trials[np.argmax(errors <= errors.min() + _TOLERANCE)][sequence]
            splits[is_member] = by_group[groups[is_member]]
    return splits


def _cycle_splits(
    sequence: Rows, sizes: Rows, start: int, fractions: Mapping[Split, float]
) -> SplitCodes:
    """Return each group's split, beginning at group `start`. `sequence` holds each row's group."""
    cycle = [Split.TRAIN, Split.VAL, Split.TEST, Split.VAL]
    bounds = np.cumsum([fractions.get(split, 0) / cycle.count(split) for split in cycle])
    centers = (np.cumsum(sizes) - sizes / 2 - sizes[:start].sum()) / sizes.sum()
    phases = centers * max(len(sizes) // _GROUPS_PER_CYCLE, 1) % 1
    splits = np.array(cycle, np.int8)[np.searchsorted(bounds / bounds[-1], phases, "right")]
    if Split.VAL in fractions:  # a group can have rows in several blocks, or fill a whole one
        for a, b in (sequence[1:], sequence[:-1]), (sequence[:-1], sequence[1:]):
            splits[a[(splits[a] == Split.TEST) & (splits[b] == Split.TRAIN)]] = Split.VAL
    return splits


def _split_runs(rows: Rows, keys: Rows) -> list[Rows]:
    """Split `rows` wherever their key changes."""
    return np.split(rows, np.flatnonzero(np.diff(keys[rows])) + 1) if len(rows) else []
