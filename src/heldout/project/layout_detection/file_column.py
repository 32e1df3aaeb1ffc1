"""Decides which column of a table names the images."""

from collections.abc import Sequence
from typing import NamedTuple

from heldout.config.data import DataParams
from heldout.data.sources.file_index import FileIndex, parse_integer
from heldout.data.sources.file_scan import has_image_suffix
from heldout.data.sources.names import GROUP_WORDS, make_word_set, tokenize
from heldout.data.sources.table import FILE_WORDS, Table, take_sample
from heldout.data.sources.table_join import is_per_specimen
from heldout.project.layout_detection.choices import AmbiguousLayoutError, Choice, format_names
from heldout.project.layout_detection.column_roles import (
    CLASS_WORDS,
    ID_WORDS,
    QUANTITY_WORDS,
    get_words,
    is_row_number_name,
)

_OTHER_FILE_WORDS = make_word_set("mask masks segmentation thumbnail epoch step iteration")


class _Evidence(NamedTuple):
    """Compared as a tuple: the greater is the more likely file column."""

    is_text: bool
    """Numbers match file names by chance, and text does not."""
    is_per_image: bool
    match_count: int
    column: str


def has_file_names(table: Table) -> bool:
    """Return whether the first rows of `table` contain a name with an image extension."""
    return any(has_image_suffix(cell) for column in table.columns for cell in column[:3])


def choose_file_column(
    table: Table, index: FileIndex, options: DataParams, min_number_count: int
) -> str | None:
    """Return the column that names images, or None. `options.file_column` takes precedence.

    A table of fewer than `min_number_count` rows, such as a list of classes, is not matched by
    bare numbers unless the column's name says that they are files.

    Raises:
        AmbiguousLayoutError: If equally plausible columns name different images.
    """
    requested = (
        [options.file_column] if isinstance(options.file_column, str) else options.file_column
    )
    if present := [column for column in requested if table.has_column(column)]:
        return present[0]
    if requested and table.grid.name in options.tables:
        table.get_cells(requested[0], "data.file_column")
    columns = dict(zip(table.header, table.columns, strict=True))
    evidence = [
        e for c in columns if (e := _weigh_file_names(c, columns[c], table.has_header, index))
    ]
    if not any(e.is_text or _is_file_name(e.column) for e in evidence):
        specimens = {
            c: _weigh_specimens(c, columns[c], index)
            for c in columns
            if _is_key(c) and is_per_specimen(columns[c], index)
        }
        evidence = [e for e in evidence if e.column not in specimens]
        evidence += filter(None, specimens.values())
    if len(table.lines) < min_number_count:
        evidence = [
            e for e in evidence if e.is_text or not e.is_per_image or _is_file_name(e.column)
        ]
    if not evidence:
        return None
    best = max(evidence)
    rivals = [e for e in evidence if e[:2] == best[:2]]
    if best.is_text:
        rivals = [e for e in rivals if e.match_count >= 0.9 * best.match_count]
    elif has_file_names(table):
        return None  # the real file column matches nothing, so these numbers match by chance
    else:
        rivals = [e for e in rivals if _is_file_name(e.column)] or rivals
    if len(rivals) == 1:
        return rivals[0].column

    matches = {
        e.column: [set(index.find_best(cell)) for cell in take_sample(columns[e.column])]
        for e in rivals
    }
    rows = zip(*matches.values(), strict=True)
    if any(all(row) and not set.intersection(*row) for row in rows):
        choices = [
            Choice({"file_column": c}, f"values {format_names(columns[c][:3])}") for c in matches
        ]
        raise AmbiguousLayoutError(f"{table.path}: several columns match the file names.", choices)
    # Of columns that agree, a path is more specific than a name.
    return min(rivals, key=lambda e: (-e.match_count, sum(map(len, matches[e.column])))).column


def _is_file_name(column: str) -> bool:
    return not FILE_WORDS.isdisjoint(tokenize(column))


def _is_key(column: str) -> bool:
    return not (FILE_WORDS | ID_WORDS | GROUP_WORDS).isdisjoint(tokenize(column))


def _weigh_specimens(name: str, cells: Sequence[str], index: FileIndex) -> _Evidence | None:
    sample = set(take_sample(cells)) - {""}
    match_count = sum(bool(index.find_members(cell)) for cell in sample)
    is_named = not GROUP_WORDS.isdisjoint(tokenize(name)) or (
        len(sample) > 10 and name.lower() == "id"
    )
    return (
        _Evidence(False, False, match_count, name)
        if is_named and 2 * match_count >= len(sample)
        else None
    )


def _weigh_file_names(
    name: str, cells: Sequence[str], has_header: bool, index: FileIndex
) -> _Evidence | None:
    sample = set(take_sample(cells)) - {""}
    tokens, is_label = set(tokenize(name)), not CLASS_WORDS.isdisjoint(get_words(name)[-1:])
    is_key = _is_key(name)
    if not sample or (is_label and not any(map(has_image_suffix, sample))):
        return None
    if tokens & _OTHER_FILE_WORDS or (len(sample) < len(take_sample(cells)) / 10 and not is_key):
        return None
    matches = [cell for cell in sample if index.has_match(cell)]
    if any(parse_integer(cell) is None for cell in matches):
        is_match = len(matches) >= len(sample) / 20 and (len(matches) > 1 or len(sample) <= 5)
        return _Evidence(True, True, len(matches), name) if is_match else None
    is_file_name = bool(tokens & FILE_WORDS)
    if len(matches) < (0.5 if is_file_name else 0.9) * len(sample) or tokens & QUANTITY_WORDS:
        return None

    numbers = [int(number) for cell in cells if (number := parse_integer(cell))]
    low, high, distinct_count = min(numbers), max(numbers), len(set(numbers))
    if distinct_count < (0.1 if is_file_name else 0.3 if is_key else 0.9) * len(cells):
        return None
    if distinct_count <= 2 < len(cells):
        return None  # a flag, such as the one-hot column of a class named photo
    if low <= 1 and high - low + 1 == distinct_count:
        # A counter whose first or last value has no file is offset from the file names.
        is_offset = not (index.has_match(str(low)) and index.has_match(str(high)))
        if is_offset or (has_header and is_row_number_name(name) and numbers == sorted(numbers)):
            return None
    return _Evidence(False, True, len(matches), name)
