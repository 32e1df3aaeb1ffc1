"""The plain answer to whether a model generalizes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from heldout.metrics.estimates import Estimate
from heldout.metrics.scores import Scores
from heldout.metrics.tasks import Task

Answer = Literal["yes", "no", "inconclusive"]

MAX_RELATIVE_RISK = 0.8
"""A model generalizes if its risk is surely below this fraction of a constant guess's."""
_MIN_GAP_RATIO = 1.25
_MAX_NAMES = 3


@dataclass(frozen=True)
class Verdict:
    generalizes: Answer
    summary: str
    """One sentence with the error, its interval, the baseline and the main caveat."""
    caveats: list[str]
    has_gap: bool
    """Whether the test error is clearly above the validation error."""


def decide_answer(scores: Scores) -> Answer:
    """Return yes if every relative risk is clearly below the limit, and no if any is above."""
    risks = scores.relative_risks.values()
    if any(risk.low is not None and risk.low > MAX_RELATIVE_RISK for risk in risks):
        return "no"
    is_low = (risk.high is not None and risk.high < MAX_RELATIVE_RISK for risk in risks)
    return "yes" if all(is_low) else "inconclusive"


def detect_gap(test: Estimate, val: Estimate) -> bool:
    """Return whether the test error exceeds the validation error beyond sampling noise."""
    if test.value <= _MIN_GAP_RATIO * val.value:
        return False
    # Without an interval, a doubled error is reported, as an observation and not a test.
    test_margin = test.value / 2 if test.low is None else test.value - test.low
    val_margin = 0 if val.high is None else val.high - val.value
    return bool((test.value - val.value) ** 2 > test_margin**2 + val_margin**2)


def make_verdict(
    scores: Scores, task: Task, val_error: Estimate, other_caveats: Sequence[str] = ()
) -> Verdict:
    """Decide the answer and phrase it. `other_caveats` are clauses, the most serious first."""
    answer, error, show = decide_answer(scores), scores.error, task.format_error
    name = task.error_name
    if not task.is_categorical and len(task.columns) > 1:
        name += f" of {next(iter(scores.by_column))}"
    details = f"{error.format_interval(show)}; a constant guess gets {show(scores.baseline_error)}"
    conclusion = {
        "yes": "the model clearly beats guessing on unseen images",
        "no": "the model is little or no better than guessing on unseen images",
        "inconclusive": "this test set cannot tell whether the model clearly beats guessing",
    }[answer]
    if has_gap := detect_gap(error, val_error):
        summary = (
            f"The {name} rises from {show(val_error.value)} on validation rows to "
            f"{show(error.value)} on the test set ({details}), and {conclusion}"
        )
    else:
        summary = f"With a test {name} of {show(error.value)} ({details}), {conclusion}"
    caveats = [*_list_caveats(scores, task, answer), *other_caveats]
    main_caveat = caveats[0] if caveats else "this holds only for images drawn like the test set"
    return Verdict(answer, f"{summary}; {main_caveat}.", caveats, has_gap)


def _list_caveats(scores: Scores, task: Task, answer: Answer) -> list[str]:
    caveats = []
    reasons = (estimate.reason for estimate in (scores.error, *scores.relative_risks.values()))
    if reason := next(filter(None, reasons), ""):
        caveats.append(reason)
    if task.is_categorical:
        rates = {name: metrics.get("sensitivity") for name, metrics in scores.by_column.items()}
        names = [
            name
            for name, rate in rates.items()
            if rate and rate.high is not None and rate.high < 0.5
        ]
        if names:
            caveats.append(
                f"it misclassifies most images of the class{'es' * (len(names) > 1)} "
                f"{_join_names(names)}"
            )
        if answer != "yes" and scores.error.value < MAX_RELATIVE_RISK * scores.baseline_error:
            balanced = scores.estimates["balanced_accuracy"]
            interval = balanced.format_interval(task.format_error)
            caveats.append(
                f"the answer weighs classes equally, and balanced accuracy is {balanced.value:.2%} "
                f"({interval})"
            )
    elif len(scores.relative_risks) > 1:
        risks = scores.relative_risks.items()
        if names := [n for n, risk in risks if risk.high is None or risk.high >= MAX_RELATIVE_RISK]:
            caveats.append(f"it does not clearly beat the training mean for {_join_names(names)}")
    return caveats


def _join_names(names: list[str]) -> str:
    rest = len(names) - _MAX_NAMES
    return ", ".join(names[:_MAX_NAMES]) + (f" and {rest:,} more" if rest > 0 else "")
