"""Decides which column of the tables gives the published split."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from heldout.config.data import NO_COLUMN
from heldout.data.raw import Split
from heldout.data.sources.file_scan import has_image_suffix
from heldout.data.sources.names import (
    CONTAINER_WORDS,
    parse_split,
    remove_split_words,
    tokenize,
)
from heldout.data.sources.table import Table
from heldout.data.sources.table_join import is_binary, parse_boolean, parse_split_cells
from heldout.project.layout_detection.choices import AmbiguousLayoutError, Choice, format_names
from heldout.project.layout_detection.column_roles import (
    CLASS_WORDS,
    get_words,
)
from heldout.project.layout_detection.table_search import TableMatch

_SPLIT_WORDS = frozenset(["split", "partition", "subset", "set"])
_FLAG_WORDS = CONTAINER_WORDS | {"is", "in", "for", "use", "flag"}


def choose_split_column(matches: Sequence[TableMatch]) -> str | None:
    """Return the column whose cells are splits, or None if there is none."""
    candidates: dict[str, list[Split | None]] = {}
    for table, file_column in matches:
        for name, cells in zip(table.header, table.columns, strict=True):
            if name != file_column and _is_split_column(table, name, cells, len(matches) > 1):
                splits = parse_split_cells(name, cells)
                candidates.setdefault(name, []).extend(map(splits.__getitem__, cells))
    if len({tuple(splits) for splits in candidates.values()}) > 1:
        choices = [
            Choice({"split_column": name}, _describe_splits(s)) for name, s in candidates.items()
        ]
        raise AmbiguousLayoutError("Several columns give a split.", choices)
    return next(iter(candidates), None)


def _is_split_column(table: Table, name: str, cells: Sequence[str], may_be_constant: bool) -> bool:
    counts, words = Counter(cells), get_words(name)
    if len(counts) > 12 or not words or words[-1] in CLASS_WORDS or has_image_suffix(cells[0]):
        return False
    if parse_split(name) is not None and is_binary(counts):
        # "valid" that is mostly true marks usable rows, and "test_positive" is a result.
        splits, is_bare = (
            parse_split_cells(name, cells),
            set(tokenize(remove_split_words(name))) <= _FLAG_WORDS,
        )
        held_out = sum(counts[cell] for cell in counts if splits[cell]) / len(cells)
        is_plausible = is_bare and 0 < held_out <= (0.5 if "valid" in words else 0.9)
        return is_plausible and not _is_one_hot_member(table, cells)
    named = Counter(parse_split(cell) for cell in counts.elements() if cell)
    is_split_name = words[-1] in _SPLIT_WORDS or {"train", "test"} <= set(tokenize(name))
    if is_split_name and named[None] < named.total() / 2:
        return len(counts) > 1 or may_be_constant
    if is_split_name and words[-1] != "set" and len(counts.keys() - {""}) > 1:
        raise _make_split_code_error(table, name, parse_split_cells(name, cells))
    return len(named.keys() - {None}) > 1 and named[None] < named.total() / 4


def _is_one_hot_member(table: Table, cells: Sequence[str]) -> bool:
    """Return whether a flag column is the class `train` beside `bus`, and not a split."""
    others = [
        column
        for name, column in zip(table.header, table.columns, strict=True)
        if parse_split(name) is None
        and is_binary(Counter(column))
        and any(map(parse_boolean, column))
    ]
    rows = [row for row, cell in enumerate(cells) if parse_boolean(cell)]
    return sum(not any(parse_boolean(column[row]) for row in rows) for column in others) > 1


def _describe_splits(splits: Iterable[Split | None]) -> str:
    counts = Counter(split for split in splits if split is not None)
    return ", ".join(f"{counts[split]:,} {split.name.lower()}" for split in sorted(counts))


def _make_split_code_error(
    table: Table, name: str, splits: Mapping[str, Split | None]
) -> AmbiguousLayoutError:
    meanings = [
        f"{cell} is {split.name.lower()}" for cell, split in splits.items() if split is not None
    ]
    choices = [Choice({"split_column": name}, ", ".join(sorted(meanings)))] if meanings else []
    return AmbiguousLayoutError(
        f"{table.path}: the column {name} has the values {format_names(splits)}, which do not say "
        "which rows are train, validation and test. Write those words in it.",
        [*choices, Choice({"split_column": NO_COLUMN}, "ignore the column")],
    )
