"""Kernel interpolation with no penalty: of all exact fits, the one of least norm can generalize."""

import numpy as np
from scipy import linalg

from heldout.config.base import Count, Positive, Settings, param
from heldout.core.findings import Cell, Finding, Series
from heldout.data.dataset import DevData, Rows
from heldout.data.split.folds import select_nested_rows
from heldout.inference.hardware import get_memory_limit
from heldout.metrics.tasks import Values
from heldout.studies.tools.pixels import compute_mean_squared_distance, flatten_pixels
from heldout.studies.tools.variations import Execute, NotApplicable, require_rows
from heldout.studies.trials import error_plot, error_table
from heldout.training.noise import randomize_targets
from heldout.training.run import Noise, Run

_BLOCK = 2048


class Options(Settings):
    rows: Count | None = param(None, "at most so many rows; null is as many as fit in memory")
    gamma: Positive | None = param(
        None, "of the Gaussian kernel; null is 2 / mean squared distance"
    )


def compute_kernel(a: Values, b: Values, gamma: float) -> Values:
    """exp(-gamma |a - b|^2), built in place, since it may take most of the memory."""
    matrix: Values = a @ (2 * b.T)
    matrix -= np.square(a).sum(axis=1)[:, None]
    matrix -= np.square(b).sum(axis=1)
    matrix *= gamma
    return np.exp(matrix, out=matrix)


def _interpolate(data: DevData, rows: Rows, gamma: float, seed: int) -> tuple[int, list[float]]:
    """The rows used; training and validation error; the norm, and that on random labels."""
    pixels = flatten_pixels(data, rows)
    # Equal images make the kernel singular.
    distinct = list({image.tobytes(): at for at, image in enumerate(pixels)}.values())
    pixels, rows = pixels[distinct], rows[distinct]
    true, random = (
        data.schema.task.encode_targets(targets[rows])
        for targets in (data.targets, randomize_targets(data, Noise(labels=1, seed=seed)))
    )
    centre = true.mean(axis=0)
    try:
        factor = linalg.cho_factor(
            compute_kernel(pixels, pixels, gamma).T, overwrite_a=True, check_finite=False
        )
    except linalg.LinAlgError:
        raise NotApplicable("Some images are too alike to interpolate. Raise gamma.") from None
    fits = [
        (linalg.cho_solve(factor, y - centre, check_finite=False), y - centre)
        for y in (true, random)
    ]
    del factor

    def error(on: Rows) -> float:
        blocks = np.array_split(on, len(on) // _BLOCK + 1)
        outputs = [
            compute_kernel(flatten_pixels(data, block), pixels, gamma) @ fits[0][0]
            for block in blocks
        ]
        return data.schema.task.compute_metrics(np.vstack(outputs) + centre, data.targets[on]).error

    norms = [float(np.sqrt(np.sum(weights * targets))) for weights, targets in fits]
    return len(rows), [error(rows[:: len(rows) // _BLOCK + 1]), error(data.val_rows), *norms]


def study(base: Run, options: Options, data: DevData, execute: Execute) -> Finding:
    require_rows(data, 16)
    fitting = int((get_memory_limit() / 2 / np.dtype(np.float64).itemsize) ** 0.5)
    most = min(options.rows or fitting, fitting, len(data.train_rows))
    gamma = options.gamma or 2 / compute_mean_squared_distance(data)
    subsets = (select_nested_rows(data, most // divisor, base.seed) for divisor in (8, 4, 2, 1))
    measured = dict(_interpolate(data, rows, gamma, base.seed) for rows in subsets)

    sizes = [float(size) for size in measured]
    train, val, norm, random_norm = zip(*measured.values(), strict=True)
    series = [
        Series(label="validation", x=sizes, y=list(val)),
        Series(label="training", x=sizes, y=list(train), style="dashed"),
    ]
    columns = ["rows", "training error", "validation error", "norm", "norm on random labels"]
    rows: list[list[Cell]] = [[size, *values] for size, values in measured.items()]
    train_error, val_error = (
        data.schema.task.format_error(round(errors[-1], 8)) for errors in (train, val)
    )
    return Finding(
        title="Minimum-norm interpolation",
        verdict=(
            f"A Gaussian kernel fitted to {sizes[-1]:,.0f} rows with no penalty has a training "
            f"error of {train_error} and a validation error of {val_error}. Its norm is "
            f"{norm[-1]:,.0f}; fitting random labels takes a norm of {random_norm[-1]:,.0f}."
        ),
        numbers={"rows": int(sizes[-1]), "val_error": val[-1], "norm": norm[-1], "gamma": gamma},
        figures=[
            error_plot(data, "interpolation", "Kernel interpolation", "rows", series, log_x=True)
        ],
        tables=[error_table(data, "By number of rows", columns, rows)],
    )
