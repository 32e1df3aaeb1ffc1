"""The tables and figures of a test evaluation."""

import numpy as np
from numpy.typing import NDArray

from heldout.core.findings import Cell, Figure, Matrix, Plot, Series, Table
from heldout.evaluation.predictions import NamedPredictions
from heldout.metrics.estimates import Estimate
from heldout.metrics.scores import Scores, estimate_error
from heldout.metrics.tasks import Classification, Task, Values

LABELS = {
    "balanced_accuracy": "balanced accuracy",
    "specimen_error": "error by specimen",
    "r2": "R²",
}
LABELS |= {name: name.upper() for name in ("auc", "f1", "rmse", "mae")}
_MAX_MATRIX_CLASSES = 16
_MAX_ROC_CURVES = 6
_MAX_POINTS = 500


def format_estimate(name: str, estimate: Estimate | None, task: Task) -> str | None:
    """Return `value (low to high)` in the units of the metric `name`."""
    if estimate is None:
        return None
    show = "{:.3f}".format if name in ("auc", "r2") else task.format_error
    if estimate.low is None or estimate.high is None:
        return f"{show(estimate.value)} (no interval)"
    return f"{show(estimate.value)} ({show(estimate.low)} to {show(estimate.high)})"


def tabulate_scores(
    scores: Scores, estimates: dict[str, Estimate], test: NamedPredictions
) -> list[Table]:
    """Return the overall `estimates`, and the metrics of each class or target."""
    task = test.task
    labels = LABELS | {"error": task.error_name}
    overall: list[list[Cell]] = [
        [labels[name], format_estimate(name, e, task)] for name, e in estimates.items()
    ]
    names = list(dict.fromkeys(name for metrics in scores.by_column.values() for name in metrics))
    known = (
        task.fit_baseline(test.targets) if task.is_categorical else (~np.isnan(test.targets)).sum(0)
    )
    counts = dict(zip(task.columns, known.astype(int).tolist(), strict=False))
    rows: list[list[Cell]] = [
        [
            column,
            counts[column],
            *(format_estimate(name, metrics.get(name), task) for name in names),
        ]
        for column, metrics in scores.by_column.items()
    ]
    kind = "class" if task.is_categorical else "target"
    return [
        Table(title="Metrics, with 95% intervals", columns=["metric", "value"], rows=overall),
        Table(
            title=f"By {kind}",
            columns=[kind, "rows", *(labels.get(n, n) for n in names)],
            rows=rows,
        ),
    ]


def tabulate_subsets(kind: str, names: list[str], test: NamedPredictions, alpha: float) -> Table:
    """Return the error of each site or group. `names` holds each row's."""
    errors, (subsets, indices) = (
        test.compute_example_errors(),
        np.unique(names, return_inverse=True),
    )
    rows: list[list[Cell]] = []
    for index, name in enumerate(subsets.tolist()):
        if len(members := np.flatnonzero((indices == index) & ~np.isnan(errors))):
            estimate = estimate_error(errors[members], test.groups[members], test.task, alpha)
            rows.append(
                [name or "(none)", len(members), format_estimate("error", estimate, test.task)]
            )
    return Table(title=f"By {kind}", columns=[kind, "rows", test.task.error_name], rows=rows)


def count_confusions(test: NamedPredictions) -> list[tuple[str, str, int]]:
    """Return the target, prediction and count of each cell of the confusion matrix that has any."""
    pairs = np.column_stack([test.targets[:, 0], test.task.predict(test.outputs)])
    cells, counts = np.unique(pairs, axis=0, return_counts=True)
    targets, predictions = (test.task.format_targets(column[:, None]) for column in cells.T)
    return list(zip(targets, predictions, counts.tolist(), strict=True))


