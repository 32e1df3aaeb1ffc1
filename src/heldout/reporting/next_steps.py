"""The steps that a report recommends, each with the evidence for it."""

from collections.abc import Iterator
from dataclasses import dataclass

from heldout.config.data import USER_SOURCES
from heldout.core.findings import format_error
from heldout.reporting.contents import Report

_WEAK_FRACTION = 0.1
"""A model is weak if its error exceeds this fraction of a constant guess's."""


@dataclass(frozen=True)
class Step:
    action: str
    evidence: str
    command: str


def list_next_steps(report: Report) -> list[Step]:
    """Return at least one step, the most urgent first."""
    steps = [*_check_evidence(report), *_follow_studies(report), *_improve_model(report)]
    if report.headline.generalizes == "yes":
        action, evidence = "Export the model with its model card.", "The answer is yes."
        steps.append(Step(action, evidence, "heldout export --output model.onnx"))
    fallback = Step(
        "Add labelled images, and run again.", "No study found a better setting.", "dvc repro"
    )
    return steps or [fallback]


def _check_evidence(report: Report) -> Iterator[Step]:
    test = report.headline
    if test.has_gap:
        yield Step(
            "Add training images that are taken like the test images, and run again.",
            "The test error is far above the validation error, and tuning sees only the latter.",
            "dvc repro",
        )
    if any("shortcut" in caveat for caveat in test.caveats):
        yield Step(
            "Take or save the images of all classes in the same way, and check them again.",
            "A probe that cannot see the object predicts the label.",
            "dvc repro split",
        )
    if test.low is None:
        yield Step(
            "Make a valid interval possible, and run again.",
            f"Here {test.caveats[0]}.",
            "dvc repro",
        )
    elif test.generalizes == "inconclusive" and test.error < 0.8 * test.baseline_error:
        yield Step(
            "Add images of new specimens, above all of the smallest classes, and run again.",
            f"The test set has {test.groups:,} independent groups, which leaves the answer open.",
            "dvc repro",
        )


def _follow_studies(report: Report) -> Iterator[Step]:
    for _, title, advice in report.list_advice():
        gain = format_error(advice.gain, report.headline.task).replace("%", " percentage points")
        evidence = f"In the study '{title}', this lowers validation error by {gain}."
        if advice.action.startswith("dvc "):
            yield Step("Train with the best setting.", evidence, advice.action)
        else:
            yield Step(
                advice.action,
                evidence,
                "dvc repro" if "Collect" in advice.action else "dvc exp run train",
            )


def _improve_model(report: Report) -> Iterator[Step]:
    test, params, fit = report.headline, report.params, report.train.numbers.get("fit")
    if test.generalizes == "yes" and test.error <= _WEAK_FRACTION * test.baseline_error:
        return
    if params.data.source in USER_SOURCES and not params.model.is_pretrained:
        evidence = "This model was trained from scratch, and no pretrained one has been compared."
        yield Step(
            "Try pretrained features.", evidence, "heldout preset photos && dvc exp run train"
        )
    studies = {
        "label_errors": ("Look for wrong labels.", "The labels have not been checked.", True),
        "capacity": (
            "Compare model sizes.",
            "Training error is near that of a constant guess.",
            fit == "underfits" and not params.model.is_pretrained and test.generalizes != "yes",
        ),
        "regularizers": (
            "Compare regularizers.",
            "Validation error is clearly above training error.",
            fit == "overfits" and not params.model.is_pretrained,
        ),
    }
    for name, (action, evidence, applies) in reversed(studies.items()):
        if applies and name not in params.studies:
            yield Step(
                f"{action} Add '{name}: {{}}' under studies in params.yaml.",
                evidence,
                f"dvc repro study@{name}",
            )
