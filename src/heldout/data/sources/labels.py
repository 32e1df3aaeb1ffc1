"""Turns the cells of target columns into class names, and recognizes multi-label data."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from heldout.core.errors import UserError
from heldout.data.sources.names import tokenize
from heldout.data.sources.table import is_missing

MAX_MULTI_LABEL_FRACTION = 0.1
MIN_ONE_HOT_FRACTION = 1 - MAX_MULTI_LABEL_FRACTION

_NO_LABEL = re.compile(r"(?i)nan|n/a|null|<na>|\?+|\[\]|#(n/a|ref!|value!|name\?|div/0!|null!)")
_LIST = re.compile(r"""(?:\{\s*["']choices["']\s*:\s*)?\[(.*)\]\s*\}?""", re.DOTALL)
_LIST_ITEM = re.compile(r""""([^"]*)"|'([^']*)'|([^\s,'"]+)""")
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0+")
_CODE = re.compile(r"-?(0|[1-9]\d*)([.,]0+)?")
_SEPARATORS = (r"[|;\n]", r"[,+&/]| and ", r"\s+")
_ANNOTATOR = re.compile(
    r"(?:.+ )?(annotator|rater|reader|expert|vote|label|grader|observer|reviewer|coder|judge"
    r"|radiologist|pathologist) (\d+|[a-z])(?: label| class| grade)?"
)


class MultiLabelError(UserError):
    """The data gives images several labels at once."""

    def __init__(self, subject: str, tags: Sequence[str], remedy: str) -> None:
        shown = ", ".join(tags[:8]) + (", ..." if len(tags) > 8 else "")
        super().__init__(
            f"{subject}: this is multi-label data ({len(tags)} labels: {shown}), and heldout "
            f"predicts one class for each image. {remedy}"
        )


class ParsedLabels(NamedTuple):
    classes: dict[str, str]
    """The class of each cell that has exactly one."""
    multi_label_cells: set[str]


def is_annotator_column(name: str) -> bool:
    """Return whether `name` is a numbered annotator, such as `rater_2`."""
    return bool(_ANNOTATOR.fullmatch(" ".join(tokenize(name))))


def parse_labels(counts: Mapping[str, int], subject: str) -> ParsedLabels:
    """Map cells to classes. Cells that differ in case, spacing or a trailing `.0` are one class.

    Args:
        counts: The frequency of each cell. A class takes its most frequent spelling.
        subject: The table and column, for error messages.

    Raises:
        MultiLabelError: If more than a tenth of the cells have several labels.
    """
    cells = [cell for cell in counts if cell and not _NO_LABEL.fullmatch(cell)]
    codes = [cell for cell in cells if _CODE.fullmatch(cell)]
    if len(codes) > 1 and all(is_missing(cell) for cell in set(cells) - set(codes)):
        cells = codes
    tags = {cell: _parse_list(cell) for cell in cells}
    for separator in _SEPARATORS:
        tags |= _split_tags({c: t[0] for c, t in tags.items() if len(t) == 1}, separator)

    multi_label_cells = {cell for cell in cells if len(set(map(_fold_label, tags[cell]))) > 1}
    multi_label_count = sum(counts[cell] for cell in multi_label_cells)
    if multi_label_count > MAX_MULTI_LABEL_FRACTION * sum(counts[cell] for cell in cells):
        example = max(sorted(multi_label_cells), key=counts.__getitem__)
        raise MultiLabelError(
            f"{subject} has several labels in {multi_label_count:,} cells, such as {example!r}",
            sorted({tag for cell_tags in tags.values() for tag in cell_tags}),
            "Add a column with one label for each image, and give it as data.target_column.",
        )
    labels = {cell: tags[cell][0] for cell in cells if tags[cell] and cell not in multi_label_cells}
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for cell, label in labels.items():
        spellings[_fold_label(label)][label] += counts[cell]
    names = {
        key: min(found, key=lambda name: (-found[name], name)) for key, found in spellings.items()
    }
    classes = {cell: names[_fold_label(label)] for cell, label in labels.items()}
    return ParsedLabels(classes, multi_label_cells)


def is_one_hot(flags: NDArray[np.bool_]) -> bool:
    """Return whether nearly every row of a rows x columns matrix has exactly one flag."""
    totals = flags.sum(axis=1)
    return int(flags.any(axis=0).sum()) > 1 and bool((totals == 1).mean() >= MIN_ONE_HOT_FRACTION)


def are_votes(flags: NDArray[np.bool_]) -> bool:
    """Return whether binary columns correlate as annotators do, and as separate labels do not."""
    varying = flags[:, flags.any(axis=0) & ~flags.all(axis=0)]
    pairs = combinations(varying.T, 2)
    return varying.shape[1] < 2 or fmean(np.corrcoef(a, b)[0, 1] for a, b in pairs) > 0.2


def _fold_label(label: str) -> str:
    whole = _WHOLE_NUMBER.fullmatch(label)
    return whole[1] if whole else " ".join(label.casefold().split())


def _parse_list(cell: str) -> list[str]:
    """Return the items of a JSON or Python list, or else the cell. `[0, 5]` is a list too."""
    if not (match := _LIST.fullmatch(cell)):
        return [cell]
    return ["".join(groups).strip() for groups in _LIST_ITEM.findall(match[1])]


def _split_tags(labels: Mapping[str, str], separator: str) -> dict[str, list[str]]:
    """Split the labels in which `separator` joins tags. `golden retriever` is one label.

    A label joins tags if each of its parts is a label too, or if the column as a whole
    combines a few parts in many ways and in varying numbers.
    """
    pattern = re.compile(separator)
    parts = {
        cell: [part.strip() for part in pattern.split(label) if part.strip()]
        for cell, label in labels.items()
    }
    sets = {cell: frozenset(map(_fold_label, found)) for cell, found in parts.items()}
    distinct = set(sets.values())
    compounds = [tags for tags in distinct if len(tags) > 1]
    singles = {tag for cell, tags in sets.items() if len(parts[cell]) == 1 for tag in tags}
    extension_count = sum(any(tags - {tag} in distinct for tag in tags) for tags in compounds)
    # Class names such as "apple rust" and "corn rust" combine words too, but in a fixed order.
    first_words = {_fold_label(found[0]) for found in parts.values() if found}
    is_ordered = all(
        first_words.isdisjoint(map(_fold_label, found[1:])) for found in parts.values()
    )
    factor = 1.5 if is_ordered and separator == _SEPARATORS[-1] else 1
    is_combinatorial = len(distinct) > factor * len(set().union(*distinct))
    is_nested = 2 * extension_count > len(compounds)
    is_tagged = is_combinatorial and (is_nested or separator != _SEPARATORS[-1])
    frequencies = Counter(tag for tags in distinct for tag in tags)
    shared = {
        tag for tag, count in frequencies.items() if count > 1 and separator == _SEPARATORS[0]
    }
    return {
        cell: parts[cell]
        for cell, tags in sets.items()
        if len(parts[cell]) > 1 and (is_tagged or tags <= singles or tags & shared)
    }
