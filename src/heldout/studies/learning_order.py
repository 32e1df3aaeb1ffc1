"""Learning before memorizing: with some labels wrong, which rows does a model fit first?"""

import numpy as np

from heldout.config.base import Count, Settings, param
from heldout.core.findings import Cell, Finding
from heldout.data.dataset import DevData
from heldout.data.split.folds import select_nested_rows
from heldout.studies.tools.variations import (
    Execute,
    NotApplicable,
    remove_regularizers,
    require_classes,
    require_rows,
    with_epochs,
    with_seeds,
)
from heldout.studies.trials import error_plot, error_table, make_seed_series
from heldout.training.noise import randomize_targets
from heldout.training.run import Run

_CURVES = ("intact rows", "corrupted rows", "validation rows")


class Options(Settings):
    corruption: float = param(0.4, "the probability that a label is redrawn", gt=0, lt=1)
    rows: Count = param(3000, "train on at most so many rows")
    max_epochs: Count = param(30, "of each run")
    seeds: Count = param(2, "runs")


def study(base: Run, options: Options, data: DevData, execute: Execute) -> Finding:
    require_classes(data)
    require_rows(data, 50)
    rows = select_nested_rows(data, options.rows, base.seed)
    changes = {
        "train.max_epochs": options.max_epochs,
        "noise.labels": options.corruption,
        "trace": True,
    }
    runs = with_seeds(remove_regularizers(with_epochs(base)).but(changes).on(rows), options.seeds)
    changed = [randomize_targets(data, run.noise)[rows, 0] != data.targets[rows, 0] for run in runs]
    if not all(mask.any() and not mask.all() for mask in changed):
        raise NotApplicable("The data is too small to have both intact and corrupted rows.")

    by_seed = []
    for corrupted, result in zip(changed, execute(runs), strict=True):
        wrong, val = result.trace > 0.5, [at.val.error for at in result.history]
        by_seed.append([wrong[:, ~corrupted].mean(axis=1), wrong[:, corrupted].mean(axis=1), val])
    curves = np.array(by_seed).transpose(1, 2, 0)  # curve, epoch, seed
    intact, corrupted, val = means = curves.mean(axis=2)
    stop, epochs = int(val.argmin()), list(range(1, options.max_epochs + 1))

    series = [
        make_seed_series(name, epochs, curve.tolist())
        for name, curve in zip(_CURVES, curves, strict=True)
    ]
    table: list[list[Cell]] = [
        [epoch, *at] for epoch, at in zip(epochs, means.T.tolist(), strict=True)
    ]
    return Finding(
        title="Learning before memorizing",
        verdict=(
            f"Early stopping lands at epoch {stop + 1}, where it fits {1 - intact[stop]:.0%} "
            f"of the intact labels and {1 - corrupted[stop]:.0%} of the corrupted ones, with a "
            f"validation error of {val[stop]:.1%}. By epoch {len(epochs)} it fits "
            f"{1 - corrupted[-1]:.0%} of the corrupted ones, and validation error is {val[-1]:.1%}."
        ),
        numbers={"early_stop_epoch": stop + 1},
        figures=[
            error_plot(
                data,
                "order",
                "Error by kind of row",
                "epoch",
                series,
                marks={"early stop": stop + 1},
            )
        ],
        tables=[
            error_table(data, "By epoch", ["epoch", *(f"{name}' error" for name in _CURVES)], table)
        ],
    )
