"""Where the MLflow store is, and the settings that MLflow must find before it is imported."""

import os
import re
from pathlib import Path

from heldout.core.errors import UserError

DATABASE = Path("mlflow.db")
"""Relative to the project root, because MLflow misreads `%` and `?` in a database URI."""
_SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    # By default a dead server blocks each call for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
}


def configure_mlflow() -> None:
    for name, value in _SETTINGS.items():
        os.environ.setdefault(name, value)


def get_tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{DATABASE}"


def is_project_store() -> bool:
    return get_tracking_uri() == f"sqlite:///{DATABASE}"


def is_remote() -> bool:
    return not get_tracking_uri().startswith("sqlite:")


def describe_error(error: BaseException) -> str:
    """Return the root cause of a tracking error, without credentials."""
    while (cause := error.__cause__ or error.__context__) and not isinstance(error, UserError):
        error = cause
    text = re.sub(r"(?<=://)[^/\s]*@|\?\S*=\S*", "", str(error).partition("\n")[0])
    for name in ("MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN"):
        text = text.replace(os.environ.get(name) or "\0", "")
    return text if isinstance(error, UserError) else f"{type(error).__name__}: {text[:200]}"
