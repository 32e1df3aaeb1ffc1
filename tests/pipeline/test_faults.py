"""Nothing lost and nothing wrong, whatever happens to a running pipeline."""

import resource
import shutil
import signal
import subprocess

import pytest
from fault_injection import kill_and_resume, results
from projects import Project, find_free_port, wait_until

from heldout.core import paths


def get_journal_size(project):
    return len(list((project / ".heldout/journal").glob("*.json")))


def remove_results(project, *names):
    """Make the project as it was before these outputs were first computed."""
    for name in (".heldout/runs", ".heldout/journal", *names):
        shutil.rmtree(project / name) if (project / name).is_dir() else (project / name).unlink()
    (project / "dvc.lock").write_text(
        (project / "dvc.lock").read_text().replace("cmd: python -m pipeline.memorize", "cmd: old")
    )


@pytest.mark.parametrize("victim", ["dvc", "worker", "ctrl-c"])
@pytest.mark.slow
def test_after_a_kill_the_next_repro_gives_the_same_bytes(project, reproduced, victim):
    project.set({"cluster.workers": 2})
    remove_results(project, "mlflow.db")
    assert kill_and_resume(
        project, victim, lambda dvc: wait_until(lambda: get_journal_size(project))
    )
    assert results(project) == results(reproduced)
    assert [run.info.status for run in project.runs("memorize")] == ["FINISHED"] * 3


INTERRUPT_A_FORK = """
import multiprocessing.context, runpy, signal

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores SIGINT
start = multiprocessing.context.ForkProcess.start
multiprocessing.context.ForkProcess.start = lambda p: (start(p), signal.raise_signal(signal.SIGINT))
runpy.run_module("pipeline.memorize", run_name="__main__")
"""


def test_ctrl_c_just_as_a_worker_starts_ends_the_stage(project):
    project.set({"cluster.workers": 2, "seed": 1})
    output = project.run("python", "-c", INTERRUPT_A_FORK, code=130).stdout
    assert "not up to date" not in output
    wait_until(lambda: not project.processes())
    assert project.runs("memorize")[-1].info.status == "KILLED"


def test_risks_show_while_it_trains_and_a_killed_run_is_marked(project):
    project.set({"train.max_epochs": 100_000, "train.patience": None})
    stage = project.start("python", "-m", "pipeline.train", stdout=subprocess.DEVNULL)

    def status():
        run = project.runs("train")[-1]
        return run.info.status if "val.error" in run.data.metrics else None

    try:
        wait_until(lambda: status() == "RUNNING")
    finally:
        stage.kill()
        stage.wait()
    wait_until(lambda: status() == "KILLED" and not project.processes())


@pytest.mark.slow
def test_an_edit_during_a_stage_fails_it_and_a_second_pipeline_is_refused(project):
    project.set({"train.max_epochs": 60, "train.patience": None})
    entries = get_journal_size(project)
    dvc = project.start("dvc", "repro", "train")
    wait_until(lambda: get_journal_size(project) > entries)
    [stage] = [p for p in project.processes() if "pipeline.train" in p.cmdline()]
    stage.suspend()
    try:
        assert "busy" in project.run("dvc", "repro", code=None).stdout
        project.set({"train.max_epochs": 2})
        with (project / "src/heldout/training/fit.py").open("a") as source:
            source.write("# edited\n")
    finally:
        stage.resume()
    assert "train, src/heldout/training changed while train ran" in dvc.communicate()[0]
    assert dvc.returncode
    assert not (project / "models/model.safetensors").exists()


def test_running_out_of_memory_ends_in_a_message(project):
    project.set({"model.width": 65536, "model.depth": 2})

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (12 << 30, 12 << 30))

    assert "out of memory. Lower" in project.stage("train", code=1, preexec_fn=limit)


def test_a_full_disk_ends_in_a_message_and_no_damaged_file(project):
    store = project / ".heldout/runs"
    mounted = ("unshare", "--map-root-user", "--mount", "sh", "-c")
    mount = 'mount -t tmpfs -o size=8k none "$0"'
    if project.run(*mounted, mount, str(store), code=None).returncode:
        pytest.skip("cannot mount a small file system here")
    script = f'{mount} && ! DVC_STAGE=train python -m pipeline.train && test -z "$(ls -A "$0")"'
    assert "the disk is full" in project.run(*mounted, script, str(store)).stdout
    assert not (project / "models/model.safetensors").exists()


