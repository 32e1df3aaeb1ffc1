"""The pipeline as a user runs it, with real DVC and MLflow."""

import re
import shutil

import grimp
import pytest
from projects import REPOSITORY

from heldout.core.files import read_yaml
from heldout.theory import binomial_interval

STAGES = {
    name: stage.get("do", stage)
    for name, stage in read_yaml(REPOSITORY / "dvc.yaml")["stages"].items()
}
HISTORY = {"train.error", "train.loss", "val.error", "val.loss", "gap"}


def test_a_clone_reproduces_and_is_then_clean(reproduced):
    assert reproduced.list_stale_stages() == set()
    train, test = (reproduced.json(f"reports/{name}.json") for name in ("train", "test"))
    assert train["gap"] == pytest.approx(train["val"]["error"] - train["train"]["error"])
    assert 1 <= train["best_epoch"] <= train["epochs"] == 3
    assert test["error_low"] < test["error"] < test["error_high"] < 0.2
    assert (test["n"], test["baseline_error"]) == (1000, 0.9)
    rng = reproduced.json("reports/memorize.json")["random_labels"]
    assert rng["train_error"] <= 0.01
    assert rng["val_error"] > 0.8
    assert "reports/index.html" in reproduced.output
    assert f"{test['error']:.2%}" in (reproduced / "reports/index.html").read_text()


def test_dvc_shows_the_metrics_and_plots(reproduced, tmp_path):
    assert "val.error" in reproduced.run("dvc", "metrics", "show").stdout
    reproduced.run("dvc", "plots", "show", "--out", str(tmp_path))
    assert "val_error" in (tmp_path / "index.html").read_text()


def test_no_hashed_output_names_the_project_directory(reproduced):
    files = [
        file
        for directory in ("data", "models", "reports", "records")
        for file in (reproduced / directory).rglob("*")
        if file.is_file()
    ]
    assert len(files) > 30
    assert [file for file in files if str(reproduced.directory).encode() in file.read_bytes()] == []


def test_mlflow_holds_each_runs_risks_and_the_test_risk_apart(reproduced):
    client, [train], [test] = (
        reproduced.client(),
        reproduced.runs("train"),
        reproduced.runs("evaluate"),
    )
    for name in HISTORY:
        assert [at.step for at in client.get_metric_history(train.info.run_id, name)] == [1, 2, 3]
    assert (
        train.data.metrics["best.val.error"]
        == reproduced.json("reports/train.json")["val"]["error"]
    )
    assert train.data.params["train.lr"] == "0.003"
    assert {"mlflow.source.git.commit", "data.digest"} <= train.data.tags.keys()
    figures = {file.path for file in client.list_artifacts(train.info.run_id, "figures")}
    assert "figures/train-error.svg" in figures

    parent, *children = reproduced.runs("memorize")
    assert {run.info.run_name for run in children} == {"true labels", "random labels"}
    assert {run.data.tags["mlflow.parentRunId"] for run in children} == {parent.info.run_id}
    assert all(run.data.metrics.keys() >= HISTORY for run in children)

    assert test.data.tags["heldout.training_run"] == train.info.run_id
    scored = [run for run in reproduced.runs() if "test.error" in run.data.metrics]
    assert [run.info.run_id for run in scored] == [test.info.run_id]
    assert {run.info.status for run in reproduced.runs()} == {"FINISHED"}


@pytest.mark.slow
def test_training_gives_the_same_bytes_without_the_test_set_or_the_download(project):
    project.set({"studies": {"learning_curve": {"points": 3, "seeds": 1}}})
    project.stage("study@learning_curve")
    outputs = ["models/model.safetensors", "reports/train.json", "reports/memorize.json"]
    outputs += ["reports/studies/learning_curve.json", "data/runs/memorize.json"]
    before = {name: (project / name).read_bytes() for name in outputs}
    for directory in ("data/test", "data/raw", ".heldout/runs"):
        shutil.rmtree(project / directory)
    for name in (*outputs, "data/split.csv"):
        (project / name).unlink()
    for stage in ("train", "memorize", "study@learning_curve"):
        project.stage(stage)
    assert {name: (project / name).read_bytes() for name in outputs} == before


