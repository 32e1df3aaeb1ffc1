"""What surrounds every stage: a lock, a check of its inputs, and one clear message on failure."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock

from heldout.config.params import Params
from heldout.core import paths, records
from heldout.core.errors import UserError
from heldout.core.files import list_files, read_yaml
from heldout.core.git import ignore_data_directory
from heldout.core.processes import exit_with_parent, find_launcher
from heldout.core.versions import check_stamp


class _StageDefinition:
    """A stage as `dvc.yaml` declares it."""

    def __init__(self, address: str) -> None:
        name, _, self._key = address.rpartition(":")[2].partition("@")
        declared = read_yaml(paths.PIPELINE)["stages"][name]
        self._declared = declared.get("do", declared)

    def read_inputs(self) -> dict[str, object]:
        """The present state of each param and dep."""
        params = read_yaml(paths.PARAMS)
        state = {key: _look_up(params, key) for key in self._list_names("params", params)}
        for dep in self._list_names("deps", params):
            if Path(dep) != paths.RECORDS:  # another experiment may add to it at any time
                stats = ((file, file.lstat()) for file in list_files(Path(dep)))
                state[dep] = [(file, stat.st_size, stat.st_mtime_ns) for file, stat in stats]
        return state

    def list_outputs(self) -> list[Path]:
        kinds = ("outs", "metrics", "plots")
        return [Path(name) for kind in kinds for name in self._list_names(kind, {})]

    def _list_names(self, kind: str, params: dict[str, Any]) -> list[str]:
        entries = self._declared.get(kind, [])
        values = {**params, "key": self._key}
        return [
            re.sub(r"\$\{(.+?)\}", lambda match: str(_look_up(values, match[1])), name)
            for entry in entries
            for name in ([entry] if isinstance(entry, str) else entry)
        ]


def _look_up(values: Any, dotted: str) -> object:
    for key in dotted.split("."):
        values = values.get(key) if isinstance(values, dict) else None
    return values


@contextmanager
def _guard_dvc_stage(address: str) -> Iterator[None]:
    exit_with_parent(find_launcher())
    definition = _StageDefinition(address)
    lock = Path(".dvc/tmp", re.sub(r"\W", "_", address) + ".stage-lock")
    with FileLock(lock):
        records.merge_copies()
        before = definition.read_inputs()
        try:
            yield
            # DVC hashes inputs after the stage, and would credit the new ones with this result.
            after = definition.read_inputs()
            if edited := [name for name in after if before.get(name) != after[name]]:
                raise UserError(f"{', '.join(edited)} changed while {address} ran. Run it again.")
        except BaseException:
            for output in definition.list_outputs():
                output.unlink(missing_ok=True)
            raise


@contextmanager
def guard_stage(name: str) -> Iterator[None]:
    """Run a stage's body. Under DVC, a failure leaves none of the stage's outputs."""
    check_stamp(name)
    address = os.environ.get("DVC_STAGE")
    with _guard_dvc_stage(address) if address else nullcontext():
        yield


def locate_data(params: Params) -> Params:
    """Keep the data out of git, and resolve `data.path` from an experiment's temporary copy."""
    if paths.PIPELINE.exists():
        ignore_data_directory(Path(params.data.path))
    if (root := paths.get_project_root()) == Path.cwd().resolve():
        return params
    return params.but({"data.path": str(root / params.data.path)})
