"""Rerunning the last commit's training from nothing, in a scratch copy."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from heldout.config.data import USER_SOURCES
from heldout.config.loading import load_params
from heldout.core import paths
from heldout.core.console import print_status
from heldout.core.errors import UserError
from heldout.core.files import flatten_keys, read_json, read_yaml, write_text
from heldout.core.git import run_git
from heldout.project.presets import render_params

_TARGETS = ("train", "memorize")
STAGES = ("download", "split", "augment", *_TARGETS)
_OUTPUT_LINES = 15
_LOCK = Path("dvc.lock")
_METRICS = (paths.TRAIN_METRICS, paths.MEMORIZE_METRICS)


@dataclass(frozen=True)
class Outcome:
    """A project's results, and what they came from."""

    metrics: dict[str, Any]
    numerics: dict[str, str]
    params: dict[str, Any]
    code: dict[str, str]
    """DVC's hash of each dep that is not data."""
    source: str | None
    outputs: dict[str, str]

    @classmethod
    def read(cls, project: Path) -> Self:
        def parsed(path: Path) -> Any:
            try:
                return read_json(project / path)
            except (FileNotFoundError, ValueError):
                return {}

        if not (project / _LOCK).exists():
            raise UserError("The last commit has no results. Run dvc repro, and commit.")
        locked = read_yaml(project / _LOCK)["stages"]
        stages = [locked.get(name, {}) for name in STAGES]
        deps, outputs = (
            {entry["path"]: entry.get("md5") for stage in stages for entry in stage.get(kind, [])}
            for kind in ("deps", "outs")
        )
        params: dict[str, Any] = {}
        for stage in stages:
            params |= flatten_keys(stage.get("params", {}).get(str(paths.PARAMS), {}))
        source = deps.pop(params.pop("data.path", None), None)
        return cls(
            metrics={k: v for path in _METRICS for k, v in flatten_keys(parsed(path)).items()},
            numerics=parsed(paths.NUMERICS),
            params=params,
            code={path: md5 for path, md5 in deps.items() if not path.startswith("data/")},
            source=source,
            outputs=outputs,
        )


@contextmanager
def copy_last_commit() -> Iterator[Path]:
    """A scratch copy of the last commit, with no cache and no stored run."""
    with tempfile.TemporaryDirectory(prefix="heldout-verify-") as directory:
        with tarfile.open(fileobj=io.BytesIO(run_git("archive", "HEAD"))) as archive:
            archive.extractall(directory, filter="tar")
        run_git("init", directory)
        downloads = paths.get_state_directory() / "downloads"
        if downloads.is_dir():  # their checksums are verified anyway
            shutil.copytree(downloads, Path(directory, ".heldout/downloads"))
        yield Path(directory)


def rerun_stages(copy: Path, seed: int | None = None) -> Outcome:
    """Rerun `train` and `memorize` in the copy, optionally with another seed."""
    params = load_params(copy / paths.PARAMS)
    source, stages = Path(params.data.path).resolve(), list(STAGES)
    changes: dict[str, object] = {"data.path": str(source), "cluster.address": None}
    write_text(
        copy / paths.PARAMS,
        render_params(params.but(changes | ({} if seed is None else {"seed": seed}))),
    )
    is_empty = not any(file.name != ".gitkeep" for file in source.glob("*"))
    if not source.exists() or (is_empty and params.data.source in USER_SOURCES):
        _copy_dev_data(copy)
        del stages[: stages.index("augment")]
    _run_dvc(
        copy, "The rerun failed", "repro", "--force", "--no-run-cache", "--single-item", *stages
    )
    return Outcome.read(copy)


def _copy_dev_data(copy: Path) -> None:
    """Start from the packed training and validation rows, pulled from the DVC remote if needed."""
    if (copy / paths.DEV).exists():
        return
    print_status(f"data.path is absent here, so the rerun starts from the packed {paths.DEV}.")
    names = [name for name in Outcome.read(copy).outputs if Path(name).parent == paths.DEV]
    if not all(Path(name).exists() for name in names):
        setup = (
            "This machine has neither the images nor the packed data. Where they are, run "
            "dvc remote add --default NAME URL and dvc push, and commit .dvc/config; then give "
            "this machine the remote's credentials"
        )
        _run_dvc(Path(), setup, "pull", *names)
    (copy / paths.DEV).mkdir(parents=True)
    for name in names:
        shutil.copyfile(name, copy / name)


def _run_dvc(directory: Path, failure: str, *arguments: str) -> None:
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("DVC_", "MLFLOW_"))}
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment["DVC_SITE_CACHE_DIR"] = str(directory.resolve() / ".dvc/tmp/site")
    command = [sys.executable, "-m", "dvc", *arguments]
    process = subprocess.run(
        command, cwd=directory, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    if process.returncode:
        output = process.stdout.decode(errors="replace").strip().splitlines()
        raise UserError("\n".join([f"{failure}. DVC's output ends:", *output[-_OUTPUT_LINES:]]))
