"""Decides which part of the file names holds the classes."""

from collections import Counter

from heldout.data.raw import Split
from heldout.data.sources.columns import Columns
from heldout.data.sources.file_names import FILLER_WORDS
from heldout.data.sources.names import get_stem, make_word_set, tokenize
from heldout.project.layout_detection.choices import AmbiguousLayoutError, Choice, format_names

_VIEW_WORDS = make_word_set("left right top bottom front back side l r dorsal ventral")


def read_file_names(columns: Columns) -> dict[str, str] | None:
    """Return the part of the file names that is the class, None if none is, or raise."""
    inventory = columns.inventory
    files = [f for f in inventory.images if inventory.get_location(f).split in (None, Split.TRAIN)]

    def partition(column: str) -> list[str] | None:
        values = columns.get_path_values(column)
        labels = [values[file].casefold() for file in files]
        counts = Counter(labels)
        sizes = [count for label, count in counts.items() if label and count > 2]
        return labels if len(sizes) > 1 and sum(sizes) >= 0.95 * len(files) else None

    def describe(column: str, labels: list[str]) -> Choice:
        return Choice(
            {"target_column": column}, f"{len(set(labels)):,} classes: {format_names(labels)}"
        )

    words = partition("name:words")
    depth = min(max((len(tokenize(get_stem(file))) for file in files[:100]), default=0), 9)
    parts = {f"name:{n}": labels for n in range(1, depth + 1) if (labels := partition(f"name:{n}"))}
    word_parts = {c: labels for c, labels in parts.items() if not any(map(str.isdigit, labels))}
    if words and not set(words) <= _VIEW_WORDS | FILLER_WORDS | {""}:
        # In cat_left_1 and dog_right_1, two words vary independently; in great_dane_1 they do not.
        sizes = [len(set(labels)) for labels in word_parts.values()]
        is_crossed = (
            len(sizes) > 1 and len(set(words)) > max(sizes) and len(set(words)) >= sum(sizes)
        )
        if not is_crossed and not _has_modifier(set(words)):
            return {"target_column": "name:words"}
    if words:
        parts["name:words"] = words
    if not parts:
        return None
    raise AmbiguousLayoutError(
        f"No table or directory gives labels, and it is unclear which part of file names such as "
        f"{files[0]} does. For a quantity, also add --task regression.",
        [describe(column, labels) for column, labels in parts.items()],
        is_plausible=bool(word_parts),
    )


def _has_modifier(labels: set[str]) -> bool:
    """Return whether a word such as `flipped` extends several labels that also occur without it."""
    names = {tuple(label.split("_")) for label in labels}
    counts = Counter(
        word for name in names for i, word in enumerate(name) if name[:i] + name[i + 1 :] in names
    )
    return max(counts.values(), default=0) > 1
