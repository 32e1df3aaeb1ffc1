"""Thumbnails of examples, large enough to judge their labels."""

from heldout.core.findings import Thumbnail
from heldout.data.dataset import DevData

_SIDE = 224


def draw_example(data: DevData, row: int, caption: str) -> Thumbnail:
    """Return a row's image at its original aspect ratio, with its path."""
    aspect = (
        data.extras["widths"][row] / data.extras["heights"][row] if "widths" in data.extras else 0
    )
    thumbnail = Thumbnail.of(data.images[row], caption, _SIDE, float(aspect))
    return thumbnail.model_copy(update={"path": str(data.ids[row])})
