"""Point metrics against scikit-learn, and intervals and verdicts against known truth."""

import numpy as np
import pytest
from sklearn import metrics

from benchmarks import validity
from heldout.metrics.classification import compute_calibration, estimate_specimen_error
from heldout.metrics.estimates import Estimate
from heldout.metrics.paired import compare_errors
from heldout.metrics.scores import compute_scores, estimate_error
from heldout.metrics.tasks import Classification, Regression
from heldout.metrics.verdict import decide_answer, make_verdict

BINARY = Classification(("a", "b"))


def score(predictions, task):
    return compute_scores(predictions.outputs, predictions.targets, predictions.groups, task)


@pytest.mark.parametrize("priors", [(0.8, 0.2), (0.5, 0.3, 0.1, 0.1)])
def test_class_metrics_equal_scikit_learns(priors):
    task = Classification(tuple("abcd"[: len(priors)]))
    test = validity.draw_classes(np.random.default_rng(0), 80, priors, margin=1, size=4)
    test.outputs[:] = test.outputs.round()  # ties
    scores, labels, predicted = score(test, task), test.targets[:, 0], test.outputs.argmax(1)
    probabilities = task.compute_probabilities(test.outputs)
    auc = metrics.roc_auc_score(
        labels, probabilities[:, 1] if len(priors) == 2 else probabilities, multi_class="ovr"
    )
    assert scores.estimates["auc"].value == pytest.approx(
        auc, abs=2e-3 if len(priors) == 2 else 1e-9
    )
    assert scores.estimates["balanced_accuracy"].value == pytest.approx(
        metrics.balanced_accuracy_score(labels, predicted)
    )
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(labels, predicted)
    for label, estimates in enumerate(scores.by_column.values()):
        specificity = metrics.recall_score(labels != label, predicted != label)
        values = [
            estimates[name].value for name in ("precision", "sensitivity", "f1", "specificity")
        ]
        assert values == pytest.approx([precision[label], recall[label], f1[label], specificity])


def test_each_regression_target_is_scored_in_its_own_units_and_must_pass():
    rng = np.random.default_rng(0)
    targets = rng.normal(size=(400, 2)) * [1000, 0.001]
    outputs = np.column_stack([targets[:, 0] + rng.normal(0, 100, 400), np.zeros(400)])
    task = Regression(("mass", "length"))
    scores = compute_scores(outputs, targets, np.arange(400), task)
    functions = {
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "r2": metrics.r2_score,
    }
    for column, estimates in enumerate(scores.by_column.values()):
        for name, function in functions.items():
            assert estimates[name].value == pytest.approx(
                function(targets[:, column], outputs[:, column])
            )
    verdict = make_verdict(scores, task, scores.error)
    assert (verdict.generalizes, "for length" in verdict.summary) == ("no", True)


def test_a_seeded_subset_of_the_validity_benchmark_passes():
    words = (
        "concentrated",
        "rare broken",
        "class of 3%",
        "no skill",
        "100 groups, log-normal 1",
        "15 groups, gaussian",
    )
    scenarios = [s for s in validity.SCENARIOS if any(word in s.name for word in words)]
    results = list(validity.run_checks(80, scenarios))
    assert len(results) > 60
    assert [result for result in results if not result[-1]] == []


def test_few_groups_and_heavy_tails_decline_and_say_what_is_needed():
    errors = np.arange(200) % 10 == 0
    assert "needs 10" in estimate_error(errors * 1.0, np.arange(200) // 40, BINARY).reason
    squares = np.r_[np.ones(199), 900.0]
    estimate = estimate_error(squares, np.arange(200), Regression(("y",)))
    assert (estimate.low, "logarithm" in estimate.reason) == (None, True)


def test_less_evidence_never_earns_a_better_answer():
    rng, yes_rates = np.random.default_rng(0), []
    for count in 10, 40, 400:
        answers = [
            decide_answer(score(validity.draw_classes(rng, count, margin=1.2), BINARY))
            for _ in range(60)
        ]
        yes_rates.append(answers.count("yes") / len(answers))
    assert yes_rates == sorted(yes_rates)
    assert yes_rates[-1] == 1
    coin_flips = (validity.draw_classes(rng, count, margin=0) for count in [12, 60, 300] * 30)
    assert "yes" not in {decide_answer(score(test, BINARY)) for test in coin_flips}


def test_a_class_that_is_always_wrong_is_named_and_a_gap_comes_first():
    labels = (np.arange(500) < 25) * 1.0
    scores = compute_scores(np.tile([1.0, 0], (500, 1)), labels[:, None], np.arange(500), BINARY)
    verdict = make_verdict(scores, BINARY, scores.error)
    assert (verdict.generalizes, verdict.summary.endswith("the class b.")) == ("no", True)
    verdict = make_verdict(scores, BINARY, Estimate(0.005, 0.001, 0.01))
    assert verdict.summary.startswith("The error rises from 0.50% on validation rows to 5.00%")


def test_a_paired_comparison_finds_what_separate_intervals_miss():
    worse = (np.arange(1000) < 220) * 1.0
    better = (np.arange(1000) < 200) * 1.0
    groups = np.arange(1000)
    assert estimate_error(better, groups, BINARY).high > estimate_error(worse, groups, BINARY).low
    difference = compare_errors(better, worse, groups, BINARY)
    assert difference.low < difference.value == pytest.approx(-0.02)
    assert difference.high < 0


def test_specimens_are_scored_by_their_mean_probability_if_they_have_one_label():
    probabilities = np.array([[0.9, 0.1], [0.4, 0.6], [0.8, 0.2], [0.4, 0.6]])
    groups = np.array([5, 5, 2, 2])
    assert estimate_specimen_error(probabilities, np.array([0, 0, 1, 1]), groups, 0.05).value == 0.5
    assert estimate_specimen_error(probabilities, np.array([0, 1, 1, 1]), groups, 0.05) is None


def test_the_calibration_floor_is_what_a_calibrated_model_shows():
    rng = np.random.default_rng(0)
    confidence = rng.uniform(0.5, 1, 200)
    results = [
        compute_calibration(confidence, (rng.random(200) < confidence) * 1.0) for _ in range(200)
    ]
    assert np.mean([result[0] for result in results]) == pytest.approx(results[0][1], rel=0.1)
