"""Reads each image's targets from the columns that `DataParams` names."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from heldout.config.data import DataParams
from heldout.core.errors import UserError
from heldout.data.raw import Split
from heldout.data.sources.columns import Columns, Values, is_path_column
from heldout.data.sources.labels import (
    MultiLabelError,
    are_votes,
    is_annotator_column,
    is_one_hot,
    parse_labels,
)
from heldout.data.sources.manifest import Target
from heldout.data.sources.names import fold_header, make_word_set, tokenize
from heldout.data.sources.table import parse_number
from heldout.data.sources.table_join import parse_boolean

MAX_UNNAMED_CLASSES = 20
"""More distinct numbers than this are class ids only if the column's name says so."""
CLASS_ID_WORDS = make_word_set("class category id idx index code species")


@dataclass
class Votes:
    """The values of one target. An image has one for each annotator and row."""

    target: Target
    values: Mapping[str, Sequence[str | float]]
    multi_label_images: set[str] = field(default_factory=set)


def read_targets(columns: Columns, params: DataParams, splits: Mapping[str, Split]) -> list[Votes]:
    """Return the votes for the main targets, and then for `data.extra_columns`."""
    names, key = params.target_columns, "data.target_column"
    sources = {Target(name, params.task): (key, [name]) for name in names}
    if params.task == "classification" and (len(names) > 1 or is_path_column(names[0])):
        sources = {Target("class", params.task): (key, list(names))}
    for name, task in params.extra_columns.items():
        if fold_header(name) in map(fold_header, names):
            raise UserError(f"data.extra_columns: {name} is in {key} too. Remove one.")
        sources[Target(name, task, is_main=False)] = "data.extra_columns", [name]

    result = []
    for target, (key, sources_of_target) in sources.items():
        if target.task == "regression":
            votes = Votes(target, columns.get_numbers(sources_of_target[0], key, params.decimal))
        else:
            votes = _read_classes(columns, target, sources_of_target, key, splits)
        if not votes.values and not is_path_column(sources_of_target[0]):
            raise UserError(
                f"{key}: no image has a value of {sources_of_target[0]}. Fill the column."
            )
        result.append(votes)
    return result


def read_flags(
    columns: Columns, names: Sequence[str]
) -> tuple[list[str], NDArray[np.bool_]] | None:
    """Return the image of each table row and its flags under `names`, or None if not binary."""
    files: list[str] = []
    blocks = []
    for joined in columns.tables:
        table = joined.table
        present = [i for i, name in enumerate(names) if table.has_column(name)]
        block = np.zeros((len(table.lines), len(names)), bool)
        for i in present:
            cells = table.get_cells(names[i], "data.target_column")
            flags = {cell: parse_boolean(cell) for cell in set(cells)}
            if None in flags.values():
                return None
            block[:, i] = list(map(flags.__getitem__, cells))
        if block.any():
            files += (file for row_files in joined.files for file in row_files)
            blocks.append(block.repeat(list(map(len, joined.files)), axis=0))
    return (files, np.concatenate(blocks)) if files else None


def fold_class_name(name: str) -> tuple[str, ...]:
    """Return `name` without case, separators and leading zeros, to compare it across sources."""
    return tuple(token.lstrip("0") or "0" for token in tokenize(name)) or (name,)


def _read_classes(
    columns: Columns, target: Target, names: Sequence[str], key: str, splits: Mapping[str, Split]
) -> Votes:
    texts = {name: columns.get_texts(name, key) for name in names}
    subject = columns.find_table(names[0]).grid.name if columns.tables else "data.path"
    may_be_one_hot = len(names) > 1 and not any(map(is_path_column, names))
    if may_be_one_hot and (rows := read_flags(columns, names)):
        # A row without a flag is unlabelled in a one-hot table, but a vote among annotators.
        are_annotators, flags = all(map(is_annotator_column, names)), rows[1]
        if is_one_hot(flags if are_annotators else flags[flags.any(axis=1)]):
            return _decode_one_hot(target, names, *rows)
        if not are_annotators and not are_votes(flags):
            remedy = f"Give one of the columns as {key}, to predict its presence."
            raise MultiLabelError(f"{subject} marks several of {key} in a row", names, remedy)

    values: Values[str] = defaultdict(list)
    multi_label_images = set()
    cells = [column for name, column in texts.items() if not is_path_column(name)]
    counts = Counter(
        cell for column in cells for row_cells in column.values() for cell in row_cells
    )
    labels = parse_labels(counts, f"{subject}: {', '.join(names)}")
    _check_class_count(counts, target, subject)
    path_classes = {n: _unify_case(texts[n], n, splits) for n in names if is_path_column(n)}
    # A table that completes the directories takes their spelling: 00007 for 7, Cat for cat.
    spellings = {fold_class_name(c): c for found in path_classes.values() for c in found.values()}
    if len(spellings) < len({c for found in path_classes.values() for c in found.values()}):
        spellings = {}  # A+ and A- differ only in what the comparison ignores
    table_classes = {
        cell: spellings.get(fold_class_name(c), c) for cell, c in labels.classes.items()
    }
    for name, column in texts.items():
        classes = path_classes.get(name, table_classes)
        for file, row_cells in column.items():
            for cell in row_cells:
                if cell in classes:
                    values[file].append(classes[cell])
                elif cell in labels.multi_label_cells:
                    multi_label_images.add(file)
    return Votes(target, dict(values), multi_label_images)


def _decode_one_hot(
    target: Target, names: Sequence[str], files: list[str], flags: NDArray[np.bool_]
) -> Votes:
    values: Values[str] = defaultdict(list)
    multi_label_images = set()
    totals, labels = flags.sum(axis=1).tolist(), flags.argmax(axis=1).tolist()
    for file, total, label in zip(files, totals, labels, strict=True):
        if total > 1:
            multi_label_images.add(file)
        elif total:
            values[file].append(names[label])
    return Votes(target, dict(values), multi_label_images)


def _unify_case(column: Values[str], name: str, splits: Mapping[str, Split]) -> dict[str, str]:
    """Merge train/Cat with test/cat. Sibling directories such as `a` and `A` stay separate."""
    spellings = defaultdict(list)
    for split, label in sorted(
        {(splits.get(f, Split.TRAIN), cells[0]) for f, cells in column.items()}
    ):
        spellings[label.casefold().replace(" ", "_")].append((split, label))
    classes: dict[str, str] = {}
    for found in spellings.values():
        are_siblings = name.startswith("directory") and len(dict(found)) < len(found)
        classes |= {label: label if are_siblings else found[0][1] for _, label in found}
    return classes


def _check_class_count(counts: Counter[str], target: Target, subject: str) -> None:
    is_numeric = all(parse_number(label.replace(",", "."), ".") is not None for label in counts)
    is_id = not CLASS_ID_WORDS.isdisjoint(tokenize(target.name)) and all(map(str.isdigit, counts))
    if is_numeric and not is_id and len(counts) > max(MAX_UNNAMED_CLASSES, counts.total() / 2):
        key = "data.task" if target.is_main else f"data.extra_columns.{target.name}"
        raise UserError(
            f"{subject}: {target.name} has {len(counts):,} distinct numbers, too many to be "
            f"classes. Set {key} to regression."
        )
