"""Write the augmentation policy, and a contact sheet of its effect on training rows."""

import io

import numpy as np
from PIL import Image

from heldout.config.model import AugmentParams
from heldout.config.params import Params
from heldout.core import paths
from heldout.core.console import print_status
from heldout.core.files import write_bytes, write_versioned
from heldout.core.rng import sample_rows
from heldout.data.dataset import DevData, Images

_ROWS, _VIEWS, _SHEET_WIDTH = 6, 11, 720


def draw_contact_sheet(policy: AugmentParams, data: DevData) -> bytes:
    """Return a PNG with a training image at the left of each row, and augmented views beside it."""
    tiles = data.images[sample_rows(data.train_rows, _ROWS, 0, "examples")]
    view_count = min(policy.copies or _VIEWS, _VIEWS) if policy.active else 0
    if view_count:
        tiles = _augment_images(policy.but({"copies": view_count}), tiles)
    tiles = np.pad(tiles, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=255)
    columns = [np.vstack(list(view)) for view in np.split(tiles, view_count + 1)]
    sheet = Image.fromarray(np.hstack(columns).squeeze())
    sheet.thumbnail((_SHEET_WIDTH, _SHEET_WIDTH))
    stream = io.BytesIO()
    sheet.save(stream, "PNG")
    return stream.getvalue()


def _augment_images(policy: AugmentParams, originals: Images) -> Images:
    import torch  # without augmentation, the stage skips this import

    from heldout.models.network import scale_pixels
    from heldout.training.augmentation import Augment, sample_transforms

    count, height, width, channels = originals.shape
    transforms = sample_transforms(policy, count, (height, width), seed=0, epoch=0)
    images = scale_pixels(torch.from_numpy(np.tile(originals, (policy.copies + 1, 1, 1, 1))))
    augment = Augment(policy, (height, width, channels), images.device)
    return (
        augment(images, torch.from_numpy(transforms))
        .mul(255)
        .round()
        .byte()
        .permute(0, 2, 3, 1)
        .numpy()
    )


def main(params: Params) -> None:
    policy = params.augment
    write_versioned(paths.POLICY, policy.model_dump())
    write_bytes(paths.EXAMPLES, draw_contact_sheet(policy, DevData.load(paths.DEV)))
    mode = f"in {policy.copies} fixed copies" if policy.copies else "resampled in each epoch"
    operations = ", ".join(policy.active)
    print_status(f"Augmenting by {operations}, {mode}." if operations else "No augmentation.")
