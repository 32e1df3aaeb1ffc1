"""The journal: a file for each MLflow run, from which the whole store can be rebuilt."""

import os
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Literal, Self

import psutil

from heldout.core import paths
from heldout.core.files import hash_files, read_versioned, write_atomically, write_versioned
from heldout.core.git import run_git
from heldout.core.processes import is_alive

FINDING = "finding.json"
"""The name of an attached finding, whose figures are rendered for MLflow."""
Status = Literal["RUNNING", "FINISHED", "FAILED", "KILLED"]


@dataclass(frozen=True)
class Record:
    """The params and metrics of a run. They are deterministic, so DVC may hash them."""

    id: str
    name: str
    status: Status = "RUNNING"
    parent: str | None = None
    """The id of the record that this one nests under."""
    training: str | None = None
    """The id of the record whose model this one scores."""
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    history: list[dict[str, float]] = field(default_factory=list)
    """Metrics by epoch."""
    metrics: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Entry:
    """A record, with when and where it was made."""

    record: Record
    started: int
    """In milliseconds, like `updated`."""
    updated: int
    origin: dict[str, str]
    owner: tuple[int, float]
    """The writing process: its id, and when it began."""
    artifacts: dict[str, str]
    """The digest of each attached file, by name."""

    def mark_if_abandoned(self) -> Self:
        """Return the entry with the status KILLED if its process ended while it was running."""
        if self.record.status != "RUNNING":
            return self
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(self.owner[0])
            if is_alive(process) and abs(process.create_time() - self.owner[1]) <= 2:
                return self
        return replace(self, record=replace(self.record, status="KILLED"))


def get_directory() -> Path:
    return paths.get_state_directory() / "journal"


def get_entry_path(record_id: str) -> Path:
    return get_directory() / f"{record_id}.json"


def get_artifact_path(content_digest: str) -> Path:
    return get_directory() / "artifacts" / content_digest


def read_entry(record_id: str) -> Entry | None:
    try:
        fields = read_versioned(get_entry_path(record_id))
    except (FileNotFoundError, ValueError):  # a damaged entry is rewritten from the stage's file
        return None
    return Entry(**{**fields, "record": Record(**fields["record"])})


def write_record(record: Record) -> None:
    """Add or update a run. It keeps the start and the origin of its first writing."""
    earlier, now = read_entry(record.id), int(time.time() * 1000)
    owner = (os.getpid(), psutil.Process().create_time())
    if earlier is None:
        save_entry(Entry(record, now, now, _get_origin_tags(), owner, {}))
    elif earlier.record != record or record.status == "RUNNING":
        save_entry(replace(earlier, record=record, updated=now, owner=owner))


def attach_files(record_id: str, files: Mapping[str, Path]) -> None:
    """Give a run copies of these files, by name, since DVC will replace the originals."""
    if entry := read_entry(record_id):
        digests = {name: hash_files(file) for name, file in files.items()}
        for name, file in files.items():
            if not get_artifact_path(digests[name]).exists():
                with write_atomically(get_artifact_path(digests[name])) as temporary:
                    shutil.copyfile(file, temporary)
        if not digests.items() <= entry.artifacts.items():
            save_entry(replace(entry, artifacts=entry.artifacts | digests))


def save_entry(entry: Entry) -> None:
    write_versioned(get_entry_path(entry.record.id), asdict(entry))


@cache
def _get_origin_tags() -> dict[str, str]:
    head = run_git("rev-parse", "--verify", "--quiet", "HEAD", check=False).decode()
    tags = {
        "mlflow.source.git.commit": os.environ.get("DVC_EXP_BASELINE_REV") or head.strip(),
        "dvc.experiment": os.environ.get("DVC_EXP_NAME"),
    }
    return {name: value for name, value in tags.items() if value}
