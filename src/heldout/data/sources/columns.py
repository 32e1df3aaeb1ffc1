"""Everything that is known about each image, as named columns.

Tables contribute their columns, and paths contribute these:

    directory:N     the Nth directory level, without splits and wrappers
    directory:all   all those levels, joined by slashes
    directory:last  the directory that holds the file
    name:N          the Nth word or number of the file name
    name:words      the file name without numbers and without words such as `img`
    name:split      the split that the file name mentions
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import compress

from heldout.config.data import NO_COLUMN, DataParams
from heldout.core.errors import UserError
from heldout.data.raw import Split
from heldout.data.sources.file_index import FileIndex
from heldout.data.sources.file_names import extract_words, find_split_word, get_name_token
from heldout.data.sources.inventory import Inventory
from heldout.data.sources.names import (
    fold_header,
    normalize_name,
    parse_split,
)
from heldout.data.sources.table import Table
from heldout.data.sources.table_formats import read_grids
from heldout.data.sources.table_join import JoinedTable, join_table

_PATH_COLUMN = re.compile(r"directory:([1-9]|all|last)|name:([1-9]|words|split)")

type Values[T] = dict[str, list[T]]
"""For each image, its values in a column: one for each row that describes it."""


def is_path_column(name: str) -> bool:
    """Return whether `name` is a column that is derived from paths, such as `directory:1`."""
    return bool(_PATH_COLUMN.fullmatch(name))


class Columns:
    """The columns of `tables` and of the paths, by image."""

    def __init__(self, inventory: Inventory, tables: Sequence[JoinedTable] = ()) -> None:
        self.inventory = inventory
        self.tables = tables
        self._texts: dict[str, Values[str]] = {}

    @classmethod
    def read(cls, inventory: Inventory, params: DataParams) -> "Columns":
        """Read the tables of `params`, and join them to the images of `inventory`."""
        index, tables = FileIndex(inventory.images), []
        for name, file_column in zip(params.tables, params.file_columns, strict=True):
            expected_names = [file_column, *params.target_columns]
            table = _read_table(inventory, name, index, expected_names, params.encoding)
            tables.append(join_table(table, file_column, params.split_column, inventory, index))
        return cls(inventory, tables)

    def get_texts(self, column: str, key: str) -> Values[str]:
        """Return the cells of `column` that are not empty. `key` is the param that names it."""
        if column in self._texts:
            return self._texts[column]
        if is_path_column(column):
            texts = {file: [value] for file, value in self.get_path_values(column).items() if value}
        else:
            texts = self._collect(
                column, key, lambda t: [c or None for c in t.get_cells(column, key)]
            )
        return self._texts.setdefault(column, texts)

    def get_numbers(self, column: str, key: str, decimal: str | None) -> Values[float]:
        """Return the numbers of `column`, with `decimal` as the decimal mark if it is given."""
        if not is_path_column(column):
            return self._collect(
                column, key, lambda table: table.parse_numbers(column, key, decimal)
            )
        values = self.get_path_values(column).items()
        return {
            file: [float(text)] for file, text in values if re.fullmatch(r"-?\d+(\.\d+)?", text)
        }

    def get_single_texts(self, column: str | None, key: str) -> dict[str, str]:
        """Return the one value of `column` for each image. Case is ignored in tables."""
        if column is None or column == NO_COLUMN:
            return {}
        texts = self.get_texts(column, key)
        if is_path_column(column):
            return {file: cells[0] for file, cells in texts.items()}
        distinct = sorted({cell for cells in texts.values() for cell in cells}, reverse=True)
        spellings = {_fold_key(cell): cell for cell in distinct if _is_given(cell)}
        names = {cell: spellings.get(_fold_key(cell), "") for cell in distinct}
        result = {file: names[cells[0]] for file, cells in texts.items()}
        for file, cells in texts.items():
            if len(cells) > 1 and (found := sorted({names[cell] for cell in cells} - {""})):
                if len(found) > 1:
                    raise UserError(
                        f"{key}: {file} has {found[0]} and {found[1]} as {column}. Give it one."
                    )
                result[file] = found[0]
        return result

    def get_path_values(self, column: str) -> dict[str, str]:
        """Return each image's value in a path column, which is "" where the path has none."""
        kind, _, selector = column.partition(":")
        images, get_location = self.inventory.images, self.inventory.get_location
        if column == "directory:last":
            return {file: normalize_name(f"/{file}".split("/")[-2]) for file in images}
        if column == "directory:all":
            return {file: "/".join(get_location(file).levels) for file in images}
        if column == "name:words":
            by_split = ([f for f in images if get_location(f).split == s] for s in (*Split, None))
            return {
                file: words for files in by_split for file, words in extract_words(files).items()
            }
        if column == "name:split":
            return {file: find_split_word(file) for file in images}
        number = int(selector)
        if kind == "name":
            return {file: get_name_token(file, number) for file in images}
        return {file: "".join(get_location(file).levels[number - 1 : number]) for file in images}

    def get_splits(self, split_column: str | None) -> dict[str, Split]:
        """Return the published split of each image that has one.

        A split column takes precedence. Otherwise a table's name can move an image out of its
        directory's split into a held-out one, as val.csv does with images under train/.
        """
        splits = self._named_splits
        if split_column is None or split_column == NO_COLUMN:
            return splits
        if is_path_column(split_column):
            marks = self.get_path_values(split_column).items()
            return splits | {
                f: split for f, mark in marks if (split := parse_split(mark)) is not None
            }
        self._check_column(split_column, "data.split_column")
        marked: dict[str, Split] = {}
        for joined in self.tables:
            for files, split in zip(joined.files, joined.splits, strict=True):
                if split is not None:
                    for file in files:
                        marked[file] = max(split, marked.get(file, split))
        return splits | marked

    @cached_property
    def _named_splits(self) -> dict[str, Split]:
        locations = ((file, self.inventory.get_location(file)) for file in self.inventory.images)
        splits = {
            file: location.split for file, location in locations if location.split is not None
        }
        named = [joined for joined in self.tables if joined.split is not None]
        for joined in sorted(named, key=lambda joined: joined.split or 0):
            listed = dict.fromkeys(_flatten(joined.files), Split(joined.split or 0))
            splits = splits | listed if joined.split else listed | splits
        return splits

    def select_tables(self, tables: Sequence[JoinedTable]) -> "Columns":
        """Return the columns of the paths and of a subset of the tables."""
        return self if list(tables) == list(self.tables) else Columns(self.inventory, tables)

    @cached_property
    def listed_images(self) -> set[str]:
        """The images that a table names."""
        return {file for joined in self.tables for file in _flatten(joined.files)}

    def find_table(self, column: str) -> Table:
        """Return the first table that has `column`, or else the first table."""
        return max((joined.table for joined in self.tables), key=lambda t: t.has_column(column))

    def count_cells(self, column: str) -> Counter[str]:
        """Return the frequency of each cell of `column`, among the rows that name an image."""
        counts: Counter[str] = Counter()
        for joined in self.tables:
            if joined.table.has_column(column):
                names = list(map(fold_header, joined.table.header))
                cells = joined.table.columns[names.index(fold_header(column))]
                counts.update(compress(cells, joined.files))
        return counts

    def _check_column(self, column: str, key: str) -> None:
        if not self.tables:
            raise UserError(
                f"{key}: there is no table with a column {column}. Give a table, or a column of "
                "the paths: directory:N or name:N."
            )
        if not any(joined.table.has_column(column) for joined in self.tables):
            self.tables[0].table.get_cells(column, key)

    def _collect[T](
        self, column: str, key: str, read: Callable[[Table], Sequence[T | None]]
    ) -> Values[T]:
        self._check_column(column, key)
        values = defaultdict(list)
        for joined in self.tables:
            if joined.table.has_column(column):
                for files, value in zip(joined.files, read(joined.table), strict=True):
                    if value is not None:
                        for file in files:
                            values[file].append(value)
        return dict(values)


