"""Does this image model generalize?"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from heldout.api import Experiment
    from heldout.data.images.decoding import load_image
    from heldout.inference.predict import load_model

__all__ = ["Experiment", "load_image", "load_model"]

# Imported on first use, so that a stage or a command loads only what it needs.
_HOMES = {
    "Experiment": "heldout.api",
    "load_image": "heldout.data.images.decoding",
    "load_model": "heldout.inference.predict",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'heldout' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
