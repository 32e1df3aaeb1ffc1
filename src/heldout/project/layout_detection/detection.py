"""Combines the evidence of paths and tables into the `data` params."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from heldout.config.data import NO_COLUMN, DataParams
from heldout.core.errors import UserError
from heldout.data.raw import Split
from heldout.data.sources.builtin import identify_source
from heldout.data.sources.columns import Columns, is_path_column
from heldout.data.sources.file_index import FileIndex
from heldout.data.sources.inventory import Inventory, make_exclude_pattern
from heldout.data.sources.labelled_files import build_manifest
from heldout.data.sources.names import fold_header, parse_split
from heldout.data.sources.table_join import JoinedTable, join_table
from heldout.project.layout_detection import checks
from heldout.project.layout_detection.choices import AmbiguousLayoutError, Choice
from heldout.project.layout_detection.column_roles import infer_task
from heldout.project.layout_detection.options import parse_options, unwrap_names
from heldout.project.layout_detection.path_evidence import find_nested_copies
from heldout.project.layout_detection.split_column import choose_split_column
from heldout.project.layout_detection.summary import summarize_layout
from heldout.project.layout_detection.table_evidence import (
    choose_group_column,
    choose_site_column,
    profile_columns,
)
from heldout.project.layout_detection.table_search import find_tables
from heldout.project.layout_detection.target_choice import choose_target, find_path_roles


@dataclass(frozen=True)
class DetectedLayout:
    data: dict[str, Any]
    """Keys of `DataParams`. `path` is the directory as it was given, or the table's directory."""
    typical_side: int
    """The median shorter side of a sample of the images, in pixels."""
    typical_long_side: int
    summary: str
    """The classes, splits, groups and omissions, for the user."""


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Millions of small acyclic objects would make the collector take a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_pause_garbage_collection()
def detect_layout(path: str | os.PathLike[str], **options: Any) -> DetectedLayout:
    """Interpret a data set, without writing anything.

    Args:
        path: A directory of images, or a table beside them.
        **options: Keys of `DataParams`, which take precedence over the evidence. None, () and
            False mean that a key is not given.

    Raises:
        UserError: If no interpretation explains the files. If several do, the message lists the
            option that selects each.
    """
    root, data = parse_options(Path(path).expanduser(), options)
    given = set(data)
    requested = DataParams.parse(
        {key: data[key] for key in given - {"task", "file_column"}}, "data"
    )
    inventory = Inventory.scan(root, requested.exclude)
    if not inventory.images and (source := identify_source(root)):
        data |= {"source": source, "path": str(root)}
        DataParams.parse(data, "data").check_keys_apply()
        side = 32 if "cifar" in source else 28
        return DetectedLayout(data, side, side, f"Found the archives of {source}.")
    _check_has_images(inventory, requested)
    left_out = dict.fromkeys(find_nested_copies(inventory), "a copy of its parent directory")
    if left_out:
        data["exclude"] = [*requested.exclude, *map(make_exclude_pattern, left_out)]
        inventory = Inventory.scan(root, data["exclude"])

    index = FileIndex(inventory.images)
    search = find_tables(inventory, index, requested, data.get("file_column"))
    left_out |= search.left_out
    split_column = data.get("split_column") or choose_split_column(search.matches)
    tables = [join_table(*match, split_column, inventory, index) for match in search.matches]
    columns = Columns(inventory, tables)
    if split_column and "split_column" not in given:
        checks.check_split_column(columns, split_column)
    data["split_column"] = split_column or _find_split_in_names(columns)

    columns = _choose_columns(columns, data, "table" in given)
    placeholders = (
        [] if "table" in given else _find_placeholder_tables(columns, data["target_column"])
    )
    left_out |= {joined.table.grid.name: "every row has the same label" for joined in placeholders}
    columns = columns.select_tables([t for t in columns.tables if t not in placeholders])
    left_out |= {
        t.table.grid.name: "adds no labels, groups or splits"
        for t in tables
        if t not in (*columns.tables, *placeholders)
    }
    data |= {"source": "table" if columns.tables else "folder", "path": str(root)}
    data["table"] = unwrap_names([joined.table.grid.name for joined in columns.tables])
    file_columns = [joined.file_column for joined in columns.tables]
    data["file_column"] = unwrap_names(
        file_columns if len(set(file_columns)) > 1 else file_columns[:1]
    )
    data = {key: value for key, value in data.items() if value is not None}

    params = DataParams.parse(data, "data")
    params.check_keys_apply()
    checks.check_tables_agree(columns, params)
    manifest = build_manifest(columns, params)
    checks.check_manifest(manifest, columns, params)
    max_skipped = checks.choose_max_skipped(manifest, columns, params, "max_skipped" in given)
    sample = checks.sample_images(manifest, params)
    summary = summarize_layout(manifest, columns, params, sample, left_out)
    if max_skipped != params.max_skipped:
        data["max_skipped"] = max_skipped
        summary += f"\ndata.max_skipped is set to {max_skipped} to allow for these."
    return DetectedLayout(data, sample.typical_side, sample.typical_long_side, summary)


