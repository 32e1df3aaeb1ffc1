"""Shortcut probes: can the target be told from metadata, the border or mean color alone?

Each probe is a k-nearest-neighbor model that leaves out the row's own group. The neighbors do not
depend on the targets, so a permutation test needs no refitting.
"""

from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from heldout.data.dataset import Images, Rows, Schema
from heldout.data.raw import Raw
from heldout.metrics.tasks import Task, Values

MAX_ERROR_RATIO = 0.9
"""A shortcut must remove at least a tenth of the baseline's error."""

_MAX_ROWS = 1500
_MIN_GROUPS = 8
_PERMUTATION_COUNT = 999
_MAX_EXCEEDANCES = 1  # p <= 0.002 for the best of at most 10 views: at most 2% false alarms
_BORDER_DIVISOR = 16
_QUARTILES = (0.25, 0.5, 0.75)


class Shortcut(TypedDict):
    error: float | None
    baseline_error: float | None
    detected: bool
    cue: str | None
    """The view with the lowest error."""


NOT_APPLICABLE = Shortcut(error=None, baseline_error=None, detected=False, cue=None)
PROBE_NAMES = ("metadata", "border", "color")


def probe_shortcuts(raw: Raw, rows: Rows, groups: Rows, schema: Schema) -> dict[str, Shortcut]:
    """Return the result of each of `PROBE_NAMES` on a sample of `rows`.

    Args:
        raw: All examples.
        rows: The training and validation rows.
        groups: The group of each row of `raw`.
        schema: The intensity scale of the images.
    """
    task = raw.schema.task
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:_MAX_ROWS])
    if not len(raw.contents) or len(np.unique(groups[rows])) < _MIN_GROUPS:
        return dict.fromkeys(PROBE_NAMES, NOT_APPLICABLE)
    images = raw.get_images(rows, schema)
    views = _describe_metadata(raw, rows), _describe_border(images), _describe_color(images)
    return {
        name: _run_probe(each, raw.targets[rows], groups[rows], task)
        for name, each in zip(PROBE_NAMES, views, strict=True)
    }


def _describe_metadata(raw: Raw, rows: Rows) -> dict[str, Values]:
    if "widths" not in raw.extras:
        return {}
    widths, heights, byte_counts, formats = (
        raw.extras[key][rows] for key in ("widths", "heights", "file_bytes", "formats")
    )
    # Ranks keep a few huge files from setting the scale.
    size, aspect, density = (
        np.stack([np.searchsorted(np.sort(column), column) / len(rows) for column in columns], 1)
        for columns in ([widths, heights], [widths / heights], [byte_counts / (widths * heights)])
    )
    one_hot = (formats[:, None] == np.unique(formats)) * 1.0
    return {
        "image size": size,
        "aspect ratio": aspect,
        "file format": one_hot,
        "bytes per pixel": density,
        "size, format and bytes per pixel": np.hstack([size, one_hot, density]),
    }


def _describe_border(images: Images) -> dict[str, Values]:
    """Return the mean color and contrast of the corners and edges of the outer sixteenth."""
    height, width = (max(side // _BORDER_DIVISOR, 1) for side in images.shape[1:3])
    ys = {"top": slice(height), "": slice(None), "bottom": slice(-height, None)}
    xs = {"left": slice(width), "": slice(None), "right": slice(-width, None)}
    views = {}
    for y, x in ((y, x) for y in ys for x in xs if y or x):
        patches = images[:, ys[y], xs[x]].astype(np.float32)
        contrast = patches.mean(axis=3).std(axis=(1, 2))
        name = f"{y} {x} corner" if y and x else f"{y or x} edge"
        views[name] = np.column_stack([patches.mean(axis=(1, 2)), contrast]).astype(np.float64)
    corners = np.hstack([values for name, values in views.items() if name.endswith("corner")])
    whole = np.hstack(list(views.values()))
    return {"whole border": _whiten(whole), "four corners": _whiten(corners)} | {
        name: _whiten(values) for name, values in views.items()
    }


def _describe_color(images: Images) -> dict[str, Values]:
    return {"mean color": _whiten(images.mean(axis=(1, 2)))}


def _whiten(values: Values) -> Values:
    """Return partly whitened `values`, so that brightness does not hide a tint."""
    vectors, scales, _ = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
    return np.asarray(vectors * np.sqrt(scales * (scales > 1e-3)))


def _run_probe(views: dict[str, Values], targets: Values, groups: Rows, task: Task) -> Shortcut:
    if not views:
        return NOT_APPLICABLE
    encoded = task.encode_targets(targets)
    baseline_error = task.compute_baseline_error(task.fit_baseline(targets), targets)
    count = min(max(int(len(groups) ** 0.5 / 2), 3), len(groups) - int(np.bincount(groups).max()))
    results = []
    for name, values in views.items():
        if np.ptp(values, axis=0).any():
            neighbors = _find_neighbors(values, groups, count)
            outputs = sum(encoded[column] for column in neighbors.T) / count
            error = task.compute_metrics(np.asarray(outputs), targets).error
            results.append((error, name, neighbors))
    if not results:
        return NOT_APPLICABLE | {"error": baseline_error, "baseline_error": baseline_error}
    error, cue, neighbors = min(results, key=lambda result: result[0])
    values = targets[:, :1] if task.is_categorical else encoded
    detected = error < MAX_ERROR_RATIO * baseline_error and _beats_permutations(
        values, groups, neighbors, task
    )
    return Shortcut(error=error, baseline_error=baseline_error, detected=detected, cue=cue)


def _find_neighbors(values: Values, groups: Rows, count: int) -> NDArray[np.intp]:
    """Return each row's `count` nearest rows of other groups, with ties broken at random."""
    noise = np.random.default_rng(0).normal(size=(len(values), 2)) * 1e-5
    points = np.hstack([values / values.std(axis=0).max(), noise])
    distances = np.vecdot(points, points) - 2 * points @ points.T
    distances[groups[:, None] == groups] = np.inf
    return np.argpartition(distances, count - 1, axis=1)[:, :count]


def _beats_permutations(
    targets: Values, groups: Rows, neighbors: NDArray[np.intp], task: Task
) -> bool:
    """Return whether neighbors agree more than when targets are permuted between groups."""
    # A target can vary within a group, so the unit is a group's rows of one class or quartile.
    first = targets[:, 0]
    levels = (
        first if task.is_categorical else np.searchsorted(np.quantile(first, _QUARTILES), first)
    )
    cells = np.unique(np.column_stack([groups, levels]), axis=0, return_inverse=True)[1]
    means = np.stack([np.bincount(cells, column) / np.bincount(cells) for column in targets.T], 1)

    def compute_disagreement(cell_targets: Values) -> float:
        """Relative to that of random pairs, which changes when groups differ in size."""
        values = cell_targets[cells]
        if not task.is_categorical:
            return float(np.square(values[neighbors] - values[:, None]).mean() / values.var())
        labels = values[:, 0].round().astype(np.int32)
        chance = 1 - np.square(np.bincount(labels) / len(labels)).sum()
        return float((labels[neighbors] != labels[:, None]).mean() / chance)

    observed, rng, exceedances = compute_disagreement(means), np.random.default_rng(0), 0
    for _ in range(_PERMUTATION_COUNT):
        exceedances += compute_disagreement(rng.permutation(means)) <= observed
        if exceedances > _MAX_EXCEEDANCES:
            return False
    return True
