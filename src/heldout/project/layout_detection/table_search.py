"""Finds the tables that describe the images, and the column of file names in each."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from heldout.config.data import DataParams
from heldout.core.errors import UserError
from heldout.data.raw import Split
from heldout.data.sources.file_index import FileIndex, parse_integer
from heldout.data.sources.file_scan import NOT_AN_IMAGE, has_image_suffix
from heldout.data.sources.inventory import Inventory, make_exclude_pattern
from heldout.data.sources.names import (
    get_stem,
    parse_split,
    remove_split_words,
)
from heldout.data.sources.table import Table, take_sample
from heldout.data.sources.table_formats import (
    TABLE_SUFFIXES,
    TEXT_SUFFIXES,
    UNSUPPORTED_SUFFIXES,
    read_grids,
)
from heldout.data.sources.table_join import get_table_split
from heldout.project.layout_detection.choices import AmbiguousLayoutError, Choice, format_names
from heldout.project.layout_detection.column_roles import (
    CLASS_WORDS,
    get_words,
)
from heldout.project.layout_detection.file_column import choose_file_column, has_file_names

_SUBMISSION = re.compile(r"submi(ssion|t)|sample[ _-]?sub|(?<![a-z])pred(s|ictions?)?(?![a-z])")
_DOCUMENT = re.compile(
    r"readme|licen[cs]e|attribution|citation|changelog|requirements|sha\d*sum|md5"
)
_LABEL_FILE = re.compile(r"label|annot|truth|split|metadata")


class TableMatch(NamedTuple):
    table: Table
    file_column: str


@dataclass
class TableSearch:
    matches: list[TableMatch] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    """The reason for each table that is not used."""


def find_tables(
    inventory: Inventory, index: FileIndex, options: DataParams, file_column: str | None
) -> TableSearch:
    """Read every table among the files, and keep those that name images.

    Args:
        inventory: The files.
        index: The index of its images.
        options: The user's options. With `table`, other tables are used only if they are the
            other splits of that table, or plain lists of a split's files.
        file_column: The user's choice of the file column.

    Raises:
        UserError: If a file that should be a table of labels cannot be read or matched.
    """
    search = TableSearch()
    options = options.model_copy(update={"file_column": file_column or ()})
    requested = {name.partition("#")[0] for name in options.tables}
    for name in _list_table_files(inventory, requested):
        is_required = name in requested
        if _SUBMISSION.search(get_stem(name).lower()) and not is_required:
            search.left_out[name] = "a sample submission or predictions"
        elif requested and not is_required and get_table_split(name, inventory) is None:
            search.left_out[name] = "not the table that was given"
        else:
            _read_candidates(name, is_required, inventory, index, options, search)
    if requested:
        _keep_requested(search, options.tables, inventory)
    return search


def _list_table_files(inventory: Inventory, requested: set[str]) -> Iterator[str]:
    yield from sorted(requested)
    stems: set[str] = set()
    for name, reason in inventory.other_files.items():
        file_name = name.rpartition("/")[2].lower()
        is_table = file_name.endswith(TABLE_SUFFIXES + TEXT_SUFFIXES + UNSUPPORTED_SUFFIXES)
        if is_table and reason == NOT_AN_IMAGE and name not in requested:
            stems = stems or set(map(get_stem, inventory.images))
            is_sidecar = get_stem(name) in stems or has_image_suffix(get_stem(name))
            if (
                not is_sidecar
                and not _DOCUMENT.search(file_name)
                and not file_name.startswith("~$")
            ):
                yield name


def _read_candidates(
    name: str,
    is_required: bool,
    inventory: Inventory,
    index: FileIndex,
    options: DataParams,
    search: TableSearch,
) -> None:
    stem = get_stem(name).lower()
    is_label_file = bool(_LABEL_FILE.search(stem)) or parse_split(stem) is not None
    may_be_other_file = name.lower().endswith((*TEXT_SUFFIXES, ".mat")) and not is_required
    exclusion = Choice({"exclude": make_exclude_pattern(name)}, f"read the images without {name}")
    try:
        grids = read_grids(inventory.root, name, index, options.encoding)
        if may_be_other_file and not is_label_file:
            rows = [row for grid in grids for row in take_sample(list(grid.rows.values()))]
            matches = [[cell for cell in row if index.has_match(cell)] for row in rows]
            is_label_file = any(parse_integer(cell) is None for row in matches for cell in row)
            if not is_label_file and sum(map(bool, matches)) <= 0.8 * len(rows):
                return
        expected_names = (
            [file_column] if isinstance(file_column := options.file_column, str) else file_column
        )
        tables = [Table.from_grid(inventory.root, grid, index, expected_names) for grid in grids]
    except UserError as error:
        if may_be_other_file and not is_label_file:
            return
        if is_required:
            raise
        raise AmbiguousLayoutError(f"{error} It may hold the labels.", [exclusion]) from None

    is_partial = is_required or any(
        get_table_split(t.grid.name, inventory) is not None for t in tables
    )
    min_number_count = 0 if is_partial else len(inventory.images) // 4
    columns = [choose_file_column(table, index, options, min_number_count) for table in tables]
    for table, column in zip(tables, columns, strict=True):
        if column:
            search.matches.append(TableMatch(table, column))
            continue
        if not any(columns) and (is_required or _is_about_images(table, inventory, is_label_file)):
            raise _make_unmatched_error(table, inventory, index, [] if is_required else [exclusion])
        search.left_out[table.grid.name] = "names none of the images"


def _make_unmatched_error(
    table: Table, inventory: Inventory, index: FileIndex, choices: list[Choice]
) -> UserError:
    problem = (
        f"{table.path} has no column that clearly names the images, such as {inventory.images[0]}. "
        f"Its columns are {format_names(table.header, 20)}."
    )
    numbered = [
        Choice(
            {"file_column": name},
            f"if its values are the numbers in the file names: {format_names(cells, 3)}",
        )
        for name, cells in zip(table.header, table.columns, strict=True)
        if 2 * sum(map(index.has_match, set(take_sample(cells)))) > len(take_sample(cells))
    ]
    return (
        AmbiguousLayoutError(problem, numbered + choices)
        if numbered or choices
        else UserError(problem)
    )


def _is_about_images(table: Table, inventory: Inventory, is_label_file: bool) -> bool:
    """Distinguish labels that failed to match from a list of class names or a training log."""
    has_labels = any(CLASS_WORDS.intersection(get_words(column)) for column in table.header)
    is_test = get_table_split(table.grid.name, inventory) == Split.TEST
    if is_test and not has_labels and (table.has_header or len(table.header) == 1):
        return False  # an unlabelled test set, whose images were not downloaded
    if has_file_names(table):
        return True
    row_count, image_count = len(table.lines), len(inventory.images)
    class_count = len({location.levels[:1] for location in inventory.locations.values()})
    is_per_image = 0.5 * image_count <= row_count <= 2 * image_count and row_count > class_count
    return is_per_image and (has_labels or is_label_file)


def _keep_requested(search: TableSearch, names: Sequence[str], inventory: Inventory) -> None:
    def get_family(name: str) -> list[str]:
        return [remove_split_words(part) for part in name.split("/")]

    families = [get_family(name) for name in names]
    kept = []
    for match in search.matches:
        name = match.table.grid.name
        is_split = get_table_split(name, inventory) is not None
        is_companion = is_split and (get_family(name) in families or len(match.table.header) == 1)
        if name in names or name.partition("#")[0] in names or is_companion:
            kept.append(match)
        else:
            search.left_out[name] = "not the table that was given"
    if not kept:
        raise UserError(f"data.table: {names[0]} is not a table of the images. Check its spelling.")
    search.matches = kept