def _check_has_images(inventory: Inventory, requested: DataParams) -> None:
    if not inventory.images and requested.tables and not requested.exclude:
        root = inventory.root.resolve()
        options = {"path": str(root.parent), "table": f"{root.name}/{requested.tables[0]}"}
        choice = Choice(options, "if that directory contains the images (in place of --data)")
        raise AmbiguousLayoutError(f"{inventory.root} contains no images.", [choice])
    if not inventory.images and any(
        name.endswith((".parquet", ".arrow", ".zip")) for name in inventory.other_files
    ):
        raise UserError(
            f"{inventory.root} contains no image files. Extract them from its archives or Parquet "
            "files."
        )
    inventory.check_not_empty()


def _find_split_in_names(columns: Columns) -> str | None:
    """Return `name:split` if file names such as `test_017.jpg` are the only mark of the splits."""
    images = columns.inventory.images
    if not any(word in images[0].rpartition("/")[2].lower() for word in ("train", "val", "test")):
        return None
    splits = [parse_split(word) for word in columns.get_path_values("name:split").values()]
    is_complete = None not in splits and Split.TRAIN in splits and len(set(splits)) > 1
    return "name:split" if is_complete and not any(columns.get_splits(None).values()) else None


def _find_placeholder_tables(columns: Columns, target: object) -> list[JoinedTable]:
    """Return the sample submissions without that name: one label, while other tables vary."""
    if not isinstance(target, str):
        return []
    tables = [joined for joined in columns.tables if joined.table.has_column(target)]
    constant = [t for t in tables if len(set(t.table.get_cells(target, "data.target_column"))) == 1]
    is_exception = len(constant) == 1 and len(tables) > 1 and constant[0].split is None
    return constant if is_exception and len(constant[0].files) >= 5 else []


def _choose_columns(columns: Columns, data: dict[str, Any], is_table_given: bool) -> Columns:
    """Add the target, task, group and site to `data`, and return the tables that contribute."""
    roles = ("split_column", "group_column", "site_column")
    profiles = profile_columns(columns, [*map(data.get, roles), *data.get("extra_columns", ())])
    if "directory:1" in map(data.get, roles) and not columns.tables:
        data.setdefault("target_column", "directory:2")
    if "target_column" not in data:
        data |= choose_target(columns, profiles, is_table_given) | {
            k: data[k] for k in roles if data.get(k)
        }
    target = data["target_column"]
    targets = [target] if isinstance(target, str) else list(target)
    if "task" not in data and len(targets) == 1 and not is_path_column(targets[0]):
        data["task"] = infer_task(targets[0], columns.count_cells(targets[0]))
        if data["task"] is None:
            choices = [
                Choice({"task": "classification"}, "each number is a class"),
                Choice({"task": "regression"}, "the numbers are quantities"),
            ]
            raise AmbiguousLayoutError(
                f"The integers of {targets[0]} could be classes or quantities.", choices
            )
    elif "task" not in data and all(
        infer_task(n, columns.count_cells(n)) == "regression" for n in targets
    ):
        data["task"] = "regression"

    others = {
        n: counts
        for n, counts in profiles.items()
        if fold_header(n) not in map(fold_header, targets)
    }
    if "group_column" not in data and (
        group_column := choose_group_column(columns, others, targets[0])
    ):
        data["group_column"] = group_column
    if "site_column" not in data and (site_column := choose_site_column(others)):
        data["site_column"] = site_column
    data |= {
        key: column for key, column in find_path_roles(columns, data).items() if key not in data
    }

    used = [
        name
        for name in (*targets, *map(data.get, roles), *data.get("extra_columns", ()))
        if name and name != NO_COLUMN
    ]
    has_split_tables = any(joined.split for joined in columns.tables)
    tables = [
        joined
        for joined in columns.tables
        if any(map(joined.table.has_column, used))
        or (has_split_tables and joined.split is not None)
    ]
    tables = tables or list(columns.tables[: not all(map(is_path_column, targets))])
    if not tables and target == "directory:1" and data.get("task") != "regression":
        data["target_column"] = None
    return columns.select_tables(tables)
