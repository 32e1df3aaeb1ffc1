"""Describes an interpretation of the data for the user."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from heldout.config.data import DataParams
from heldout.core.console import format_count
from heldout.data.images.transparency import DATA_BAND_DROPPED
from heldout.data.raw import Split
from heldout.data.sources.columns import Columns
from heldout.data.sources.file_scan import has_image_suffix
from heldout.data.sources.manifest import Manifest
from heldout.data.sources.names import sort_naturally
from heldout.project.layout_detection.checks import ImageSample
from heldout.project.layout_detection.choices import format_names

_MAX_CLASSES_SHOWN = 50
_MAX_TABLES_SHOWN = 6
_MIN_CLASS_SIZE = 3
_SPLIT_NAMES = {Split.TRAIN: "train", Split.VAL: "validation", Split.TEST: "test"}


def summarize_layout(
    manifest: Manifest,
    columns: Columns,
    params: DataParams,
    sample: ImageSample,
    left_out_files: Mapping[str, str],
) -> str:
    """Return the labels, splits, groups and omissions of `manifest`, one topic a line."""
    count = format_count(len(manifest.examples), "image")
    lines = [
        f"Found {count}, about {sample.typical_side:,} pixels across.",
        *_describe_sources(columns, params),
        *_describe_targets(manifest, params),
        *_describe_splits(manifest),
        *_describe_groups(manifest, params),
        *_describe_omissions(manifest, left_out_files),
    ]
    if DATA_BAND_DROPPED in sample.changes:
        lines.append(f"Bands: {DATA_BAND_DROPPED}. To use it, set data.bands, as in --bands 4,1,2.")
    return "\n".join(lines)


def _describe_column(column: str) -> str:
    kind, _, selector = column.partition(":")
    names = {"directory": "directory names", "name": "file names"}
    return f"{names[kind]} ({column})" if selector and kind in names else f"the column {column}"


def _describe_sources(columns: Columns, params: DataParams) -> Iterator[str]:
    for joined in columns.tables[:_MAX_TABLES_SHOWN]:
        grid = joined.table.grid
        encoding = ""
        if grid.encoding == "cp1252" and not params.encoding:
            encoding = " It is read as Windows-1252; if names look wrong, set data.encoding."
        yield f"Table: {grid.name}, with the files in the column {joined.file_column}.{encoding}"
    if others := columns.tables[_MAX_TABLES_SHOWN:]:
        yield f"Other tables: {format_names(joined.table.grid.name for joined in others)}."
    names = params.target_columns
    source = _describe_column(names[0]) if len(names) == 1 else f"the columns {', '.join(names)}"
    yield f"Target: from {source}; the task is {params.task}."
    directories = {
        location.levels[0] for location in columns.inventory.locations.values() if location.levels
    }
    used = (*names, params.group_column, params.site_column)
    if len(directories) > 1 and not any(str(column).startswith("directory:") for column in used):
        yield f"Not used: the names of the directories {format_names(directories)}."


def _describe_targets(manifest: Manifest, params: DataParams) -> Iterator[str]:
    values = [example.values[0] for example in manifest.examples if example.values[0] is not None]
    if params.task == "regression":
        yield f"Values: from {min(map(float, values)):g} to {max(map(float, values)):g}."
        return
    counts = Counter(map(str, values))
    names = sort_naturally(set(counts))
    shown = ", ".join(f"{name} ({counts[name]:,})" for name in names[:_MAX_CLASSES_SHOWN])
    rest = f", and {len(names) - _MAX_CLASSES_SHOWN:,} more" if names[_MAX_CLASSES_SHOWN:] else ""
    yield f"Classes ({len(names):,}): {shown}{rest}."
    if small := [name for name in names if counts[name] < _MIN_CLASS_SIZE]:
        yield f"Too small to measure, with fewer images than splits: {format_names(small)}."


def _describe_splits(manifest: Manifest) -> Iterator[str]:
    counts = Counter(example.split for example in manifest.examples)
    if len(counts) == 1:
        yield "Splits: none is published, so train, validation and test are drawn."
        return
    sizes = ", ".join(f"{counts[split]:,} {_SPLIT_NAMES[split]}" for split in sorted(counts))
    missing = [name for split, name in _SPLIT_NAMES.items() if split not in counts]
    drawn = f" The {missing[0]} split is drawn from train." if missing else ""
    yield f"Splits: {sizes}, as published.{drawn}"
    if Split.TEST not in counts:
        yield (
            "To make the published validation split the test set instead, set "
            "data.validation_as_test: true in params.yaml (--validation-as-test)."
        )


def _describe_groups(manifest: Manifest, params: DataParams) -> Iterator[str]:
    if groups := {example.group for example in manifest.examples} - {""}:
        source = (
            "data.group_pattern"
            if params.group_pattern
            else _describe_column(params.group_column or "directory:2")
        )
        yield f"Groups ({len(groups):,}): from {source}, such as {min(groups)}."
    else:
        yield (
            "Groups: none given. If several images show one specimen, set data.group_column or "
            "data.group_pattern."
        )
    if sites := {example.site for example in manifest.examples} - {""}:
        yield f"Sites ({len(sites):,}): {format_names(sites, 10)}. See split.test_sites."


def _describe_omissions(manifest: Manifest, left_out_files: Mapping[str, str]) -> Iterator[str]:
    by_reason = defaultdict(list)
    for entry in (*manifest.unusable, *manifest.ambiguous):
        by_reason[entry.reason].append(entry.file)
    for entry in manifest.ignored:
        if has_image_suffix(entry.file) and entry.status == "skipped":
            by_reason[entry.reason].append(entry.file)
    for reason, files in by_reason.items():
        directories = {f"{file.rpartition('/')[0]}/" for file in files}
        where = "" if "/" in directories else f" in {format_names(directories, 3)}"
        yield f"Left out: {format_count(len(files), 'image')}{where}, such as {files[0]}: {reason}."
    names_by_reason = defaultdict(list)
    for name, reason in left_out_files.items():
        names_by_reason[reason].append(name)
    for reason, names in names_by_reason.items():
        yield f"Left out: {format_names(names)}: {reason}."
