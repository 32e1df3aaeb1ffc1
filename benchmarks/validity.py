"""Check every interval, test and verdict against known truth: python -m benchmarks.validity

An interval is wrong when it is given and excludes the truth. The command exits with 1 if any
check is wrong more often than its limit allows, beyond the noise of the simulation. The scenario
KNOWN_LIMIT is shown as failed, and does not count.
"""

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import click
import numpy as np
from scipy.special import ndtr
from scipy.stats import binom

from heldout import theory
from heldout.metrics.estimates import Estimate
from heldout.metrics.paired import compare_errors
from heldout.metrics.scores import Predictions, compute_scores, estimate_error
from heldout.metrics.tasks import Classification, Regression, Task
from heldout.metrics.verdict import decide_answer, detect_gap

Rng = np.random.Generator
Sampler = Callable[[Rng, int], Predictions]
"""Draws predictions for so many groups."""
Outcomes = dict[str, list[tuple[bool, float | None]]]
"""For each check and trial: whether it was wrong, and the interval's width or None if declined."""

INTERVAL_LIMIT, TEST_LIMIT = 0.07, 0.05
KNOWN_LIMIT = "regression, 100 groups, 1% outliers"
"""A quarter of these samples show no outlier, so nothing tells them from Gaussian errors."""
_TRUTH_ROWS = 400_000


def draw_groups(rng: Rng, count: int, size: float, spread: float = 0.5) -> np.ndarray:
    if size == 1:
        return np.arange(count)
    sizes = np.maximum(1, np.round(size * rng.lognormal(-(spread**2) / 2, spread, count)))
    return np.repeat(np.arange(count), sizes.astype(int))


def draw_classes(
    rng, count, priors=(0.5, 0.5), margin=2.0, size=1, correlation=0.0, broken=0.0, spread=0.5
):
    """Gaussian logits. A fraction `broken` of the groups is wholly wrong."""
    groups = draw_groups(rng, count, size, spread)
    labels = rng.choice(len(priors), count, p=priors)[groups]
    shared, own = rng.normal(size=(count, len(priors))), rng.normal(size=(len(groups), len(priors)))
    logits = math.sqrt(correlation) * shared[groups] + math.sqrt(1 - correlation) * own
    logits[np.arange(len(groups)), labels] += np.where(rng.random(count) < broken, -9, margin)[
        groups
    ]
    return Predictions(logits, labels[:, None] * 1.0, groups)


def draw_values(rng, count, noise="gaussian", scale=0.5, size=1, correlation=0.0):
    groups = draw_groups(rng, count, size)
    normal = math.sqrt(correlation) * rng.normal(size=count)[groups]
    normal += math.sqrt(1 - correlation) * rng.normal(size=len(groups))
    residuals = {
        "gaussian": lambda: normal,
        "laplace": lambda: rng.laplace(size=len(groups)) / math.sqrt(2),
        "student 5": lambda: rng.standard_t(5, len(groups)) * math.sqrt(0.6),
        "log-normal 1": lambda: np.exp(normal) / math.e,
        "log-normal 1.5": lambda: np.exp(1.5 * normal - 2.25),
        "5% outliers": lambda: (
            normal * np.where(rng.random(len(groups)) < 0.05, 5, 1) / math.sqrt(2.2)
        ),
        "1% outliers": lambda: (
            normal * np.where(rng.random(len(groups)) < 0.01, 10, 1) / math.sqrt(1.99)
        ),
    }[noise]()
    targets = rng.normal(size=count)[groups]
    return Predictions((targets + scale * residuals)[:, None], targets[:, None], groups)


@dataclass(frozen=True)
class Scenario:
    name: str
    group_count: int
    draw: Sampler
    task: Task


def make_classes(name: str, count: int, **options) -> Scenario:
    classes = tuple(map(str, range(len(options.get("priors", "ab")))))
    return Scenario(name, count, partial(draw_classes, **options), Classification(classes))


