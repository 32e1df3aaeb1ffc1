"""Append-only records: the test evaluations, and the split assignments.

An entry is a file named by its digest, so copies merge by union and never conflict in git.
The private copy survives the checkout of an old commit; the committed one reaches new clones.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from heldout.core import paths
from heldout.core.files import hash_values, read_versioned, write_bytes, write_versioned


def _list_copies() -> list[Path]:
    return [
        paths.get_state_directory() / "records",
        paths.get_project_root() / paths.RECORDS,
        paths.RECORDS,
    ]


def _find_entries(pattern: str) -> dict[Path, Path]:
    return {file.relative_to(copy): file for copy in _list_copies() for file in copy.glob(pattern)}


def merge_copies() -> None:
    """Give every copy the entries that it lacks."""
    for name, file in _find_entries("*/[0-9a-f]*.json").items():
        for copy in _list_copies():
            if not (copy / name).exists():
                write_bytes(copy / name, file.read_bytes())


def add_entry(record: str, entry: Mapping[str, object]) -> None:
    """Add an entry to a record. Adding it again changes nothing."""
    write_versioned(_list_copies()[0] / record / f"{hash_values(entry)}.json", entry)
    merge_copies()


def read_entries(record: str) -> list[dict[str, Any]]:
    """Return every entry of a record from all copies, ordered by digest."""
    return [
        read_versioned(file)
        for _, file in sorted(_find_entries(f"{record}/[0-9a-f]*.json").items())
    ]