def _fold_key(cell: str) -> str:
    return cell.casefold().removesuffix(".0")


def _is_given(cell: str) -> bool:
    return cell.lower() not in ("nan", "n/a", "#n/a", "null", "-", "?")


def _flatten(files: Iterable[Sequence[str]]) -> list[str]:
    return [file for row_files in files for file in row_files]


def _read_table(
    inventory: Inventory,
    name: str,
    index: FileIndex,
    expected_names: list[str],
    encoding: str | None,
) -> Table:
    root, path = inventory.root, name.replace("\\", "/")
    file = path if (root / path).is_file() else path.rpartition("#")[0] or path
    if not (root / file).absolute().is_relative_to(root.absolute()) or ".." in file.split("/"):
        raise UserError(
            f"data.table: {name} is outside data.path. Set data.path to a directory that "
            "contains both the table and the images."
        )
    if not (root / file).is_file():
        raise UserError(f"data.table: {root} contains no file {file}. Check its spelling.")
    grids = read_grids(
        root, (root / file).absolute().relative_to(root.absolute()).as_posix(), index, encoding
    )
    if file != path and len(grids) > 1 and not (grids := [g for g in grids if g.name == path]):
        raise UserError(f"data.table: {root / file} has no sheet {path.rpartition('#')[2]}.")
    return Table.from_grid(root, grids[0], index, expected_names)
