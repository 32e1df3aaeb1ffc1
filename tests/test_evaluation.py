from dataclasses import replace

import numpy as np
import pytest
from array_splits import split_arrays
from samples import QUICK, digit_arrays, regression_arrays
from scipy.stats import binomtest
from sklearn import metrics

from heldout.evaluation.evaluate import evaluate
from heldout.stages.train import predict_validation, train_model
from heldout.training.runtime import RuntimeConfig


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train_and_evaluate(dev, test, run=QUICK):
    model, result = train_model(run, dev, RuntimeConfig())
    return evaluate(model, test, RuntimeConfig(), predict_validation(model, result, dev))


def test_the_figures_equal_scikit_learns():
    dev, test = split_arrays(*(array[40:] for array in digit_arrays()))
    result = train_and_evaluate(dev, test)
    probabilities = test.schema.task.compute_probabilities(result.predictions.outputs)
    predicted = probabilities.argmax(axis=1)
    interval = binomtest(int(np.sum(predicted != test.labels)), len(test)).proportion_ci()
    expected = {
        "n": len(test),
        "error": metrics.zero_one_loss(test.labels, predicted),
        "error_low": interval.low,
        "error_high": interval.high,
        "loss": metrics.log_loss(test.labels, probabilities),
        "baseline_error": np.mean(test.labels != np.bincount(dev.labels[dev.train_rows]).argmax()),
        "balanced_accuracy": metrics.balanced_accuracy_score(test.labels, predicted),
        "auc": metrics.roc_auc_score(test.labels, probabilities, multi_class="ovr"),
    }
    assert {name: result.metrics[name] for name in expected} == pytest.approx(expected)
    matrix, roc, _ = result.finding.figures
    assert matrix.counts == metrics.confusion_matrix(test.labels, predicted).tolist()
    for series in roc.series:
        auc = result.finding.numbers["by_class"][series.label]["auc"]
        assert np.trapezoid(series.y, series.x) == pytest.approx(auc)


def test_a_class_that_training_never_saw_counts_as_wrong():
    dev, test = split_arrays(*digit_arrays())
    result = train_and_evaluate(dev, replace(test, targets=np.full_like(test.targets, -1)))
    assert (result.metrics["error"], result.headline.generalizes) == (1, "inconclusive")


def test_few_test_groups_get_their_own_errors_and_sites_their_rows():
    dev, test = split_arrays(*digit_arrays())
    groups = np.arange(len(test)) % 3
    extras = {"group_names": np.array(list("xyz"))[groups], "sites": np.array(list("ppq"))[groups]}
    result = train_and_evaluate(dev, replace(test, groups=groups, extras=test.extras | extras))
    assert (result.metrics["error_low"], result.headline.generalizes) == (None, "inconclusive")
    by_site, by_group = result.finding.tables[2:]
    assert [row[:2] for row in by_site.rows] == [["p", 80], ["q", 40]]
    assert [row[0] for row in by_group.rows] == ["x", "y", "z"]


def test_a_regression_with_groups_beats_the_training_mean():
    images, lengths, groups = regression_arrays()
    dev, test = split_arrays(images, lengths, groups=groups, task="regression")
    headline = train_and_evaluate(dev, test, QUICK.but({"train.max_epochs": 25})).headline
    guess = dev.targets[dev.train_rows].mean()
    assert headline.baseline_error == pytest.approx(np.sqrt(np.mean((test.targets - guess) ** 2)))
    assert headline.low < headline.error < headline.high < headline.baseline_error
    assert headline.groups <= headline.n / 3


def test_each_new_model_is_counted_and_widens_the_interval():
    dev, test = split_arrays(*digit_arrays())
    seen = [
        train_and_evaluate(dev, test, QUICK.but({"seed": seed})).headline for seed in (0, 0, 1, 0)
    ]
    assert [headline.looks for headline in seen] == [1, 1, 2, 2]
    interval = binomtest(round(seen[0].error * len(test)), len(test)).proportion_ci(0.975)
    assert (seen[3].low, seen[3].high) == pytest.approx(tuple(interval))
