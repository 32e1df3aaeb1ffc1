"""Deciding whether a rerun has drifted from the committed results, and naming the cause."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from heldout.core import paths
from heldout.core.errors import UserError
from heldout.project.rerun import Outcome

GATED = ("val.error", "val.loss", "true_labels.val_error", "random_labels.val_error")
_FALSE_ALARM_RATE = 0.01
_MIN_RELATIVE_DEVIATION = 0.02
"""Of a metric's size. Five seeds can agree by luck, above all on a count of errors."""


@dataclass(frozen=True)
class Check:
    metric: str
    committed: Any
    rerun: Any
    tolerance: float
    direction: int = 0
    """The sign of the changes that count as drift; 0 is both."""

    @property
    def drifted(self) -> bool:
        numbers = all(
            isinstance(value, int | float) and math.isfinite(value)
            for value in (self.committed, self.rerun)
        )
        change = self.rerun - self.committed if numbers else math.nan
        return not (self.direction * change if self.direction else abs(change)) <= self.tolerance


def compute_tolerances(outcomes: Sequence[Outcome]) -> dict[str, float]:
    """Return how far two runs may differ in each metric, from the spread over seeds."""
    from scipy.special import stdtrit

    quantile = float(stdtrit(len(outcomes) - 1, 1 - _FALSE_ALARM_RATE / len(GATED) / 2))
    tolerances = {}
    for metric in GATED:
        values = [outcome.metrics[metric] for outcome in outcomes]
        spread = statistics.stdev(values) or _MIN_RELATIVE_DEVIATION * statistics.mean(values)
        tolerances[metric] = quantile * math.sqrt(2) * spread
    return tolerances


def compare_seeds(metric: str, calibrated: Sequence[float], reruns: Sequence[float]) -> Check:
    """Test whether the reruns are worse than the calibration seeds, by a one-sided t-test."""
    from scipy.special import stdtrit

    samples = (calibrated, reruns)
    before, after = map(statistics.fmean, samples)
    degrees = len(calibrated) + len(reruns) - 2
    pooled = sum((len(values) - 1) * statistics.variance(values) for values in samples) / degrees
    deviation = max(math.sqrt(pooled), _MIN_RELATIVE_DEVIATION * before)
    quantile = float(stdtrit(degrees, 1 - _FALSE_ALARM_RATE / len(GATED)))
    tolerance = quantile * deviation * math.sqrt(1 / len(calibrated) + 1 / len(reruns))
    # On random labels an error below chance is the fault: it means a leak.
    direction = -1 if metric.startswith("random_labels") else 1
    return Check(f"{metric}, mean of seeds", before, after, tolerance, direction)


def compare_outcomes(
    committed: Outcome, rerun: Outcome, allowed: dict[str, float] | None
) -> list[Check]:
    """With the same numerics every figure must be equal; otherwise validation figures be near."""
    same_numerics = committed.numerics == rerun.numerics
    if not same_numerics and allowed is None:
        raise UserError(
            f"The numerics differ ({'; '.join(list_causes(committed, rerun))}), and no tolerance "
            "for "
            f"these params is committed. Run heldout verify --calibrate; commit {paths.TOLERANCE}."
        )
    checks = []
    for metric in dict.fromkeys([*GATED, *committed.metrics, *rerun.metrics]):
        before, after = (outcome.metrics.get(metric, "missing") for outcome in (committed, rerun))
        if None in (before, after) and metric.endswith("steps_to_fit"):
            continue  # not fitting within the budget is a result, and shows in the errors
        tolerance = 0 if same_numerics else (allowed or {}).get(metric, math.inf)
        checks.append(Check(metric, before, after, tolerance))
    return checks


def weights_differ(committed: Outcome, rerun: Outcome) -> bool:
    """Return whether the weights differ although the numerics are the same."""
    before, after = (o.outputs.get("models/model.safetensors") for o in (committed, rerun))
    return committed.numerics == rerun.numerics and before != after


def list_causes(committed: Outcome, rerun: Outcome) -> list[str]:
    """Return the inputs that differ between two outcomes, each as `kind: detail`."""

    def changed(before: dict[str, Any], after: dict[str, Any]) -> dict[str, str]:
        names = sorted(name for name in before | after if before.get(name) != after.get(name))
        return {name: f"{name} {before.get(name)} -> {after.get(name)}" for name in names}

    numerics = changed(committed.numerics, rerun.numerics)
    machine = [
        numerics.pop(name) for name in ("hardware", "precision", "threads") if name in numerics
    ]
    dev, data = f"{paths.DEV.as_posix()}/description.json", []
    if committed.outputs.get(dev) != rerun.outputs.get(dev):
        moved = committed.source != rerun.source
        data = ["the files in data.path differ" if moved else "the packed rows differ"]
    kinds = {
        "data": data,
        "code": list(changed(committed.code, rerun.code)),
        "params": list(changed(committed.params, rerun.params).values()),
        "libraries": list(numerics.values()),
        "hardware": machine,
    }
    return [f"{kind}: {', '.join(details)}" for kind, details in kinds.items() if details]
