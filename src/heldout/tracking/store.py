"""Opening the MLflow store and the project's experiment, and repairing them."""

import os
import sqlite3
from contextlib import closing
from importlib.metadata import version
from typing import TYPE_CHECKING

from heldout.core import paths
from heldout.core.files import back_up, write_atomically, write_text
from heldout.tracking import location

if TYPE_CHECKING:
    from mlflow import MlflowClient

_KIND = {"mlflow.experimentKind": "custom_model_development"}


def open_experiment() -> tuple["MlflowClient", str]:
    """Return a client and the experiment id. The caller holds the sync lock."""
    location.configure_mlflow()
    from mlflow import MlflowClient

    # A server may hold many projects; the project's own store must survive a rename.
    name, artifacts = paths.get_project_root().name, None
    if location.is_project_store():
        directory = paths.get_project_root() / "mlruns/heldout"
        is_plain = not {"%", "?", "#", "\\"} & set(str(directory))
        name, artifacts = "heldout", str(directory) if is_plain else directory.as_uri()
        _prepare_database()
        _relocate_artifacts(artifacts)
    client = MlflowClient(location.get_tracking_uri())
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or name
    if (experiment := client.get_experiment_by_name(name)) is None:
        return client, client.create_experiment(name, artifacts, _KIND)
    if experiment.lifecycle_stage != "active":
        client.restore_experiment(experiment.experiment_id)
    return client, experiment.experiment_id


def _prepare_database() -> None:
    """Create the database, or back it up and migrate it if another MLflow last opened it."""
    import mlflow.db

    marker, installed = paths.get_state_directory() / "mlflow-version", version("mlflow-skinny")
    if not location.DATABASE.exists():
        # A kill during creation would leave a database that never opens.
        with write_atomically(location.DATABASE) as temporary:
            mlflow.MlflowClient(f"sqlite:///{temporary}").search_experiments()
    elif not marker.exists() or marker.read_text() != installed:
        back_up(location.DATABASE, paths.get_backup_directory())
        mlflow.db.upgrade.main([location.get_tracking_uri()], standalone_mode=False)
    write_text(marker, installed)


def _relocate_artifacts(artifacts: str) -> None:
    """MLflow stores absolute artifact paths, and has no call that changes them after a move."""
    with closing(sqlite3.connect(location.DATABASE, timeout=20)) as connection, connection:
        query = "SELECT artifact_location FROM experiments WHERE artifact_location LIKE ?"
        for (old,) in set(connection.execute(query, ["%/mlruns/heldout"])) - {(artifacts,)}:
            for table, column in ("experiments", "artifact_location"), ("runs", "artifact_uri"):
                update = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
                connection.execute(update, [old, artifacts])
