"""Uploading a run's attached files, and the figures of its finding."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from heldout.core.files import format_csv, write_bytes
from heldout.core.findings import Finding, Gallery
from heldout.tracking import journal, location

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

_MIN_LINKED_BYTES = 1 << 20


def get_local_directory(run: "Run") -> Path | None:
    """Return the run's artifact directory if it is in the project's own store."""
    from mlflow.utils.file_utils import local_file_uri_to_path

    return (
        Path(local_file_uri_to_path(run.info.artifact_uri)) if location.is_project_store() else None
    )


def upload_artifact(client: "MlflowClient", run: "Run", name: str, digest: str) -> None:
    """Upload the journal's file with this digest under `name`, unless the file is gone."""
    if not (source := journal.get_artifact_path(digest)).exists():
        return
    if (
        name != journal.FINDING
        and (local := get_local_directory(run))
        and source.stat().st_size >= _MIN_LINKED_BYTES
    ):
        with suppress(OSError):  # a hard link stores a backbone once for all runs
            (local / name).parent.mkdir(parents=True, exist_ok=True)
            (local / name).unlink(missing_ok=True)
            os.link(source, local / name)
            return
    with tempfile.TemporaryDirectory() as directory:
        if name == journal.FINDING:
            _render_figures(Finding.load(source), run.data.tags["dvc.stage"], Path(directory))
        else:
            Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, Path(directory, name))
        client.log_artifacts(run.info.run_id, directory)


def _render_figures(finding: Finding, stage: str, directory: Path) -> None:
    from heldout.reporting.figures import list_figure_rows, render_svg

    for figure in finding.figures:
        if not isinstance(figure, Gallery):
            stem = f"figures/{stage.replace('@', '-')}-{figure.name}"
            write_bytes(directory / f"{stem}.svg", render_svg(figure))
            write_bytes(directory / f"{stem}.csv", format_csv(*list_figure_rows(figure)))
