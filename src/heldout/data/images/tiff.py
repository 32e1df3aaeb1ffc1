"""Decodes the TIFF files that Pillow would truncate, fade or reject."""

import io
import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from heldout.data.images.errors import UnsupportedImageError
from heldout.data.images.transparency import DATA_BAND_DROPPED, is_cutout

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # the ledger reports damaged files

_ORIENTATION_TAG = 274
_NO_DATA_TAG = 42113
_REMEDY = "select 1 to 3 with data.bands, as in --bands 1,2,3"


def decode_tiff(
    content: bytes, bands: Sequence[int], max_pixels: int
) -> tuple[NDArray[Any], list[str]] | None:
    """Return upright pixels with 1 or 3 channels and the conversions, or None if Pillow suffices.

    Args:
        content: The file's bytes.
        bands: The bands to use, counted from 1 through all pages. Empty requires that there is
            one page, with no band besides gray or RGB and alpha.
        max_pixels: The limit on a page's size.
    """
    with tifffile.TiffFile(io.BytesIO(content)) as tiff:
        pages = [page.aspage() for page in tiff.pages]
        areas = [page.imagewidth * page.imagelength for page in pages]
        # Smaller pages are thumbnails or the levels of a pyramid.
        pages = [p for p, area in zip(pages, areas, strict=True) if 2 * area > max(areas)]
        pages = [page for page in pages if not page.is_mask]
        first = pages[0]
        if max(areas) > max_pixels:
            raise UnsupportedImageError(f"more than {max_pixels:,} pixels; shrink it")
        page_count = sum(page.imagedepth for page in pages)
        is_rgb = first.photometric == tifffile.PHOTOMETRIC.RGB
        is_gray = first.photometric <= tifffile.PHOTOMETRIC.MINISBLACK
        band_count = first.samplesperpixel
        has_alpha = band_count == (4 if is_rgb else 2) and 0 not in first.extrasamples
        if not bands and page_count > 1:
            raise UnsupportedImageError(f"a TIFF of {page_count} pages; {_REMEDY}")
        if not bands and (is_rgb or is_gray) and band_count - has_alpha not in (1, 3):
            raise UnsupportedImageError(f"a TIFF of {band_count} bands; {_REMEDY}")
        is_8_bit = first.bitspersample <= 8 and first.sampleformat == tifffile.SAMPLEFORMAT.UINT
        is_plain = not bands and is_8_bit and first.index == 0 and not (is_gray and band_count == 3)
        if (is_plain and not has_alpha) or not (is_rgb or is_gray or bands):
            return None
        if len({(page.imagewidth, page.imagelength) for page in pages}) > 1:
            raise UnsupportedImageError("a TIFF whose pages differ in size; save each as a file")
        planes = [plane for page in pages for plane in _read_planes(page)]
        orientation = int(first.tags.valueof(_ORIENTATION_TAG, 1))
        no_data = first.nodata if _NO_DATA_TAG in first.tags else math.nan

    changes = []
    if bands:
        if max(bands) > len(planes):
            raise UnsupportedImageError(
                f"data.bands has {max(bands)}, but it has {len(planes)} bands"
            )
        planes = [planes[band - 1] for band in bands]
        planes += [np.zeros_like(planes[0])] * (len(planes) == 2)
        changes.append(f"bands {', '.join(map(str, bands))} selected")
    elif has_alpha:
        if is_cutout(planes.pop()):
            if is_plain:
                return None
        else:
            changes.append(DATA_BAND_DROPPED)
    pixels = np.stack(planes, axis=-1)
    if not math.isnan(no_data) and (pixels == no_data).any():
        pixels = np.where(pixels == no_data, 0 if pixels.dtype.kind == "u" else np.nan, pixels)
    if orientation in range(2, 9):
        pixels = pixels.swapaxes(0, 1) if orientation > 4 else pixels
        pixels = np.flip(pixels, [(), (1,), (0, 1), (0,)][(orientation - 1) % 4])
        changes.append("turned upright")
    return pixels, changes


def _read_planes(page: tifffile.TiffPage) -> list[NDArray[Any]]:
    pixels = page.asarray(squeeze=False, maxworkers=1)  # planes, depth, height, width, samples
    return list(np.moveaxis(pixels, -1, 2).reshape(-1, page.imagelength, page.imagewidth))
