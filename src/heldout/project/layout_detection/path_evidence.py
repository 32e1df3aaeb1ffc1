"""Decides which directory level holds the classes."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from heldout.config.data import NO_COLUMN
from heldout.data.raw import Split
from heldout.data.sources.columns import Columns
from heldout.data.sources.directory_tree import is_wrapper
from heldout.data.sources.inventory import Inventory, make_exclude_pattern
from heldout.data.sources.names import GROUP_WORDS, SITE_WORDS, make_word_set, parse_split, tokenize
from heldout.project.layout_detection.choices import AmbiguousLayoutError, Choice, format_names
from heldout.project.layout_detection.name_evidence import read_file_names

type Reading = dict[str, str]
"""Keys of `DataParams` with path columns as their values."""

_BATCH_WORDS = make_word_set("batch session run fold plate visit download export upload")
_CLASS_WORDS = make_word_set(
    """0 1 class label category grade pos neg positive negative yes no true false benign malignant
    normal abnormal healthy sick diseased infected uninfected tumor tumour good bad ok defect
    defective real fake control"""
)
_STORAGE_NAMES = make_word_set("images imgs data dataset files")
_MIN_GROUP_COUNT = 3


def find_nested_copies(inventory: Inventory) -> list[str]:
    """Return the directories that repeat their parent, as some archives' inner directory does."""
    children: dict[str, set[str]] = defaultdict(set)
    for path in inventory.locations:
        if path:
            parent, _, name = path.rpartition("/")
            children[parent].add(name)
    copies = []
    for path, names in children.items():
        parent, _, name = path.rpartition("/")
        if path and len(names) > 1 and names <= children.get(parent, set()) - {name}:
            prefix, images = f"{parent}/" if parent else "", set(inventory.images)
            inner = (file[len(path) + 1 :] for file in images if file.startswith(f"{path}/"))
            if parse_split(name) is None and all(prefix + file in images for file in inner):
                copies.append(path)
    return copies


def get_level_role(names: Collection[str]) -> str | None:
    """Return `group`, `site`, `batch` or `class` if the names of a level say so."""
    words = [set(tokenize(name)) for name in names]
    kinds = {"site": SITE_WORDS, "group": GROUP_WORDS, "batch": _BATCH_WORDS}
    for role, vocabulary in kinds.items():
        # "patient_07" and "lab_b" are enumerated, whereas "lab_coat" and "tree" are classes.
        common = set.intersection(*words) & vocabulary if len(words) > 1 else set()
        if common and (role == "site" or all(_is_enumerator(w - common) for w in words)):
            return role
    if len(words) > 1 and all(_is_date(name) for name in names):
        return "batch"
    is_class = all(w <= {"0", "1"} or w & (_CLASS_WORDS - {"0", "1"}) for w in words)
    return "class" if len(words) > 1 and is_class else None


def read_paths(columns: Columns, uses_file_names: bool) -> Reading | None:
    """Return the interpretation of the paths that has no rival, or None if they hold no labels.

    Args:
        columns: The images.
        uses_file_names: Whether to look for labels in file names, if directories have none.

    Raises:
        AmbiguousLayoutError: If several interpretations explain the paths.
    """
    counts = _count_levels(columns.inventory)
    if len({levels[0] for levels in counts}) < 2:
        return read_file_names(columns) if uses_file_names else None
    first, second = (_get_level(counts, depth) for depth in (0, 1))
    first_role, second_role = get_level_role(first), get_level_role(second)
    if first_role in (None, "class"):
        _check_top_level(columns.inventory, counts, first_role, second_role)
        return {"target_column": "directory:1"}

    _check_not_folds(columns.inventory)
    is_site = first_role == "site" or (first_role == "batch" and len(first) < 5)
    reading = {"site_column" if is_site else "group_column": "directory:1"}
    if len(second) > 1 and second_role in (None, "class") and not _are_ids(second, counts):
        inner = {"group_column": "directory:3"} if is_site and _get_level(counts, 2) else {}
        return {"target_column": "directory:2", **reading, **inner}
    if second_role == "group" and len(_get_level(counts, 2)) > 1:
        return {"target_column": "directory:3", **reading, "group_column": "directory:2"}
    if uses_file_names and (names := read_file_names(columns)):
        return names | reading
    choices = [_describe_level(counts, depth) for depth in range(max(map(len, counts)))]
    kind = {"group": "specimens", "site": "sites"}.get(first_role or "", "batches")
    raise AmbiguousLayoutError(
        f"The directories {format_names(first)} look like {kind}, not classes, and no table gives "
        "labels. Add a table, if that is so.",
        choices,
        is_plausible=False,
    )


def _check_not_folds(inventory: Inventory) -> None:
    """Raise if each of several folds has its own train and test directories."""
    parents = {
        path.rpartition("/")[0] for path, location in inventory.locations.items() if location.split
    }
    folds = sorted(path for path in parents if "fold" in tokenize(path.rpartition("/")[2]))
    if len(folds) > 1:
        choices = [Choice({"path": str(inventory.root / fold)}, "only this fold") for fold in folds]
        raise AmbiguousLayoutError("Each fold is a different split of the same images.", choices)


def _is_enumerator(words: set[str]) -> bool:
    return any(word.isdigit() for word in words) or all(len(word) == 1 for word in words)


