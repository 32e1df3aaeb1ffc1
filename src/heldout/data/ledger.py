"""The ledger: whether each file was used, converted or skipped, and the reason."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from heldout.core.files import write_csv


class LedgerEntry(NamedTuple):
    file: str
    status: Literal["used", "converted", "skipped"]
    reason: str = ""


def write_ledger(path: Path, entries: Iterable[LedgerEntry]) -> None:
    write_csv(path, LedgerEntry._fields, sorted(entries))
