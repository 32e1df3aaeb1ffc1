"""Weighs the labels of tables against those of directories and file names."""

from collections.abc import Mapping
from typing import Any

from heldout.core.errors import UserError
from heldout.data.sources.columns import Columns
from heldout.data.sources.targets import fold_class_name
from heldout.project.layout_detection.choices import AmbiguousLayoutError, Choice, format_names
from heldout.project.layout_detection.column_roles import (
    Rank,
    get_words,
    is_group_column,
    is_site_column,
)
from heldout.project.layout_detection.path_evidence import get_level_role, read_paths
from heldout.project.layout_detection.table_evidence import (
    Profiles,
    are_equivalent,
    describe_target,
    determines,
    find_target_candidates,
    get_first_values,
)


def choose_target(columns: Columns, profiles: Profiles, is_table_given: bool) -> dict[str, Any]:
    """Return `target_column`, and any other key of `DataParams` that belongs to its reading.

    Raises:
        UserError: If nothing gives labels, or if several sources are equally plausible.
    """
    rivals, rank = find_target_candidates(columns, profiles)
    choices = [describe_target(names, profiles) for names in rivals]
    try:
        reading = None if rivals and is_table_given else read_paths(columns, rank < Rank.LIKELY)
    except AmbiguousLayoutError as error:
        if not rivals:
            raise
        if rank < Rank.NAMED and error.has_plausible_choices:
            problem = "No column is named as the label, and the paths may hold it."
            raise AmbiguousLayoutError(problem, [*choices, *error.choices]) from None
        reading = None
    if reading and rank <= Rank.COVARIATE:
        return reading
    if not rivals:
        raise _make_no_labels_error(columns, profiles)

    path_column = reading["target_column"] if reading else ""
    path_labels = _get_path_labels(columns, path_column) if reading else {}
    reading = reading if len(set(path_labels.values())) <= len(path_labels) / 2 else None
    names_in_paths = format_names(columns.get_path_values(path_column).values()) if reading else ""
    path_choice = Choice({"target_column": path_column}, f"the paths: {names_in_paths}")
    values: dict[tuple[str, ...], dict[str, str]] = {
        names: get_first_values(columns, names[0])
        for names in rivals
        if reading and len(names) == 1
    }
    # A column that repeats the classes of the paths confirms them.
    confirming = [names for names in values if are_equivalent(values[names], path_labels)]
    if confirming and (len(rivals) == 1 or rank < Rank.NAMED):
        return _combine(confirming[0][0], values[confirming[0]], path_column, path_labels)
    if len(rivals) > 1:
        choices += [path_choice] if reading and not confirming else []
        raise AmbiguousLayoutError("Several columns could be the target.", choices)

    names = rivals[0]
    if labels := values.get(names):
        is_shared = set(map(fold_class_name, set(labels.values()))) & set(
            map(fold_class_name, set(path_labels.values()))
        )
        if is_shared and labels.keys().isdisjoint(path_labels):  # as when only val/ has a table
            return {"target_column": [path_column, *names]}
        if is_shared and not determines(labels, path_labels):
            files = [
                f
                for f in labels
                if fold_class_name(labels[f]) != fold_class_name(path_labels.get(f, labels[f]))
            ]
            problem = f"{names[0]} contradicts {len(files):,} paths, such as {files[0]}."
            raise AmbiguousLayoutError(problem, [*choices, path_choice])
        is_weak = rank < Rank.NAMED or get_words(names[0]) == ["category"]
        is_weak = is_weak or get_level_role(set(path_labels.values())) == "class"
        is_rival = is_weak and not _are_explained(columns, profiles, path_labels)
        if is_rival or len(labels) < len(path_labels) / 2:
            problem = "Both a column and the paths could give the target."
            raise AmbiguousLayoutError(problem, [*choices, path_choice])
    return {"target_column": names[0] if len(names) == 1 else list(names)}


def find_path_roles(columns: Columns, data: Mapping[str, Any]) -> dict[str, str]:
    """Return the group and site columns among the directory levels that are not the target."""
    roles: dict[str, str] = {}
    target, used = data["target_column"], list(data.values())
    locations = list(columns.inventory.locations.values())
    if any(location.split for location in locations):
        locations = [location for location in locations if location.split is not None]
    if not columns.tables and target == "directory:1":
        return {}  # the default of a folder source
    for depth in range(min(max(len(location.levels) for location in locations), 3)):
        names = {name for location in locations for name in location.levels[depth : depth + 1]}
        column, role = f"directory:{depth + 1}", get_level_role(names)
        if column in used or target in ("directory:all", "directory:last") or len(names) < 2:
            continue
        if role in ("group", "site"):
            roles.setdefault(f"{role}_column", column)
        elif depth and isinstance(target, str) and len(names) > 2:
            # As in CLASS/SPECIMEN, the level below the classes holds the groups.
            labels, parents = (get_first_values(columns, c) for c in (target, f"directory:{depth}"))
            if are_equivalent(labels, parents):
                roles.setdefault("group_column", column)
    return roles


def _get_path_labels(columns: Columns, column: str) -> dict[str, str]:
    """Return the values of a path column, except those of images outside the splits."""
    inventory, labels = columns.inventory, get_first_values(columns, column)
    if not any(location.split for location in inventory.locations.values()):
        return labels
    in_splits = {
        f: label for f, label in labels.items() if inventory.get_location(f).split is not None
    }
    return in_splits or labels


def _are_explained(columns: Columns, profiles: Profiles, path_labels: Mapping[str, str]) -> bool:
    """Return whether the directories only repeat a column of sites or specimens."""
    names = (n for n, counts in profiles.items() if is_site_column(n) or is_group_column(n, counts))
    return any(are_equivalent(get_first_values(columns, name), path_labels) for name in names)


def _combine(
    column: str, labels: Mapping[str, str], path_column: str, path_labels: Mapping[str, str]
) -> dict[str, Any]:
    """Choose between a column and the paths that it agrees with, by coverage."""
    if labels.keys() >= path_labels.keys() and not column.startswith("column:"):
        return {"target_column": column}
    if labels.keys() <= path_labels.keys():
        return {"target_column": path_column}
    is_same_spelling = all(path_labels.get(file, label) == label for file, label in labels.items())
    return {"target_column": [path_column, column] if is_same_spelling else column}


def _make_no_labels_error(columns: Columns, profiles: Profiles) -> UserError:
    varying = [name for name, counts in profiles.items() if len(counts.keys() - {""}) > 1]
    if varying:
        choices = [describe_target((name,), profiles) for name in varying]
        return AmbiguousLayoutError(
            f"No column of {columns.tables[0].table.path} looks like a target.", choices
        )
    inventory = columns.inventory
    problem = (
        f"{inventory.root} has no labels: no directory for each class, no table with a column of "
        "labels, and no labels in the file names. Arrange it as CLASS/image, or add a table with "
        "the columns file and target."
    )
    names = {file.rpartition("/")[0].rpartition("/")[2] for file in inventory.images}
    if len(names) > 1 and not any(location.split for location in inventory.locations.values()):
        choice = Choice(
            {"target_column": "directory:last"}, f"if the classes are {format_names(names)}"
        )
        return AmbiguousLayoutError(problem, [choice])
    return UserError(problem)
