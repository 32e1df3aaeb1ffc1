"""What MLflow holds after `dvc repro`, an experiment and a rerun, and `heldout compare`."""

import csv

from heldout.tracking.location import describe_error


def list_artifacts(project, run):
    directory = project / "mlruns/heldout" / run.info.run_id / "artifacts"
    return {file.relative_to(directory).as_posix() for file in directory.rglob("*.*")}


def test_each_run_has_its_params_figures_description_and_links(reproduced):
    [train], [test], (memorize, *_) = (
        reproduced.runs(s) for s in ("train", "evaluate", "memorize")
    )
    assert train.info.run_name == "mlp"
    assert {"data.source", "split.seed", "train.lr"} <= train.data.params.keys()
    assert not {"data.path", "noise.pixels", "trace"} & train.data.params.keys()
    assert {"figures/train-error.svg", "model/model.safetensors"} <= list_artifacts(
        reproduced, train
    )
    assert "figures/evaluate-roc.svg" in list_artifacts(reproduced, test)
    assert "figures/memorize-curves.svg" in list_artifacts(reproduced, memorize)
    assert memorize.data.metrics["metrics.random_labels.val_error"] > 0.8
    assert "Random labels" in memorize.data.tags["mlflow.note.content"]
    assert train.data.tags["heldout.test_run"] == test.info.run_id
    assert test.info.run_id in train.data.tags["mlflow.note.content"]
    assert train.info.run_id in test.data.tags["mlflow.note.content"]


def test_one_interval_is_shown_everywhere_and_predictions_give_the_figure(reproduced):
    metrics, verdict = (reproduced.json(f"reports/{name}.json") for name in ("test", "verdict"))
    interval = f"{metrics['error_low']:.2%} to {metrics['error_high']:.2%}"
    for text in (
        verdict["summary"],
        reproduced.output,
        (reproduced / "reports/index.html").read_text(),
    ):
        assert interval in text
    assert reproduced.runs("evaluate")[0].data.metrics["test.error_high"] == metrics["error_high"]
    assert (verdict["generalizes"], metrics["evaluation_count"]) == ("yes", 1)
    val_error = reproduced.json("reports/train.json")["val"]["error"]
    for split, error in ("test", metrics["error"]), ("val", val_error):
        with (reproduced / f"reports/{split}_predictions.csv").open() as stream:
            rows = list(csv.DictReader(stream))
        assert sum(row["prediction"] != row["target"] for row in rows) == round(error * len(rows))
        assert abs(sum(float(rows[0][f"probability_{digit}"]) for digit in range(10)) - 1) < 1e-9


def test_an_experiment_is_named_compared_and_shown_without_a_test_score(project):
    project.run("dvc", "exp", "run", "train", "--name", "slow", "-S", "train.lr=0.00003")
    old, new = project.runs("train")
    assert (old.info.run_name, new.info.run_name) == ("lr=0.003", "lr=3e-05 (slow)")
    assert "figures/train-error.svg" in list_artifacts(project, new)
    table = list(csv.DictReader(project.run("dvc", "exp", "show", "--csv").stdout.splitlines()))
    # DVC shows a missing value as "!". The rows are the workspace, HEAD and slow.
    assert [row["error_high"] != "!" for row in table] == [False, True, False]
    output = project.run("heldout", "compare").stdout
    assert "slow: worse" in output
    assert "digit/" in output
    assert "HEAD: better" in project.run("heldout", "compare", "slow", "HEAD").stdout
    assert "no validation predictions" in project.run("heldout", "compare", "typo", code=1).stdout


def test_a_rerun_of_a_study_takes_no_child_from_the_earlier_one(project):
    for seeds in 1, 2:
        project.set(
            {"studies": {"learning_curve": {"points": 3, "seeds": seeds}}, "train.max_epochs": 1}
        )
        project.stage("study@learning_curve")
    runs = project.runs("study@learning_curve")
    parents = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    children = [run.data.tags.get("mlflow.parentRunId") for run in runs]
    assert [children.count(parent.info.run_id) for parent in parents] == [6, 12]
    assert "figures/study-learning_curve-curve.svg" in list_artifacts(project, parents[1])
    assert "val_error" in parents[1].data.metrics


def test_a_failed_upload_blocks_no_metric_and_is_retried(project):
    (project / "mlruns").rename(project / "kept")
    (project / "mlruns").write_text("a file in the way")
    project.set({"seed": 1})
    assert "not uploaded" in project.stage("train")
    assert project.runs("train")[-1].info.status == "FINISHED"
    assert "best.val.error" in project.runs("train")[-1].data.metrics
    (project / "mlruns").unlink()
    (project / "kept").rename(project / "mlruns")
    project.run("heldout", "sync")
    assert "curves.csv" in list_artifacts(project, project.runs("train")[-1])
    untouched = {file: file.stat().st_mtime_ns for file in (project / "mlruns").rglob("*.*")}
    project.run("heldout", "sync")
    assert {file: file.stat().st_mtime_ns for file in untouched} == untouched


def test_errors_are_described_without_credentials():
    error = OSError("POST https://me:secret@example.org/api?token=secret failed with 403")
    assert describe_error(error) == "OSError: POST https://example.org/api failed with 403"