def draw_confusions(confusions: list[tuple[str, str, int]]) -> Matrix:
    mistakes = dict.fromkeys(
        (name for column in (0, 1) for row in confusions for name in [row[column]]), 0
    )
    for target, prediction, count in confusions:
        mistakes[target] += count * (target != prediction)
    worst = set(sorted(mistakes, key=lambda name: -mistakes[name])[:_MAX_MATRIX_CLASSES])
    labels, cells = (
        [name for name in mistakes if name in worst],
        {row[:2]: row[2] for row in confusions},
    )
    return Matrix(
        name="confusion",
        title="Confusion matrix",
        caption=f"Only the {len(labels)} classes with the most mistakes; confusion.csv has all."
        if len(labels) < len(mistakes)
        else "",
        x_label="predicted",
        y_label="target",
        labels=labels,
        counts=[
            [cells.get((str(target), str(prediction)), 0) for prediction in labels]
            for target in labels
        ],
    )


def plot_roc(test: NamedPredictions, task: Classification, scores: Scores) -> list[Figure]:
    aucs = {
        name: metrics["auc"].value for name, metrics in scores.by_column.items() if "auc" in metrics
    }
    names = (
        list(aucs)[1:]
        if len(task.columns) == 2
        else sorted(aucs, key=aucs.__getitem__)[:_MAX_ROC_CURVES]
    )
    probabilities, series = task.compute_probabilities(test.outputs), []
    for name in names:
        label = task.columns.index(name)
        x, y = _compute_roc(probabilities[:, label], task.get_strata(test.targets) == label)
        series.append(Series(label=name, x=x, y=y, style="dashed"))
    caption = "Each class against the rest."
    if len(aucs) > _MAX_ROC_CURVES:
        caption += f" The {_MAX_ROC_CURVES} of {len(aucs):,} classes with the lowest AUC are shown."
    labels = {"x_label": "false positive rate", "y_label": "sensitivity"}
    plot = Plot.model_validate(
        {
            "name": "roc",
            "title": "ROC curves",
            "caption": caption,
            "percent": True,
            "series": series,
            **labels,
        }
    )
    return [plot] if series else []


def plot_calibration(confidence: Values, accuracy: Values, description: str) -> Plot:
    return Plot(
        name="calibration",
        title="Calibration",
        caption=description,
        x_label="confidence",
        y_label="accuracy",
        percent=True,
        series=[
            Series(label="calibrated", x=[0.0, 1.0], y=[0, 1], style="dashed"),
            Series(label="measured", x=confidence.tolist(), y=accuracy.tolist(), style="points"),
        ],
    )


def plot_targets(test: NamedPredictions) -> list[Figure]:
    figures: list[Figure] = []
    for column, name in enumerate(test.task.columns):
        if len(rows := np.flatnonzero(~np.isnan(test.targets[:, column]))):
            rows = rows[:: -(-len(rows) // _MAX_POINTS)]
            x, y = test.targets[rows, column].tolist(), test.outputs[rows, column].tolist()
            series = [
                Series(label="exact", x=[min(x), max(x)], y=[min(x), max(x)], style="dashed"),
                Series(label="test rows", x=x, y=y, style="points"),
            ]
            title = f"Predicted against true {name}"
            figures.append(
                Plot(
                    name=f"target_{column}",
                    title=title,
                    x_label="target",
                    y_label="prediction",
                    series=series,
                )
            )
    return figures


def _compute_roc(
    scores: Values, is_positive: NDArray[np.bool_]
) -> tuple[list[float], list[float | None]]:
    """Return the corners of the ROC curve, thinned to `_MAX_POINTS`."""
    order = np.argsort(-scores, kind="stable")
    ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    hits = np.cumsum(is_positive[order])[ends]
    points = np.vstack([[0, 0], np.column_stack([ends + 1 - hits, hits])])
    points = points[np.r_[True, np.diff(points, 2, axis=0).any(axis=1), True]]
    points = (
        points[np.unique(np.linspace(0, len(points) - 1, _MAX_POINTS).astype(int))] / points[-1]
    )
    return points[:, 0].tolist(), points[:, 1].tolist()
