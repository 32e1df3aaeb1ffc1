"""The audit of a data set and its split, and of predictions that were made elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from heldout.config.data import DataParams
from heldout.config.split import SplitParams
from heldout.core.console import format_count
from heldout.core.findings import Finding, Table
from heldout.data.leakage.appearance import FeatureFunction
from heldout.data.leakage.linking import Relations
from heldout.data.leakage.shortcuts import probe_shortcuts
from heldout.data.raw import Mask, Raw, Split, SplitCodes
from heldout.data.split.assignment import Assignment, assign_by_image
from heldout.data.split.grouping import Grouping, find_later
from heldout.data.split.leak_report import report_leaks
from heldout.data.split.splitting import search_and_assign
from heldout.evaluation.audit_predictions import (
    PredictionFile,
    compare_predictions,
    get_scored_task,
    score_predictions,
)
from heldout.metrics.estimates import Estimate
from heldout.metrics.tasks import Task

_MAX_PREDICTED_FRACTION = 0.9
_TEST_SET_NOTES = {
    "published": "",
    "validation": "The data has no test split, so its validation split was audited as one.",
    "predictions": "The data has no published split, so the predicted images were audited as the "
    "test set, and all others as training images.",
    "by_image": "The data has no published split, so a random split by image was audited.",
}


@dataclass(frozen=True)
class Audit:
    raw: Raw
    relations: Relations
    assignment: Assignment
    """The corrected split."""
    numbers: dict[str, Any]
    """The content of `audit.json`."""
    findings: list[Finding]

    @property
    def has_leak(self) -> bool:
        return bool(self.numbers["leaked_count"] or self.numbers["validation_leaked_count"])


def audit_data(
    raw: Raw,
    data: DataParams,
    files: Sequence[PredictionFile] = (),
    compute_features: FeatureFunction | None = None,
) -> Audit:
    """Find the leaks and shortcuts of `raw`, and score `files` with and without leaked images.

    Args:
        raw: The examples, with their published split if they have one.
        data: The params that `raw` was read with.
        files: Predictions for the test images.
        compute_features: A pretrained backbone for the search.
    """
    test_set, given = _select_test_set(raw, files)
    raw, params = replace(raw, given=given), SplitParams()
    is_test = given == Split.TEST
    if test_set != "by_image":  # fail on a wrong file before the search
        for file in files:
            score_predictions(file, raw, is_test, is_test, raw.groups)
    relations, assignment = search_and_assign(raw, params, data, None, compute_features)
    grouping = assignment.grouping
    splits = given if test_set != "by_image" else assign_by_image(raw, np.arange(len(raw)), params)
    is_test = splits == Split.TEST
    without_val = np.where(splits == Split.VAL, np.int8(Split.DROPPED), splits)
    is_leaked = _find_leaked(raw, grouping, without_val)
    is_val_leaked = _find_leaked(raw, grouping, splits) & ~is_leaked

    dev_rows = np.flatnonzero(assignment.splits < Split.TEST)
    schema = raw.fit_schema(dev_rows, data.bit_depth)
    shortcuts = probe_shortcuts(raw, dev_rows, grouping.groups, schema)
    evidence = report_leaks(raw, relations, assignment, shortcuts, schema, params)
    scoring = raw, is_test, is_leaked, grouping.groups
    numbers = {
        "test_set": test_set,
        "test_count": int(is_test.sum()),
        "leaked_count": int(is_leaked.sum()),
        "identical_count": int(find_later(without_val, grouping.images).sum()),
        "validation_leaked_count": int(is_val_leaked.sum()),
        "conflicting_count": int(assignment.conflicting.sum()),
        "skipped_count": len(raw.skipped),
        "shortcuts": shortcuts,
        "predictions": [score_predictions(file, *scoring) for file in files],
        "comparisons": compare_predictions(files, *scoring),
        "evidence": evidence.numbers,
        "leaked_images": raw.ids[is_leaked].tolist(),
    }
    findings = [_summarize_leaks(numbers, assignment), evidence]
    if files:
        findings.insert(1, _summarize_predictions(numbers, get_scored_task(raw)))
    return Audit(raw, relations, assignment, numbers, findings)


def _select_test_set(raw: Raw, files: Sequence[PredictionFile]) -> tuple[str, SplitCodes]:
    """Return a key of `_TEST_SET_NOTES`, and the published splits with that test set."""
    if (raw.given == Split.TEST).any():
        return "published", raw.given
    kind, is_test = "validation", raw.given == Split.VAL
    if files and not is_test.any():
        kind, is_test = "predictions", np.any([file.has_row for file in files], axis=0)
        is_test &= is_test.mean() <= _MAX_PREDICTED_FRACTION
    return kind if is_test.any() else "by_image", np.where(is_test, np.int8(Split.TEST), raw.given)


def _find_leaked(raw: Raw, grouping: Grouping, splits: SplitCodes) -> Mask:
    is_grouped = find_later(splits, raw.groups) | find_later(splits, grouping.groups)
    return is_grouped | grouping.find_copied(splits)


def _summarize_leaks(numbers: dict[str, Any], assignment: Assignment) -> Finding:
    test_count, leaked_count = numbers["test_count"], numbers["leaked_count"]
    sentences = [_TEST_SET_NOTES[numbers["test_set"]]]
    if leaked_count:
        sentences.append(
            f"{leaked_count:,} of {format_count(test_count, 'test image')} "
            f"({leaked_count / test_count:.1%}) have a copy or a relative in training; "
            f"{numbers['identical_count']:,} of them are identical to a training image."
        )
    else:
        images = format_count(test_count, "test image")
        sentences.append(f"No copy or relative in training was found for any of {images}.")
    if count := numbers["validation_leaked_count"]:
        sentences.append(f"{count:,} more leak between validation and another split.")
    if count := numbers["conflicting_count"]:
        sentences.append(f"{count:,} identical images have conflicting labels.")
    if count := numbers["skipped_count"]:
        sentences.append(f"{format_count(count, 'example')} could not be used.")
    sizes = np.bincount(assignment.splits, minlength=len(Split)).tolist()
    columns = [split.name.lower() for split in Split]
    table = Table(title="The corrected split, in split.csv", columns=columns, rows=[sizes])
    return Finding(title="Leaks", verdict=" ".join(filter(None, sentences)), tables=[table])


def _summarize_predictions(numbers: dict[str, Any], task: Task) -> Finding:
    def format_entry(entry: dict[str, Any], name: str) -> str:
        if entry[name] is None:
            return "no image is left"
        estimate = Estimate(entry[name], entry[f"{name}_low"], entry[f"{name}_high"])
        interval = estimate.format_interval(task.format_error)
        return f"{task.format_error(estimate.value)} ({interval}; n = {entry['count']:,})"

    def format_both(entry: dict[str, Any], name: str) -> str:
        clean = format_entry(entry["without_leaks"], name)
        return f"{format_entry(entry, name)}; without leaked images, {clean}."

    lines = [
        f"{entry['file']}: {task.error_name} {format_both(entry, 'error')}"
        + f" {entry['missing_count']:,} test images have no prediction."
        * bool(entry["missing_count"])
        for entry in numbers["predictions"]
    ]
    lines += [
        f"{entry['a']} minus {entry['b']}: {format_both(entry, 'difference')}"
        for entry in numbers["comparisons"]
    ]
    if numbers["test_set"] == "by_image":
        lines.append(
            "The predictions cover the whole data set, so these figures include any images that "
            "the model was trained on. Predict the test images alone."
        )
    return Finding(title="Predictions", verdict="\n".join(lines))
