"""A table with a header. Every cell stays text until a number is requested."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from heldout.core.errors import UserError, suggest_name
from heldout.data.sources.file_index import FileIndex, parse_integer
from heldout.data.sources.file_scan import has_image_suffix
from heldout.data.sources.names import fold_header, make_word_set, tokenize
from heldout.data.sources.table_formats import Grid

FILE_WORDS = make_word_set(
    """file files filename filenames fname filepath path paths image images img photo picture pic
    imagename imageid imgid url uri"""
)

_HEADER_WORDS = FILE_WORDS | {"id", "name", "label", "class", "target", "category", "split"}
_MAX_ROWS_ABOVE_DATA = 50
_MAX_UNIT_ROWS = 2
_SAMPLE_SIZE = 200
_MISSING = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"])
_THOUSANDS = {".": r"[,'\u2019\s]", ",": r"[.'\u2019\s]"}
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?([1-9]\d{{0,2}}({thousands}\d{{3}})+|\d+|(?=[{mark}]\d))([{mark}]\d*)?(e[+-]?\d+)?",
        re.IGNORECASE,
    )
    for mark, thousands in _THOUSANDS.items()
}


@dataclass(frozen=True)
class Table:
    root: Path
    grid: Grid
    header: list[str]
    """A column without a name is called `column:N`, counting from 1."""
    lines: list[int]
    columns: list[Sequence[str]]

    @classmethod
    def from_grid(
        cls, root: Path, grid: Grid, index: FileIndex, expected_names: Sequence[str] = ()
    ) -> "Table":
        """Separate the header from the data, skipping title rows and a row of units.

        Args:
            root: The data directory.
            grid: The cells.
            index: The images. The data begins with the first row that names one.
            expected_names: Column names that identify the header.
        """
        if not grid.rows:
            raise UserError(f"{root / grid.name} is empty. It needs a row for each image.")
        rows = list(grid.rows.values())
        header, start = (
            (rows[0], 1) if grid.has_header else _find_header(rows, index, expected_names)
        )
        width = len(header) or max(map(len, rows[start:]))
        body = {}
        for line, cells in islice(grid.rows.items(), start, None):
            if len(cells) > width and any(cells[width:]):
                raise UserError(
                    f"{root / grid.name}, line {line}: {len(cells)} cells under a header of "
                    f"{width}. Quote the cells that contain {grid.delimiter!r}, such as numbers "
                    "with decimal commas."
                )
            if cells != header:  # concatenated files repeat it
                body[line] = cells if len(cells) == width else (cells + [""] * width)[:width]
        names = [name or f"column:{n}" for n, name in enumerate(header or [""] * width, 1)]
        columns: list[Sequence[str]] = list(zip(*body.values(), strict=True)) or [()] * width
        return cls(root, grid, names, list(body), columns)

    @property
    def path(self) -> Path:
        return self.root / self.grid.name

    @property
    def has_header(self) -> bool:
        return not all(name.startswith("column:") for name in self.header)

    def has_column(self, column: str) -> bool:
        return fold_header(column) in map(fold_header, self.header)

    def get_cells(self, column: str, key: str) -> Sequence[str]:
        """Return the cells of `column`. `key` is the param that names it, for error messages."""
        indices = [i for i, name in enumerate(self.header) if name == column] or [
            i for i, name in enumerate(self.header) if fold_header(name) == fold_header(column)
        ]
        if not indices:
            raise UserError(
                f"{key}: {self.path} has no column {column}; {suggest_name(column, self.header)}"
            )
        if len({self.columns[i] for i in indices}) > 1:
            raise UserError(f"{key}: {self.path} has several columns {column}. Rename them.")
        return self.columns[indices[0]]

    def parse_numbers(self, column: str, key: str, decimal: str | None) -> list[float | None]:
        """Return the numbers of `column`, under the one decimal mark that fits every cell."""
        cells = self.get_cells(column, key)
        values = [cell for cell in dict.fromkeys(cells) if not is_missing(cell)]
        readings = [{cell: parse_number(cell, mark) for cell in values} for mark in decimal or ".,"]

        def make_error(cell: str, problem: str) -> UserError:
            line = self.lines[cells.index(cell)]
            return UserError(f"{self.path}, line {line}: {column} is {cell!r}, {problem}")

        for cell in values:
            if all(reading[cell] is None for reading in readings):
                mark = f" with {decimal!r} as data.decimal" if decimal else ""
                raise make_error(cell, f"which is not a number{mark}. Correct or empty the cell.")
        complete = [reading for reading in readings if None not in reading.values()]
        if not complete:
            failures = (next(cell for cell in values if read[cell] is None) for read in readings)
            problem = "but earlier lines use another decimal mark. Use one throughout."
            raise make_error(max(failures, key=cells.index), problem)
        for cell in values:
            # In a comma-separated file, a point is the decimal mark.
            is_ambiguous = self.grid.delimiter != "," or "," in cell
            if complete[0][cell] != complete[-1][cell] and is_ambiguous:
                remedy = "Set data.decimal (--decimal) to '.' or ','."
                raise make_error(cell, f"which can be read in two ways. {remedy}")
        return [complete[0].get(cell) for cell in cells]


def is_missing(cell: str) -> bool:
    """Return whether `cell` stands for a missing number."""
    return cell.lower() in _MISSING


def parse_number(cell: str, mark: str) -> float | None:
    """Return the value of `cell` with the decimal mark `mark`, or None if it is not a number."""
    cell = cell.replace("\N{MINUS SIGN}", "-")
    if not _NUMBERS[mark].fullmatch(cell):
        return None
    number = float(re.sub(_THOUSANDS[mark], "", cell).replace(mark, "."))
    return number if math.isfinite(number) else None


def take_sample[T](items: Sequence[T]) -> Sequence[T]:
    """Return a few hundred evenly spaced items."""
    return items[:: max(len(items) // _SAMPLE_SIZE, 1)]


def _find_header(
    rows: list[list[str]], index: FileIndex, expected_names: Sequence[str]
) -> tuple[list[str], int]:
    """Return the header, which is empty in a list file, and the index of the first data row."""
    first_data_row = _find_first_data_row(rows, index)
    width = max(sum(map(bool, row)) for row in rows[first_data_row:][:20] or rows)
    expected = set(map(fold_header, expected_names))

    def score(row: list[str]) -> tuple[int, int, int]:
        known_count = sum(not _HEADER_WORDS.isdisjoint(tokenize(cell)[-1:]) for cell in row)
        return (
            len(expected & set(map(fold_header, row))),
            known_count,
            len({cell for cell in row if cell[:1].isalnum()}),
        )

    candidates = [
        row
        for row in rows[: min(first_data_row, _MAX_ROWS_ABOVE_DATA)]
        if sum(map(bool, row)) >= min(width, 2) or (not row[0] and len(row) >= width)
    ]
    if not candidates:
        return [], first_data_row if first_data_row < len(rows) else 0
    header = max(candidates, key=score)
    start = rows.index(header) + 1
    has_units = first_data_row < len(rows) and first_data_row - start <= _MAX_UNIT_ROWS
    return header, first_data_row if has_units else start


def _find_first_data_row(rows: list[list[str]], index: FileIndex) -> int:
    sample = take_sample(rows)
    best_score, best_column, patterns = (False, False, 0), 0, set()
    for column in range(min(max(map(len, sample)), 200)):
        cells = {row[column] for row in sample if len(row) > column}
        if matches := [cell for cell in cells if index.has_match(cell)]:
            is_text = any(parse_integer(cell) is None for cell in matches)
            score = (is_text and len(matches) > 1, True, len(matches))
            if score > best_score:
                best_score, best_column, patterns = score, column, set(map(_get_pattern, matches))
    for number, row in enumerate(rows if patterns else []):
        cell = row[best_column] if len(row) > best_column else ""
        is_data = has_image_suffix(cell) or _get_pattern(cell) in patterns or index.has_match(cell)
        if is_data and cell.lower() not in _HEADER_WORDS:
            return number
    return len(rows)


def _get_pattern(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)
