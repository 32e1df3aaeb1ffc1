"""The signature of a study, and variations of a run that several studies use."""

from collections.abc import Callable
from typing import Any

import numpy as np

from heldout.config.model import SIZED_FAMILIES, ModelParams, TrainingConfig
from heldout.core.findings import Finding
from heldout.data.dataset import DevData
from heldout.data.split.folds import select_nested_rows
from heldout.execution.executor import Executor as Execute
from heldout.training.run import Noise, Run

Study = Callable[[Run, Any, DevData, Execute], Finding]

__all__ = ["Execute", "Study"]

_PROBE_LR = 0.002
_STOPPING_FRACTION = 0.15
_YAML = {"None": "null", "True": "true", "False": "false"}


class NotApplicable(Exception):
    """The data is too small for a study, or of the wrong kind. The message is its verdict."""


def require_rows(data: DevData, minimum: int) -> None:
    if (outcomes := len(np.unique(data.groups[data.train_rows]))) < minimum:
        raise NotApplicable(
            f"The data is too small for this study: it needs {minimum} independent training rows "
            f"or groups, and has {outcomes}."
        )


def require_classes(data: DevData) -> None:
    if not data.schema.classes:
        raise NotApplicable("This study needs classes, so it does not apply to regression.")


def with_seeds(run: Run, seeds: int) -> list[Run]:
    """Return the run under successive training and noise seeds."""
    if run.is_solved and run.noise == Noise(seed=run.noise.seed):
        return [run] * seeds  # nothing in it is random, so it trains once
    return [
        run.model_copy(
            update={
                "seed": run.seed + offset,
                "noise": run.noise.model_copy(update={"seed": run.noise.seed + offset}),
            }
        )
        for offset in range(seeds)
    ]


def remove_regularizers(run: Run) -> Run:
    """Return the run without early stopping, augmentation, dropout, decay or smoothing."""
    off = {"patience": None, "weight_decay": 0, "label_smoothing": 0, "class_weights": False}
    changes: dict[str, object] = {f"train.{name}": value for name, value in off.items()}
    return run.but(changes | {"augment": {}, "model.dropout": 0})


def get_resizable_run(run: Run) -> Run:
    """Return the run if its model has a width and depth, else one of the default network."""
    if run.model.name in SIZED_FAMILIES:
        return run
    return run.but({"model": ModelParams(), "train": TrainingConfig()})


def with_steps(run: Run, rows: int, steps: int) -> Run:
    """Return the run with enough epochs, and as much more patience, for `steps` steps."""
    config = run.train
    stretch = max(1.0, steps / (-(-rows // config.batch_size) * config.max_epochs))
    patience = config.patience and round(config.patience * stretch)
    return run.but(
        {"train.max_epochs": round(config.max_epochs * stretch), "train.patience": patience}
    )


def with_epochs(run: Run) -> Run:
    """Return the run trained by gradient steps, for a study of what happens over epochs."""
    return run.but({"model.head": "gradient", "train.lr": _PROBE_LR}) if run.is_solved else run


def with_stopping_rows(run: Run, data: DevData) -> Run:
    """Return the run with some training groups set aside to select its epoch.

    Selecting the epoch on the rows that score the run would bias that score downward.
    """
    rows = run.rows(data)[0]
    stopping = select_nested_rows(
        data, max(1, round(_STOPPING_FRACTION * len(rows))), run.seed, rows
    )
    if len(stopping) == len(rows):
        return run.but({"train.patience": None})
    return run.on(np.setdiff1d(rows, stopping)).but({"stopping_rows": stopping.tolist()})


def format_changes(run: Run, base: Run) -> str:
    """Return an instruction that turns the params of `base` into those of `run`."""
    current = base.summary()
    changed = {name: value for name, value in run.summary().items() if value != current.get(name)}
    settings = (f"{name}={_YAML.get(value, value)}" for name, value in changed.items())
    return f"Set {', '.join(settings)}."
