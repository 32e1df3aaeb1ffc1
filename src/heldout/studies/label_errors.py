"""Which labels are probably wrong? A model learns the rule early, and the exceptions late."""

import numpy as np
from scipy.special import expit, logit

from heldout.config.base import Count, Settings, param
from heldout.core.findings import Cell, Finding, Gallery, Table
from heldout.data.dataset import DevData
from heldout.data.split.folds import make_folds
from heldout.metrics.tasks import Values
from heldout.studies.tools.gallery import draw_example
from heldout.studies.tools.variations import Execute, require_rows, with_seeds
from heldout.training.run import Run

_SHOWN = 24
_MIN_PROBABILITY = 1e-9
_MARGIN_WEIGHT = 0.75
"""The label probability finds random flips; the margin finds flips to similar classes."""
_MAX_DEFAULT_WIDTH = 32
"""The widest built-in convolutional network that it trains by default."""


class Options(Settings):
    folds: int = param(4, "each row is predicted by the runs that left its fold out", ge=2)
    max_epochs: Count | None = param(None, "of each run; null is train.max_epochs")
    width: Count | None = param(
        None, "of a built-in network; null is model.width, at most 32 for a CNN"
    )
    seeds: Count = param(1, "runs of each fold")


def collect_evidence(
    base: Run, options: Options, data: DevData, execute: Execute
) -> tuple[Values, Values]:
    """Return each row's out-of-fold outputs, and its mean soft error during training."""
    is_convolutional = base.model.name in ("cnn", "fastnet")
    width = min(base.model.width, _MAX_DEFAULT_WIDTH) if is_convolutional else base.model.width
    changes = {
        "train.max_epochs": options.max_epochs or base.train.max_epochs,
        "model.width": options.width or width,
        "trace": True,
    }
    runs = [
        run
        for number, rows in enumerate(make_folds(data, options.folds, base.seed), start=1)
        for run in with_seeds(
            base.but(changes | {"label": f"fold {number}"}).on(*rows), options.seeds
        )
    ]
    outputs, mean_margin = np.zeros((len(data), data.schema.outputs)), np.zeros(len(data))
    for run, result in zip(runs, execute(runs), strict=True):
        trained, held_out = run.rows(data)
        outputs[held_out] += result.val_outputs / options.seeds
        mean_margin[trained] += result.trace.mean(axis=0) / (options.seeds * (options.folds - 1))
    return outputs, mean_margin


def score_labels(outputs: Values, mean_margin: Values, data: DevData) -> Values:
    """Return a score from 0 to 1 for classes, or the residual's size for regression."""
    if not data.schema.task.is_categorical:
        squares = data.schema.task.compute_example_errors(outputs, data.targets)
        return np.asarray(np.sqrt(np.nan_to_num(squares + mean_margin) / 2))
    given = np.exp(-data.schema.task.compute_example_losses(outputs, data.targets))
    unseen, late = logit(np.clip([1 - given, mean_margin], _MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
    scores = expit((1 - _MARGIN_WEIGHT) * unseen + _MARGIN_WEIGHT * late)
    return np.asarray(np.where(data.labels >= 0, scores, 0))


def study(base: Run, options: Options, data: DevData, execute: Execute) -> Finding:
    require_rows(data, 5 * options.folds)
    outputs, mean_margin = collect_evidence(base, options, data, execute)
    scores, schema = score_labels(outputs, mean_margin, data), data.schema

    task = schema.task
    given, suggested = map(task.format_targets, (data.targets, task.predict(outputs).round(4)))
    order = np.argsort(-scores, kind="stable")
    rows: list[list[Cell]] = [
        [str(data.ids[row]), given[row], suggested[row], round(float(scores[row]), 6)]
        for row in order
    ]
    images = [
        draw_example(data, row, f"Labelled {given[row]}, suggested {suggested[row]}")
        for row in order[:_SHOWN]
    ]
    if schema.task.is_categorical:
        suspects = int(np.sum(scores > 0.5))
        reason = "look more like another class, both to models that never saw them and in training"
    else:
        suspects = int(np.sum(scores > 3 * np.sqrt(np.mean(scores**2))))
        reason = "are missed by more than three times the usual error"
    return Finding(
        title="Suspect labels",
        verdict=(
            f"{suspects:,} of {len(data):,} training and validation rows {reason}. Some are wrong "
            "and some only hard, so check them from the top of the list. No label was changed."
        ),
        numbers={"suspects": suspects},
        figures=[Gallery(name="suspects", title="The most suspect labels", pictures=images)],
        tables=[
            Table(
                title="The most suspect first",
                columns=["id", "target", "suggested", "score"],
                rows=rows,
            )
        ],
    )
