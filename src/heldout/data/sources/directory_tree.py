"""Assigns a role to each directory name: split, wrapper, or level (a class, group or site)."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from heldout.data.raw import Split
from heldout.data.sources.names import (
    CONTAINER_WORDS,
    make_word_set,
    normalize_name,
    parse_split,
    remove_split_words,
    tokenize,
)

_SHARD_WORDS = CONTAINER_WORDS | {"part", "shard", "chunk"}
_UNLABELLED_WORDS = make_word_set(
    "pred predict prediction predictions inference unlabeled unlabelled unsorted"
)
_DOCUMENTATION_NAMES = make_word_set(
    "doc docs example examples samples figures figs assets plots results screenshots"
)
_UNAMBIGUOUS_SPLIT_WORDS = make_word_set("test testing val validation holdout")
_JOINED_SPLIT = re.compile(r"(.*?)(train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?)(.*)")

type _Node = dict[str, _Node]


class Location(NamedTuple):
    """What the path of a directory says about the images in it."""

    split: Split | None = None
    levels: tuple[str, ...] = ()
    """The directory names from the top down, without splits and wrappers."""
    is_unlabelled: bool = False
    """Whether a name such as `unlabeled` or `seg_pred` declares that there are no labels."""


def locate_directories(directories: Iterable[str]) -> dict[str, Location]:
    """Interpret a directory tree.

    A name is interpreted with its siblings and children, so that `train` is a split beside
    `test` and a class beside `bus`.

    Args:
        directories: The POSIX paths, relative to the data, of the directories that hold images.

    Returns:
        The location of each of these directories and of their ancestors.
    """
    paths = {directory: directory.split("/") if directory else [] for directory in directories}
    prefix = list(os.path.commonprefix(list(paths.values())))  # noqa: RUF071
    root: _Node = {}
    for names in paths.values():
        node = root
        for name in names[len(prefix) :]:
            node = node.setdefault(name, {})
    locations = dict(_visit(root, "/".join(prefix), Location()))
    return locations | _remove_constant_levels({path: locations[path] for path in paths})


def is_wrapper(name: str) -> bool:
    """Return whether a name such as `images` or `JPEGImages` describes storage only."""
    return bool(tokens := tokenize(name)) and set(tokens) <= CONTAINER_WORDS


def _is_shard(name: str) -> bool:
    words = {token for token in tokenize(name) if not token.isdigit()}
    return bool(words) and words <= _SHARD_WORDS


def _is_unlabelled(name: str) -> bool:
    return not _UNLABELLED_WORDS.isdisjoint(tokenize(name))


def _visit(node: _Node, path: str, location: Location) -> Iterator[tuple[str, Location]]:
    yield path, location
    splits = _find_splits(node, location)
    unlabelled = {name for name in node if not location.levels and _is_unlabelled(name)}
    unlabelled |= {name for name in node if name.lower() in ("thumbs", "thumbnails")}
    others = [name for name in node if name not in splits and name not in unlabelled]
    contents = [name for name in others if name.lower() not in _DOCUMENTATION_NAMES]
    is_container = len(contents) == 1 and (is_wrapper(contents[0]) or len(node[contents[0]]) > 1)
    if is_container and not location.levels and location.split is None:
        unlabelled, others = unlabelled | set(others) - set(contents), contents
    is_storage = is_wrapper if location.levels else _is_shard
    are_wrappers = all(map(is_storage, others)) or others == [path.rpartition("/")[2]]
    remainders = _find_shared_remainders(splits)
    repeats_split = location.split is not None and all(
        parse_split(name) == location.split for name in others
    )
    for name, children in node.items():
        if name in splits:
            level = remainders.get(name, "")
        elif name in unlabelled or are_wrappers:
            level = ""
        else:
            level = remove_split_words(name) if repeats_split else normalize_name(name)
        child = Location(
            splits.get(name, location.split),
            (*location.levels, level) if level else location.levels,
            location.is_unlabelled or name in unlabelled,
        )
        yield from _visit(children, f"{path}/{name}" if path else name, child)


def _find_splits(node: _Node, parent: Location) -> dict[str, Split]:
    """Return those children of a directory that are splits."""
    marked = {name: split for name in node if (split := parse_split(name)) is not None}
    if not marked:
        return _find_joined_splits(node)
    evaluation = [name for name in marked if "eval" in name.lower()]
    if Split.TEST not in marked.values() and list(marked.values()).count(Split.VAL) > len(
        evaluation
    ):
        marked |= dict.fromkeys(evaluation, Split.TEST)  # eval/ beside val/
    others = [name for name in node if name not in marked and not _is_unlabelled(name)]
    has_children = any(node[name] for name in marked)
    if len(set(marked.values())) > 1:
        is_bare = {split for name, split in marked.items() if not remove_split_words(name)}
        is_split_level = not others or len(is_bare) > 1 or _have_common_children(node, marked)
        if is_split_level or _find_shared_remainders(marked):
            return marked
    elif all(map(_is_shard, others)):
        return marked if parent.split is None and (len(marked) == 1 or not parent.levels) else {}

    splits = {}
    names = {*others, *(child for name in others for child in node[name])}
    is_experiment = not has_children and (len(others) < 2 or "control" in map(str.lower, others))
    for name, split in marked.items():
        is_explicit = not _UNAMBIGUOUS_SPLIT_WORDS.isdisjoint(tokenize(name))
        is_bare_name = not remove_split_words(name).strip("0123456789")
        repeats_classes = 2 * len(names & node[name].keys()) > len(node[name]) > 1
        is_new = split not in (Split.TRAIN, parent.split)
        if is_new and (repeats_classes or (is_explicit and is_bare_name and not is_experiment)):
            splits[name] = split
    return splits


def _find_joined_splits(node: _Node) -> dict[str, Split]:
    """Return names such as `fruitstrain` and `fruitstest`, which differ only in a split word."""
    matches = {name: m for name in node if (m := _JOINED_SPLIT.fullmatch(name.lower()))}
    splits = {name: Split(parse_split(match[2]) or 0) for name, match in matches.items()}
    is_family = len({(match[1], match[3]) for match in matches.values()}) == 1
    return splits if is_family and len(set(splits.values())) > 1 else {}


def _have_common_children(node: _Node, marked: Mapping[str, Split]) -> bool:
    splits_by_child = defaultdict(set)
    for name, split in marked.items():
        for child in node[name]:
            splits_by_child[child.casefold()].add(split)
    return any(len(splits) > 1 for splits in splits_by_child.values())


def _find_shared_remainders(splits: Mapping[str, Split]) -> dict[str, str]:
    """Return the levels within names such as `cat_train`, `cat_test`, `dog_train`, `dog_test`."""
    remainders = {name: remove_split_words(name) for name in splits}
    training = {remainders[name] for name, split in splits.items() if split == Split.TRAIN}
    held_out = {remainders[name] for name, split in splits.items() if split != Split.TRAIN}
    is_level = len(training - {""}) > 1 and (not held_out or training & held_out - {""})
    return remainders if is_level else {}


def _remove_constant_levels(locations: dict[str, Location]) -> dict[str, Location]:
    """Remove wrappers with arbitrary names, which show only in that they never vary."""
    by_split: dict[Split | None, dict[str, tuple[str, ...]]] = defaultdict(dict)
    for path, location in locations.items():
        if location.levels and not location.is_unlabelled:
            by_split[location.split][path] = location.levels
    pool = Split.TRAIN if Split.TRAIN in by_split else None
    classes: set[str] = set()
    for split in sorted(by_split, key=lambda split: split != pool):
        if split is None and pool is not None:
            continue
        levels = by_split[split]
        while len(first := {names[0].casefold() for names in levels.values()}) == 1:
            deeper = {path: names[1:] for path, names in levels.items() if names[1:]}
            if not (deeper if split == pool else len(classes) > 1 and not first & classes):
                break
            levels = deeper
        if split == pool:
            classes = first
        by_split[split] = levels

    remaining = {path: names for levels in by_split.values() for path, names in levels.items()}
    while True:
        nested = {names[:2] for names in remaining.values() if len(names) > 1}
        if len(nested) < 2 or len({second for _, second in nested}) > 1:
            break
        remaining = {path: (names[0], *names[2:]) for path, names in remaining.items()}
    return {path: old._replace(levels=remaining.get(path, ())) for path, old in locations.items()}
