"""The files that make a model directory an MLflow model. Writing them does not import MLflow."""

import json
import platform
from importlib.metadata import version

from heldout.core.files import format_yaml
from heldout.data.dataset import Schema
from heldout.inference.columns import OUT_OF_DISTRIBUTION, list_prediction_columns

_MLFLOW_TYPES = {str: "string", float: "double", bool: "boolean"}


def make_mlflow_files(weights: str, schema: Schema, library: str | None) -> dict[str, bytes]:
    """Return `MLmodel`, with a signature, and the files that describe the environment.

    Args:
        weights: The name of the file that the loader receives.
        schema: The model's heads.
        library: `timm` or `torchvision`, if the network comes from one.
    """
    columns = {"path": str, **list_prediction_columns(schema), OUT_OF_DISTRIBUTION: bool}
    outputs = [{"name": name, "type": _MLFLOW_TYPES[kind]} for name, kind in columns.items()]
    flavor = {
        "loader_module": "heldout.evaluation.pyfunc",
        "data": weights,
        "python_version": platform.python_version(),
        "env": {"virtualenv": "python_env.yaml"},
        "config": {"device": "auto"},
    }
    # An unnamed column accepts a plain list, and a table whose column has any name.
    signature = {"inputs": json.dumps([{"type": "binary"}]), "outputs": json.dumps(outputs)}
    environment = {
        "python": platform.python_version(),
        "build_dependencies": ["pip"],
        "dependencies": ["-r requirements.txt"],
    }
    pinned = ["numpy", "pillow", "safetensors", "torch", *([library] if library else [])]
    requirements = [
        "# Copy this wheel here from the project's vendor directory, if it is absent.",
        f"./heldout-{version('heldout')}-py3-none-any.whl",
        *(f"{name}=={version(name).partition('+')[0]}" for name in pinned),
    ]
    files = {
        "MLmodel": format_yaml({"flavors": {"python_function": flavor}, "signature": signature}),
        "python_env.yaml": format_yaml(environment),
        "requirements.txt": "\n".join([*requirements, ""]),
    }
    return {name: text.encode() for name, text in files.items()}
