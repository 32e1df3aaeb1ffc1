"""The finding of one training: advice on its fit, its curves, and its worst mistakes."""

import numpy as np

from heldout.core.findings import Finding, Gallery, Plot, Series, Table
from heldout.data.dataset import DevData
from heldout.metrics.scores import estimate_error
from heldout.metrics.verdict import MAX_RELATIVE_RISK
from heldout.studies.tools.gallery import draw_example
from heldout.training.result import Result

_MIN_GAP = 0.05
"""The least gap that counts, as a fraction of a constant guess's mean example error."""
_MAX_MISTAKES = 24
_EXPLANATIONS = {
    "underfits": (
        "Even the training {name} is near that of a constant guess, {baseline}. Either training "
        "has not converged, or the model or the images lack what the task needs."
    ),
    "overfits": (
        "The validation {name} is clearly above the training {name}, so more images or more "
        "regularization may lower it."
    ),
    "no clear gap": "The validation rows show no large gap between the two beyond sampling noise.",
    "unknown": "The validation rows give no interval, so the gap between the two cannot be judged.",
}


def compute_chance_error(data: DevData) -> float:
    """Return the training error of the best constant guess."""
    task, targets = data.schema.task, data.targets[data.train_rows]
    return task.compute_baseline_error(task.fit_baseline(targets), targets)


def diagnose(result: Result, data: DevData) -> Finding:
    """Describe a training. Whether the model generalizes is decided on the test set alone."""
    task, best, baseline = data.schema.task, result.best, compute_chance_error(data)
    errors = task.compute_example_errors(result.val_outputs, data.targets[data.val_rows])
    val = estimate_error(errors, data.groups[data.val_rows], task)
    # The Bayes error is unknown, so a high training error alone proves no underfitting.
    if best.train.error > MAX_RELATIVE_RISK * baseline:
        fit = "underfits"
    elif val.low is None:
        fit = "unknown"
    else:
        low, train, chance = (
            error**task.error_exponent for error in (val.low, best.train.error, baseline)
        )
        fit = "overfits" if low - train > _MIN_GAP * chance else "no clear gap"
    name, show = task.error_name, task.format_error
    summary = (
        f"Training {name} is {show(best.train.error)}, and validation {name} is "
        f"{show(val.value)} ({val.format_interval(show)})"
    )
    curves = []
    if len(result.history) > 1:
        summary += f", at epoch {best.epoch} of {result.history[-1].epoch}"
        curves = [
            _plot_curve(result, "error", name, task.is_categorical),
            _plot_curve(result, "loss", task.loss_name, False),
        ]
    elif result.solved_head:
        summary += f", with a solved head ({result.solved_head})"
    if result.resolution:
        summary += f", at {result.resolution} pixels"
    table = Table(
        title="Metrics of the saved model",
        columns=["rows", name, task.loss_name],
        rows=[
            ["training", best.train.error, best.train.loss],
            ["validation", best.val.error, best.val.loss],
        ],
        percent=[name] if task.is_categorical else [],
    )
    return Finding(
        title="Training",
        verdict=f"{summary}. {_EXPLANATIONS[fit].format(name=name, baseline=show(baseline))}",
        runs=1,
        numbers={
            "fit": fit,
            "summary": f"{summary}.",
            "val_low": val.low,
            "best_epoch": best.epoch,
            "solved_head": result.solved_head,
            "resolution": result.resolution,
            "val_high": val.high,
        },
        figures=[*curves, *_draw_mistakes(result, data)],
        tables=[table],
    )


def _plot_curve(result: Result, metric: str, label: str, percent: bool) -> Plot:
    epochs = [float(past.epoch) for past in result.history]
    return Plot(
        name=metric,
        title=f"{label[0].upper()}{label[1:]} by epoch",
        caption="In evaluation mode, without augmentation or penalty; training rows are sampled.",
        x_label="epoch",
        y_label=label,
        percent=percent,
        marks={"saved": result.best.epoch},
        series=[
            Series(
                label=name,
                x=epochs,
                y=[getattr(getattr(at, split), metric) for at in result.history],
            )
            for name, split in (("training", "train"), ("validation", "val"))
        ],
    )


def _draw_mistakes(result: Result, data: DevData) -> list[Gallery]:
    task, outputs, targets = data.schema.task, result.val_outputs, data.targets[data.val_rows]
    is_wrong = task.compute_example_errors(outputs, targets) > 0
    severity = np.where(is_wrong, task.compute_soft_errors(outputs, targets), 0)
    worst = np.argsort(-severity, kind="stable")[: min(_MAX_MISTAKES, is_wrong.sum())]
    given, predicted = map(
        task.format_targets, (targets[worst], task.predict(outputs[worst]).round(4))
    )
    images = [
        draw_example(data, row, f"Labelled {label}, predicted {prediction}")
        for row, label, prediction in zip(data.val_rows[worst], given, predicted, strict=True)
    ]
    title = "The worst mistakes on validation rows"
    return [Gallery(name="mistakes", title=title, pictures=images)] if images else []
