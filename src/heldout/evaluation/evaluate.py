"""Evaluating a model on the test set."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from heldout.config.data import USER_SOURCES
from heldout.core import paths
from heldout.core.errors import UserError
from heldout.core.findings import Figure, Finding, Headline
from heldout.data.identity import hash_names
from heldout.data.test_set import TestData
from heldout.evaluation import breakdown
from heldout.evaluation.evaluation_count import record_evaluation
from heldout.evaluation.predictions import NamedPredictions
from heldout.inference.device import DeviceConfig
from heldout.inference.model import Model
from heldout.inference.predict import compute_model_outputs
from heldout.metrics.classification import compute_calibration, estimate_specimen_error
from heldout.metrics.estimates import ALPHA, MIN_GROUPS
from heldout.metrics.scores import Scores, compute_scores
from heldout.metrics.tasks import Classification
from heldout.metrics.verdict import make_verdict


@dataclass(frozen=True)
class Evaluation:
    headline: Headline
    metrics: dict[str, float | None]
    """The content of `reports/test.json`."""
    finding: Finding
    predictions: NamedPredictions
    confusions: list[tuple[str, str, int]]


def evaluate(
    model: Model,
    test: TestData,
    device: DeviceConfig,
    val: NamedPredictions,
    caveats: Sequence[str] = (),
) -> Evaluation:
    """Score `model` on `test`, and record that as a test evaluation.

    Args:
        model: the trained model.
        test: the test set, which must hold no row that the model was trained or validated on.
        device: where to run the model.
        val: the model's validation predictions.
        caveats: clauses from the data check, for the verdict.
    """
    _check_model(model, test)
    outputs = compute_model_outputs(model, test.images, device, paths.get_run_cache_directory())
    task = model.schema.task
    if not np.isfinite(outputs).all():
        raise UserError("The model's outputs on the test set are not finite. Lower train.lr.")
    history = record_evaluation(model.digest, test)
    # A union bound keeps every interval valid for the best of the models scored.
    alpha = ALPHA / history.count
    predictions = NamedPredictions.from_rows(outputs, test, np.arange(len(test)))
    scores = compute_scores(
        outputs, test.targets, test.groups, task, np.array(model.baseline), alpha, val
    )
    verdict = make_verdict(scores, task, val.estimate_error(), caveats)
    headline = Headline(
        task=task.name,
        error=scores.error.value,
        low=scores.error.low,
        high=scores.error.high,
        baseline_error=scores.baseline_error,
        n=len(test),
        groups=len(np.unique(test.groups)),
        looks=history.count,
        rows_changed=history.rows_changed,
        **vars(verdict),
    )
    finding, metrics, confusions = _describe_scores(scores, predictions, test, alpha)
    metrics = {
        "n": headline.n,
        **metrics,
        "loss": task.compute_metrics(outputs, test.targets).loss,
        "baseline_error": scores.baseline_error,
        "evaluation_count": history.count,
    }
    return Evaluation(headline, metrics, finding, predictions, confusions)


def _check_model(model: Model, test: TestData) -> None:
    for name, ours, theirs in (
        ("input shape", model.schema.shape, test.schema.shape),
        ("outputs", model.schema.task.columns, test.schema.task.columns),
    ):
        if ours != theirs:
            raise UserError(
                f"Model {name} {ours!s:.80} do not match the test set's {theirs!s:.80}. Run dvc "
                "repro train."
            )
    is_used = np.isin(
        test.extras.get("contents", test.fingerprints), np.concatenate([*model.used_rows.values()])
    )
    if test.schema.source in USER_SOURCES:  # a lossy conversion changes pixels, and not names
        has_used_name = np.isin(hash_names(test.ids), np.concatenate([*model.used_names.values()]))
        is_used = is_used | has_used_name
    if overlap := int(is_used.sum()):
        raise UserError(
            f"The model was trained or validated on {overlap:,} of the {len(test):,} test images, "
            "because the split has changed since. Run dvc repro train."
        )


def _describe_scores(
    scores: Scores, predictions: NamedPredictions, test: TestData, alpha: float
) -> tuple[Finding, dict[str, float | None], list[tuple[str, str, int]]]:
    task, estimates = predictions.task, {"error": scores.error, **scores.estimates}
    figures: list[Figure]
    metrics: dict[str, float | None] = {}
    confusions, text = [], "Errors are in each target's own units."
    if isinstance(task, Classification):
        probabilities, labels = task.compute_probabilities(predictions.outputs), test.labels
        if specimen_error := estimate_specimen_error(
            probabilities, labels, predictions.groups, alpha
        ):
            estimates["specimen_error"] = specimen_error
        confidence, is_right = probabilities.max(axis=1), 1 - predictions.compute_example_errors()
        error, floor, *bins = compute_calibration(confidence, is_right)
        metrics = {"calibration_error": error, "calibration_floor": floor}
        excess = confidence.mean() - is_right.mean()
        bias = "overconfident" if excess > 0 else "underconfident"
        description = (
            f"The expected calibration error is {error:.1%}, where a perfectly calibrated model "
            f"would show about {floor:.1%} on as many rows."
        )
        if abs(excess) > 2 * floor + 0.01:
            description += f" The model is {bias} on the test set."
        text = f"Mean confidence is {confidence.mean():.1%}, and accuracy is {is_right.mean():.1%}."
        confusions = breakdown.count_confusions(predictions)
        figures = [
            breakdown.draw_confusions(confusions),
            *breakdown.plot_roc(predictions, task, scores),
            breakdown.plot_calibration(bins[0], bins[1], description),
        ]
    else:
        figures = breakdown.plot_targets(predictions)
    tables = breakdown.tabulate_scores(scores, estimates, predictions)
    if "sites" in test.extras:
        tables.append(
            breakdown.tabulate_subsets("site", test.extras["sites"].tolist(), predictions, alpha)
        )
    if (
        scores.error.low is None
        and (predictions.group_names != "").any()
        and test.groups.max() < 10 * MIN_GROUPS
    ):
        tables.append(
            breakdown.tabulate_subsets(
                "group", predictions.group_names.tolist(), predictions, alpha
            )
        )
    overall = {
        k: v for name, estimate in estimates.items() for k, v in estimate.as_dict(name).items()
    }
    by_column = {
        column: {
            k: v
            for name, estimate in column_estimates.items()
            for k, v in estimate.as_dict(name).items()
        }
        for column, column_estimates in scores.by_column.items()
    }
    numbers = {"by_class" if task.is_categorical else "by_target": by_column}
    return (
        Finding(title="Test", verdict=text, numbers=numbers, figures=figures, tables=tables),
        overall | metrics,
        confusions,
    )
