"""Division of `Raw` into development data and test data."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from heldout.config.data import DataParams
from heldout.config.split import SplitParams
from heldout.core.console import format_count
from heldout.core.errors import UserError
from heldout.data.dataset import DevData, Head, Rows
from heldout.data.leakage.linking import NO_LINKS, Relations, count_members, renumber
from heldout.data.raw import Raw, Split, SplitCodes
from heldout.data.split.assignment import Assignment, assign_splits, get_given_splits
from heldout.data.test_set import TestData

if TYPE_CHECKING:
    from heldout.data.leakage.appearance import FeatureFunction

SPLIT_COLUMNS = ("id", "target", "group", "part")
LINK_COLUMNS = ("id_a", "id_b", "kind")

_DEFAULT_DATA = DataParams()
_SPLIT_NAMES = {Split.TRAIN: "training", Split.VAL: "validation", Split.TEST: "test"}


@dataclass(frozen=True)
class SplitResult:
    raw: Raw
    relations: Relations
    assignment: Assignment
    dev: DevData
    test: TestData


def search_and_assign(
    raw: Raw,
    params: SplitParams,
    data: DataParams,
    earlier: SplitCodes | None = None,
    compute_features: "FeatureFunction | None" = None,
) -> tuple[Relations, Assignment]:
    """Search `raw` for relatives, unless it is a built-in source, and assign its rows to splits.

    Args:
        raw: All examples.
        params: The fractions, the seed and the kinds of evidence.
        data: The params that `raw` was read with.
        earlier: The assignments that `SplitHistory` loads.
        compute_features: A pretrained backbone for the search.
    """
    relations = Relations()
    if len(raw.contents):
        from heldout.data.leakage.search import find_relations  # SciPy is slow to import

        given = get_given_splits(raw, params)
        relations = find_relations(raw, given, params, data, compute_features)
    return relations, assign_splits(raw, params, relations, earlier)


def list_splits(raw: Raw, assignment: Assignment) -> Iterator[tuple[str, ...]]:
    """Yield one row for each example, with `SPLIT_COLUMNS`."""
    targets, groups = raw.schema.task.format_targets(raw.targets), name_groups(raw, assignment)
    splits = np.array([split.name.lower() for split in Split])[assignment.splits]
    return zip(raw.ids.tolist(), targets, groups.tolist(), splits.tolist(), strict=True)


def list_links(raw: Raw, relations: Relations, kinds: Iterable[str]) -> list[tuple[str, ...]]:
    """Return one row for each link of `kinds`, with `LINK_COLUMNS`."""
    links = {kind: raw.ids[relations.links.get(kind, NO_LINKS)].tolist() for kind in kinds}
    return [(*ids, kind) for kind, pairs in links.items() for ids in sorted(pairs)]


def name_groups(raw: Raw, assignment: Assignment) -> NDArray[np.str_]:
    """Return each row's given group name, or `detected-N` for a detected group, or ""."""
    groups, names = assignment.grouping.groups, raw.group_names.astype(object)
    rows = np.argsort(assignment.grouping.given, kind="stable")  # test rows are numbered last
    is_unnamed = raw.group_names[rows] == ""
    known = dict(zip(groups[rows[~is_unnamed]], names[rows[~is_unnamed]], strict=True))
    numbers = count(1)
    for row in rows[is_unnamed & (count_members(groups)[rows] > 1)]:
        if groups[row] not in known:
            known[groups[row]] = f"detected-{next(numbers)}"
        names[row] = known[groups[row]]
    return names.astype(np.str_)


def split_examples(
    raw: Raw,
    params: SplitParams,
    data: DataParams = _DEFAULT_DATA,
    earlier: SplitCodes | None = None,
    compute_features: "FeatureFunction | None" = None,
) -> SplitResult:
    """Return development and test data. The arguments are those of `search_and_assign`."""
    relations, assignment = search_and_assign(raw, params, data, earlier, compute_features)
    train, val, test = (_select_rows(split, raw, assignment) for split in _SPLIT_NAMES)
    dev = np.concatenate([train, val])
    heads = tuple(
        _restrict_classes(raw, column, train, dev) for column in range(len(raw.schema.heads))
    )
    schema = raw.fit_schema(train, data.bit_depth).but({"heads": heads})
    extras = {
        "contents": raw.contents if len(raw.contents) else raw.fingerprints,
        "group_names": name_groups(raw, assignment),
    } | {key: raw.extras[key] for key in ("sites", "widths", "heights") if key in raw.extras}

    def select_fields(rows: Rows) -> dict[str, Any]:
        return {
            "schema": schema,
            "images": raw.get_images(rows, schema),
            "targets": _renumber_classes(raw, rows, heads),
            "ids": _select_entries(raw.ids, rows),
            "extras": {key: _select_entries(values, rows) for key, values in extras.items()},
            "groups": renumber(assignment.grouping.groups[rows]),
        }

    return SplitResult(
        raw,
        relations,
        assignment,
        DevData(**select_fields(dev), is_val=np.arange(len(dev)) >= len(train)),
        TestData(**select_fields(test), fingerprints=raw.fingerprints[test]),
    )


def _select_entries(values: NDArray[Any], rows: Rows) -> NDArray[Any]:
    # Text goes through a list, or its width would depend on the rows of other splits.
    return np.array(values[rows].tolist()) if values.dtype.kind == "U" else values[rows]


def _select_rows(split: Split, raw: Raw, assignment: Assignment) -> Rows:
    if len(rows := np.flatnonzero(assignment.splits == split)):
        return rows
    problem = f"no example is left for the {_SPLIT_NAMES[split]} set"
    if dropped := int((assignment.splits == Split.DROPPED).sum()):
        problem += (
            f", and {dropped:,} were dropped ({assignment.conflicting.sum():,} as identical with "
            f"different labels, {assignment.copied.sum():,} for a relative in another split, "
            f"{assignment.related.sum():,} for a group that is in another split)"
        )
    groups = format_count(len(np.unique(assignment.grouping.groups)), "independent group")
    raise UserError(
        f"{problem}. The data has {format_count(len(raw), 'example')} in {groups}, and a class "
        "needs three to be in every split. Add images, or check the groups: the named ones (inner "
        "directories, data.group_column, data.group_pattern, split.test_groups) and the detected "
        "ones, which heldout audit shows and split.find_* turns off. If images that were split "
        "before now form groups, change split.seed."
    )


def _restrict_classes(raw: Raw, column: int, train: Rows, dev: Rows) -> Head:
    """Return the head with only the classes of training and validation rows."""
    head, values = raw.schema.heads[column], raw.targets[:, column]
    if np.isnan(values[train]).all():
        raise UserError(f"no training row has a value of {head.name}. Fill more of its cells.")
    if not head.classes:
        return head
    present = np.unique(values[dev][~np.isnan(values[dev])]).astype(np.int64)
    if head.main and len(present) < 2:
        raise UserError(
            f"there is only one class to train on, {head.classes[present[0]]}. Set data.path to "
            "the directory that holds a directory for each class, or check data.target_column."
        )
    return head.but({"classes": [head.classes[label] for label in present]})


def _renumber_classes(raw: Raw, rows: Rows, heads: tuple[Head, ...]) -> NDArray[np.float64]:
    targets = raw.targets[rows]
    for values, old, new in zip(targets.T, raw.schema.heads, heads, strict=True):
        if old.classes:
            index = {name: label for label, name in enumerate(new.classes)}
            labels = np.array([index.get(name, -1) for name in old.classes])
            known = ~np.isnan(values)
            values[known] = labels[values[known].astype(np.int64)]
    return targets