def _is_date(name: str) -> bool:
    digits = "".join(tokenize(name)[:3])
    return digits.isdigit() and len(digits) == 8 and digits[:2] == "20" and digits[4:6] <= "12"


def _count_levels(inventory: Inventory) -> Counter[tuple[str, ...]]:
    """Count the images by their directory levels, within the splits if there are any."""
    sizes = Counter(file.rpartition("/")[0] for file in inventory.images)
    has_splits = any(inventory.locations[path].split == Split.TRAIN for path in sizes)
    counts: Counter[tuple[str, ...]] = Counter()
    for path, size in sizes.items():
        split, levels, is_unlabelled = inventory.locations[path]
        if levels and not is_unlabelled and (split is not None or not has_splits):
            counts[levels] += size
    return counts


def _get_level(paths: Iterable[tuple[str, ...]], depth: int) -> set[str]:
    return {levels[depth] for levels in paths if len(levels) > depth}


def _are_ids(names: set[str], counts: Counter[tuple[str, ...]]) -> bool:
    """Return whether second-level names each occur under one parent, as specimen ids do."""
    pairs = {levels[:2] for levels in counts if len(levels) > 1}
    return len(pairs) == len(names) and all(any(map(str.isdigit, name)) for name in names)


def _describe_level(counts: Counter[tuple[str, ...]], depth: int, **options: str) -> Choice:
    names = _get_level(counts, depth)
    description = f"{len(names):,} classes: {format_names(names)}"
    for key, column in options.items():
        if column != NO_COLUMN:
            members = format_names(_get_level(counts, int(column[-1]) - 1))
            description += f"; {key.removesuffix('_column')}s: {members}"
    return Choice({"target_column": f"directory:{depth + 1}", **options}, description)


def _check_top_level(
    inventory: Inventory,
    counts: Counter[tuple[str, ...]],
    first_role: str | None,
    second_role: str | None,
) -> None:
    """Raise if the second level is as likely to hold the classes as the first."""
    children: dict[str, set[str]] = defaultdict(set)
    sizes: Counter[str] = Counter()
    for levels, count in counts.items():
        children[levels[0]].update(levels[1:2])
        sizes[levels[0]] += count
    parents = {name: inner for name, inner in children.items() if inner}
    second = set().union(*parents.values())
    largest = max(parents or children, key=sizes.__getitem__)
    is_dominant = sizes[largest] > 0.8 * sizes.total()
    if not parents and not (
        is_wrapper(largest) and (is_dominant or largest.lower() in _STORAGE_NAMES)
    ):
        return
    is_container = is_wrapper(largest) or is_dominant
    repeating = [
        name for name, inner in parents.items() if len(inner & children.keys() - {name}) > 1
    ]
    repeating = repeating if 2 * len(repeating) <= len(children) else []
    if repeating or not parents or (len(parents) == 1 and len(second) > 1 and is_container):
        odd = repeating or list(children.keys() - {largest})
        paths = [
            p
            for p, location in inventory.locations.items()
            if p.rpartition("/")[2] in odd and len(location.levels) == 1
        ]
        remaining = children.keys() - set(odd) if repeating else second
        choices = [
            Choice(
                {"exclude": list(map(make_exclude_pattern, paths))},
                f"classes {format_names(remaining)}" if remaining else f"only {largest}",
            ),
            _describe_level(counts, 0),
            Choice({"target_column": "directory:last"}, "the innermost directory is the class"),
        ]
        raise AmbiguousLayoutError(
            f"It is unclear whether {largest} and {min(odd)} are classes.",
            choices,
            is_plausible=bool(parents),
        )

    are_ids = all(any(map(str.isdigit, name)) for name in second) and second_role != "class"
    is_crossed = sum(map(len, parents.values())) >= 1.5 * len(second)
    is_too_coarse = 2 * sum(len(inner) < _MIN_GROUP_COUNT for inner in parents.values()) > len(
        children
    )
    first_are_ids = len(children) > len(second) and all(
        any(map(str.isdigit, name)) for name in children
    )
    by_split = defaultdict(set)
    for location in inventory.locations.values():
        by_split[location.split].update([location.levels[:2]] if location.levels[1:] else [])
    held_out = by_split[Split.VAL] | by_split[Split.TEST]
    spans_splits = 2 * len(held_out & by_split[Split.TRAIN]) > len(held_out)
    if not spans_splits:
        is_named = second_role in ("group", "site", "batch") or first_role == "class"
        if is_named or (are_ids and not (is_crossed and first_are_ids)):
            return
        if not is_crossed and (not is_too_coarse or held_out or len(second) == len(parents)):
            return
    choices = [
        _describe_level(counts, 0, group_column="directory:2"),
        _describe_level(counts, 0, group_column=NO_COLUMN),
        _describe_level(
            counts, 1, **{"group_column" if len(children) > 5 else "site_column": "directory:1"}
        ),
        Choice({"target_column": "directory:all"}, "each combination of the levels is a class"),
    ]
    if is_crossed:
        path = next(
            p
            for p, location in inventory.locations.items()
            if location.levels == (largest,) or p.endswith(largest)
        )
        choices.append(
            Choice(
                {"path": str(Path(inventory.root, path))},
                f"only {largest}, if the others are copies",
            )
        )
    raise AmbiguousLayoutError("Either of two directory levels could hold the classes.", choices)
