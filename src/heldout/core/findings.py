"""The results of a stage or study as plain data, which the report renders generically."""

import base64
import io
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from heldout.core.files import FORMAT, read_versioned, write_json

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Cell = str | int | float | None
_THUMBNAIL_SIDE = 96


class _Value(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Series(_Value):
    """One line, cloud or set of bars. Text in `x` makes categories; `None` in `y` is a hole."""

    label: str
    x: list[float] | list[str]
    y: list[float | None]
    low: list[float] | None = None
    high: list[float] | None = None
    style: Literal["line", "dashed", "points", "bars"] = "line"
    colour_of: str | None = None
    """The label of another series whose color this one uses."""


class _Figure(_Value):
    name: str = Field(pattern=r"^[a-z0-9_]+$")
    """Part of the file's name, unique within its finding."""
    title: str
    caption: str = ""


class Plot(_Figure):
    kind: Literal["plot"] = "plot"
    x_label: str
    y_label: str
    series: list[Series]
    log_x: bool = False
    log_y: bool = False
    percent: bool = False
    """Whether `y` holds fractions, to be shown as percentages."""
    marks: dict[str, float] = {}
    """Named places on the x axis."""


class Matrix(_Figure):
    """Counts in a grid, such as a confusion matrix."""

    kind: Literal["matrix"] = "matrix"
    x_label: str
    y_label: str
    labels: list[str]
    counts: list[list[int]]


class Thumbnail(_Value):
    png: str
    """In base 64."""
    caption: str
    path: str = ""
    """The example's id, which the report shows whole."""

    @classmethod
    def of(
        cls,
        pixels: "NDArray[np.uint8]",
        caption: str,
        side: int = _THUMBNAIL_SIDE,
        aspect: float = 0,
    ) -> Self:
        """Return a thumbnail of a height x width x channels array, at width / height `aspect`."""
        from PIL import Image

        image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
        if aspect:  # packing resizes every image to a square
            scale = max(image.size) / max(aspect, 1)
            image = image.resize((max(1, round(scale * aspect)), max(1, round(scale))))
        image.thumbnail((side, side))
        stream = io.BytesIO()
        image.save(stream, "PNG")
        return cls(png=base64.b64encode(stream.getvalue()).decode(), caption=caption)


class Gallery(_Figure):
    kind: Literal["gallery"] = "gallery"
    pictures: list[Thumbnail]


Figure = Annotated[Plot | Matrix | Gallery, Field(discriminator="kind")]


class Table(_Value):
    title: str
    columns: list[str]
    rows: list[list[Cell]]
    percent: list[str] = []
    """The columns that hold fractions, to be shown as percentages."""


class Advice(_Value):
    """Something to try next, and by how much it lowers the validation error."""

    action: str
    gain: float


class Finding(_Value):
    title: str
    verdict: str
    runs: int = 0
    """How many trainings it rests on."""
    numbers: dict[str, Any] = {}
    advice: Advice | None = None
    figures: list[Figure] = []
    tables: list[Table] = []

    def save(self, path: Path) -> None:
        """Write JSON with `numbers` at the top level, where scripts look for them."""
        fields = self.model_dump(mode="json")
        write_json(path, {"format": FORMAT, **fields.pop("numbers"), **fields}, indent=None)

    @classmethod
    def load(cls, path: Path) -> Self:
        numbers = read_versioned(path)
        fields = {name: numbers.pop(name) for name in cls.model_fields if name in numbers}
        return cls(**fields, numbers=numbers)


class Headline(_Value):
    """The test result: the error with its 95% interval, and the plain answer."""

    task: Literal["classification", "regression"]
    error: float
    low: float | None
    high: float | None
    """The limits allow for every test evaluation. They are None if no valid interval exists."""
    baseline_error: float
    n: int
    groups: int
    """The number of independent groups; `n` where rows are not grouped."""
    looks: int
    """The number of models scored on this data set's test rows."""
    generalizes: Literal["yes", "no", "inconclusive"]
    summary: str
    caveats: list[str] = []
    has_gap: bool = False
    """Whether the test error is far above the validation error."""
    rows_changed: bool = False
    """Whether an earlier evaluation had other test images."""


def format_error(error: float, task: str) -> str:
    """Format an error rate as a percentage, or an RMSE to four significant digits."""
    return f"{error:.2%}" if task == "classification" else f"{error:,.{_count_decimals(error)}f}"


def _count_decimals(value: float) -> int:
    """Enough decimals for four significant digits."""
    return max(0, 3 - int(f"{value:e}".partition("e")[2] or 0))
