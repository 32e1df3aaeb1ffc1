"""Checks an interpretation against the files, before it is accepted."""

import math
import random
from collections import Counter
from itertools import combinations
from pathlib import Path, PurePosixPath
from statistics import median
from typing import NamedTuple

from heldout.config.data import NO_COLUMN, DataParams
from heldout.core.errors import UserError
from heldout.data.images.decoding import decode_image, read_file
from heldout.data.images.errors import DecodeError, UnsupportedImageError
from heldout.data.raw import Split
from heldout.data.sources.columns import Columns, is_path_column
from heldout.data.sources.inventory import make_exclude_pattern
from heldout.data.sources.labelled_files import (
    EMPTY_LABEL,
    NO_FILE_NAME,
    NO_SUCH_IMAGE,
    NOT_IN_SPLIT,
    NOT_IN_TABLE,
)
from heldout.data.sources.labels import MultiLabelError
from heldout.data.sources.manifest import TIE, Manifest
from heldout.data.sources.names import make_word_set, tokenize
from heldout.data.sources.table_join import JoinedTable
from heldout.project.layout_detection.choices import AmbiguousLayoutError, Choice, format_names

_MAX_CONFLICT_FRACTION = 0.05
_SAMPLE_SIZE = 25
_MIN_SAMPLE_SIZE = 3
_SAMPLE_BYTES = 1 << 24
_ANNOTATOR_WORDS = make_word_set("annotator rater reader worker user labeler labeller expert")


class ImageSample(NamedTuple):
    typical_side: int
    """The median shorter side, in pixels."""
    typical_long_side: int
    changes: set[str]
    """The conversions that decoding applied."""


def sample_images(manifest: Manifest, params: DataParams) -> ImageSample:
    """Decode a few examples, and raise `UserError` if the download stage would stop on them."""
    examples = manifest.examples
    sides, changes, errors, byte_count = [], set(), {}, 0
    for example in random.Random(0).sample(examples, min(len(examples), _SAMPLE_SIZE)):
        try:
            byte_count += len(content := read_file(Path(params.path, example.file)))
            decoded = decode_image(content, params.image_size, params.bands)
            sides.append(sorted(decoded.size))
            changes.update(decoded.changes)
        except DecodeError as error:
            errors[example.file] = error
        if byte_count > _SAMPLE_BYTES and len(sides) + len(errors) >= _MIN_SAMPLE_SIZE:
            break
    unsupported = {file: e for file, e in errors.items() if isinstance(e, UnsupportedImageError)}
    count = len(sides) + len(errors)
    if (
        not sides
        or len(unsupported) > (params.max_skipped + 0.1) * count
        or len(errors) > max(0.5, params.max_skipped + 0.1) * count
    ):
        file, reason = next(iter((unsupported or errors).items()))
        raise UserError(
            f"{len(errors)} of {count} sampled images cannot be used. {file}: {reason}."
        )
    short_side, long_side = (round(median(values)) for values in zip(*sides, strict=True))
    return ImageSample(short_side, long_side, changes)


def check_tables_agree(columns: Columns, params: DataParams) -> None:
    """Raise if two tables, or a table and the directories, contradict each other."""
    for first, second in combinations(columns.tables[:12], 2):
        shared = _list_images(first) & _list_images(second)
        if not shared:
            continue
        names = first.table.grid.name, second.table.grid.name
        is_pool = any(
            "val" in name.lower() and t.split == Split.TRAIN
            for name, t in zip(names, (first, second), strict=True)
        )
        smaller_count = min(len(_list_images(first)), len(_list_images(second)))
        are_splits = None not in (first.split, second.split) and first.split != second.split
        if are_splits and not is_pool and len(shared) > _MAX_CONFLICT_FRACTION * smaller_count + 1:
            problem = f"{len(shared):,} images are listed in both {names[0]} and {names[1]}."
        elif count := _count_disagreements(columns, first, second, params):
            problem = f"{names[0]} and {names[1]} give {count:,} images different labels."
        else:
            continue
        choices = [Choice({"table": name}, f"the labels and splits of {name}") for name in names]
        if are_splits:
            choices = [
                Choice({"exclude": make_exclude_pattern(name)}, f"ignore {name}") for name in names
            ]
        raise AmbiguousLayoutError(problem, choices)


def check_split_column(columns: Columns, column: str) -> None:
    """Raise if a split column sends images of a test directory or table to training."""
    published = columns.get_splits(None)
    splits = columns.get_splits(column) if published else {}
    test_images = [file for file, split in published.items() if split == Split.TEST]
    moved = [file for file in test_images if splits[file] == Split.TRAIN]
    if len(moved) > _MAX_CONFLICT_FRACTION * len(test_images) and Split.TRAIN in published.values():
        raise AmbiguousLayoutError(
            f"The column {column} marks {len(moved):,} test images as train, such as {moved[0]}.",
            [
                Choice({"split_column": column}, "the column gives the splits"),
                Choice(
                    {"split_column": NO_COLUMN}, "the names of directories and tables give them"
                ),
            ],
        )


