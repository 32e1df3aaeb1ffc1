"""Every example of a source, before the split."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from heldout.data.dataset import Examples, Images, Rows, Schema
from heldout.data.images.intensity import convert_to_uint8
from heldout.data.storage import copy_rows

Mask = NDArray[np.bool_]
SplitCodes = NDArray[np.int8]

THUMBNAIL_SIDE = 32


class Split(IntEnum):
    """Ordered by exposure to the model: an image may move to a lower value, never a higher."""

    TRAIN = 0
    VAL = 1
    TEST = 2
    DROPPED = 3


@dataclass(frozen=True, eq=False)
class Raw(Examples):
    """The output of the download stage. Its classes and groups include those of test rows."""

    given: SplitCodes
    """The published split. Splits that the source lacks are sampled from `TRAIN`."""
    group_names: NDArray[np.str_]
    """Empty for a row without a group."""
    fingerprints: NDArray[np.uint64]
    """The digest of each file's bytes."""
    contents: NDArray[np.uint64]
    """The digest of each image's pixels. Empty for built-in sources."""
    sketches: Images
    """Grayscale thumbnails, so that near duplicates do not depend on `data.image_size`."""
    deep_rows: NDArray[np.int64]
    deep_images: NDArray[np.float32]
    """The 16-bit and float images of `deep_rows`, unscaled until the training rows are known."""
    deep_peaks: NDArray[np.uint16]
    """Their maxima before resizing; 0 for floats, whose ranges are `extras["float_ranges"]`."""
    agreement: NDArray[np.float64]
    """For each example with several votes, the fraction that its most frequent label got."""
    skipped: NDArray[np.str_]
    """The reason for each example that could not be used."""

    @classmethod
    def from_arrays(
        cls,
        schema: Schema,
        images: Images,
        targets: NDArray[np.float64],
        ids: NDArray[np.str_],
        **known: Any,
    ) -> Self:
        """Return a `Raw` with defaults for the fields that `known` omits."""
        arrays: dict[str, Any] = {
            "given": np.full(len(ids), Split.TRAIN, np.int8),
            "group_names": np.full(len(ids), ""),
            "contents": np.empty(0, np.uint64),
            "sketches": np.empty(0, np.uint8),
            "deep_rows": np.empty(0, np.int64),
            "deep_images": np.empty(0, np.float32),
            "deep_peaks": np.empty(0, np.uint16),
            "agreement": np.empty(0),
            "skipped": np.empty(0, np.str_),
        } | known
        _, named = np.unique(arrays["group_names"], return_inverse=True)
        alone = len(ids) + np.arange(len(ids))
        groups = np.where(arrays["group_names"] == "", alone, named)
        return cls(schema, images, targets, ids, groups, **arrays)

    def fit_schema(self, train_rows: Rows, bit_depth: int | None) -> Schema:
        """Return the schema with the intensity scale of `train_rows`, or with `bit_depth`."""
        peak = int(self.deep_peaks[np.isin(self.deep_rows, train_rows)].max(initial=0))
        scale: dict[str, object] = {"bit_depth": bit_depth or max((peak or 65535).bit_length(), 8)}
        if "float_ranges" in self.extras:
            ranges = self.extras["float_ranges"][train_rows]
            if not np.isnan(ranges).all():
                scale["value_range"] = float(np.nanmin(ranges)), float(np.nanmax(ranges))
        return self.schema.but(scale)

    def get_images(self, rows: Rows, schema: Schema) -> Images:
        """Return the 8-bit images of `rows`, scaled as `schema` specifies."""
        images, ranges = copy_rows(self.images, rows), self.extras.get("float_ranges")
        for index in np.flatnonzero(np.isin(rows, self.deep_rows)):
            values = self.deep_images[np.searchsorted(self.deep_rows, rows[index])]
            is_float = ranges is not None and not np.isnan(ranges[rows[index], 0])
            images[index] = convert_to_uint8(values, schema.get_value_range(is_float))
        return images
