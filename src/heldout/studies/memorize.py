"""Can the model fit labels that mean nothing? The central experiment of Zhang et al. 2017."""

from heldout.config.params import MemorizeParams
from heldout.core.findings import Cell, Finding, Plot, Series
from heldout.data.dataset import DevData
from heldout.data.split.folds import select_nested_rows
from heldout.studies.tools.diagnosis import compute_chance_error
from heldout.studies.tools.variations import Execute, remove_regularizers
from heldout.studies.trials import error_plot, error_table
from heldout.training.result import Result
from heldout.training.run import Run

NOT_FITTED = "not fitted within this budget"
CAVEAT = "This shows what the model can store, not why it generalizes on true labels."


def make_memorization_run(base: Run, options: MemorizeParams, data: DevData) -> Run:
    """Return the base run without regularizers, set to train until it fits its rows."""
    rows = select_nested_rows(data, options.rows, base.seed)
    fitted = options.fitted
    if not data.schema.task.is_categorical:  # the same fraction of the variance
        fitted = fitted**0.5 * compute_chance_error(data)
    changes = {"train.max_epochs": options.max_epochs, "stop_at": fitted, "noise.seed": base.seed}
    return remove_regularizers(base).but(changes).on(rows)


def get_steps_to_fit(run: Run, result: Result) -> int | None:
    assert run.stop_at is not None
    return result.best.steps if result.best.train.error <= run.stop_at else None


def study(base: Run, options: MemorizeParams, data: DevData, execute: Execute) -> Finding:
    plain = make_memorization_run(base, options, data)
    runs = {
        "true labels": plain.but({"label": "true labels"}),
        "random labels": plain.but({"label": "random labels", "noise.labels": 1}),
    }
    results = dict(zip(runs, execute(list(runs.values())), strict=True))
    steps = {name: get_steps_to_fit(runs[name], result) for name, result in results.items()}

    def outcome(name: str) -> str:
        best = results[name].best
        train, val = (data.schema.task.format_error(at.error) for at in (best.train, best.val))
        fitted = f"fitted in {steps[name]:,} steps" if steps[name] else NOT_FITTED
        if steps[name] and plain.is_solved:
            fitted = "fitted by the solved head"
        return f"{name.capitalize()}: {fitted} (training {train}, validation {val})."

    rows = len(plain.rows(data)[0])
    summary = " ".join(map(outcome, runs))
    meaning = (
        f"It can memorize {rows:,} rows, so a low training error alone proves nothing. {CAVEAT}"
        if steps["random labels"]
        else f"A larger model or memorize.max_epochs may yet memorize these {rows:,} rows."
    )
    columns = ["labels", "training error", "validation error", "steps to fit"]
    table: list[list[Cell]] = [
        [labels, result.best.train.error, result.best.val.error, steps[labels] or NOT_FITTED]
        for labels, result in results.items()
    ]
    metrics = {
        labels.replace(" ", "_"): {
            "train_error": result.best.train.error,
            "val_error": result.best.val.error,
            "steps_to_fit": steps[labels],
        }
        for labels, result in results.items()
    }
    return Finding(
        title="Memorization",
        verdict=f"{summary} {meaning} Unlike the saved model, both are unregularized.",
        numbers={"metrics": metrics, "summary": summary},
        figures=[_plot_bars(results, data) if plain.is_solved else _plot_curves(results, data)],
        tables=[error_table(data, "The two runs", columns, table)],
    )


def _plot_curves(results: dict[str, Result], data: DevData) -> Plot:
    series = []
    for labels, result in results.items():
        x = [float(at.steps) for at in result.history]
        train, val = zip(*((at.train.error, at.val.error) for at in result.history), strict=True)
        series.append(Series(label=f"{labels}, training", x=x, y=list(train)))
        series.append(Series(label=f"{labels}, validation", x=x, y=list(val), style="dashed"))
    caption = "One model, without early stopping, augmentation, dropout or weight decay."
    return error_plot(
        data, "curves", "True labels and random labels", "steps", series, caption=caption
    )


def _plot_bars(results: dict[str, Result], data: DevData) -> Plot:
    series = [
        Series(
            label=label,
            x=list(results),
            y=[getattr(r.best, split).error for r in results.values()],
            style="bars",
        )
        for label, split in (("training", "train"), ("validation", "val"))
    ]
    caption = "The head is solved on frozen features, with almost no penalty."
    return error_plot(
        data, "curves", "True labels and random labels", "labels", series, caption=caption
    )