def make_values(count: int, **options) -> Scenario:
    name = ", ".join(f"{key} {value}" for key, value in options.items()).removeprefix("noise ")
    return Scenario(
        f"regression, {count} groups, {name}",
        count,
        partial(draw_values, **options),
        Regression(("y",)),
    )


SCENARIOS = [
    make_classes("20 rows", 20),
    make_classes("1,000 rows, 1% error", 1000, margin=3.3),
    make_classes("300 rows, a class of 3%", 300, priors=(0.97, 0.03)),
    make_classes("200 rows, 20 classes", 200, priors=(0.05,) * 20, margin=3),
    make_classes("100 rows, no skill", 100, margin=0),
    make_classes("400 rows, at the verdict's limit", 400, margin=0.358),
    make_classes("50 groups of 20, concentrated errors", 50, size=20, margin=3.3, broken=0.02),
    make_classes("100 groups of 50, rare broken groups", 100, size=50, margin=5, broken=0.01),
    make_classes("5 groups of 20, concentrated errors", 5, size=20, broken=0.2),
    make_classes("15 groups of 20, correlation 0.8", 15, size=20, margin=1, correlation=0.8),
    make_classes("60 very unequal groups", 60, size=10, correlation=0.5, broken=0.03, spread=1.1),
    make_classes("100 groups of 20, independent rows", 100, size=20, margin=2.3),
    make_classes(
        "80 groups of 5, 4 unequal classes",
        80,
        priors=(0.6, 0.2, 0.1, 0.1),
        size=5,
        correlation=0.6,
    ),
    *(make_values(count, noise="gaussian") for count in (15, 100)),
    make_values(300, noise="gaussian", scale=0.8),
    *(make_values(count, noise="gaussian", size=10, correlation=0.8) for count in (15, 60)),
    make_values(60, noise="log-normal 1", size=10, correlation=0.5),
    *(
        make_values(count, noise=noise)
        for noise in (
            "laplace",
            "student 5",
            "log-normal 1",
            "log-normal 1.5",
            "5% outliers",
            "1% outliers",
        )
        for count in (100, 500)
    ),
    make_values(300, noise="log-normal 1", scale=0.8),
]


def list_estimates(scenario: Scenario, test: Predictions, val: Predictions | None):
    task = scenario.task
    baseline = np.zeros(len(task.columns))
    scores = compute_scores(test.outputs, test.targets, test.groups, task, baseline, reference=val)
    estimates = {"error": scores.error, **scores.estimates}
    if task.is_categorical:
        last = scores.by_column.get(task.columns[-1], {})
        estimates |= {f"class {name}": estimate for name, estimate in last.items()}
    return scores, estimates


def simulate_scenario(scenario: Scenario, trials: int, rng: Rng) -> Outcomes:
    task, outcomes = scenario.task, defaultdict(list)
    population = scenario.draw(
        rng, _TRUTH_ROWS // max(1, len(scenario.draw(rng, 50).groups) // 200)
    )
    true_scores, truths = list_estimates(scenario, population, None)
    [true_risk] = (risk.value for risk in true_scores.relative_risks.values())

    def record(name: str, estimate: Estimate, truth: float) -> None:
        if estimate.low is None:
            outcomes[name].append((False, None))
        else:
            outcomes[name].append(
                (not estimate.low <= truth <= estimate.high, estimate.high - estimate.low)
            )

    for _ in range(trials):
        test, val = (scenario.draw(rng, scenario.group_count) for _ in range(2))
        scores, estimates = list_estimates(scenario, test, val)
        for name, estimate in estimates.items():
            record(name, estimate, truths[name].value)
        answer = decide_answer(scores)
        outcomes["verdict"].append(
            (
                answer == ("no" if true_risk < 0.8 else "yes"),
                None if answer == "inconclusive" else 0,
            )
        )
        errors, val_errors = (
            task.compute_example_errors(p.outputs, p.targets) for p in (test, val)
        )
        if scores.error.low is not None:
            outcomes["gap test"].append(
                (detect_gap(scores.error, estimate_error(val_errors, val.groups, task)), 0)
            )
        # The rival is an independent, equally good model.
        other = task.compute_example_errors(*_draw_rival(scenario, test, rng))
        record("paired difference", compare_errors(errors, other, test.groups, task), 0)
    return outcomes


