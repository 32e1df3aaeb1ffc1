"""Resizes and hashes images in parallel, for both training and prediction."""

import hashlib
import math
import os
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from heldout.core.parallel import map_batches
from heldout.data.dataset import Images, Schema
from heldout.data.images.decoding import (
    DecodedImage,
    convert_pil_image,
    convert_values,
    decode_image,
    read_file,
)
from heldout.data.images.errors import DecodeError, UnsupportedImageError
from heldout.data.images.intensity import ValueRange, convert_to_uint8, measure_value_range
from heldout.data.raw import THUMBNAIL_SIDE

_MIN_DRAFT_SIDE = 256
_CHANNEL_COUNTS = (1, 3, 4)

type ImageInput = str | os.PathLike[str] | bytes | Image.Image | ArrayLike


class FileMetadata(NamedTuple):
    width: int
    height: int
    file_bytes: int = 0
    format: str = ""
    capture_time: float = math.nan


class PackedImage(NamedTuple):
    pixels: NDArray[Any]
    """Resized. 16-bit and floating-point values stay unscaled until the training rows are known."""
    thumbnail: Images
    file_digest: int
    pixel_digest: int
    metadata: FileMetadata
    changes: str = ""
    value_range: ValueRange = (0, 255)
    """The range of the values before resizing."""


def pack_images(
    images: Sequence[ImageInput], size: tuple[int, int], bands: Sequence[int] = ()
) -> Iterator[PackedImage | DecodeError]:
    """Yield each image resized to `size` (width, height), or the error that it raised.

    Args:
        images: Paths, encoded files, PIL images, or arrays as `convert_array` accepts them.
        size: The width and height of the result.
        bands: `data.bands`.
    """
    if not all(isinstance(image, str | os.PathLike) for image in images):
        return (_pack_image(image, size, bands) for image in images)
    pack_batch = partial(_pack_batch, size=size, bands=bands)
    return chain.from_iterable(map_batches(pack_batch, list(map(str, images)), 3 * math.prod(size)))


def pack_for_schema(
    schema: Schema, images: Sequence[ImageInput]
) -> Iterator[PackedImage | DecodeError]:
    """Yield each image with the bytes that training would have seen as `pixels`, or its error."""
    height, width, channel_count = schema.shape
    for packed in pack_images(images, (width, height), schema.bands):
        if isinstance(packed, DecodeError):
            yield packed
            continue
        pixels, (low, high) = packed.pixels, packed.value_range
        is_float = pixels.dtype == np.float32
        if is_float and schema.value_range is None and not 0 <= low <= high <= 1:
            yield UnsupportedImageError("values outside 0 to 1, unlike any training image")
            continue
        if pixels.dtype != np.uint8:
            pixels = convert_to_uint8(pixels, schema.get_value_range(is_float))
        if channel_count == 1:
            pixels = np.array(Image.fromarray(pixels).convert("L"))[..., None]
        yield packed._replace(pixels=pixels)


def decode_for_schema[T: ImageInput](
    schema: Schema, images: Sequence[T]
) -> Iterator[tuple[T, Images | DecodeError]]:
    """Yield each input with the pixels that training would have seen, or with its error."""
    for image, packed in zip(images, pack_for_schema(schema, images), strict=True):
        yield image, packed if isinstance(packed, DecodeError) else packed.pixels


def convert_array(image: ArrayLike) -> NDArray[np.uint8] | NDArray[np.uint16]:
    """Return an array or tensor as height x width x channels, or raise `DecodeError`.

    Channels may come first, last, or be absent. Values are uint16, integers from 0 to 255, or
    floats from 0 to 1.
    """
    array = np.asarray(image)
    if array.ndim == 3 and array.shape[-1] not in _CHANNEL_COUNTS:
        array = array.transpose(1, 2, 0)
    if (
        array.ndim not in (2, 3)
        or np.atleast_3d(array).shape[-1] not in _CHANNEL_COUNTS
        or not array.size
    ):
        raise UnsupportedImageError(
            f"the shape is {np.shape(image)}; give H x W, H x W x C or C x H x W, with 1, 3 or 4 "
            "channels"
        )
    array, is_integer = np.atleast_3d(array), array.dtype.kind in "iu"
    if array.dtype in (np.uint8, np.uint16):
        return array
    maximum = 255 if is_integer else 1
    if array.dtype.kind not in "iufb" or not 0 <= array.min() <= array.max() <= maximum:
        raise UnsupportedImageError("give integers from 0 to 255, or floats from 0 to 1")
    return (array if is_integer else np.rint(array * np.float32(255))).astype(np.uint8)


def make_thumbnail(image: Image.Image) -> Images:
    """Return the small grayscale copy on which near duplicates are searched."""
    return _resize(image.convert("L"), (THUMBNAIL_SIDE, THUMBNAIL_SIDE))


def hash_bytes(content: bytes) -> int:
    """Return a 64-bit digest."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def _pack_batch(
    paths: Sequence[str], size: tuple[int, int], bands: Sequence[int]
) -> list[PackedImage | DecodeError]:
    return [_pack_image(path, size, bands) for path in paths]


def _pack_image(
    image: ImageInput, size: tuple[int, int], bands: Sequence[int]
) -> PackedImage | DecodeError:
    try:
        if isinstance(image, str | os.PathLike | bytes):
            content = image if isinstance(image, bytes) else read_file(Path(image))
            return _pack(decode_image(content, max(*size, _MIN_DRAFT_SIDE), bands), size, content)
        if isinstance(image, Image.Image):
            return _pack(convert_pil_image(image), size)
        values = convert_array(image)
        if values.shape[-1] == 4 and values.dtype == np.uint8:
            return _pack(convert_pil_image(Image.fromarray(values)), size)
        return _pack(convert_values(values[..., :3], [], ""), size)
    except DecodeError as error:
        return error


def _pack(decoded: DecodedImage, size: tuple[int, int], content: bytes = b"") -> PackedImage:
    value_range: ValueRange = (0, 255)
    if isinstance(image := decoded.pixels, Image.Image):
        pixels, pixel_bytes = _resize(image, size), image.tobytes()
    else:
        is_float, dtype = image.dtype == np.float32, image.dtype
        value_range = measure_value_range(image) if is_float else (0, int(image.max()))
        values = image if is_float else image.astype(np.int32)  # the types that Pillow resizes
        planes = [_resize(Image.fromarray(plane), size) for plane in np.moveaxis(values, -1, 0)]
        pixels, pixel_bytes = np.stack(planes, axis=-1).astype(dtype), values.tobytes()
        image = Image.fromarray(convert_to_uint8(values, value_range))
    pixel_digest = hash_bytes(pixel_bytes + str(image.size).encode())
    return PackedImage(
        pixels,
        make_thumbnail(image),
        hash_bytes(content) if content else pixel_digest,
        pixel_digest,
        FileMetadata(*decoded.size, len(content), decoded.format, decoded.capture_time),
        ", ".join(decoded.changes),
        value_range,
    )


def _resize(image: Image.Image, size: tuple[int, int]) -> Images:
    # Bilinear weights never overshoot, which could add a bit to the depth of 12-bit data.
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR))
