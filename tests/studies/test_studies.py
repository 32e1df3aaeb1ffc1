import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import QUICK

from heldout.config.params import MemorizeParams
from heldout.core.errors import UserError
from heldout.core.findings import Finding, Gallery
from heldout.data.dataset import DevData, Head, Schema
from heldout.data.split.folds import make_folds, select_nested_rows
from heldout.metrics.tasks import Classification
from heldout.reporting.figures import list_figure_rows
from heldout.studies import certificate, double_descent, memorize
from heldout.studies.cross_validation import estimate_selection_bias
from heldout.studies.learning_curve import _plan_size, forecast_error, passes_backtest
from heldout.studies.tools.catalog import StudyPlan, list_studies
from heldout.studies.trials import Trial, trials

BASE = QUICK.but({"model": {"name": "mlp", "width": 16, "depth": 1}, "train.max_epochs": 2})
BRIEF = {
    "capacity": {"widths": [2], "depths": [2], "seeds": 2, "playground": False},
    "certificate": {},
    "cross_validation": {"folds": 2, "grid": {"train.lr": [1e-6]}},
    "double_descent": {"rows": 40, "widths": [2, 8], "max_epochs": 3, "seeds": 2},
    "label_errors": {},
    "learning_curve": {"points": 3, "seeds": 2},
    "learning_order": {"max_epochs": 3},
    "min_norm": {},
    "multitask": {"tasks": 2, "seeds": 1},
    "randomization": {"corruption": [0.5], "max_epochs": 3},
    "regularizers": {"seeds": 2},
    "transfer": {"shares": [1], "seeds": 1},
    "zhang_table": {"max_epochs": 2, "seeds": 1, "models": ["mlp1"]},
}
NEED_CLASSES = {"certificate", "learning_order", "multitask", "transfer"}


def test_every_study_is_covered_here():
    assert set(list_studies()) == {*BRIEF, "theory"}


@pytest.mark.parametrize("name", BRIEF)
@pytest.mark.parametrize("source", ["digits", "bars"])
def test_a_study_ends_in_a_figure_a_table_and_a_verdict(
    name, source, request, executor, tmp_path, monkeypatch
):
    monkeypatch.setattr(certificate, "_POSTERIOR_STEPS", 20)
    monkeypatch.setattr(certificate, "_MAX_PASSES", 50)
    data = request.getfixturevalue(source)
    finding = StudyPlan.from_name(name, BRIEF[name]).run(BASE, data, executor(data))
    finding.save(tmp_path / "finding.json")
    assert {"verdict", "runs"} <= json.loads((tmp_path / "finding.json").read_text()).keys()
    assert Finding.load(tmp_path / "finding.json").figures == finding.figures
    if source == "bars" and name in NEED_CLASSES:
        assert (finding.runs, "classes" in finding.verdict) == (0, True)
        return
    assert any(
        isinstance(figure, Gallery) or list_figure_rows(figure) for figure in finding.figures
    )
    assert {len(row) for row in finding.tables[0].rows} == {len(finding.tables[0].columns)}
    assert (finding.runs == 0) == (name == "min_norm")


