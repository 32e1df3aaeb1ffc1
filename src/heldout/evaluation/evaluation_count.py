"""Counting the models that have been scored on a data set's test rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from heldout.core import records
from heldout.core.files import hash_values
from heldout.data.split.history import find_data_sets
from heldout.data.test_set import TestData

_RECORD = "looks"
_FORMAT_1_SAMPLE_SIZE = 64


@dataclass(frozen=True)
class EvaluationCount:
    count: int
    """The number of distinct models, including the present one."""
    rows_changed: bool
    """Whether an earlier evaluation had other test images."""


def record_evaluation(model_digest: str, test: TestData) -> EvaluationCount:
    """Record an evaluation before its result is computed, and count those of this data set."""
    pixels = test.extras.get("contents", test.fingerprints)
    data_sets, files = find_data_sets(pixels)
    rows = hash_values(np.unique(pixels).tolist())
    records.add_entry(_RECORD, {"model": model_digest, "datasets": sorted(data_sets), "rows": rows})
    sample = np.unique(test.fingerprints)[:_FORMAT_1_SAMPLE_SIZE].tolist()

    def is_related(entry: dict[str, Any]) -> bool:
        if "part" in entry:  # format 1 stored the smallest digests of the test files
            return bool(np.isin(np.array(entry["part"], np.uint64), files).any())
        return entry["rows"] == rows or not data_sets.isdisjoint(entry["datasets"])

    entries = list(filter(is_related, records.read_entries(_RECORD)))
    changed = any(entry.get("rows") != rows and entry.get("part") != sample for entry in entries)
    return EvaluationCount(len({entry["model"] for entry in entries}), changed)
