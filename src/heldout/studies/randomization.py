"""Figure 1 of Zhang et al. 2017: fitting randomized labels and pixels."""

import math
from collections.abc import Mapping

import numpy as np

from heldout.config.base import Count, Fraction, param
from heldout.config.params import MemorizeParams
from heldout.core.findings import Cell, Figure, Finding, Plot, Series
from heldout.data.dataset import DevData
from heldout.studies.memorize import CAVEAT, NOT_FITTED, get_steps_to_fit, make_memorization_run
from heldout.studies.tools import paper
from heldout.studies.tools.diagnosis import compute_chance_error
from heldout.studies.tools.variations import Execute, require_rows, with_seeds
from heldout.studies.trials import Trial, error_plot, error_table, make_seed_series, trials
from heldout.training.noise import randomize_targets
from heldout.training.run import Run

_PIXELS = {"shuffled": "shuffled pixels", "random": "random pixels", "gaussian": "Gaussian"}


class Options(MemorizeParams):
    max_epochs: Count = param(60, "maximum number of epochs of each run")
    corruption: tuple[Fraction, ...] = param(
        tuple(paper.FIGURE_1_P), "the chances p that a label is redrawn; 0 and 1 are always run"
    )
    models: tuple[paper.PaperModel, ...] = param((), "the paper's models, in place of your own")
    seeds: Count = param(1, "runs of each condition")


def _name_condition(fraction: float) -> str:
    return {0.0: "true labels", 1.0: "random labels"}.get(fraction, f"p = {fraction:g}")


def study(base: Run, options: Options, data: DevData, execute: Execute) -> Finding:
    require_rows(data, 20)
    fractions = sorted({0.0, 1.0, *options.corruption})
    noises: dict[str, dict[str, object]] = {
        _name_condition(p): {"noise.labels": p} for p in fractions
    }
    noises |= {name: {"noise.pixels": pixels} for pixels, name in _PIXELS.items()}
    models = paper.build_paper_runs(base, options.models, data)
    plan = {
        (model, name): make_memorization_run(run, options, data).but(
            noise | {"label": f"{model}, {name}"}
        )
        for model, run in models.items()
        for name, noise in noises.items()
    }
    outcomes = trials(plan, options.seeds, data, execute)
    steps = {
        at: [get_steps_to_fit(plan[at], result) for result in trial.results]
        for at, trial in outcomes.items()
    }
    corrupted = {
        at: _score_corrupted_labels(with_seeds(plan[at], options.seeds), trial, data)
        for at, trial in outcomes.items()
    }

    times, errors = [], []
    for model in models:
        points = [(model, _name_condition(fraction)) for fraction in fractions]
        prefix = f"{model}, " if options.models else ""
        times.append(_make_time_series(model, fractions, [steps[at] for at in points]))
        errors.append(
            make_seed_series(
                f"{prefix}clean labels", fractions, [outcomes[at].val_errors for at in points]
            )
        )
        errors.append(
            make_seed_series(
                f"{prefix}corrupted labels", fractions, [corrupted[at] for at in points], "dashed"
            )
        )
    published = [model for model in models if paper.is_cifar10(data) and model in paper.FIGURE_1B]
    for series, values in ((times, paper.FIGURE_1B), (errors, paper.FIGURE_1C)):
        series += [
            Series(
                label=f"{model}, paper", x=paper.FIGURE_1_P, y=list(values[model]), style="points"
            )
            for model in published
        ]
    note, p = paper.NOTE if published else "", "label corruption p"
    figures: list[Figure] = [_plot_losses(model, outcomes) for model in models]
    figures += [
        Plot(
            name="time_to_fit",
            title="Time to fit (Figure 1b)",
            x_label=p,
            y_label="steps, relative to true labels",
            series=times,
            caption=note,
        ),
        error_plot(data, "held_out", "Validation error (Figure 1c)", p, errors, caption=note),
    ]

    rows: list[list[Cell]] = [
        [
            *at,
            trial.train,
            trial.val,
            float(np.mean(corrupted[at])),
            _average_steps(steps[at]) or NOT_FITTED,
        ]
        for at, trial in outcomes.items()
    ]
    columns = ["model", "condition", "training error", "clean validation error"]
    columns += ["corrupted validation error", "steps to fit"]
    first = next(iter(models))
    true, random = outcomes[first, "true labels"], outcomes[first, "random labels"]
    fitted = sum(count is not None for counts in steps.values() for count in counts)
    complexity, meaning = _estimate_rademacher(
        random, len(plan[first, "true labels"].rows(data)[0]), data
    )
    return Finding(
        title="Randomization tests",
        verdict=(
            f"{fitted} of {len(plan) * options.seeds} runs fitted their training rows. Validation "
            f"error is {true.format_error()} on true labels and {random.format_error()} on random "
            "ones. "
            f"{meaning} {CAVEAT}"
        ),
        numbers={"rademacher": complexity, "fitted": fitted},
        figures=figures,
        tables=[error_table(data, "Every condition", columns, rows)],
    )


def _average_steps(steps: list[int | None]) -> float | None:
    return None if None in steps else float(np.mean(np.array(steps)))


def _make_time_series(model: str, fractions: list[float], steps: list[list[int | None]]) -> Series:
    """Leaves out each p at which a seed did not fit."""
    unit = _average_steps(steps[0])
    fitted = {
        p: np.array(counts) / unit
        for p, counts in zip(fractions, steps, strict=True)
        if unit and _average_steps(counts)
    }
    return make_seed_series(model, list(fitted), [ratios.tolist() for ratios in fitted.values()])


def _score_corrupted_labels(runs: list[Run], trial: Trial, data: DevData) -> list[float]:
    """Validation error against labels that are corrupted like the training labels."""
    return [
        data.schema.task.compute_metrics(
            result.val_outputs, randomize_targets(data, run.noise)[data.val_rows]
        ).error
        for run, result in zip(runs, trial.results, strict=True)
    ]


def _plot_losses(model: str, outcomes: Mapping[tuple[str, str], Trial]) -> Plot:
    series = []
    for name in ("true labels", "random labels", *_PIXELS.values()):
        history = outcomes[model, name].results[0].history
        steps = [float(at.steps) for at in history]
        series.append(Series(label=name, x=steps, y=[at.train.loss for at in history]))
    return Plot(
        name=f"loss_{model}",
        title=f"Training loss of the {model} (Figure 1a)",
        caption="Each run stops once it fits. The first seed is shown.",
        x_label="steps",
        y_label="training loss",
        series=series,
    )


def _estimate_rademacher(random: Trial, rows: int, data: DevData) -> tuple[float, str]:
    """How well the model agrees with noise: 0 at chance, 1 for a perfect fit.

    For two classes this is the empirical Rademacher complexity, estimated from below, since
    training may miss the best fit.
    """
    classes = len(data.schema.classes)
    unexplained = (
        random.train / (1 - 1 / classes)
        if classes
        else (random.train / compute_chance_error(data)) ** 2
    )
    complexity = max(0.0, 1 - unexplained)
    estimate = f"The empirical Rademacher complexity is about {complexity:.2f} or more"
    gap = complexity + 3 * math.sqrt(math.log(2 / 0.05) / (2 * rows))
    if classes and gap >= 1 - 1 / classes:
        return (
            complexity,
            f"{estimate}, so a bound built on it allows a gap of {gap:.2f}, and says nothing.",
        )
    return complexity, f"{estimate}; longer training may raise that, so it certifies no bound."