def check_manifest(manifest: Manifest, columns: Columns, params: DataParams) -> None:
    """Raise unless the examples make a plausible task, whose splits share their classes."""
    examples, target = manifest.examples, ", ".join(params.target_columns)
    splits = {example.split for example in examples}
    if examples and Split.TRAIN not in splits:
        raise UserError(f"{params.path} has validation and test images but no training images.")
    _check_not_long_multi_label(manifest, columns, params)
    if params.task == "regression" or not examples:
        return
    training = Counter(str(e.values[0]) for e in examples if e.split == Split.TRAIN)
    if len(training) < 2:
        raise UserError(
            f"{target} gives the training images only one class, {next(iter(training))}. Give the "
            "directory that contains all classes as --data, or another --target-column."
        )
    if len(training) > max(0.8 * training.total(), 20) and not is_path_column(target):
        raise UserError(
            f"{target} has {len(training):,} distinct values for {training.total():,} images, such "
            f"as {format_names(training, 3)}, so they are not classes. If they are quantities, "
            "remove their units; otherwise give another --target-column."
        )
    for split in splits - {Split.TRAIN}:
        labels = [str(e.values[0]) for e in examples if e.split == split]
        if 2 * len(unseen := [label for label in labels if label not in training]) > len(labels):
            raise UserError(
                f"The {split.name.lower()} split has the classes {format_names(unseen)}, but "
                f"training has {format_names(training)}. Give them the same names, or leave that "
                "split out with --exclude."
            )


def choose_max_skipped(
    manifest: Manifest, columns: Columns, params: DataParams, is_given: bool
) -> float:
    """Return a `max_skipped` that allows for rows that cannot mislabel anything, or raise.

    Unlabelled rows are harmless, as are images that the lists of the splits omit, and rows
    without an image if no image lacks a row.
    """
    total = len(manifest.examples) + len(manifest.unusable)
    unlisted_count = sum(entry.reason == NOT_IN_TABLE for entry in manifest.ignored)
    harmless = {NO_FILE_NAME}
    if params.source == "table":
        harmless |= (
            {EMPTY_LABEL, NOT_IN_SPLIT} if any(t.split for t in columns.tables) else {EMPTY_LABEL}
        )
        if unlisted_count <= _MAX_CONFLICT_FRACTION * len(manifest.examples):
            harmless |= {NO_SUCH_IMAGE}
    harmful = [entry for entry in manifest.unusable if entry.reason not in harmless]
    if is_given or not manifest.examples:
        manifest.check_usable(params)
    if is_given or len(manifest.unusable) <= params.max_skipped * total:
        return params.max_skipped
    max_skipped = min(math.ceil(100 * len(manifest.unusable) / total + 5) / 100, 1)
    if len(harmful) <= params.max_skipped * total:
        return max_skipped
    reason, count = Counter(entry.reason for entry in harmful).most_common(1)[0]
    files = [entry.file for entry in harmful if entry.reason == reason]
    choices = [Choice({"max_skipped": str(max_skipped)}, "skip them")]
    used = {
        parent for example in manifest.examples for parent in PurePosixPath(example.file).parents
    }
    unused = ([p for p in PurePosixPath(file).parents if p not in used] for file in files)
    directories = sorted({str(parents[-1]) if parents else "" for parents in unused})
    if reason != NO_SUCH_IMAGE and all(directories) and len(directories) < 5:
        choices.insert(
            0, Choice({"exclude": list(map(make_exclude_pattern, directories))}, "exclude them")
        )
    raise AmbiguousLayoutError(
        f"{count:,} of {total:,} examples cannot be used ({reason}), such as {files[0]}.", choices
    )


def _list_images(joined: JoinedTable) -> set[str]:
    return {file for files in joined.files for file in files}


def _count_disagreements(
    columns: Columns, first: JoinedTable, second: JoinedTable, params: DataParams
) -> int:
    name = params.target_columns[0]
    if not (first.table.has_column(name) and second.table.has_column(name)):
        return 0
    a, b = (Columns(columns.inventory, [t]).get_texts(name, "data.table") for t in (first, second))
    return sum(
        file in b and cells[0].casefold() != b[file][0].casefold() for file, cells in a.items()
    )


def _check_not_long_multi_label(manifest: Manifest, columns: Columns, params: DataParams) -> None:
    """Rows that repeat an image with other labels are tags or objects, unless annotators vote."""
    tie_count = sum(entry.reason == TIE for entry in manifest.ambiguous)
    words = {w for joined in columns.tables for name in joined.table.header for w in tokenize(name)}
    are_votes = len(params.target_columns) > 1 or words & _ANNOTATOR_WORDS
    has_boxes = bool(words & {"xmin", "bbox", "box"}) or {"x", "y"} <= words
    unanimous_count = manifest.agreement.count(1)
    mixed_count = len(manifest.agreement) - unanimous_count
    is_frequent = (mixed_count if has_boxes else tie_count) > 0.1 * (
        len(manifest.examples) + tie_count
    )
    if not are_votes and is_frequent and (has_boxes or unanimous_count < tie_count):
        raise MultiLabelError(
            f"{columns.find_table(params.target_columns[0]).path} has rows with different labels "
            f"for {mixed_count:,} "
            "images",
            sorted(columns.count_cells(params.target_columns[0]).keys() - {""}),
            "Keep one row for each image; or, if the rows are votes, add a column named annotator.",
        )
