"""Decodes one image, from a file or from memory, to upright pixels."""

import io
import math
import os
import warnings
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from heldout.core.errors import UserError
from heldout.data.dataset import Images
from heldout.data.images.errors import DecodeError, UnsupportedImageError
from heldout.data.images.intensity import convert_to_uint8, measure_value_range
from heldout.data.images.transparency import DATA_BAND_DROPPED, is_transparency
from heldout.data.sources.file_scan import UNSUPPORTED_SUFFIXES

MAX_PIXELS = 250_000_000
MAX_FILE_BYTES = 1 << 31

_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM", "AVIF")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_16_BIT_COLOR = (b"\x10\x02", b"\x10\x04", b"\x10\x06")
_MODE_NAMES = {"1": "black and white", "L": "grey", "P": "palette"}

# Pillow's own limit would refuse the photos of a 200-megapixel phone.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS

type Pixels = Image.Image | NDArray[np.uint16] | NDArray[np.float32]
"""8-bit RGB; or height x width x (1 or 3) values whose scale the training rows determine."""


class DecodedImage(NamedTuple):
    pixels: Pixels
    changes: list[str]
    """The conversions that were applied."""
    size: tuple[int, int]
    """The width and height of the upright original, which `pixels` may be a reduction of."""
    format: str = ""
    capture_time: float = math.nan
    """The EXIF time in seconds, with the camera's clock taken as UTC."""


def load_image(
    path: str | os.PathLike[str], bit_depth: int = 16, bands: Sequence[int] = ()
) -> Images:
    """Return the upright image at `path` as height x width x 3 bytes, composited over white.

    Args:
        path: The image file.
        bit_depth: The number of bits of a 16-bit image that span black to white. A
            floating-point image spans 0 to 1 if it fits, and otherwise its own range.
        bands: The bands or pages of a TIFF to use, counted from 1.
    """
    try:
        pixels = np.array(decode_image(read_file(Path(path)), None, bands).pixels)
    except DecodeError as error:
        raise UserError(f"{path}: {error}.") from None
    if pixels.dtype == np.float32:
        low, high = measure_value_range(pixels)
        return convert_to_uint8(pixels, (0, 1) if low >= 0 and high <= 1 else (low, high))
    return convert_to_uint8(pixels, (0, 2**bit_depth - 1)) if pixels.dtype == np.uint16 else pixels


def read_file(path: Path) -> bytes:
    """Return the content of an image file, or raise `DecodeError`."""
    if path.name.lower().endswith(UNSUPPORTED_SUFFIXES):
        raise UnsupportedImageError("an unsupported format; convert it to PNG, TIFF or JPEG")
    try:
        if path.stat().st_size > MAX_FILE_BYTES or not path.is_file():
            raise DecodeError(f"not a regular file of at most {MAX_FILE_BYTES >> 30} GiB")
        return path.read_bytes()
    except OSError as error:
        raise DecodeError(f"cannot be opened ({error.strerror})") from None


def decode_image(content: bytes, draft_side: int | None, bands: Sequence[int] = ()) -> DecodedImage:
    """Decode the bytes of a file, or raise `DecodeError`.

    Args:
        content: The file's bytes.
        draft_side: If given, a large JPEG is decoded at a reduced size of at least this side.
        bands: `data.bands`.
    """
    try:
        with warnings.catch_warnings(action="ignore"):  # about malformed metadata, and size
            return _decode(content, draft_side, bands)
    except (DecodeError, MemoryError, ImportError):
        raise
    except Image.DecompressionBombError:
        raise UnsupportedImageError(f"more than {MAX_PIXELS:,} pixels; shrink it") from None
    except UnidentifiedImageError:
        if content.startswith(b"version https://git-lfs"):
            raise DecodeError("a Git LFS pointer; run git lfs pull") from None
        raise DecodeError("damaged, or not an image" if content else "an empty file") from None
    except Exception:  # the decoders raise many types, with messages that vary by release
        raise DecodeError("damaged or truncated") from None


def convert_pil_image(image: Image.Image, draft_side: int | None = None) -> DecodedImage:
    """Return `image` upright and in RGB. With `draft_side`, `image` itself may be reduced."""
    size, image_format, exif = image.size, image.format or "", image.getexif()
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    is_animated = image_format != "MPO" and getattr(image, "is_animated", False)
    changes = ["first frame only"] if is_animated else []
    if draft_side and min(size) >= 2 * draft_side:
        image.draft(None, (draft_side, draft_side))  # JPEG can decode at 1/2, 1/4 or 1/8
    capture_time = _parse_capture_time(exif)
    if exif.get(ExifTags.Base.Orientation) in range(2, 9):
        image = ImageOps.exif_transpose(image)
        size = size if (size[0] > size[1]) == (image.width > image.height) else size[::-1]
        changes.append("turned upright")
    image.load()
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255
        values = np.atleast_3d(np.asarray(image))
        is_16_bit = image.mode != "F" and values.min() >= 0 and values.max() < 2**16
        pixels, conversions = _convert_values(values.astype(np.uint16) if is_16_bit else values)
    else:
        pixels, conversions = _convert_mode(image)
    return DecodedImage(pixels, changes + conversions, size, image_format, capture_time)


