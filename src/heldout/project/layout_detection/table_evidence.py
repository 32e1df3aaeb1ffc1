"""Decides which columns of the tables are the target, the group and the site."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations, groupby

from heldout.data.sources.columns import Columns
from heldout.data.sources.labels import (
    MultiLabelError,
    is_annotator_column,
    is_one_hot,
)
from heldout.data.sources.names import (
    fold_header,
)
from heldout.data.sources.table_join import is_binary
from heldout.data.sources.targets import read_flags
from heldout.project.layout_detection.choices import AmbiguousLayoutError, Choice, format_names
from heldout.project.layout_detection.column_roles import (
    Rank,
    infer_task,
    is_group_column,
    is_site_column,
    rank_target,
)

type Profiles = dict[str, Counter[str]]
"""The frequency of each cell, by column."""


def profile_columns(columns: Columns, used: Iterable[str | None]) -> Profiles:
    """Count the cells of each column, except file columns and those in `used`."""
    skipped = {fold_header(name) for name in used if name}
    profiles: Profiles = {}
    for joined in columns.tables:
        for name in joined.table.header:
            if name != joined.file_column and fold_header(name) not in skipped:
                skipped.add(fold_header(name))
                profiles[name] = columns.count_cells(name)
    return profiles


def find_target_candidates(
    columns: Columns, profiles: Profiles
) -> tuple[list[tuple[str, ...]], Rank]:
    """Return the rival targets with the strongest evidence, and its rank.

    A target is one column, or the columns of annotators or of a one-hot encoding.
    """
    ranks = {(name,): rank_target(name, counts, profiles) for name, counts in profiles.items()}
    # A label in a side table about a few images does not outrank the main table's columns.
    candidates: dict[tuple[str, ...], Rank] = {
        names: Rank.LIKELY if rank == Rank.NAMED and _is_in_side_table(columns, names[0]) else rank
        for names, rank in ranks.items()
    }
    annotators = [name for name in profiles if is_annotator_column(name)]
    one_hot = _find_one_hot(columns, profiles, list(profiles))
    if len(annotators) > 1 or one_hot:
        members = one_hot or annotators
        candidates = {names: rank for names, rank in candidates.items() if names[0] not in members}
        # A column of labels beside annotators is their consensus.
        if members is one_hot or Rank.NAMED not in candidates.values():
            candidates[tuple(members)] = Rank.NAMED
    best = max(candidates.values(), default=Rank.METADATA)
    if best == Rank.METADATA:
        return [], best
    lowest = {Rank.NAMED: Rank.NAMED, Rank.LIKELY: Rank.UNKNOWN}.get(best, Rank.COVARIATE)
    rivals = [names for names, rank in candidates.items() if rank >= lowest]
    rivals.sort(key=candidates.__getitem__, reverse=True)
    if best == Rank.NAMED:
        rivals = _merge_equivalent(columns, profiles, rivals)
        rivals = [names for names in rivals if names == ("target",)] or rivals
    else:
        _check_not_multi_label(columns, profiles, [names[0] for names in rivals])
        rivals = _merge_equivalent(columns, profiles, rivals)
    return rivals, best


def describe_target(names: tuple[str, ...], profiles: Profiles) -> Choice:
    """Return the option that selects a target, with a sample of its values."""
    if len(names) > 1:
        return Choice({"target_column": names}, f"the columns {format_names(names)}")
    counts = profiles[names[0]]
    kind = "numbers" if infer_task(names[0], counts) == "regression" else "classes"
    return Choice(
        {"target_column": names}, f"{len(counts.keys() - {''}):,} {kind}: {format_names(counts)}"
    )


def choose_group_column(columns: Columns, profiles: Profiles, target: str) -> str | None:
    """Return the column of specimens. Of patients and their lesions, it is that of patients."""
    names = [joined.file_column for joined in columns.tables if joined.is_per_specimen]
    names += (name for name, counts in profiles.items() if is_group_column(name, counts))
    values = {name: get_first_values(columns, name) for name in names}
    labels = get_first_values(columns, target) if names else {}
    # An id that is just another name for the class would leave no class in two splits.
    is_quantity = infer_task(target, Counter(labels.values())) == "regression"
    if not (names := [n for n in values if is_quantity or not are_equivalent(values[n], labels)]):
        return None
    for name in sorted(names, key=lambda name: len(set(values[name].values()))):
        if all(determines(values[other], values[name]) for other in names if other != name):
            return name
    choices = [
        Choice({"group_column": n}, f"{len(set(v.values())):,} groups") for n, v in values.items()
    ]
    raise AmbiguousLayoutError(
        "Several columns name specimens, and none contains the others.", choices
    )


def choose_site_column(profiles: Profiles) -> str | None:
    """Return the first column that names at least two sites."""
    return next(
        (n for n, counts in profiles.items() if is_site_column(n) and len(counts) > 1), None
    )


def get_first_values(columns: Columns, name: str) -> dict[str, str]:
    """Return the first cell of each image in a column, in lower case."""
    return {
        file: cells[0].casefold() for file, cells in columns.get_texts(name, "data.table").items()
    }


def determines(first: Mapping[str, str], second: Mapping[str, str]) -> bool:
    """Return whether an image's value in `first` determines that in `second`, where it has both."""
    pairs = {(value, second[file]) for file, value in first.items() if file in second}
    return len(pairs) == len(dict(pairs))


