"""Comparison of a model directory with the model that `dvc.lock` records."""

import hashlib
import json
from pathlib import Path
from typing import Any

from heldout.core.errors import UserError
from heldout.core.files import read_yaml
from heldout.inference.model import WEIGHTS

_LEGACY_FILES = ("MLmodel", "architecture.py", WEIGHTS)


def describe_stale_model(models: Path) -> str | None:
    """Return a warning if `models` is not what its project's lock file and report describe."""
    try:
        stages = read_yaml(models.parent / "dvc.lock")["stages"]
    except (UserError, KeyError, TypeError):  # no project, or a lock file in a merge conflict
        return None
    if _differs(models, stages.get("train", {}).get("outs", [])):
        return (
            f"Warning: {models / WEIGHTS} is not the model that dvc.lock and the report describe. "
            "Run dvc checkout to restore that model."
        )
    if _differs(models, stages.get("evaluate", {}).get("deps", [])):
        return (
            "Warning: the report and its test figure describe another model. Run dvc repro to "
            f"evaluate the one in {models}."
        )
    return None


def _differs(models: Path, entries: list[dict[str, Any]]) -> bool:
    recorded = {entry["path"]: entry.get("md5") for entry in entries}
    if expected := recorded.get(f"{models.name}/{WEIGHTS}"):
        return bool(expected != _compute_md5((models / WEIGHTS).read_bytes()))
    if expected := recorded.get(models.name):  # the first release tracked the whole directory
        listing = [
            {"md5": _compute_md5((models / name).read_bytes()), "relpath": name}
            for name in _LEGACY_FILES
            if (models / name).exists()
        ]
        return bool(expected != f"{_compute_md5(json.dumps(listing).encode())}.dir")
    return False


def _compute_md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()
