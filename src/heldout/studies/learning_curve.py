"""Would more data help?"""

from math import prod

import numpy as np

from heldout.config.base import Count, Settings, param
from heldout.config.model import ModelParams, TrainingConfig
from heldout.core.findings import Advice, Cell, Finding, Series
from heldout.core.rng import make_rng
from heldout.data.dataset import DevData
from heldout.data.split.folds import select_nested_rows
from heldout.metrics.tasks import Values
from heldout.studies.tools.variations import Execute, require_rows, with_seeds
from heldout.studies.trials import Trial, error_plot, error_table, risk_series, run_trial_plan
from heldout.training.run import Run

_FACTORS = (2, 4)
_FITTED_POINTS = 3
_RESAMPLES = 1000
_FLATTENING = (0.5, 1.1)
"""The slope ahead, as a fraction of the slope so far. Real curves flatten towards a floor."""


class Options(Settings):
    points: int = param(
        5, "sizes of the training set, each half the next; a forecast needs 4", ge=3, le=12
    )
    seeds: Count = param(3, "runs of each size, each on other rows")


def _make_linear_run(base: Run, data: DevData) -> Run:
    rate = min(0.01, 1 / prod(data.schema.shape))
    config = TrainingConfig(
        lr=rate, batch_size=base.train.batch_size, max_epochs=min(base.train.max_epochs, 20)
    )
    return Run(seed=base.seed, model=ModelParams(name="linear"), train=config)


def forecast_error(sizes: list[float], curve: list[Trial], seed: int) -> Values:
    """The median and 95% interval of the error at each of `_FACTORS` times the data.

    A power law goes through the largest sizes. It is refitted on resampled groups and seeds, and
    carried on with a slope that may flatten.
    """
    random, curve = make_rng(seed, "forecast"), curve[-_FITTED_POINTS:]
    group = np.unique(curve[0].groups, return_inverse=True)[1]
    sums = np.array(
        [[np.bincount(group, errors) for errors in trial.row_errors] for trial in curve]
    )
    points, seeds, groups = sums.shape
    power = 1 / curve[0].task.error_exponent
    # Half a mistake keeps the logarithm finite when there is none.
    least = 0.5 / len(group) if power == 1 else np.finfo(float).tiny
    log_sizes = np.log(sizes[-_FITTED_POINTS:]) - np.log(sizes[-1])
    draws = []
    for _ in range(_RESAMPLES):
        weights = np.bincount(random.integers(groups, size=groups), minlength=groups)
        errors = sums @ weights / weights[group].sum()
        chosen = np.take_along_axis(errors, random.integers(seeds, size=(points, seeds)), axis=1)
        slope, level = np.polyfit(
            log_sizes, power * np.log(np.maximum(chosen.mean(axis=1), least)), 1
        )
        ahead = min(slope, 0) * random.uniform(*_FLATTENING)
        draws.append(np.exp(level + ahead * np.log(_FACTORS)))
    return np.asarray(np.quantile(draws, [0.5, 0.025, 0.975], axis=0).T)


def passes_backtest(sizes: list[float], curve: list[Trial], seed: int) -> bool:
    """Return whether the same forecast, from the smaller sizes alone, covers the largest ones."""
    if (held_back := min(len(_FACTORS), len(curve) - _FITTED_POINTS)) < 1:
        return False
    forecast = forecast_error(sizes[:-held_back], curve[:-held_back], seed)
    return all(
        low <= trial.val <= high
        for (_, low, high), trial in zip(forecast, curve[-held_back:], strict=False)
    )


def _plan_size(model: Run, size: int, seeds: int, data: DevData) -> list[Run]:
    """Return runs on `size` rows that take as many steps as a run on all rows."""
    runs, total = with_seeds(model, seeds), len(data.train_rows)
    if size == total:  # the base run itself, which other studies share
        return runs
    subsets = [select_nested_rows(data, size, model.seed + offset) for offset in range(seeds)]
    # Repeating the rows keeps the schedule, the patience and the number of evaluations too.
    return [
        run.on(rows if run.is_solved else np.resize(rows, total))
        for run, rows in zip(runs, subsets, strict=True)
    ]


def _describe_trend(sizes: list[float], curve: list[Trial]) -> str:
    first, last = curve[-_FITTED_POINTS], curve[-1]
    trend = (
        f"going from {sizes[-_FITTED_POINTS]:,.0f} rows to {sizes[-1]:,.0f} took validation "
        f"{last.task.error_name} from {first.format_error()} to {last.format_error()}"
    )
    if last.outperforms(first):
        return f"More data should help: {trend}."
    return f"It is not clear that more data helps: {trend}, which is no significant gain."


def study(base: Run, options: Options, data: DevData, execute: Execute) -> Finding:
    require_rows(data, 32)
    total, show = len(data.train_rows), data.schema.task.format_error
    requested = sorted({max(total >> halvings, 8) for halvings in range(options.points)})
    models = {"your model": base}
    if not base.is_solved:  # a solved head is the simple model itself
        models["linear model"] = _make_linear_run(base, data)
    plan = {
        (name, size): _plan_size(
            model.but({"label": f"{name}, {size} rows"}), size, options.seeds, data
        )
        for name, model in models.items()
        for size in requested
    }
    outcomes = run_trial_plan(plan, data, execute)
    sizes = [
        float(np.mean([len(set(run.rows(data)[0])) for run in plan["your model", size]]))
        for size in requested
    ]
    curves = {name: [outcomes[name, size] for size in requested] for name in models}
    series = [line for name in curves for line in risk_series(sizes, curves[name], f"{name},")]
    own, numbers, advice = curves["your model"], {}, None
    verdict = _describe_trend(sizes, own)
    if passes_backtest(sizes, own, base.seed):
        errors, low, high = forecast_error(sizes, own, base.seed).T.tolist()
        future = [float(total * factor) for factor in _FACTORS]
        series.append(
            Series(label="forecast", x=future, y=errors, low=low, high=high, style="points")
        )
        numbers = {
            f"{factor}x": {"error": errors[i], "low": low[i], "high": high[i]}
            for i, factor in enumerate(_FACTORS)
        }
        twice, fourfold = (
            "{} ({} to {})".format(*map(show, at.values())) for at in numbers.values()
        )
        verdict += f" The forecast is {twice} at twice the data, and {fourfold} at four times."
        if high[0] < own[-1].val and own[-1].outperforms(own[-_FITTED_POINTS]):
            advice = Advice(
                action="Collect twice the data (a forecast).", gain=own[-1].val - errors[0]
            )
    elif len(own) > _FITTED_POINTS:
        verdict += " There is no forecast, because the smaller sizes failed to predict the larger."
    else:
        verdict += (
            f" For a forecast, set studies.learning_curve.points to {_FITTED_POINTS + 1} or more."
        )
    rows: list[list[Cell]] = [
        [name, round(size), trial.train, trial.val]
        for name, curve in curves.items()
        for size, trial in zip(sizes, curve, strict=True)
    ]
    title = "Error against the amount of data"
    return Finding(
        title="Learning curve",
        verdict=verdict,
        numbers={"val_error": own[-1].val, "forecast": numbers},
        advice=advice,
        figures=[error_plot(data, "curve", title, "training rows", series, log_x=True)],
        tables=[
            error_table(
                data, "By size", ["model", "rows", "training error", "validation error"], rows
            )
        ],
    )
