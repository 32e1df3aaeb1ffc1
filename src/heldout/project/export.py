"""`heldout export`: an ONNX file and its model card."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

from heldout.core import paths
from heldout.core.console import print_status
from heldout.core.errors import UserError
from heldout.core.files import record_output, write_bytes
from heldout.core.rng import make_rng
from heldout.data.dataset import Images
from heldout.inference.device import DeviceConfig
from heldout.inference.model import Model
from heldout.inference.onnx_export import TOLERANCE, convert_to_onnx, measure_difference
from heldout.project.model_card import format_model_card, load_test_metrics
from heldout.project.model_status import describe_stale_model
from heldout.project.predict import check_output

_CHECK_IMAGE_COUNT = 5


def export_model(output: Path, models: Path, force: bool = False) -> None:
    """Write the model as ONNX, with a model card beside it. A failure writes neither.

    Args:
        output: The ONNX file. The card has the same name with the suffix `.md`.
        models: The model directory.
        force: Whether to replace files that are not unedited earlier outputs.
    """
    if output.suffix.lower() != ".onnx":
        raise UserError(f"--output: {output} must end in .onnx.")
    card_path = output.with_suffix(".md")
    for path in () if force else (output, card_path):
        check_output(path)
    model = Model.load(models, DeviceConfig())
    if warning := describe_stale_model(models):
        print(warning, file=sys.stderr)
    test_metrics = load_test_metrics(models.parent, model)
    content = convert_to_onnx(model)
    difference = measure_difference(content, model, _make_check_images(model, models.parent))
    if not difference <= TOLERANCE:
        raise UserError(
            f"The ONNX model differs from PyTorch's by {difference:.2g}, more than {TOLERANCE}, so "
            f"{output} was not written. Use heldout.load_model."
        )
    card = format_model_card(model, output.name, test_metrics, difference)
    for path, file_content in (output, content), (card_path, card.encode()):
        write_bytes(path, file_content)
        record_output(path)
    print_status(
        f"Wrote {output} and {card_path}. ONNX and PyTorch differ by at most {difference:.1g}."
    )


def _make_check_images(model: Model, project: Path) -> Images:
    """Return random textures, and some of the project's own images if it has them."""
    height, width, _ = shape = model.schema.shape
    textures = make_rng(0, "export").integers(
        256, size=(_CHECK_IMAGE_COUNT, 8, 8, 3), dtype=np.uint8
    )
    images = [np.asarray(Image.fromarray(texture).resize((width, height))) for texture in textures]
    if (file := project / paths.DEV / "images.npy").exists():
        stored = np.load(file, mmap_mode="r")
        if stored.shape[1:] == shape:
            sample = stored[:: max(1, len(stored) // _CHECK_IMAGE_COUNT)]
            images += [np.broadcast_to(image, (height, width, 3)) for image in sample]
    return np.stack(images)