@pytest.mark.parametrize(
    ("changes", "stale"),
    [
        ({"train.patience": 1}, {"train"}),
        ({"memorize.rows": 50}, {"memorize"}),
        ({"cluster.workers": 1}, None),
    ],
)
def test_a_changed_param_makes_stale_just_the_stages_that_it_affects(project, changes, stale):
    project.set(changes)
    assert project.list_stale_stages() == (stale | {"report"} if stale else set())


@pytest.mark.slow
def test_experiments_are_tracked_once_and_every_evaluation_is_counted(project):
    first = project.json("reports/test.json")
    project.run("dvc", "exp", "run", "train", "--name", "faster", "-S", "train.lr=1e-2")
    old, new = project.runs("train")
    assert (new.data.params["train.lr"], new.data.tags["dvc.experiment"]) == ("0.01", "faster")
    assert old.data.metrics["best.val.loss"] != new.data.metrics["best.val.loss"]
    assert len(list((project / "records/looks").iterdir())) == 1
    assert "Models scored on this test set: 2" in project.run("dvc", "repro", "evaluate").stdout

    # The first model comes back from DVC's cache, yet its interval must allow for the second.
    project.run("git", "reset", "--hard")
    shutil.rmtree(project / "records/looks")
    project.run("dvc", "checkout", "--force")
    assert "0 runs written" in project.run("heldout", "sync").stdout
    project.run("dvc", "repro")
    again = project.json("reports/test.json")
    assert (again["error"], again["evaluation_count"]) == (first["error"], 2)
    widened = binomial_interval(round(first["error"] * 1000), 1000, 0.025)[1]
    assert again["error_high"] == pytest.approx(widened)
    assert f"{widened:.2%}" in (project / "reports/index.html").read_text()
    assert (len(project.runs("train")), len(project.runs("evaluate"))) == (2, 3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train.device": "cuda:99"}, "train.device"),
        ({"train.optimizer": "sgd", "train.lr": 1e20}, "train.lr"),
    ],
)
def test_bad_input_ends_in_one_message_and_no_output(project, changes, message):
    project.set(changes)
    [line] = project.stage("train", code=1).splitlines()
    assert line.startswith("Error: ")
    assert message in line
    assert not (project / "models/model.safetensors").exists()
    assert not (project / "reports/train.json").exists()
    assert "RUNNING" not in {run.info.status for run in project.runs()}


def test_telemetry_is_off(reproduced):
    assert reproduced.run("dvc", "config", "core.analytics").stdout.strip() == "false"
    check = "from heldout.tracking import location; location.configure_mlflow(); import os;"
    check += "print(os.environ['MLFLOW_DISABLE_TELEMETRY'])"
    command = ("env", "-u", "MLFLOW_DISABLE_TELEMETRY", "python", "-c", check)
    assert reproduced.run(*command).stdout.strip() == "true"


def test_only_the_evaluate_stage_depends_on_the_test_set():
    assert [name for name, stage in STAGES.items() if "data/test" in stage["deps"]] == ["evaluate"]
    sources = (REPOSITORY / "src").rglob("*.py")
    readers = {file.name for file in sources if re.search(r"paths\.TEST\b", file.read_text())}
    assert readers == {"split.py", "evaluate.py"}


@pytest.mark.parametrize("name", STAGES)
def test_a_stage_depends_on_just_the_source_that_it_imports(name):
    graph = grimp.build_graph("heldout", exclude_type_checking_imports=True, cache_dir=None)
    modules = {f"heldout.stages.{name}", "heldout.stages.guard"}
    if name == "study":  # it imports a study by name
        modules |= graph.find_descendants("heldout.studies")
    modules |= {upstream for module in modules for upstream in graph.find_upstream_modules(module)}
    names = [
        module.split(".")[1:] for module in modules if module not in ("heldout", "heldout.stages")
    ]
    expected = {f"stages/{parts[1]}.py" if parts[0] == "stages" else parts[0] for parts in names}
    deps = {dep.removeprefix("src/heldout/") for dep in STAGES[name]["deps"] if "src/" in dep}
    assert deps == expected | {"stages/__init__.py"}
