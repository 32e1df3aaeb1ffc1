import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge

from heldout.data.dataset import Head
from heldout.inference.calibration import fit_temperature
from heldout.metrics.tasks import compute_log_softmax
from heldout.training import solved_head
from heldout.training.ridge import PENALTIES, solve_ridge_path
from heldout.training.solved_head import solve_head

CLASSES, VALUE = Head(name="class", classes=("a", "b", "c")), Head(name="value")


def solve(features, targets, heads=(CLASSES,), groups=None, **options):
    groups = np.arange(len(features)) if groups is None else groups
    targets = np.asarray(targets, float).reshape(len(features), -1)
    return solve_head(features.astype(np.float32), targets, groups, heads, **options)


def apply_head(solved, features):
    return solved.layer(torch.from_numpy(features).float()).numpy()


@pytest.mark.parametrize("feature_count", [3, 50])
def test_held_out_outputs_equal_refitting_without_the_group(feature_count):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(40, feature_count)) / feature_count**0.5
    targets, weights = rng.normal(size=(40, 2)), rng.uniform(0.5, 2, 40)
    groups = rng.permutation(np.repeat(np.arange(8), [1, 1, 2, 2, 3, 6, 10, 15]))
    arrays = map(torch.from_numpy, (features, targets, weights))
    path = solve_ridge_path(lambda rows: rows, *arrays, np.arange(40), groups)
    for index in 5, 8, 11:
        for is_held_out in groups == np.arange(8)[:, None]:
            kept = (array[~is_held_out] for array in (features, targets, weights))
            expected = Ridge(PENALTIES[index]).fit(*kept).predict(features[is_held_out])
            np.testing.assert_allclose(
                path.held_out_outputs[index, is_held_out], expected, atol=1e-3
            )


def test_kernel_head_equals_scikit_learns():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(150, 3))
    targets = np.sin(2 * features[:, 0]) + rng.normal(0, 0.2, 150)
    solved = solve(features[:100], targets[:100], (VALUE,))
    [choice], layer = solved.choices, solved.layer
    points = (features - layer.feature_mean.numpy()) / layer.feature_scale.numpy()
    kernel = np.exp(-np.square(points[:, None] - points[:100]).sum(axis=2) / 2) + 900
    expected = KernelRidge(choice.penalty, kernel="precomputed").fit(kernel[:100], targets[:100])
    assert choice.kind == "kernel"
    np.testing.assert_allclose(
        apply_head(solved, features)[:, 0], expected.predict(kernel), atol=5e-3
    )


@pytest.mark.parametrize(("row_count", "feature_count"), [(60, 200), (400, 20)])
def test_head_is_no_worse_than_logistic_regression(row_count, feature_count):
    rng = np.random.default_rng(1)
    labels = rng.choice(3, row_count + 3000, p=[0.6, 0.3, 0.1])
    means = rng.normal(size=(3, feature_count)) * 2.5 / feature_count**0.5
    features = means[labels] + rng.normal(size=(len(labels), feature_count))
    train, test = slice(row_count), slice(row_count, None)
    predicted = apply_head(solve(features[train], labels[train]), features[test]).argmax(axis=1)
    reference = LogisticRegression().fit(features[train], labels[train])
    assert np.mean(predicted == labels[test]) > reference.score(features[test], labels[test]) - 0.02


def test_copies_in_a_group_do_not_reward_memorization():
    rng, groups = np.random.default_rng(0), np.arange(300) // 3
    features, labels = rng.normal(size=(100, 30))[groups], rng.integers(3, size=100)[groups]
    assert solve(features, labels).choices[0].relative_loss < 0.1
    assert solve(features, labels, groups=groups).choices[0].relative_loss > 0.95


def test_each_target_has_its_own_rows_and_kind_of_head():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(300, 4))
    expected = np.column_stack([features[:, 0], features[:, 1] * features[:, 2]])
    targets = np.column_stack([expected, np.full(300, np.nan)])
    targets[::2, 0] = np.nan
    solved = solve(features, targets, (VALUE,) * 3)
    assert [choice.kind for choice in solved.choices] == ["linear", "kernel"]
    assert np.abs(apply_head(solved, features)[:, :2] - expected).mean() < 0.05


def test_head_size_is_bounded_beyond_the_landmark_count(monkeypatch):
    monkeypatch.setattr(solved_head, "MAX_LANDMARK_COUNT", 40)
    features = np.random.default_rng(0).normal(size=(7000, 2))
    labels = np.digitize(np.linalg.norm(features, axis=1), [0.9, 1.5])
    solved = solve(features, labels)
    assert solved.layer.landmarks.shape == (40, 2)
    assert np.mean(apply_head(solved, features).argmax(axis=1) == labels) > 0.9


@pytest.mark.parametrize("row_count", [1, 2, 9])
def test_constant_features_and_few_rows_give_finite_outputs(row_count):
    solved = solve(np.ones((row_count, 5)), np.arange(row_count) % 2, class_weights=True)
    assert np.isfinite(apply_head(solved, np.eye(5))).all()


@pytest.mark.parametrize("temperature", [0.4, 3])
def test_temperature_is_recovered(temperature):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (4000, 5))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert fit_temperature(logits * temperature, labels) == pytest.approx(temperature, rel=0.06)


@pytest.mark.parametrize("row_count", [3, 30, 1000])
def test_confidence_without_mistakes_grows_with_the_row_count(row_count):
    labels = np.arange(row_count) % 3
    logits = 3 * np.eye(3)[labels]
    error = 1 - np.exp(compute_log_softmax(logits / fit_temperature(logits, labels)).max())
    assert 0.5 / (row_count + 2) < error < 2 / (row_count + 2)