def are_equivalent(first: Mapping[str, str], second: Mapping[str, str]) -> bool:
    """Return whether two columns overlap, and are the same partition under different names."""
    return (
        not first.keys().isdisjoint(second)
        and determines(first, second)
        and determines(second, first)
    )


def _is_in_side_table(columns: Columns, name: str) -> bool:
    tables = [joined for joined in columns.tables if joined.table.has_column(name)]
    has_split = any(joined.split is not None for joined in tables)
    images = columns.select_tables(tables).listed_images
    other_images = columns.select_tables(
        [t for t in columns.tables if t not in tables]
    ).listed_images
    return not has_split and images < other_images and 2 * len(images) < len(other_images)


def _find_one_hot(columns: Columns, profiles: Profiles, names: Sequence[str]) -> list[str]:
    """Return all binary columns if they are one-hot, or else the longest adjacent run that is."""
    binary = [name for name in names if is_binary(profiles[name])]
    if len(binary) < 2 or not (rows := read_flags(columns, binary)):
        return []
    flags = rows[1]
    runs = [list(run) for is_binary, run in groupby(names, binary.__contains__) if is_binary]
    spans = [run[start : len(run) - end] for run in runs for start in range(4) for end in range(4)]
    for span in sorted([binary, *spans], key=len, reverse=True):
        selected = flags[:, list(map(binary.index, span))]
        # Dropping a rare class would still leave nearly one flag in each row.
        is_complete = span == binary or selected.any(axis=1).all()
        if len(span) > 1 and is_complete and is_one_hot(selected):
            return span
    return []


def _check_not_multi_label(columns: Columns, profiles: Profiles, names: Sequence[str]) -> None:
    binary = [
        name
        for name in names
        if is_binary(Counter(cell.removeprefix("-") for cell in profiles[name]))  # -1: uncertain
    ]
    rows = read_flags(columns, binary) if len(binary) > 1 else None
    is_multi_label = rows and (rows[1].sum(axis=1) > 1).mean() > 0.02
    if (is_multi_label or (len(binary) > 2 and not rows)) and len(binary) >= len(names) / 2:
        raise MultiLabelError(
            f"{columns.find_table(binary[0]).path} marks several columns in a row",
            binary,
            "To predict a single column, give it as --target-column: "
            f"{format_names([name for name in names if name not in binary] or binary)}.",
        )


def _merge_equivalent(
    columns: Columns, profiles: Profiles, rivals: list[tuple[str, ...]]
) -> list[tuple[str, ...]]:
    """Of columns that encode the same classes, keep the one with names rather than numbers."""
    if len(rivals) < 2 or len(rivals) > 8:
        return rivals

    def get_values(names: tuple[str, ...]) -> dict[str, str]:
        if len(names) > 1 and (rows := read_flags(columns, names)):
            return dict(zip(rows[0], map(str, rows[1].argmax(axis=1)), strict=True))
        return get_first_values(columns, names[0])

    def is_numeric(names: tuple[str, ...]) -> bool:
        return len(names) == 1 and all(cell.isdigit() for cell in profiles[names[0]] if cell)

    values = {names: get_values(names) for names in rivals}
    kept = sorted(rivals, key=lambda names: (-len(values[names]), is_numeric(names), len(names)))
    for first, second in combinations(kept.copy(), 2):
        if first not in kept or second not in kept:
            continue
        a, b = values[first], values[second]
        if are_equivalent(a, b) and len(set(a.values())) < len(a):
            kept.remove(second)
        elif a.keys().isdisjoint(b) and set(b.values()) <= set(a.values()):  # as in train and test
            kept.remove(second)
            kept[kept.index(first)] = merged = first + second
            values[merged] = a | b
    return kept
