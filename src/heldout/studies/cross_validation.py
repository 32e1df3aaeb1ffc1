"""How sure is the validation figure, and which setting is best?"""

import json
import shlex
from itertools import product
from typing import Any

import numpy as np

from heldout.config.base import Count, Settings, param
from heldout.core.errors import UserError
from heldout.core.findings import Cell, Finding
from heldout.core.rng import make_rng
from heldout.data.dataset import DevData, Rows
from heldout.data.split.folds import make_folds
from heldout.metrics.scores import estimate_error
from heldout.metrics.tasks import sum_by_group
from heldout.studies.tools.variations import Execute, require_rows, with_seeds, with_stopping_rows
from heldout.studies.trials import Trial, best_against, error_plot, error_table, make_seed_series
from heldout.training.result import Result
from heldout.training.run import Run

_RESAMPLES = 500
_CURRENT = "your settings"


class Options(Settings):
    folds: int = param(5, "of the training and validation rows together", ge=2)
    grid: dict[str, tuple[Any, ...]] = param({}, "values to try, such as train.lr: [0.001, 0.01]")
    seeds: Count = param(3, "runs of each fold")


def _expand_grid(base: Run, options: Options) -> dict[str, Run]:
    """Return the base run and each grid point, keyed by its arguments to `dvc exp run`."""
    settings = {_CURRENT: base}
    for name in options.grid:
        if name.partition(".")[0] not in ("model", "train", "augment"):
            raise UserError(
                f"studies.cross_validation.grid: {name} is not under model, train or augment."
            )
    for values in product(*options.grid.values()):
        changes = dict(zip(options.grid, values, strict=True))
        try:
            run = base.but(changes)
            run.model.check_unused_options()
        except UserError as error:
            raise UserError(f"studies.cross_validation.grid: {error}") from None
        if run not in settings.values():
            texts = {name: json.dumps(value).strip('"') for name, value in changes.items()}
            settings[
                " ".join(f"-S {shlex.quote(f'{name}={text}')}" for name, text in texts.items())
            ] = run
    return settings


def _make_fold_run(run: Run, data: DevData) -> Run:
    return run if run.is_solved or run.train.patience is None else with_stopping_rows(run, data)


def _join_folds(results: list[Result], folds: list[tuple[Rows, Rows]], data: DevData) -> Trial:
    """Join the folds' predictions, so that each seed has one for every row."""
    seeds, rows = len(results) // len(folds), np.concatenate([held_out for _, held_out in folds])
    outputs = [
        np.vstack([result.val_outputs for result in results[seed::seeds]]) for seed in range(seeds)
    ]
    return Trial.of_outputs(outputs, data, rows)


def estimate_selection_bias(by_setting: list[Trial], seed: int) -> float:
    """Estimate how much selecting the best trial lowers its score (Tsamardinos et al. 2018).

    Each resample of groups selects a trial, which is scored on the groups outside the resample.
    """
    if len(by_setting) == 1:
        return 0.0
    grouped = [sum_by_group(trial.row_errors.mean(axis=0), trial.groups) for trial in by_setting]
    sums, sizes = np.array([errors for errors, _ in grouped]), grouped[0][1]
    random, fair = make_rng(seed, "flattery"), []
    for _ in range(_RESAMPLES):
        drawn = np.bincount(random.integers(len(sizes), size=len(sizes)), minlength=len(sizes))
        if (left_out := drawn == 0).any():
            mean = sums[(sums @ drawn).argmin(), left_out].sum() / sizes[left_out].sum()
            fair.append(by_setting[0].task.to_error(mean))
    return max(0.0, float(np.mean(fair)) - min(trial.val for trial in by_setting))


def study(base: Run, options: Options, data: DevData, execute: Execute) -> Finding:
    settings = _expand_grid(base, options)
    require_rows(data, 2 * options.folds)
    folds = make_folds(data, options.folds, base.seed)
    runs = [
        run
        for name, setting in settings.items()
        for number, rows in enumerate(folds, start=1)
        for run in with_seeds(
            _make_fold_run(setting.but({"label": f"{name}, fold {number}"}).on(*rows), data),
            options.seeds,
        )
    ]
    outcomes, each = execute.attempt(runs), len(folds) * options.seeds
    finished = {
        name: [
            outcome
            for outcome in outcomes[at * each : (at + 1) * each]
            if isinstance(outcome, Result)
        ]
        for at, name in enumerate(settings)
    }
    if len(finished[_CURRENT]) < each:
        execute(runs[:each])  # raises the reason
    failed = [name for name, results in finished.items() if len(results) < each]
    by_setting = {
        name: _join_folds(finished[name], folds, data) for name in settings if name not in failed
    }

    show = data.schema.task.format_error
    current = by_setting[_CURRENT]
    error = estimate_error(current.row_errors.mean(axis=0), current.groups, current.task)
    verdict = (
        f"Over {options.folds} folds, your settings have a validation error of "
        f"{current.format_error()} "
        f"({error.format_interval(show)})."
    )
    winner = min(by_setting, key=lambda name: by_setting[name].val)
    lines = {
        name: "dvc exp run train" + ("" if name == _CURRENT else f" {name}") for name in by_setting
    }
    advice = best_against(
        current, {lines[name]: by_setting[name] for name in by_setting if name != _CURRENT}
    )
    selection_bias = estimate_selection_bias(list(by_setting.values()), base.seed)
    if len(by_setting) > 1:
        clear = by_setting[winner].outperforms(current, len(by_setting) - 1)
        standing = "clearly better than yours" if clear else "not clearly better than yours"
        best = (
            "Yours score best"
            if winner == _CURRENT
            else f"The best scores {by_setting[winner].format_error()}, {standing}: {lines[winner]}"
        )
        verdict += f" {best}. Picking the best of {len(by_setting)} biases its score by about "
        verdict += f"{show(selection_bias)}."
    if failed:
        verdict += f" These failed or diverged: {'; '.join(failed)}."

    by_fold = {name: [result.best.val.error for result in finished[name]] for name in by_setting}
    rows: list[list[Cell]] = [
        [name, by_setting[name].val, min(errors), max(errors)] for name, errors in by_fold.items()
    ]
    columns = ["setting", "validation error", "best fold's error", "worst fold's error"]
    bars = make_seed_series("folds", list(by_fold), list(by_fold.values()), "bars")
    caption = (
        "Bars span the folds and seeds. Early stopping uses a part of each fold's training rows."
    )
    return Finding(
        title="Cross-validation",
        verdict=verdict,
        numbers={
            "error": current.val,
            "low": error.low,
            "high": error.high,
            "winner": lines[winner],
            "flattery": selection_bias,
        },
        advice=advice,
        figures=[
            error_plot(
                data, "folds", "Validation error by setting", "setting", [bars], caption=caption
            )
        ],
        tables=[error_table(data, "By setting", columns, rows)],
    )