@pytest.mark.slow
def test_a_server_that_is_down_or_frozen_gets_the_record_later(project, tmp_path):
    from mlflow import MlflowClient

    port = find_free_port()
    uri = {"MLFLOW_TRACKING_URI": f"http://someone:secret@127.0.0.1:{port}"}
    project.set({"seed": 1})
    output = (
        project.stage("train", env=uri) + project.run("heldout", "sync", env=uri, code=1).stdout
    )

    shutil.copy(project / "mlflow.db", tmp_path / "server.db")  # quicker than creating one
    options = ["--backend-store-uri", f"sqlite:///{tmp_path / 'server.db'}", "--workers", "1"]
    options += ["--artifacts-destination", str(tmp_path / "artifacts"), "--port", str(port)]
    light = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with project.serving("mlflow", "server", *options, port=port, env=light):
        for process in (server := project.processes()):
            process.send_signal(signal.SIGSTOP)
        project.set({"seed": 2})
        output += project.stage("train", env=uri)
        for process in server:
            process.send_signal(signal.SIGCONT)
        output += project.run("heldout", "sync", env=uri).stdout
        client = MlflowClient(f"http://127.0.0.1:{port}")
        runs = client.search_runs([client.get_experiment_by_name("project").experiment_id])
    seeds = [run.data.params["seed"] for run in runs if run.data.tags["dvc.stage"] == "train"]
    assert sorted(seeds) == ["0", "1", "2"]
    assert output.count("MLflow is not up to date") == 2
    assert "secret" not in output


def test_the_store_survives_a_move_and_deletion_and_keeps_users_notes(project, tmp_path):
    def state(at):
        [train] = at.runs("train")
        assert train.info.artifact_uri.startswith(str(at.directory))
        files = sorted(file.path for file in at.client().list_artifacts(train.info.run_id, "model"))
        return len(at.runs()), files, train.data.metrics, train.data.tags.get("note")

    [train] = project.runs("train")
    project.client().set_tag(train.info.run_id, "note", "mine")
    project.client().delete_experiment(train.info.experiment_id)
    shutil.rmtree(project / "mlruns")
    project.run("heldout", "sync")
    expected = (5, sorted(f"model/{file.name}" for file in paths.MODEL_FILES), train.data.metrics)
    assert state(project) == (*expected, "mine")

    bare = project.copy(tmp_path / "bare")
    for name in ("mlruns", ".heldout"):
        shutil.rmtree(bare / name)
    (bare / "mlflow.db").unlink()
    bare.run("heldout", "sync")
    assert state(bare) == (*expected, None)


@pytest.mark.slow
def test_queued_experiments_run_their_own_code_and_reach_the_records(project):
    script = project / "src/heldout/stages/train.py"
    original = script.read_text()
    for seed in (1, 2):
        script.write_text(
            original.replace("numerics())", f"numerics())\n    tracker._params['code'] = '{seed}'")
        )
        project.run("dvc", "exp", "run", "--queue", "evaluate", "-S", f"seed={seed}")
    script.write_text(original)
    project.run("dvc", "exp", "run", "--run-all", "--jobs", "2")
    names = {run.data.params["seed"]: run.data.params.get("code") for run in project.runs("train")}
    assert names == {"0": None, "1": "1", "2": "2"}
    assert len(project.runs("evaluate")) == len(list((project / "records/looks").iterdir())) == 3
    for process in project.processes():  # DVC's queue workers linger
        process.kill()


@pytest.mark.slow
def test_a_new_clone_that_pulls_can_predict_and_keeps_the_evaluation_count(project, tmp_path):
    project.run("dvc", "remote", "add", "--default", "shelf", str(tmp_path / "shelf"))
    project.run("dvc", "push")
    project.commit()
    project.run("git", "clone", ".", str(tmp_path / "clone"))
    clone = Project(tmp_path / "clone")
    clone.run("dvc", "pull")
    assert clone.run("heldout", "predict", "reports/augment.png").stdout.startswith(
        "path,prediction"
    )
    clone.set({"seed": 1})
    clone.stage("train")
    assert "Models scored on this test set: 2" in clone.stage("evaluate")