def convert_values(values: NDArray[Any], changes: list[str], image_format: str) -> DecodedImage:
    """Return height x width x (1 or 3) `values` of any numeric type as an image."""
    pixels, conversions = _convert_values(values)
    return DecodedImage(
        pixels, changes + conversions, (values.shape[1], values.shape[0]), image_format
    )


def is_mask_like(path: Path) -> bool:
    """Return whether a few values make up nearly all of an image, as in a segmentation mask."""
    try:
        pixels = decode_image(read_file(path), draft_side=128).pixels
    except DecodeError:
        return False
    values = np.asarray(pixels.convert("L") if isinstance(pixels, Image.Image) else pixels)
    counts = np.unique_counts(values).counts
    return bool(np.sort(counts)[-12:].sum() >= 0.9 * counts.sum())


def _decode(content: bytes, draft_side: int | None, bands: Sequence[int]) -> DecodedImage:
    formats: tuple[str, ...] = _FORMATS
    if content.startswith(_TIFF_SIGNATURES):
        from heldout.data.images.tiff import decode_tiff

        if result := decode_tiff(content, bands, MAX_PIXELS):
            return convert_values(*result, "TIFF")
    elif bands:
        raise UnsupportedImageError("data.bands is set, but it is not a TIFF")
    elif content[4:8] == b"ftyp" and content[8:11] != b"avi":
        from pillow_heif import register_heif_opener

        register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
        formats = ("AVIF", "HEIF")
    image = Image.open(io.BytesIO(content), formats=formats)
    is_too_large = image.width * image.height > MAX_PIXELS
    if image.format == "PNG" and content[24:26] in _PNG_16_BIT_COLOR and not is_too_large:
        from imagecodecs import png_decode  # Pillow would keep only the high 8 bits

        values = png_decode(content)
        colors = values[..., : 3 if values.shape[-1] > 2 else 1]
        is_opaque = colors.shape == values.shape or (values[..., -1] == 2**16 - 1).all()
        if is_opaque or not is_transparency(np.asarray(image.convert("RGBA"))):
            return convert_values(colors, [] if is_opaque else [DATA_BAND_DROPPED], "PNG")
    return convert_pil_image(image, draft_side)


def _convert_mode(image: Image.Image) -> tuple[Image.Image, list[str]]:
    if image.has_transparency_data:
        rgba = image.convert("RGBA")
        if not is_transparency(np.asarray(rgba)):
            return rgba.convert("RGB"), [DATA_BAND_DROPPED]
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, rgba).convert("RGB"), ["over white"]
    if image.mode == "RGB":
        return image, []
    return image.convert("RGB"), [f"{_MODE_NAMES.get(image.mode, image.mode)} to RGB"]


def _convert_values(values: NDArray[Any]) -> tuple[Pixels, list[str]]:
    is_gray = values.shape[-1] == 1
    if values.dtype == np.uint8:
        return _convert_mode(Image.fromarray(values[..., 0] if is_gray else values))
    if values.dtype.kind == "u" and values.itemsize == 2:
        return values.astype(np.uint16), [f"16-bit {'grey' if is_gray else 'colour'} scaled"]
    if values.dtype.kind == "c":
        raise UnsupportedImageError("complex values; save their magnitude")
    floats = values.astype(np.float32)
    # Geographic rasters mark missing pixels with the most negative float.
    if not (is_valid := np.abs(floats) < 1e38).any():
        raise DecodeError("no pixel has a finite value")
    return np.where(is_valid, floats, floats[is_valid].min()), [f"{values.dtype.name} scaled"]


def _parse_capture_time(exif: Image.Exif) -> float:
    if not exif:
        return math.nan
    try:
        details = exif.get_ifd(ExifTags.IFD.Exif)
        text = details.get(ExifTags.Base.DateTimeOriginal) or exif.get(ExifTags.Base.DateTime)
        return (
            datetime.strptime(str(text)[:19], "%Y:%m:%d %H:%M:%S").replace(tzinfo=UTC).timestamp()
        )
    except (ValueError, TypeError, OSError):  # malformed metadata does not make the image unusable
        return math.nan