@pytest.mark.parametrize("name", BRIEF)
def test_too_little_data_gets_a_verdict_that_says_so(name, digits, executor):
    tiny = replace(digits, is_val=np.arange(len(digits)) >= 3)
    assert "too small" in StudyPlan.from_name(name, {}).run(BASE, tiny, executor(tiny)).verdict


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("learning_curves", {}, "did you mean learning_curve"),
        ("capacity", {"seed": 2}, r"studies\.capacity\.seed: unknown key; did you mean seeds"),
        ("cross_validation", {"grid": {"train.lrr": [1]}}, "did you mean lr"),
    ],
)
def test_a_wrong_name_fails_before_training(name, options, message, digits):
    with pytest.raises(UserError, match=message):
        StudyPlan.from_name(name, options).run(BASE, digits, None)


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(st.integers(1, 359), st.integers(1, 359), st.integers(0, 99), st.sampled_from([1, 3]))
def test_subsets_are_nested_whole_groups_in_proportion(digits, a, b, seed, shots):
    data = replace(digits, groups=np.arange(len(digits)) // shots)
    small, large = (select_nested_rows(data, size, seed) for size in sorted([a, b]))
    assert set(small) <= set(large) <= set(data.train_rows)
    assert len(small) == shots * len(set(data.groups[small])) >= min(a, b)
    assert np.ptp(np.bincount(data.labels[small], minlength=10)) <= shots


@settings(derandomize=True, deadline=None, max_examples=15, database=None)
@given(st.integers(2, 7), st.integers(0, 99))
def test_folds_hold_out_each_row_once_and_split_no_group(digits, count, seed):
    data = replace(digits, groups=np.arange(len(digits)) // 3)
    folds = make_folds(data, count, seed)
    assert sorted(np.concatenate([held for _, held in folds])) == list(range(len(data)))
    assert not any(set(data.groups[rows]) & set(data.groups[held]) for rows, held in folds)
    assert np.ptp([np.bincount(data.labels[held]) for _, held in folds], axis=0).max() <= 3


def test_random_labels_are_fitted_or_said_not_to_be(digits, executor):
    base = BASE.but({"model.width": 128, "model.dropout": 0.5, "augment.shift": 0.2})
    fitted, unfitted = (
        memorize.study(base, MemorizeParams(max_epochs=epochs), digits, executor(digits))
        for epochs in (80, 1)
    )
    true, rng = fitted.numbers["metrics"].values()
    assert 0 < true["steps_to_fit"] < rng["steps_to_fit"]
    assert rng["train_error"] <= 0.01
    assert true["val_error"] < 0.3 < 0.8 < rng["val_error"]
    assert unfitted.numbers["metrics"]["random_labels"]["steps_to_fit"] is None
    assert "not fitted within this budget" in unfitted.verdict


def test_planted_label_errors_lead_the_list(digits, executor):
    targets, planted = digits.targets.copy(), np.arange(0, len(digits), 12)
    targets[planted] = (targets[planted] + 3) % 10
    data = replace(digits, targets=targets)
    base = QUICK.but({"model.width": 12, "train.max_epochs": 8})
    table = StudyPlan.from_name("label_errors", {}).run(base, data, executor(data)).tables[0]
    assert table.columns == ["id", "target", "suggested", "score"]
    assert len({row[0] for row in table.rows[:30]} & set(data.ids[planted])) >= 25


def test_intact_rows_are_learnt_before_corrupted_ones(digits, executor):
    base = BASE.but({"model.width": 128, "train.lr": 0.002})
    finding = StudyPlan.from_name("learning_order", {"max_epochs": 60}).run(
        base, digits, executor(digits)
    )
    _, intact, corrupted, _ = finding.tables[0].rows[finding.numbers["early_stop_epoch"] - 1]
    assert corrupted > intact + 0.3
    assert finding.tables[0].rows[-1][2] < 0.1


def test_the_kernel_interpolates_and_needs_a_larger_norm_for_random_labels(digits, executor):
    rows = StudyPlan.from_name("min_norm", {}).run(BASE, digits, executor(digits)).tables[0].rows
    _, train, val, norm, random_norm = rows[-1]
    assert train == 0
    assert val < 0.2
    assert random_norm > 1.5 * norm


def test_random_features_peak_where_they_number_as_many_as_the_rows(digits):
    rows, options = select_nested_rows(digits, 100, 0), double_descent.Options()
    fitted = double_descent.fit_random_features(digits, rows, digits.val_rows, options, 0)
    assert max(fitted, key=lambda count: fitted[count][0].val) == 100
    assert fitted[100][1].outperforms(fitted[100][0])


def test_the_playground_shows_that_spirals_need_capacity(digits, executor):
    from heldout.studies.tools.playground import draw_playground

    captions = [image.caption for image in draw_playground(0, executor(digits)).pictures]
    errors = {text.split(":")[0]: int(text.split()[-1].rstrip("%")) for text in captions}
    assert errors["spirals, 3 layers of 32"] < 10 < 30 < errors["spirals, linear"]
    assert errors["XOR, 1 layer of 8"] < 10 < 30 < errors["XOR, linear"]


def simulate_coin_flips(random, chance, seeds=2, rows=2000):
    return Trial(
        [],
        (random.random((seeds, rows)) < chance) * 1.0,
        np.arange(rows),
        Classification(("a", "b")),
    )


def test_the_forecast_holds_a_known_power_law():
    rng, sizes = np.random.default_rng(0), [100.0, 200.0, 400.0]
    ahead = forecast_error(
        sizes, [simulate_coin_flips(rng, 2 / size**0.4, rows=8000) for size in sizes], 0
    )
    for size, (_, low, high) in zip((800, 1600), ahead, strict=True):
        assert low < 2 / size**0.4 < high < 2 * low


def test_picking_among_equal_settings_has_the_expected_selection_bias():
    rng = np.random.default_rng(0)
    outcome = [simulate_coin_flips(rng, 0.3, seeds=1, rows=300) for _ in range(30)]
    assert min(trial.val for trial in outcome) + estimate_selection_bias(
        outcome, 0
    ) == pytest.approx(0.3, abs=0.025)


def test_a_setting_rarely_beats_itself_but_beats_a_worse_one(digits, executor):
    plan = {seed: BASE.but({"seed": seed}) for seed in range(0, 300, 3)}
    outcome = list(
        trials(
            {**plan, "worse": BASE.but({"train.lr": 1e-6})}, 3, digits, executor(digits)
        ).values()
    )
    claims = [
        a.outperforms(b) or b.outperforms(a)
        for a, b in zip(outcome[:-1:2], outcome[1:-1:2], strict=True)
    ]
    assert len(claims) == 50
    assert np.mean(claims) <= 0.08
    assert outcome[0].outperforms(outcome[-1])


def test_the_certificate_is_small_on_true_labels_and_says_nothing_on_random_ones(digits, executor):
    true, rng = (
        certificate.certify(
            certificate.plan_data_free_runs(0, digits, noise)[0], digits, executor(digits), 1
        )
        for noise in (False, True)
    )
    assert true.error < true.bound < 0.8
    assert rng.bound >= 0.9


def make_coin_task(seed, groups, shots):
    """Images that show a class, labelled wrongly one time in five. Shots of a group are equal."""
    rng = np.random.default_rng(seed)
    shown = rng.integers(2, size=groups).repeat(shots)
    labels = shown ^ (rng.random(groups) < 0.2).repeat(shots)
    images = np.zeros((len(shown), 2, 1, 1), np.uint8)
    images[np.arange(len(shown)), shown] = 255
    schema = Schema(source="coin", shape=(2, 1, 1), heads=(Head(name="c", classes=("a", "b")),))
    rows = np.arange(len(shown))
    return DevData(schema, images, labels[:, None] * 1.0, rows.astype(str), rows // shots, rows < 0)


@pytest.mark.parametrize("shots", [1, 10])
def test_the_certificate_holds_on_a_task_of_known_risk(executor, shots, monkeypatch):
    import torch

    monkeypatch.setattr(certificate, "_MAX_PASSES", 50)
    config = {"lr": 0.3, "max_epochs": 15, "batch_size": 1000, "patience": None}
    run = QUICK.but({"model": {"name": "linear", "standardize": "image"}, "train": config})
    run = run.but({"posterior": {"scale": 0.3, "penalty": 1}, "val_rows": [0]})
    slack = []
    for seed in range(30):
        data = make_coin_task(seed, 100, shots)
        execute = executor(data)
        outcome, network = certificate.certify(run, data, execute, 1), execute.network(run)
        mean, std = network.head.moments(network.apply_body(torch.eye(2).view(2, 1, 2, 1)))
        margin = (mean.diagonal() - mean.fliplr().diagonal()) / std.norm(dim=1)
        right = torch.special.ndtr(margin).mean().item()
        slack.append(outcome.bound - (0.2 * right + 0.8 * (1 - right)))
        assert outcome.n == 100
    assert np.mean(np.array(slack) < 0) <= 0.035
    assert np.median(slack) < 0.3


def test_cross_validation_on_coin_flips_gives_chance(digits, executor):
    rng, errors = np.random.default_rng(0), []
    for _ in range(6):
        rows = rng.permutation(len(digits))[:60]
        arrays = {
            name: getattr(digits, name)[rows] for name in ("images", "ids", "groups", "is_val")
        }
        schema = digits.schema.but({"heads": [Head(name="coin", classes=("a", "b"))]})
        data = DevData(schema, targets=rng.permutation(np.arange(60.0) % 2)[:, None], **arrays)
        plan = StudyPlan.from_name("cross_validation", {"seeds": 1})
        errors.append(
            plan.run(BASE.but({"train.max_epochs": 12}), data, executor(data)).numbers["error"]
        )
    assert np.mean(errors) == pytest.approx(0.5, abs=0.06)


def test_every_size_of_a_learning_curve_takes_as_many_steps(digits, executor):
    execute = executor(digits)
    runs = [_plan_size(BASE, size, 1, digits)[0] for size in (45, 360)]
    assert [len(set(run.rows(digits)[0])) for run in runs] == [45, 360]
    assert len({result.history[-1].steps for result in execute(runs)}) == 1


@pytest.mark.parametrize(("last_errors", "expected"), [((0.18, 0.14), True), ((0.08, 0.03), False)])
def test_a_forecast_needs_a_backtest_that_holds(last_errors, expected):
    rng = np.random.default_rng(0)
    curve = [simulate_coin_flips(rng, error) for error in (0.4, 0.3, 0.23, *last_errors)]
    assert passes_backtest([50.0, 100, 200, 400, 800], curve, 0) == expected
