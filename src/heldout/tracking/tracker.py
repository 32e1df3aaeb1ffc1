"""Tracking in a stage. It only writes files, so MLflow never blocks training."""

import math
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from heldout.config.params import Params
from heldout.core import paths
from heldout.core.files import (
    flatten_keys,
    hash_files,
    hash_values,
    read_versioned,
    write_versioned,
)
from heldout.core.findings import Finding
from heldout.tracking import journal
from heldout.tracking.background import sync_in_background
from heldout.tracking.journal import Record, Status

_SECONDS_BETWEEN_WRITES = 1
_PRIVATE_KEYS = {"path", "mirrors", "table", "exclude"}


class Tracker:
    """Keeps one stage's runs in the journal."""

    def __init__(self, stage: str, params: Mapping[str, str]) -> None:
        """`params` are logged with every run."""
        self.stage, self._params = stage, dict(params)
        self._records: dict[str, Record] = {}
        self._written: dict[str, float] = {}
        self._files: dict[str, Path] = {}

    def make_id(self, key: str) -> str:
        return hash_values(self.stage, key)

    def log(self, record: Record) -> None:
        record = replace(
            record,
            params=self._params | record.params,
            tags={"dvc.stage": self.stage, **record.tags},
        )
        self._records[record.id] = record
        due = self._written.get(record.id, -1e9) + _SECONDS_BETWEEN_WRITES
        if record.status != "RUNNING" or time.monotonic() >= due:
            self._written[record.id] = time.monotonic()
            journal.write_record(record)

    def attach(self, files: Mapping[str, Path]) -> None:
        """Give outputs of the stage, by name, to its first run."""
        self._files |= files

    def attach_finding(self, file: Path, verdict: str = "") -> None:
        """Give the stage's first run the verdict, figures and numbers of a saved finding."""
        finding, first = Finding.load(file), next(iter(self._records.values()))
        numbers = {
            re.sub(r"[^\w./ -]", "_", name)[:250]: float(value)
            for name, value in flatten_keys(finding.numbers).items()
            if isinstance(value, int | float) and math.isfinite(value)
        }
        tags = first.tags | {"verdict": verdict or finding.verdict}
        self.log(replace(first, tags=tags, metrics=first.metrics or numbers))
        self.attach({journal.FINDING: file})

    def close(self, status: Status) -> None:
        for record in list(self._records.values()):
            if record.status == "RUNNING":
                self.log(replace(record, status=status))
        if status == "FINISHED" and self._records:
            # The order in which workers begin is chance, and this file is hashed.
            first, *rest = self._records.values()
            records = [first, *sorted(rest, key=lambda record: record.id)]
            files = {
                name: [file.as_posix(), hash_files(file)] for name, file in self._files.items()
            }
            stored = {"records": list(map(asdict, records)), "files": files}
            write_versioned(get_stage_file(self.stage), stored)
            journal.attach_files(first.id, self._files)


def get_stage_file(stage: str) -> Path:
    """The cached output that brings a stage's runs along when DVC restores or pulls it."""
    return paths.STAGE_RUNS / f"{stage.replace('@', '-')}.json"


def get_stage_run_id(stage: str) -> str:
    """The id of the stage's own run, as the workspace has it."""
    return str(read_versioned(get_stage_file(stage))["records"][0]["id"])


def import_stage_runs(files: Iterable[Path]) -> None:
    """Add to the journal the runs of stages that ran elsewhere, or whose entries were lost."""
    for file in files:
        stored = read_versioned(file)
        records = [Record(**fields) for fields in stored["records"]]
        for record in records:
            known = journal.read_entry(record.id)
            if known is None or known.record.status != record.status:
                journal.write_record(record)
        unchanged = {
            name: Path(output)
            for name, (output, content) in stored["files"].items()
            if Path(output).is_file() and hash_files(Path(output)) == content
        }
        journal.attach_files(records[0].id, unchanged)


@contextmanager
def track_stage(stage: str, params: Params) -> Iterator[Tracker]:
    """Yield a tracker whose runs reach MLflow during the block, and end with its status."""
    public = params.model_dump(include={"data", "split"}, exclude={"data": _PRIVATE_KEYS})
    tracker = Tracker(
        stage,
        {key: str(value) for key, value in flatten_keys(public).items() if value not in (None, ())},
    )
    with sync_in_background():
        try:
            yield tracker
        except BaseException as error:
            tracker.close("KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED")
            raise
        tracker.close("FINISHED")
