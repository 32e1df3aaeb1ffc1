"""Reading and scoring predictions that any framework made."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from heldout.core.errors import UserError, suggest_name
from heldout.core.files import escape_formula
from heldout.data.dataset import Rows
from heldout.data.raw import Mask, Raw
from heldout.data.sources.file_index import FileIndex
from heldout.data.sources.table_formats import read_grids
from heldout.metrics.estimates import ALPHA, Estimate
from heldout.metrics.paired import compare_errors
from heldout.metrics.scores import compute_scores
from heldout.metrics.tasks import Regression, Task, Values


@dataclass(frozen=True)
class PredictionFile:
    """Predictions for the rows of a `Raw`. Rows that the file lacks hold NaN."""

    path: Path
    values: Values
    """Rows x 1: class indices, or values of the first target."""
    probabilities: Values | None
    unmatched: list[str]
    """The paths that name no labelled image."""

    @property
    def has_row(self) -> Mask:
        return ~np.isnan(self.values[:, 0])


def get_scored_task(raw: Raw) -> Task:
    """Return the task of the `prediction` column: of several targets, the first."""
    task = raw.schema.task
    return task if task.is_categorical else Regression(task.columns[:1])


def read_predictions(path: Path, raw: Raw) -> PredictionFile:
    """Read a table with `path`, `prediction` and optionally `probability_CLASS` columns.

    Raises:
        UserError: If a column is missing, a path is ambiguous or repeated with another prediction,
            or a prediction is neither a class of `raw` nor, for regression, a number.
    """
    index, task = FileIndex(ids := raw.ids.tolist()), get_scored_task(raw)
    row_numbers = {name: row for row, name in enumerate(ids)}
    grid = read_grids(path.parent, path.name, index, None)[0]
    header = [name.casefold() for name in next(iter(grid.rows.values()), [])]
    if not {"path", "prediction"} <= set(header):
        raise UserError(f"{path} needs the columns path and prediction; it has {header}.")
    probability_columns = [f"probability_{name}".casefold() for name in task.columns]
    has_probabilities = task.is_categorical and set(probability_columns) <= set(header)
    values = np.full((len(raw), 1), np.nan)
    probabilities = np.zeros((len(raw), len(task.columns))) if has_probabilities else None
    labels = {
        spelling: label
        for label, name in enumerate(task.columns)
        for spelling in (name.casefold(), f"{name}.0", escape_formula(name))
    } | {name: label for label, name in enumerate(task.columns)}
    unmatched = []
    for line, cells in list(grid.rows.items())[1:]:
        record, where = dict(zip(header, cells, strict=False)), f"{path}, line {line}"
        name, cell = record.get("path", ""), record.get("prediction", "")
        if not (files := index.find_best(name) or index.find_best(name.removeprefix("'"))):
            unmatched.append(name)
            continue
        if len(files) > 1:
            raise UserError(f"{where}: {name} could be {files[0]} or {files[1]}. Add directories.")
        row = row_numbers[files[0]]
        if not task.is_categorical:
            value = _parse_number(cell, where, "prediction")
        elif (value := labels.get(cell, labels.get(cell.casefold(), -1))) < 0:
            hint = suggest_name(cell, task.columns)
            raise UserError(f"{where}: the prediction {cell!r} is not a class name; {hint}")
        if not np.isnan(values[row, 0]) and values[row, 0] != value:
            raise UserError(f"{where}: {files[0]} already has another prediction. Keep one.")
        values[row] = value
        if probabilities is not None:
            probabilities[row] = [
                _parse_number(record.get(column, ""), where, column)
                for column in probability_columns
            ]
    if probabilities is not None and not 0 <= probabilities.min() <= probabilities.max() <= 1:
        raise UserError(f"{path}: the probability columns must hold values from 0 to 1.")
    if np.isnan(values).all():
        raise UserError(f"{path}: no path names an image of the data, such as {ids[0]}.")
    return PredictionFile(path, values, probabilities, unmatched)


def score_predictions(
    file: PredictionFile, raw: Raw, is_test: Mask, is_leaked: Mask, groups: Rows
) -> dict[str, Any]:
    """Return the entry of `audit.json` for one file, on the test rows that it covers."""
    missing = raw.ids[is_test & ~file.has_row]
    if len(missing) == is_test.sum() or (len(missing) and file.unmatched):
        detail = f", and {file.unmatched[0]} names no labelled image" if file.unmatched else ""
        raise UserError(
            f"{file.path}: {len(missing):,} test images have no prediction, such as {missing[0]}"
            f"{detail}. Give paths relative to the data."
        )
    is_scored = is_test & file.has_row
    return {
        "file": str(file.path),
        "missing_count": len(missing),
        "ignored_count": int((file.has_row & ~is_test).sum()) + len(file.unmatched),
        **_score_rows(file, raw, is_scored, groups),
        "without_leaks": _score_rows(file, raw, is_scored & ~is_leaked, groups),
    }


def compare_predictions(
    files: Sequence[PredictionFile], raw: Raw, is_test: Mask, is_leaked: Mask, groups: Rows
) -> list[dict[str, Any]]:
    """Return error(a) - error(b) for each pair of files, with Bonferroni-corrected intervals."""
    task, pairs = get_scored_task(raw), list(combinations(files, 2))

    def compare_pair(a: PredictionFile, b: PredictionFile, is_selected: Mask) -> dict[str, Any]:
        rows = np.flatnonzero(is_selected & a.has_row & b.has_row & ~np.isnan(raw.targets[:, 0]))
        if not len(rows):
            return _describe_estimate("difference", None, 0)
        first, second = (
            task.compute_example_errors(task.encode_targets(file.values[rows]), raw.targets[rows])
            for file in (a, b)
        )
        estimate = compare_errors(first, second, groups[rows], task, ALPHA / len(pairs))
        return _describe_estimate("difference", estimate, len(rows))

    return [
        {"a": str(a.path), "b": str(b.path), **compare_pair(a, b, is_test)}
        | {"without_leaks": compare_pair(a, b, is_test & ~is_leaked)}
        for a, b in pairs
    ]


def _score_rows(file: PredictionFile, raw: Raw, is_selected: Mask, groups: Rows) -> dict[str, Any]:
    task, rows = get_scored_task(raw), np.flatnonzero(is_selected & ~np.isnan(raw.targets[:, 0]))
    if not len(rows):
        return _describe_estimate("error", None, 0)
    targets = raw.targets[rows]
    scores = compute_scores(task.encode_targets(file.values[rows]), targets, groups[rows], task)
    entry = _describe_estimate("error", scores.error, len(rows))
    entry["baseline_error"] = scores.baseline_error
    if task.is_categorical:
        entry |= scores.estimates["balanced_accuracy"].as_dict("balanced_accuracy")
    if file.probabilities is not None:
        logits = np.log(file.probabilities[rows].clip(min=1e-300))
        if auc := compute_scores(logits, targets, groups[rows], task).estimates.get("auc"):
            entry |= auc.as_dict("auc")
    return entry


def _describe_estimate(name: str, estimate: Estimate | None, row_count: int) -> dict[str, Any]:
    if estimate is None:
        empty = dict.fromkeys(Estimate(0).as_dict(name))
        return {"count": 0, **empty, "no_interval_reason": "no test image is left"}
    reason = estimate.reason or None
    return {"count": row_count, **estimate.as_dict(name), "no_interval_reason": reason}


def _parse_number(cell: str, where: str, column: str) -> float:
    try:
        if np.isfinite(value := float(cell.replace(",", "."))):
            return value
    except ValueError:
        pass
    raise UserError(f"{where}: {column} is {cell!r}, which is not a finite number.")
