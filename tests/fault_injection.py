"""Kill the pipeline at random moments, and check that the next `dvc repro` gives the same bytes.

Run it as `python tests/fault_injection.py 50 [SEED]`. The test suite runs a short sample.
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from projects import QUICK_PARAMS, Project, wait_until

from heldout.core.files import hash_files

VICTIMS = ("dvc", "stage", "worker", "everything", "ctrl-c")
PARAMS = {**QUICK_PARAMS, "augment": {"shift": 0.1}, "memorize": {"rows": 1000, "max_epochs": 60}}
_OUTPUTS = ("models", "reports", "records", "data/runs", "data/dev", "data/test")


def results(project):
    return {name: hash_files(project / name) for name in _OUTPUTS}


def _stage_processes(dvc):
    """The stage, then its workers, which are forks with the same command line."""
    processes = []
    with suppress(psutil.Error):
        for process in psutil.Process(dvc.pid).children(recursive=True):
            if any(word.startswith("pipeline.") for word in process.cmdline()):
                processes.append(process)
    return processes


def kill_and_resume(project, victim, moment):
    """`moment(dvc)` returns when it is time. Returns whether anything was still there to kill."""
    dvc = project.start(
        "dvc",
        "repro",
        stdout=subprocess.DEVNULL,
        start_new_session=True,
        # A shell's background jobs ignore Ctrl-C, and their children would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    moment(dvc)
    depth = {"stage": 1, "worker": 2}.get(victim, 0)
    wait_until(lambda: dvc.poll() is not None or len(_stage_processes(dvc)) >= depth)
    if hit := dvc.poll() is None:
        with suppress(ProcessLookupError, psutil.Error, IndexError):
            if depth:
                _stage_processes(dvc)[depth - 1].kill()
            elif victim == "dvc":
                dvc.kill()
            else:
                os.killpg(dvc.pid, signal.SIGINT if victim == "ctrl-c" else signal.SIGKILL)
    dvc.wait(60)
    wait_until(lambda: not project.processes(), seconds=30)
    if (project / "mlflow.db").exists():
        assert "RUNNING" not in {run.info.status for run in project.runs()}
    project.run("dvc", "repro")
    return hit


def main(kills, seed=0):
    chance = random.Random(seed)
    with tempfile.TemporaryDirectory() as directory:
        reference = Project.clone(Path(directory, "reference"), PARAMS)
        start = time.monotonic()
        reference.run("dvc", "repro")
        seconds, done, attempt = time.monotonic() - start, 0, 0
        while done < kills:
            attempt += 1
            victim = VICTIMS[done % len(VICTIMS)]
            delay = chance.uniform(0, seconds * (0.5 if victim == "worker" else 1))
            project = Project.clone(Path(directory, str(attempt)), PARAMS)
            done += kill_and_resume(project, victim, lambda dvc, delay=delay: time.sleep(delay))
            assert results(project) == results(reference), (victim, delay)
            assert len(project.runs()) == len(reference.runs()), (victim, delay)
            print(f"{done} of {kills}: {victim} after {delay:.1f} s, the same bytes", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