def _draw_rival(scenario: Scenario, test: Predictions, rng: Rng) -> tuple[np.ndarray, np.ndarray]:
    """Return independent predictions of an equally good model, with the groups of `test`."""
    pool = scenario.draw(rng, scenario.group_count)
    starts, sizes = np.unique(pool.groups, return_index=True, return_counts=True)[1:]
    offsets = np.arange(len(test.groups)) - np.searchsorted(test.groups, test.groups)
    rows = starts[test.groups] + offsets % sizes[test.groups]
    return pool.outputs[rows], pool.targets[rows]


def simulate_procedures(trials: int, rng: Rng) -> Iterator[tuple[str, Outcomes]]:
    """Selection among test evaluations, advice from studies, and the drift gate."""
    from heldout.project.drift import compare_seeds
    from heldout.studies.trials import MIN_SEEDS

    best = [rng.binomial(200, 0.1, 10).min() for _ in range(trials)]
    limits = [theory.binomial_interval(errors, 200, 0.05 / 10) for errors in best]
    yield "best of 10 evaluations", {"error": [(not a <= 0.1 <= b, b - a) for a, b in limits]}

    for seeds, candidates in (2, 1), (MIN_SEEDS, 20):
        advised = []
        for _ in range(trials):
            difficulty, skill = (
                rng.normal(size=300),
                rng.normal(0, 0.15, (candidates + 1, seeds, 1)),
            )
            losses = (
                rng.random((candidates + 1, seeds, 300)) < ndtr(difficulty - 1.5 + skill)
            ) * 1.0
            differences = (
                theory.compare(x, losses[0], np.arange(300), 0.05 / candidates) for x in losses[1:]
            )
            advised.append((any(d.clear and d.mean < 0 for d in differences), 0))
        yield f"{candidates} equal settings, {seeds} seeds", {"advice test": advised}

    for name, factor in ("honest reruns", 1), ("a doubled error", 2):
        checks = (
            compare_seeds(
                "val.error",
                rng.normal(0.01, 0.0012, 5).tolist(),
                (factor * rng.normal(0.01, 0.0012, 3)).tolist(),
            )
            for _ in range(trials)
        )
        yield name, {"drift test": [(check.drifted != (factor > 1), 0) for check in checks]}


def run_checks(
    trials: int, scenarios=SCENARIOS
) -> Iterator[tuple[str, str, float, float, float, bool]]:
    """Yield the scenario, check, wrong fraction, declined fraction, median width and result."""
    simulations = (
        (s.name, simulate_scenario(s, trials, np.random.default_rng(index)))
        for index, s in enumerate(scenarios)
    )
    for source in simulations, simulate_procedures(trials, np.random.default_rng(0)):
        for name, checks in source:
            for check, outcomes in checks.items():
                wrong = sum(is_wrong for is_wrong, _ in outcomes)
                widths = [width for _, width in outcomes if width is not None]
                limit = TEST_LIMIT if check.endswith(("test", "verdict")) else INTERVAL_LIMIT
                passed = binom.sf(wrong - 1, len(outcomes), limit) > 0.01
                width = float(np.median(widths)) if widths else math.nan
                yield (
                    name,
                    check,
                    wrong / len(outcomes),
                    1 - len(widths) / len(outcomes),
                    width,
                    passed,
                )


@click.command(help=__doc__)
@click.option("--trials", default=1000, show_default=True)
def main(trials: int) -> None:
    click.echo(
        "| Scenario | Check | Wrong | Declined | Median width | |\n|---|---|---|---|---|---|"
    )
    failures = 0
    for name, check, wrong, declined, width, passed in run_checks(trials):
        shown = f"{width:.3g}" if width > 0 else ""
        click.echo(
            f"| {name} | {check} | {wrong:.1%} | {declined:.0%} | {shown} | "
            f"{'' if passed else 'FAILED'} |"
        )
        failures += not passed and name != KNOWN_LIMIT
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
