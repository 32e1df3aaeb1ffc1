"""Reads text files, workbooks, JSON and Parquet into grids of text cells."""

import csv
import io
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from heldout.core.errors import UserError
from heldout.data.sources.file_index import FileIndex, parse_integer
from heldout.data.sources.file_scan import has_image_suffix
from heldout.data.sources.json_records import convert_to_records
from heldout.data.sources.names import normalize_name

TEXT_SUFFIXES = (".txt", ".lst", ".list", ".json")
"""Files that may or may not be tables."""
UNSUPPORTED_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers", ".mat")
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".xlsx", ".xlsm", ".jsonl", ".ndjson", ".parquet")

_EXCEL_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_DELIMITERS = "\t;,| "
_SAMPLE_ROW_COUNT = 100
_PATH_AND_FIELDS = re.compile(r"(.+?\.[A-Za-z]{3,4})\s+(.*)")

type Rows = dict[int, list[str]]


@dataclass(frozen=True)
class Grid:
    """The cells of one table, before its header is known."""

    name: str
    """The path relative to the data, and `#SHEET` in a workbook of several sheets."""
    rows: Rows
    """The rows that are not empty, by line number."""
    delimiter: str = ","
    encoding: str = "utf_8"
    has_header: bool = False
    """Whether the format guarantees that the first row is the header."""


def read_grids(root: Path, name: str, index: FileIndex, encoding: str | None) -> list[Grid]:
    """Read the file `root / name`, and return a grid for each of its sheets.

    Args:
        root: The data directory.
        name: The file's POSIX path within `root`.
        index: The images. The delimiter of a text file is the one under which cells match them.
        encoding: `data.encoding`.

    Raises:
        UserError: If the file cannot be parsed.
    """
    path = root / name
    suffix = path.suffix.lower()
    if suffix in UNSUPPORTED_SUFFIXES:
        raise UserError(f"{path}: {suffix} files cannot be read. Save it as .xlsx or .csv.")
    if suffix in (".xlsx", ".xlsm"):
        sheets = _read_workbook(path)
        return [
            Grid(f"{name}#{title}" if len(sheets) > 1 else name, sheets[title]) for title in sheets
        ]
    if suffix == ".parquet":
        return [_convert_records(name, _read_parquet(path))]
    text, encoding = _decode_text(path, encoding)
    if suffix in (".json", ".jsonl", ".ndjson"):
        return [_convert_records(name, convert_to_records(_parse_json(path, text)))]
    delimiter = max(_DELIMITERS, key=lambda delimiter: _score_delimiter(text, delimiter, index))
    return [Grid(name, dict(_split_rows(text, delimiter, path)), delimiter, encoding)]


def _decode_text(path: Path, encoding: str | None) -> tuple[str, str]:
    from charset_normalizer import from_bytes

    encodings = [encoding] if encoding else _EXCEL_ENCODINGS
    matches = from_bytes(path.read_bytes(), cp_isolation=encodings, threshold=100)
    # Valid UTF-8 is never chance, whereas the library ranks by how plausible the text is.
    match = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    if match is None or "\0" in (text := str(match)):
        raise UserError(
            f"{path} is not text in {', '.join(encodings)}. Save it as 'CSV UTF-8', or set "
            "data.encoding (--encoding)."
        )
    return text.removeprefix("\N{BYTE ORDER MARK}"), match.encoding


def _score_delimiter(text: str, delimiter: str, index: FileIndex) -> tuple[int, float]:
    """Return the number of rows with a file name, and of rows with the most common width.

    Cells contain spaces more often than other delimiters, so those rows count half.
    """
    rows = [row for _, row in islice(_split_rows(text[:200_000], delimiter), _SAMPLE_ROW_COUNT)]
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if delimiter == " " and any(index.find_exact(" ".join(row)) for row in rows):
        return 0, 0
    name_count = sum(
        any(parse_integer(cell) is None and index.has_match(cell) for cell in row[:20])
        for row in rows
    )
    return name_count, max(widths.values(), default=0) / (2 if delimiter == " " else 1)


def _split_rows(
    text: str, delimiter: str, path: Path | None = None
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row with its line number. Malformed quotes are an error if `path` is given."""
    if delimiter == " ":
        yield from _split_at_whitespace(text)
        return
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=bool(path))
    normalize = str.strip if text.isascii() else normalize_name
    line = 0
    try:
        for row in reader:
            line = reader.line_num
            if any(cells := list(map(normalize, row))):
                yield line, cells
    except csv.Error:
        if path:
            raise UserError(
                f"{path}, line {line + 1}: a quote is not closed at the end of its cell. Correct "
                "it."
            ) from None


def _split_at_whitespace(text: str) -> Iterator[tuple[int, list[str]]]:
    """Split a list file, in which the path and a final label may contain spaces themselves."""
    rows = {}
    for line, content in enumerate(map(normalize_name, text.splitlines()), 1):
        match = _PATH_AND_FIELDS.fullmatch(content)
        if match and has_image_suffix(match[1]):
            rows[line] = [match[1], *match[2].split()]
        elif content:
            rows[line] = content.split()
    body = [cells for cells in list(rows.values())[1:] if not cells[0].startswith("#")]
    width = max(min(map(len, body), default=2), 2)
    for line, cells in rows.items():
        yield line, [*cells[: width - 1], " ".join(cells[width - 1 :])][: len(cells)]


def _read_workbook(path: Path) -> dict[str, Rows]:
    from openpyxl import load_workbook

    sheets = {}
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions
            workbook = load_workbook(io.BytesIO(path.read_bytes()), data_only=True)
        for sheet in workbook.worksheets:
            cells = [list(map(_format_cell, row)) for row in sheet.iter_rows(values_only=True)]
            for merged in sheet.merged_cells.ranges:  # only the first cell stores the value
                for row in cells[merged.min_row : merged.max_row]:
                    row[merged.min_col - 1] = cells[merged.min_row - 1][merged.min_col - 1]
            if rows := {line: row for line, row in enumerate(cells, 1) if any(row)}:
                sheets[sheet.title] = rows
    except Exception as error:  # openpyxl passes on the exceptions of zipfile and its XML parser
        raise UserError(f"{path} is not a valid workbook ({error}). Save it again.") from None
    return sheets or {"": {}}


def _read_parquet(path: Path) -> list[dict[str, object]]:
    import pandas as pd

    try:
        records = pd.read_parquet(path).to_json(orient="records", double_precision=15)
    except (ValueError, OSError, OverflowError) as error:
        raise UserError(f"{path} is not a Parquet table of text and numbers ({error}).") from None
    return convert_to_records(json.loads(records))


def _parse_json(path: Path, text: str) -> object:
    is_json_lines = path.suffix.lower() != ".json"
    values = []
    for line, document in enumerate(io.StringIO(text, newline=None) if is_json_lines else [text]):
        try:
            values += [json.loads(document)] if document.strip() else []
        except json.JSONDecodeError as error:
            raise UserError(
                f"{path}, line {line + error.lineno}: invalid JSON ({error.msg}). Correct it."
            ) from None
    return values[0] if values and not is_json_lines else values


def _convert_records(name: str, records: Sequence[Mapping[str, object]]) -> Grid:
    keys = list(dict.fromkeys(key for record in records for key in record))
    rows: Iterable[Iterable[object]] = [keys, *(map(record.get, keys) for record in records)]
    cells = {line: list(map(_format_cell, row)) for line, row in enumerate(rows)}
    return Grid(name, cells if keys else {}, has_header=True)


def _format_cell(value: object) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False) if value else ""
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "" if value is None else normalize_name(str(value))
