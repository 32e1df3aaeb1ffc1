"""Custom models, named `module:function`."""

import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from pickle import PicklingError

from torch import nn

from heldout.config.model import ModelParams
from heldout.core.errors import UserError
from heldout.models.network import Shape

Builder = Callable[[Shape, int], nn.Module]
"""Takes (channels, height, width) and the number of outputs."""


def is_custom(name: str) -> bool:
    return ":" in name and not name.startswith(("timm:", "torchvision:"))


def find_source_file(name: str) -> Path:
    """Return the source file of `module:function`, relative to the project."""
    file = Path(*name.partition(":")[0].split(".")).with_suffix(".py")
    if not file.is_file():
        raise UserError(f"model.name: {name} needs the file {file}, which is not there.")
    return file


def list_custom_files(params: ModelParams) -> list[Path]:
    """Return the paths of custom code and weights, which must be DVC dependencies."""
    used = [find_source_file(params.name)] if is_custom(params.name) else []
    used += [Path(params.weights)] if params.weights else []
    for file in used:
        if not file.is_file():
            raise UserError(f"model.weights: there is no file {file}.")
        if not file.resolve().is_relative_to(Path(params.files).resolve()):
            raise UserError(
                f"model.files: DVC would miss a change to {file}. Set model.files to {file}, or "
                f"move the file into {params.files}."
            )
    return [Path(params.files)] if used else []


def load_builder(name: str, file: Path) -> Builder:
    module_name, _, function = name.partition(":")
    spec = importlib.util.spec_from_file_location(module_name, file)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    builder: Builder | None = getattr(module, function, None)
    if not callable(builder):
        raise UserError(f"model.name: {file} has no function {function}(shape, outputs).")
    return builder


def serialize_builder(name: str, builder: Builder) -> bytes:
    """Return a source file that defines `name`'s function, for a builder that has no file."""
    import cloudpickle  # type: ignore[import-untyped,unused-ignore]

    try:
        content = cloudpickle.dumps(builder)
    except (PicklingError, TypeError) as error:
        raise UserError(f"The model's function cannot be saved ({error}).") from None
    return f"import pickle\n\n{name.partition(':')[2]} = pickle.loads({content!r})\n".encode()
