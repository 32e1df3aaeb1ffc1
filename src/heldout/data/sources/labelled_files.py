"""Builds the manifest of the user's own images, from directories, file names and tables."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from heldout.config.data import DataParams
from heldout.core.errors import UserError
from heldout.data.ledger import LedgerEntry
from heldout.data.raw import Split
from heldout.data.sources.columns import Columns, is_path_column
from heldout.data.sources.file_index import FileIndex
from heldout.data.sources.file_names import extract_words
from heldout.data.sources.inventory import EXCLUDED, MASK, Inventory
from heldout.data.sources.manifest import TIE, Example, Manifest, Value
from heldout.data.sources.names import normalize_name, tokenize
from heldout.data.sources.targets import Votes, read_targets

NO_SUCH_IMAGE = "no such image"
NO_FILE_NAME = "the row names no file"
EMPTY_LABEL = "the label is empty"
NO_CLASS = "its path gives no class"
NOT_IN_TABLE = "not in the table"
NOT_IN_SPLIT = "outside train, val and test"
UNLABELLED = "unlabelled"
PLACEHOLDER = "unlabelled, since every test image has the same label"
MULTI_LABEL = "several labels"

_MIN_PLACEHOLDER_COUNT = 8


def list_files(params: DataParams) -> Manifest:
    """Return the manifest of a `folder` or `table` source."""
    inventory = Inventory.scan(Path(params.path), params.exclude)
    inventory.check_not_empty()
    return build_manifest(Columns.read(inventory, params), params)


def build_manifest(columns: Columns, params: DataParams) -> Manifest:
    """Return the examples that `columns` describes under `params`, and account for all else."""
    inventory = columns.inventory
    splits = columns.get_splits(params.split_column)
    all_votes = read_targets(columns, params, splits)
    main_votes = [votes for votes in all_votes if votes.target.is_main]
    is_from_paths = any(map(is_path_column, params.target_columns))
    if is_from_paths:
        _label_flat_splits(main_votes[0], splits)
    labelled = {file for votes in main_votes for file in (*votes.values, *votes.multi_label_images)}
    if is_from_paths:
        labelled = {file for file in labelled if not inventory.get_location(file).is_unlabelled}
    if not labelled:
        raise UserError(
            f"data.path: {params.path} has at most one class under {params.target_columns[0]}. "
            "Give the directory that contains a directory for each class."
        )
    labelled -= (placeholders := _find_placeholders(main_votes[0], splits))
    labelled_splits = {splits.get(file) for file in labelled}
    has_splits = Split.TRAIN in labelled_splits and bool(labelled_splits & {Split.VAL, Split.TEST})
    renamed_splits = _rename_splits(labelled_splits, params)
    groups = _read_groups(columns, params)
    sites = columns.get_single_texts(params.site_column, "data.site_column")
    classes = {
        value for file, values in main_votes[0].values.items() if file in splits for value in values
    }

    manifest = Manifest([votes.target for votes in all_votes])
    for file in inventory.images:
        split = splits.get(file)
        if file in labelled and (split is not None or not has_splits):
            if values := _aggregate_votes(file, all_votes, manifest):
                group, site = groups.get(file, ""), sites.get(file, "")
                manifest.examples.append(Example(file, values, group, renamed_splits[split], site))
            continue
        location, is_listed = inventory.get_location(file), file in columns.listed_images
        if file in labelled:
            is_example = not is_from_paths or not classes.isdisjoint(location.levels)
            reason = NOT_IN_SPLIT
        elif location.is_unlabelled or (split and (is_from_paths or split not in labelled_splits)):
            is_example, reason = False, PLACEHOLDER if file in placeholders else UNLABELLED
        elif is_from_paths:
            is_example, reason = True, NO_CLASS
        else:
            is_example, reason = is_listed, EMPTY_LABEL if is_listed else NOT_IN_TABLE
        (manifest.unusable if is_example else manifest.ignored).append(
            LedgerEntry(file, "skipped", reason)
        )

    manifest.unusable += _list_unmatched_rows(columns)
    tables = {joined.table.grid.name.partition("#")[0] for joined in columns.tables}
    manifest.ignored += (
        LedgerEntry(file, "used", "the table")
        if file in tables
        else LedgerEntry(file, "skipped", reason)
        for file, reason in inventory.other_files.items()
    )
    return manifest


def _label_flat_splits(votes: Votes, splits: Mapping[str, Split]) -> None:
    """Take the labels of a held-out directory without classes from names such as `cat_7.jpg`."""
    files = [file for file, split in splits.items() if split and file not in votes.values]
    if not files:
        return
    names = {values[0] for values in votes.values.values()}
    classes = {tokenize(str(name)): name for name in names}
    labels = {file: tokenize(words) for file, words in extract_words(files).items()}
    matches = {
        file: [classes[label]] for file, label in labels.items() if label and label in classes
    }
    if len(classes) == len(names) and len(matches) >= 0.9 * len(files):
        votes.values = {**votes.values, **matches}


def _find_placeholders(votes: Votes, splits: Mapping[str, Split]) -> set[str]:
    """Return the test images if all have one dummy value, such as -1 or `unknown`."""
    test_images = {file for file in votes.values if splits.get(file) == Split.TEST}
    values = {value for file in test_images for value in votes.values[file]}
    if len(values) != 1:
        return set()
    known = {value for f, found in votes.values.items() if f not in test_images for value in found}
    is_dummy = not values <= known or len(test_images) >= _MIN_PLACEHOLDER_COUNT
    return test_images if is_dummy and len(known) > 1 else set()


def _rename_splits(present: set[Split | None], params: DataParams) -> dict[Split | None, Split]:
    names: dict[Split | None, Split] = {None: Split.TRAIN, **{split: split for split in Split}}
    if len(present) == 1:  # a single split is the whole data set, whatever its name
        names = dict.fromkeys(names, Split.TRAIN)
    if params.validation_as_test:
        if Split.TEST in present or Split.VAL not in present:
            problem = (
                "has its own test split" if Split.TEST in present else "has no validation split"
            )
            raise UserError(f"data.validation_as_test: the data {problem}. Set this to false.")
        names[Split.VAL] = Split.TEST
    return names


def _read_groups(columns: Columns, params: DataParams) -> dict[str, str]:
    column = params.group_column
    if column is None and params.source == "folder" and params.target_columns == ("directory:1",):
        column = "directory:2" if params.site_column != "directory:2" else "directory:3"
    groups = columns.get_single_texts(column, "data.group_column")
    if not params.group_pattern:
        return groups
    search, images = re.compile(params.group_pattern).search, columns.inventory.images
    matches = {file: match for file in images if (match := search(file.rpartition("/")[2]))}
    if not matches:
        raise UserError(
            f"data.group_pattern: {params.group_pattern} matches no file name, such as "
            f"{images[0]}. Correct it, or set it to null."
        )
    return groups | {f: normalize_name(m[min(m.re.groups, 1)] or "") for f, m in matches.items()}


def _aggregate_votes(
    file: str, all_votes: Sequence[Votes], manifest: Manifest
) -> tuple[Value, ...]:
    """Return the mean of numbers and the most frequent label, or () after recording a skip."""
    values: list[Value] = []
    for votes in all_votes:
        cast, is_main = votes.values.get(file, ()), votes.target.is_main
        if is_main and not cast and file in votes.multi_label_images:
            manifest.ambiguous.append(LedgerEntry(file, "skipped", MULTI_LABEL))
            return ()
        if len(cast) < 2:
            values.append(cast[0] if cast else None)
        elif votes.target.task == "regression":
            values.append(fmean(map(float, cast)))
        else:
            (label, count), *others = Counter(cast).most_common(2)
            is_tie = bool(others) and others[0][1] == count
            values.append(None if is_tie else label)
            if is_main:
                manifest.agreement.append(count / len(cast))
            if is_main and is_tie:
                manifest.ambiguous.append(LedgerEntry(file, "skipped", TIE))
                return ()
    return tuple(values)


def _list_unmatched_rows(columns: Columns) -> Iterator[LedgerEntry]:
    other_files = columns.inventory.other_files
    left_out = FileIndex(
        [file for file, reason in other_files.items() if reason in (EXCLUDED, MASK)]
    )
    entries = {}
    for joined in columns.tables:
        cells = joined.table.get_cells(joined.file_column, "data.file_column")
        for line, cell, files in zip(joined.table.lines, cells, joined.files, strict=True):
            if not files and not left_out.has_match(cell) and not left_out.find_members(cell):
                name = cell or f"{joined.table.grid.name}, line {line}"
                entries[name] = NO_SUCH_IMAGE if cell else NO_FILE_NAME
    return (LedgerEntry(name, "skipped", reason) for name, reason in entries.items())
