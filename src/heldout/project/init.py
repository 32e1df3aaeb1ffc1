"""`heldout init`: creates a project for the user's data."""

from pathlib import Path
from typing import Any

from heldout.config.data import USER_SOURCES
from heldout.config.params import Params
from heldout.core.console import print_status
from heldout.core.errors import UserError
from heldout.project import presets
from heldout.project.creation import create_project
from heldout.project.layout_detection import DetectedLayout, detect_layout

_MAX_SMALL_SIDE = 48
"""Images up to this side train well from scratch, and are too coarse for pretrained networks."""
_MIN_IMAGE_SIZE = 32


def init(directory: Path, data: Path | None, preset: str | None, **options: Any) -> None:
    """Create a project, or raise `UserError` and write nothing.

    Args:
        directory: The project's directory.
        data: A directory of images, or a table beside them.
        preset: The preset's name. By default it depends on the size of the images.
        **options: Keys of `DataParams`, as `detect_layout` takes them.
    """
    directory, layout = directory.expanduser(), None
    if data is not None:
        layout = detect_layout(data, **options)
        print_status(layout.summary)
    elif given := [key for key, value in options.items() if value]:
        raise UserError(f"--{given[0].replace('_', '-')} describes your data, so it needs --data.")
    params, preset = choose_params(layout, preset)
    create_project(directory, params)
    print_status(f"Made {directory} with the preset {preset}. Next: cd {directory} && dvc repro")


def choose_params(layout: DetectedLayout | None, preset: str | None) -> tuple[Params, str]:
    """Return the params for `layout`, with an absolute `data.path`, and their preset's name."""
    data: dict[str, Any] = {}
    defaults: dict[str, Any] = {"source": "folder"}
    if layout is not None:
        data = {**layout.data, "path": str(Path(layout.data["path"]).resolve())}
        if data["source"] not in USER_SOURCES:
            preset = preset or data["source"].replace("cifar100", "cifar10")
        elif layout.typical_side <= _MAX_SMALL_SIDE:
            preset, defaults["image_size"] = preset or "small-images", max(16, layout.typical_side)
    preset = preset or ("photos" if data else "mnist-5k")
    values = presets.read_preset(preset)
    preset_data = dict(values.get("data", {}))
    if layout is not None and "image_size" in preset_data:
        size = min(preset_data.pop("image_size"), max(layout.typical_long_side, _MIN_IMAGE_SIZE))
        preset_data |= {"image_size": size} if data["source"] in USER_SOURCES else {}
    return presets.merge_preset(values, data={**defaults, **preset_data, **data}), preset
