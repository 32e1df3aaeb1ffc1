"""The manifest: each example's file, targets, group and split, before decoding."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from heldout.config.data import DataParams, TaskName
from heldout.core.console import format_count
from heldout.core.errors import UserError
from heldout.data.dataset import Head
from heldout.data.ledger import LedgerEntry
from heldout.data.raw import Split
from heldout.data.sources.names import sort_naturally

MAX_CLASSES = 25_000
TIE = "the votes are tied"

Value = str | float | None
"""A class's name, a number, or nothing."""


class Target(NamedTuple):
    name: str
    task: TaskName
    is_main: bool = True


class Example(NamedTuple):
    file: str
    """Relative to `data.path`, with forward slashes."""
    values: tuple[Value, ...]
    group: str = ""
    split: Split = Split.TRAIN
    site: str = ""


@dataclass
class Manifest:
    targets: list[Target]
    examples: list[Example] = field(default_factory=list)
    unusable: list[LedgerEntry] = field(default_factory=list)
    """Intended as examples, so they count towards `data.max_skipped`."""
    ambiguous: list[LedgerEntry] = field(default_factory=list)
    """Examples with tied votes or several labels."""
    ignored: list[LedgerEntry] = field(default_factory=list)
    agreement: list[float] = field(default_factory=list)

    def check_usable(self, params: DataParams) -> None:
        """Raise `UserError` if no example has a label, or if too many are unusable."""
        if self.ambiguous and not self.examples:
            file, _, reason = self.ambiguous[0]
            raise UserError(f"data.target_column: no image has a single label ({file}: {reason}).")
        check_unusable(self.unusable, len(self.examples) + len(self.unusable), params)


def encode_targets(
    targets: Sequence[Target], rows: Sequence[Sequence[Value]]
) -> tuple[tuple[Head, ...], NDArray[np.float64]]:
    """Return the heads, and the rows as numbers: a class's index, a value, or NaN."""
    heads, columns = [], []
    for position, target in enumerate(targets):
        values, classes = [row[position] for row in rows], []
        if target.task == "classification":
            classes = _sort_classes(target, (str(value) for value in values if value is not None))
            index: dict[Value, Value] = {name: number for number, name in enumerate(classes)}
            values = [index.get(value) for value in values]
        heads.append(Head(name=target.name, classes=tuple(classes), main=target.is_main))
        columns.append(np.array(values, np.float64))
    return tuple(heads), np.stack(columns, axis=1)


def _sort_classes(target: Target, labels: Iterable[str]) -> list[str]:
    names = set(labels)
    if len(names) > MAX_CLASSES:
        raise UserError(
            f"{target.name} has {len(names):,} classes, and the limit is {MAX_CLASSES:,}. Check "
            "data.path or data.target_column; for numbers, set data.task to regression."
        )
    return sort_naturally(names)


def check_unusable(unusable: Sequence[LedgerEntry], total: int, params: DataParams) -> None:
    """Raise `UserError` with the causes if too many of `total` examples are unusable."""
    if len(unusable) <= params.max_skipped * total and len(unusable) < total:
        return
    first = {entry.reason: entry.file for entry in reversed(unusable)}
    causes = "".join(
        f"\n  {number:,}: {reason} (such as {first[reason]})"
        for reason, number in Counter(entry.reason for entry in unusable).most_common(5)
    )
    raise UserError(
        f"at least {len(unusable):,} of {format_count(total, 'example')} in {params.path} cannot "
        f"be used, and data.max_skipped allows {params.max_skipped:.0%}. Correct or remove them, "
        f"exclude them with data.exclude, or raise data.max_skipped.{causes}"
    )
