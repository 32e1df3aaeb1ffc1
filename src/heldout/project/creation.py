"""Creating a project without touching any file of the user's."""

import os
from contextlib import chdir
from pathlib import Path

from heldout.config.params import Params
from heldout.core import paths
from heldout.core.console import print_status
from heldout.core.errors import UserError
from heldout.core.files import read_yaml, write_text
from heldout.core.git import ignore_data_directory, run_git
from heldout.project import presets, template_files
from heldout.project.upgrade import install_files


def create_project(directory: Path, params: Params) -> None:
    """Write a project into `directory` and commit it. Every refusal comes before any write."""
    root, files = directory.resolve(), template_files.make_project_files()
    data = Path(os.path.normpath(root / params.data.path))
    scripts = [name for name in files if name.parts[0] in ("pipeline", "vendor")]
    reserved = [*scripts, paths.PARAMS, paths.PIPELINE, *_list_outputs(params)]
    for name in [*reserved, paths.TOLERANCE, Path("dvc.lock"), Path("mlflow.db")]:
        blocked = (
            root / p for p in name.parents if (root / p).is_symlink() or (root / p).is_file()
        )
        if conflict := root / name if os.path.lexists(root / name) else next(blocked, None):
            raise UserError(
                f"{conflict} exists, and init overwrites nothing. Choose another directory."
            )
        if (root / name).is_relative_to(data):
            raise UserError(f"{root / name} would lie inside the data. Choose another directory.")
    # An absolute path stays valid when the project moves, and in an experiment's temporary copy.
    data = data.relative_to(root) if data.is_relative_to(root) else data
    run_git("--version")
    root.mkdir(parents=True, exist_ok=True)
    with chdir(root):
        written = install_files(files, {})
        write_text(paths.PARAMS, presets.render_params(params.but({"data.path": data.as_posix()})))
        if kept := [str(name) for name in files if name not in written]:
            print_status(f"Kept your {', '.join(kept)}; see {template_files.DIRECTORY} for ours.")
        ignore_data_directory(data)
        if not data.is_absolute():
            written.append(data / ".gitkeep")
            written[-1].touch()
        _commit_files([*written, paths.PARAMS])


def _list_outputs(params: Params) -> list[Path]:
    stages = read_yaml(template_files.DIRECTORY / paths.PIPELINE)["stages"].values()
    stages = [stage.get("do", stage) for stage in stages]
    entries = [entry for stage in stages for entry in stage["outs"] + stage.get("metrics", [])]
    names = [entry if isinstance(entry, str) else next(iter(entry)) for entry in entries]
    return [Path(name.replace("${key}", key)) for name in names for key in params.studies or "_"]


def _commit_files(files: list[Path]) -> None:
    """Stage the files, and make the first commit, which `dvc exp run` needs."""
    if not Path(".git").exists():
        run_git("init")
    run_git("add", "--force", "--", *files)
    if not run_git("rev-parse", "--verify", "--quiet", "HEAD", check=False):
        has_identity = run_git("config", "user.email", check=False)
        identity = [] if has_identity else ["-c", "user.name=heldout", "-c", "user.email="]
        run_git(*identity, "commit", "--message", "Start a heldout project", "--", *files)
