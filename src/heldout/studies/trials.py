"""Training a setting under several seeds, comparing settings, and plotting them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from heldout.core.findings import Advice, Cell, Plot, Series, Table
from heldout.data.dataset import DevData, Rows
from heldout.metrics.tasks import Task, Values
from heldout.studies.tools.variations import Execute, with_seeds
from heldout.theory.comparison import compare
from heldout.training.result import Result
from heldout.training.run import Run

MIN_SEEDS = 3
"""Two seeds estimate their own variance too poorly to select among several settings."""


@dataclass(frozen=True)
class Trial:
    """One setting, under one or more seeds."""

    results: list[Result]
    row_errors: Values
    """Seeds x validation rows."""
    groups: Rows
    task: Task

    @classmethod
    def of(cls, results: list[Result], data: DevData, rows: Rows | None = None) -> "Trial":
        outputs = [result.val_outputs for result in results]
        scored = cls.of_outputs(outputs, data, data.val_rows if rows is None else rows)
        return replace(scored, results=results)

    @classmethod
    def of_outputs(cls, outputs: list[Values], data: DevData, rows: Rows) -> "Trial":
        """Score each seed's `outputs` on `rows`, for predictions that no single run made."""
        errors = np.array(
            [data.schema.task.compute_example_errors(seed, data.targets[rows]) for seed in outputs]
        )
        known = ~np.isnan(errors[0])
        return cls([], errors[:, known], data.groups[rows][known], data.schema.task)

    @property
    def val_errors(self) -> list[float]:
        return [self.task.to_error(mean) for mean in self.row_errors.mean(axis=1)]

    @property
    def val(self) -> float:
        return float(np.mean(self.val_errors))

    @property
    def train(self) -> float:
        return float(np.mean([result.best.train.error for result in self.results]))

    def outperforms(self, other: "Trial", comparisons: int = 1) -> bool:
        """Return whether the error is significantly lower, corrected for `comparisons` tests."""
        if comparisons > 1 and len(self.row_errors) < MIN_SEEDS:
            return False
        difference = compare(self.row_errors, other.row_errors, self.groups, 0.05 / comparisons)
        return difference.clear and difference.mean < 0

    def format_error(self) -> str:
        return self.task.format_error(self.val)


def trials[Key: Hashable](
    settings: Mapping[Key, Run], seeds: int, data: DevData, execute: Execute
) -> dict[Key, Trial]:
    """Train each of `settings` under `seeds` seeds, and return a Trial under the same key."""
    return run_trial_plan(
        {key: with_seeds(run, seeds) for key, run in settings.items()}, data, execute
    )


def run_trial_plan[Key: Hashable](
    plan: Mapping[Key, Sequence[Run]], data: DevData, execute: Execute
) -> dict[Key, Trial]:
    results = iter(execute([run for runs in plan.values() for run in runs], data))
    return {
        key: Trial.of([next(results) for _ in runs], data, runs[0].rows(data)[1])
        for key, runs in plan.items()
    }


def best_against(
    current: Trial, candidates: Mapping[str, Trial], contests: int = 1
) -> Advice | None:
    """Return advice for the best candidate that is significantly better than `current`.

    The keys of `candidates` are the actions to advise. `contests` is the number of such choices
    in one verdict, for the Bonferroni correction.
    """
    comparisons = contests * len(candidates)
    clear = {action: t for action, t in candidates.items() if t.outperforms(current, comparisons)}
    if not clear:
        return None
    action = min(clear, key=lambda action: clear[action].val)
    return Advice(action=action, gain=current.val - clear[action].val)


def make_seed_series(
    label: str, x: Sequence[Any], samples: Sequence[Sequence[float]], style: str = "line"
) -> Series:
    """Return a series of means over seeds, with bars from the minimum to the maximum."""
    bars = any(len(values) > 1 for values in samples)
    return Series.model_validate(
        {
            "label": label,
            "x": list(x),
            "y": [float(np.mean(values)) for values in samples],
            "low": [min(values) for values in samples] if bars else None,
            "high": [max(values) for values in samples] if bars else None,
            "style": style,
        }
    )


def risk_series(x: Sequence[Any], outcomes: Sequence[Trial], name: str = "") -> list[Series]:
    """Return the validation and training error of each trial, as two series over `x`."""
    train = [[result.best.train.error for result in trial.results] for trial in outcomes]
    return [
        make_seed_series(f"{name} validation".strip(), x, [trial.val_errors for trial in outcomes]),
        make_seed_series(f"{name} training".strip(), x, train, "dashed"),
    ]


def error_plot(
    data: DevData, name: str, title: str, x_label: str, series: list[Series], **more: Any
) -> Plot:
    """Return a Plot of `series` whose y axis is the task's error. `more` sets other fields."""
    y_label, percent = data.schema.task.error_name, data.schema.task.is_categorical
    return Plot(
        name=name,
        title=title,
        x_label=x_label,
        y_label=y_label,
        percent=percent,
        series=series,
        **more,
    )


def error_table(data: DevData, title: str, columns: list[str], rows: list[list[Cell]]) -> Table:
    """Return a Table that formats the columns ending in "error" as the task's error."""
    errors = [column for column in columns if column.endswith("error")]
    if data.schema.task.is_categorical:
        return Table(title=title, columns=columns, rows=rows, percent=errors)
    renamed = [c.removesuffix("error") + "RMSE" if c in errors else c for c in columns]
    return Table(title=title, columns=renamed, rows=rows)
