"""Real projects in scratch directories, driven through their command lines."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from heldout.config.loading import load_params
from heldout.project.presets import render_params

REPOSITORY = Path(__file__).parent.parent
QUICK_PARAMS = {
    "model": {"name": "mlp", "width": 32, "depth": 1, "dropout": 0.1},
    "train": {"max_epochs": 3, "lr": 0.003, "batch_size": 128, "threads": 1, "device": "cpu"},
    "memorize": {"rows": 100, "max_epochs": 60},
    "studies": {},
}
_SOURCES = ("src", "pipeline", ".dvc", "dvc.yaml", "params.yaml", ".gitignore", ".dvcignore")


class Project:
    def __init__(self, directory):
        self.directory = directory
        self.env = {
            **os.environ,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "DVC_SITE_CACHE_DIR": str(directory.parent / f"{directory.name}-site"),
            "OMP_NUM_THREADS": "1",
            "PYTHONDONTWRITEBYTECODE": "",  # or every command would compile heldout again
            **{f"GIT_{who}_NAME": "test" for who in ("AUTHOR", "COMMITTER")},
            **{f"GIT_{who}_EMAIL": "test@example.org" for who in ("AUTHOR", "COMMITTER")},
        }

    @classmethod
    def clone(cls, directory, params=QUICK_PARAMS):
        """The working tree's code, without its results."""
        directory.mkdir(parents=True)
        for name in _SOURCES:
            if (REPOSITORY / name).is_dir():
                ignore = shutil.ignore_patterns("cache", "tmp", "config.local")
                shutil.copytree(REPOSITORY / name, directory / name, ignore=ignore)
            else:
                shutil.copy(REPOSITORY / name, directory / name)
        for empty in ("data/input", "records", "reports/studies"):
            (directory / empty).mkdir(parents=True)
            (directory / empty / ".gitkeep").touch()
        project = cls(directory)
        project.set(params)
        project.run("git", "init")
        project.commit()
        return project

    def copy(self, directory):
        shutil.copytree(self.directory, directory, symlinks=True)
        return Project(directory)

    def __truediv__(self, name):
        return self.directory / name

    def set(self, changes):
        params = load_params(self / "params.yaml").but(changes)
        (self / "params.yaml").write_text(render_params(params))

    def json(self, name):
        return json.loads((self / name).read_text())

    def commit(self):
        self.run("git", "add", "--all")
        self.run("git", "commit", "--allow-empty", "--message", "test")

    def start(self, *command, env=None, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **options}
        env = {**self.env, **(env or {})}
        return subprocess.Popen(command, cwd=self.directory, env=env, text=True, **options)

    def run(self, *command, code=0, **options):
        """Run a command to its end, and check its exit code unless that is None."""
        process = self.start(*command, **options)
        output = process.communicate(timeout=600)[0]
        assert code is None or process.returncode == code, output
        assert "Traceback" not in output, output
        return subprocess.CompletedProcess(command, process.returncode, output)

    def stage(self, name, **options):
        """Run a stage's script as DVC would, without DVC's start-up."""
        script, _, study = name.partition("@")
        env = {"DVC_STAGE": name, "DVC_ROOT": str(self.directory), **options.pop("env", {})}
        command = ["python", "-m", f"pipeline.{script}", *filter(None, [study])]
        return self.run(*command, env=env, **options).stdout

    def list_stale_stages(self):
        return set(json.loads(self.run("dvc", "status", "--json").stdout))

    def client(self):
        from mlflow import MlflowClient

        return MlflowClient(f"sqlite:///{self / 'mlflow.db'}")

    def runs(self, stage=None, client=None):
        client = client or self.client()
        experiments = [experiment.experiment_id for experiment in client.search_experiments()]
        matches = client.search_runs(experiments, order_by=["attributes.start_time"])
        return [run for run in matches if stage in (None, run.data.tags.get("dvc.stage"))]

    def processes(self):
        """Every live process that works in this project."""
        matches = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if Path(process.cwd()).is_relative_to(self.directory):
                    matches.append(process)
        return matches

    @contextmanager
    def serving(self, *command, port, **options):
        """Run a server on loopback for the length of the block."""
        server = self.start(*command, stdout=subprocess.DEVNULL, **options)
        try:
            wait_until(lambda: is_listening(port), seconds=120)
            yield server
        finally:
            kill_tree(server)


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for member in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition did not hold within {seconds} s"
        time.sleep(0.02)


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
