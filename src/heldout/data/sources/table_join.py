"""Joins the rows of a table to the images that they describe."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from heldout.core.errors import UserError
from heldout.data.raw import Split
from heldout.data.sources.file_index import FileIndex, parse_integer
from heldout.data.sources.inventory import Inventory, make_exclude_pattern
from heldout.data.sources.names import parse_split, tokenize
from heldout.data.sources.table import Table, take_sample

_BOOLEANS = {
    **dict.fromkeys(["1", "1.0", "true", "yes", "y", "t", "x", "wahr", "vrai"], True),
    **dict.fromkeys(["0", "0.0", "false", "no", "n", "f", "", "falsch", "faux"], False),
}
_ABBREVIATIONS = {"tr": Split.TRAIN, "va": Split.VAL, "te": Split.TEST, "ts": Split.TEST}


@dataclass(frozen=True, eq=False)
class JoinedTable:
    table: Table
    file_column: str
    files: list[Sequence[str]]
    """For each row, its images: one, none, or those of a specimen."""
    splits: list[Split | None]
    """For each row, the split that the split column gives it."""
    split: Split | None
    """The split that the table's name or directory gives."""
    is_per_specimen: bool


def parse_boolean(cell: str) -> bool | None:
    """Return the truth value of a cell such as `1`, `TRUE` or `x`, or None for other text."""
    return _BOOLEANS.get(cell.lower().replace(",", "."))


def is_binary(counts: Counter[str]) -> bool:
    """Return whether the distinct cells of a column are all truth values."""
    return len(counts) <= 5 and None not in map(parse_boolean, counts)


def get_table_split(name: str, inventory: Inventory) -> Split | None:
    """Return the split that the sheet name, file name or directory of a table denotes."""
    *directories, file = name.split("/")
    for text in reversed(file.split("#")):
        if (split := parse_split(text)) is not None:
            return split
    if tokenize(file)[:-1] == ("solution",):  # Kaggle's name for the test labels
        return Split.TEST
    if "/".join(directories) in inventory.locations or not directories:
        return inventory.get_location(name).split
    return parse_split(directories[-1])


def parse_split_cells(column: str, cells: Sequence[str]) -> dict[str, Split | None]:
    """Return the split for each distinct cell of a split column.

    Cells are names of splits; or flags, under a header such as `is_test`; or the codes 0, 1 and 2
    for train, validation and test. Of only two codes, the more frequent one is train.
    """
    counts = Counter(cells)
    flagged = parse_split(column)
    if flagged is not None and all(parse_boolean(cell) is not None for cell in counts):
        other = Split.TEST if flagged == Split.TRAIN else Split.TRAIN
        return {cell: flagged if parse_boolean(cell) else other for cell in counts}
    codes = [cell for cell, _ in counts.most_common() if cell]
    if len(codes) in (2, 3) and all(parse_integer(code) is not None for code in codes):
        if len(codes) == 2:
            return {"": None, codes[0]: Split.TRAIN, codes[1]: Split.TEST}
        return {"": None} | {code: Split(i) for i, code in enumerate(sorted(codes))}
    return {cell: _ABBREVIATIONS.get(cell.lower(), parse_split(cell)) for cell in counts}


def is_per_specimen(cells: Sequence[str], index: FileIndex) -> bool:
    """Return whether `cells` name directories or file name prefixes rather than files."""
    sample = set(take_sample(cells))
    file_count = sum(map(index.has_match, sample))
    ambiguous_count = sum(len(index.find_best(cell)) > 1 for cell in sample)
    is_text = any(parse_integer(cell) is None for cell in sample)
    if (2 * file_count > len(sample) and is_text) or file_count - ambiguous_count == len(sample):
        return False
    sizes = [len(index.find_members(cell)) for cell in sample]
    return sum(size > 1 for size in sizes) > file_count - ambiguous_count


