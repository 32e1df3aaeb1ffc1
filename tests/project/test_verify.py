import json
import math
from dataclasses import replace

import numpy as np
import pytest
from projects import Project

from heldout.core.errors import UserError
from heldout.project import drift
from heldout.project.rerun import Outcome


def test_the_committed_project_verifies_and_the_workspace_is_left_alone(project):
    project.set({"train.lr": 0.1})
    before = project.run("git", "status", "--porcelain").stdout
    assert "Same as committed" in project.run("heldout", "verify").stdout
    assert project.run("git", "status", "--porcelain").stdout == before
    assert [run.data.tags.get("heldout.verify") for run in project.runs()] == [None] * 5 + ["same"]


@pytest.mark.slow
def test_drift_exits_with_1_and_names_the_metrics_and_each_cause(project):
    project.set({"train.lr": 0.001})
    source = project / "src/heldout/training/augmentation.py"
    source.write_text(source.read_text().replace("zoom=1 +", "zoom=3 +"))
    metrics = project.json("reports/train.json")
    del metrics["train"]["loss"]
    (project / "reports/train.json").write_text(json.dumps(metrics))
    project.commit()
    (project / "data/input/extra.txt").write_text("new")
    project.set({"split.seed": 1})
    project.commit()
    output = project.run("heldout", "verify", code=1).stdout
    for expected in (
        "# Drifted: val.error",
        "train.lr 0.003 -> 0.001",
        "code: src/heldout/training",
        "data: the files in data.path differ",
        "| train.loss | missing |",
    ):
        assert expected in output


def test_a_project_without_results_cannot_be_verified(project):
    project.run("git", "rm", "dvc.lock")
    project.commit()
    assert "no results" in project.run("heldout", "verify", code=2).stdout


def make_outcome(values, hardware="here"):
    metrics = dict(zip(drift.GATED, values, strict=True))
    return Outcome(
        metrics, {"hardware": hardware}, {}, {}, None, {"models/model.safetensors": hardware}
    )


def list_drifted(committed, rerun, allowed=None):
    return [
        check.metric for check in drift.compare_outcomes(committed, rerun, allowed) if check.drifted
    ]


def test_the_same_numerics_must_give_the_same_figures_and_weights():
    committed = make_outcome([0.1, 0.2, 0.3, 0.9])
    assert list_drifted(committed, make_outcome([0.1, 0.2000001, math.nan, 0.9])) == list(
        drift.GATED[1:3]
    )
    assert drift.weights_differ(
        committed, replace(committed, outputs={"models/model.safetensors": "other"})
    )


def test_other_numerics_need_a_tolerance_and_rarely_raise_a_false_alarm():
    rng = np.random.default_rng(0)

    def draw_rerun(hardware):
        return make_outcome(rng.normal(0.1, 0.002, 4).tolist(), hardware)

    with pytest.raises(UserError, match=r"hardware here -> there.*--calibrate"):
        list_drifted(draw_rerun("here"), draw_rerun("there"))
    alarms, caught = [], []
    for _ in range(500):
        seeds = [draw_rerun("here") for _ in range(5)]
        allowed = drift.compute_tolerances(seeds)
        alarms.append(bool(list_drifted(seeds[0], draw_rerun("there"), allowed)))
        caught.append(
            list_drifted(seeds[0], make_outcome([0.14, 0.1, 0.1, 0.1], "there"), allowed)[:1]
            == ["val.error"]
        )
    assert np.mean(alarms) < 0.04
    assert np.mean(caught) > 0.95


def test_three_reruns_find_a_doubled_error_and_accept_a_better_one():
    calibrated = [0.008, 0.01, 0.011, 0.009, 0.009]
    reruns = {
        "doubled": [0.017, 0.019, 0.021],
        "honest": [0.011, 0.01, 0.012],
        "better": [0.002] * 3,
    }
    results = {
        name: drift.compare_seeds("val.error", calibrated, values).drifted
        for name, values in reruns.items()
    }
    assert results == {"doubled": True, "honest": False, "better": False}


@pytest.mark.slow
def test_a_clone_without_the_images_verifies_from_a_remote(project, tmp_path):
    (tmp_path / "archives").mkdir()
    project.set({"data.path": str(tmp_path / "archives")})
    project.run("dvc", "repro", "download", "split")
    project.commit()
    (tmp_path / "archives").rmdir()
    project.run("git", "clone", ".", str(tmp_path / "clone"))
    clone = Project(tmp_path / "clone")
    assert "dvc remote add" in clone.run("heldout", "verify", code=2).stdout
    for member in project, clone:
        member.run("dvc", "remote", "add", "--local", "--default", "store", str(tmp_path / "store"))
    project.run("dvc", "push")
    assert "Same as committed" in clone.run("heldout", "verify").stdout
    assert not (clone / "data/test").exists()
