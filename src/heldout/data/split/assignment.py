"""Assignment of rows to splits, so that no held-out row has a relative in training."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from heldout.config.split import SplitParams
from heldout.core.errors import UserError, suggest_name
from heldout.data.dataset import Rows
from heldout.data.leakage.linking import NO_LINKS, Relations, renumber
from heldout.data.raw import Mask, Raw, Split, SplitCodes
from heldout.data.split.grouping import Grouping, find_later, get_earliest, subdivide
from heldout.data.split.stratify import (
    UNASSIGNED,
    assign_blocks,
    assign_groups,
    compute_quantile_bins,
)

_MAX_NAMES_LISTED = 50


@dataclass(frozen=True)
class Assignment:
    splits: SplitCodes
    assigned: SplitCodes
    """The splits before rows were dropped for leaking."""
    grouping: Grouping
    conflicting: Mask
    """Dropped: an identical image has another label."""
    copied: Mask
    """Dropped: held out, with a detected relative in an earlier split."""
    related: Mask
    """Dropped: held out, with its named group in an earlier split."""


def get_given_splits(raw: Raw, params: SplitParams) -> SplitCodes:
    """Return the splits that the source, `test_groups` or `test_sites` fix; else `TRAIN`."""
    hint = "data.group_column or data.group_pattern, or keep images in CLASS/GROUP directories"
    is_test = _select_named(raw, "group", params.test_groups, raw.group_names, hint)
    sites = raw.extras.get("sites", raw.group_names[:0])
    is_test |= _select_named(raw, "site", params.test_sites, sites, "data.site_column")
    return np.where(is_test, np.int8(Split.TEST), raw.given)


def get_split_fractions(given: SplitCodes, params: SplitParams) -> dict[Split, float]:
    """Return the fractions of training and of each held-out split that `given` lacks."""
    held_out = {Split.VAL: params.val, Split.TEST: params.test}
    missing = {split: value for split, value in held_out.items() if not (given == split).any()}
    return {Split.TRAIN: params.train, **missing}


def assign_splits(
    raw: Raw, params: SplitParams, relations: Relations, earlier: SplitCodes | None = None
) -> Assignment:
    """Assign every row a split. `earlier` holds the history's splits, `UNASSIGNED` for new rows.

    No row of a given test set affects the split or the group of any other row.
    """
    given = get_given_splits(raw, params)
    grouping = Grouping.from_relations(raw, given, relations)
    conflicting = _find_conflicts(raw, subdivide(grouping.images, given == Split.TEST))
    assigned = np.where(conflicting, np.int8(Split.DROPPED), given)
    if len(pool := np.flatnonzero(assigned == Split.TRAIN)):
        earlier = np.full(len(raw), UNASSIGNED, np.int8) if earlier is None else earlier
        assigned[pool] = _assign_pool(raw, pool, grouping, earlier, relations, params)

    # A row in a cut chain can overlap with more rows than its nearest neighbors.
    for split in Split.VAL, Split.TEST:
        is_cut = grouping.is_cut & (given == Split.TRAIN)
        queries, database = (
            np.flatnonzero(is_cut & s) for s in (assigned == split, assigned < split)
        )
        if len(queries) and len(database) and (find_links := relations.find_overlaps):
            links = np.concatenate([grouping.links, find_links(queries, database).links])
            grouping = replace(grouping, links=links)

    copied = grouping.find_copied(assigned)
    related = find_later(assigned, raw.groups) & ~copied
    splits = np.where(copied | related, np.int8(Split.DROPPED), assigned)
    return Assignment(splits, assigned, grouping, conflicting, copied, related)


def assign_by_image(raw: Raw, rows: Rows, params: SplitParams) -> SplitCodes:
    """Return the splits that `rows` would get if groups were ignored."""
    fractions = {Split.TRAIN: params.train, Split.VAL: params.val, Split.TEST: params.test}
    unassigned, groups = np.full(len(rows), UNASSIGNED, np.int8), np.arange(len(rows))
    return assign_groups(_get_strata(raw, rows, groups), groups, unassigned, fractions, params.seed)


def _select_named(
    raw: Raw, noun: str, selected: tuple[str, ...], names: NDArray[np.str_], hint: str
) -> Mask:
    """Return the rows whose entry of `names` is in `selected`, the value of `split.test_NOUNs`."""
    if not selected:
        return np.zeros(len(raw), np.bool_)
    key, known = f"split.test_{noun}s", set(names.tolist()) - {""}
    if (raw.given == Split.TEST).any():
        raise UserError(f"{key}: the source has its own test set. Set this to [].")
    if not known:
        raise UserError(f"{key}: the data has no {noun}s. Set {hint}.")
    for name in selected:
        if name not in known:
            is_short = len(known) <= _MAX_NAMES_LISTED
            hint = suggest_name(name, known) if is_short else f"name one such as {min(known)}."
            raise UserError(f"{key}: there is no {noun} {name}; {hint}")
    if (is_selected := np.isin(names, selected)).all():
        raise UserError(f"{key}: no {noun} is left to train on. Remove one from the list.")
    return is_selected


def _find_conflicts(raw: Raw, images: Rows) -> Mask:
    """Return the rows whose image has more than one value of a main target."""
    targets = raw.targets[:, [head.main for head in raw.schema.heads]]
    lowest, highest = np.full((2, *targets.shape), np.nan)
    np.fmin.at(lowest, images, targets)
    np.fmax.at(highest, images, targets)
    return np.asarray((lowest < highest).any(axis=1))[images]


def _get_strata(raw: Raw, rows: Rows, groups: Rows) -> Rows:
    if raw.schema.task.is_categorical:
        return raw.labels[rows]
    return compute_quantile_bins(raw.targets[rows, 0], int(groups.max()) + 1)


def _assign_pool(
    raw: Raw,
    pool: Rows,
    grouping: Grouping,
    earlier: SplitCodes,
    relations: Relations,
    params: SplitParams,
) -> SplitCodes:
    """Return the splits of `pool`, the rows that no published held-out split holds."""
    groups, fractions = renumber(grouping.groups[pool]), get_split_fractions(grouping.given, params)
    strata, known = _get_strata(raw, pool, groups), earlier[pool]

    # A class that was added after a validation set was published gets validation rows of its own.
    needs_val = np.zeros(len(pool), np.bool_)
    if Split.VAL not in fractions and raw.schema.task.is_categorical:
        is_new = ~np.isin(strata, strata[known != UNASSIGNED]) & (known != UNASSIGNED).any()
        needs_val = is_new | np.isin(strata, strata[known == Split.VAL])
        needs_val &= ~np.isin(strata, raw.labels[grouping.given == Split.VAL])
    if Split.VAL not in fractions:
        known[(known == Split.VAL) & ~needs_val] = Split.TRAIN
    known[(known == UNASSIGNED) | ((known == Split.TEST) & (Split.TEST not in fractions))] = (
        Split.DROPPED
    )
    # Groups that a new link merges move to the earliest of their splits.
    splits = get_earliest(known, groups)
    splits[splits == Split.DROPPED] = UNASSIGNED
    if len(rows := np.flatnonzero(np.isin(groups, groups[needs_val]))):
        with_val = dict(sorted((fractions | {Split.VAL: params.val}).items()))
        splits[rows] = assign_groups(
            strata[rows], renumber(groups[rows]), splits[rows], with_val, params.seed
        )

    ordered = np.concatenate([NO_LINKS[:, 0], *relations.ordered_rows])
    ordered = np.searchsorted(pool, ordered[np.isin(ordered, pool)])
    classes = raw.schema.task.get_strata(raw.targets[pool])
    splits = assign_blocks(ordered, classes, groups, splits, fractions, params.seed)
    return assign_groups(strata, groups, splits, fractions, params.seed)