def join_table(
    table: Table, file_column: str, split_column: str | None, inventory: Inventory, index: FileIndex
) -> JoinedTable:
    """Resolve each row of `table` to its images.

    Raises:
        UserError: If a cell matches several images, and the rest of its row does not decide.
    """
    cells = table.get_cells(file_column, "data.file_column")
    splits: list[Split | None] = [None] * len(cells)
    if split_column and table.has_column(split_column):
        marks = table.get_cells(split_column, "data.split_column")
        splits = list(map(parse_split_cells(split_column, marks).__getitem__, marks))
    table_split = get_table_split(table.grid.name, inventory)
    if table_split and abs(len(set(cells)) - len(inventory.images)) <= len(inventory.images) / 100:
        table_split = None  # blood_test.csv describes all images, so it is not their test split
    if per_specimen := is_per_specimen(cells, index):
        files: list[Sequence[str]] = list(map(index.find_members, cells))
    else:
        scopes = [table_split if split is None else split for split in splits]
        files = _resolve_cells(table, cells, scopes, inventory, index)
    return JoinedTable(table, file_column, files, splits, table_split, per_specimen)


def _resolve_cells(
    table: Table,
    cells: Sequence[str],
    scopes: Sequence[Split | None],
    inventory: Inventory,
    index: FileIndex,
) -> list[Sequence[str]]:
    directory = table.grid.name.partition("#")[0].rpartition("/")[0]
    files: list[Sequence[str]] = [()] * len(cells)
    ranks = [0] * len(cells)
    rows_by_scope = defaultdict(list)
    for row, cell in enumerate(cells):
        if file := index.find_exact(cell, directory):
            files[row] = (file,)
        elif cell:
            rows_by_scope[scopes[row]].append(row)

    def resolve(row: int, allowed_splits: Sequence[Split | None]) -> bool:
        for rank, candidates in index.find_candidates(cells[row]):
            matches = [f for f in candidates if inventory.get_location(f).split in allowed_splits]
            if matches:
                files[row], ranks[row] = matches, rank
                return True
        return False

    for scope, rows in rows_by_scope.items():
        # The rows of val.csv lie under val/, or else under train/, but not under both.
        for splits in [(scope, None), (Split.TRAIN,)] * (scope is not None) + [(*Split, None)]:
            if 2 * sum(bool(files[row]) or resolve(row, splits) for row in rows) >= len(rows):
                break

    _disambiguate(table, cells, files, directory, inventory)
    # If 1.png is missing, its row must not fall back on 01.png, which has a row of its own.
    best_ranks: dict[str, int] = {}
    for matches, rank in zip(files, ranks, strict=True):
        if matches:
            best_ranks[matches[0]] = min(rank, best_ranks.get(matches[0], rank))
    return [
        m if m and rank <= max(best_ranks[m[0]], 1) else ()
        for m, rank in zip(files, ranks, strict=True)
    ]


def _disambiguate(
    table: Table,
    cells: Sequence[str],
    files: list[Sequence[str]],
    directory: str,
    inventory: Inventory,
) -> None:
    """Reduce each row's matches to one, by the table's path and the row's other cells."""
    ambiguous_rows = [row for row, matches in enumerate(files) if len(matches) > 1]
    if not ambiguous_rows:
        return
    certain_splits = {inventory.get_location(m[0]).split for m in files if len(m) == 1}
    cell_counts = Counter(cells)
    table_name = f" {' '.join(tokenize(table.grid.name))} "
    for row in ambiguous_rows:
        context = {tokenize(column[row]) for column in table.columns}
        is_unique = cell_counts[cells[row]] == 1
        scores = {
            file: (
                bool(directory) and file.startswith(f"{directory}/"),
                sum(
                    words in context or f" {' '.join(words)} " in table_name
                    for words in map(tokenize, file.split("/")[:-1])
                ),
                is_unique and inventory.get_location(file).split in certain_splits,
            )
            for file in files[row]
        }
        best = max(scores.values())
        first, *others = files[row] = [file for file, score in scores.items() if score == best]
        if others:
            parents = [file.rpartition("/")[0] for file in (first, others[0])]
            paths = [p for p in parents if p and len(set(parents)) > 1] + [
                table.grid.name.partition("#")[0]
            ]
            options = " or ".join(
                f"--exclude {shlex.quote(make_exclude_pattern(p))}" for p in paths
            )
            raise UserError(
                f"{table.path}, line {table.lines[row]}: {cells[row]} could be {first} or "
                f"{others[0]}. Give its path in the table, or add {options} (data.exclude)."
            )
