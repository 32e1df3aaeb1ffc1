"""Reads the images and targets that the Python API is given."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from heldout.config.data import DataParams, TaskName
from heldout.core.errors import UserError
from heldout.data.dataset import Images
from heldout.data.images.errors import DecodeError
from heldout.data.images.parallel_decode import (
    FileMetadata,
    PackedImage,
    convert_array,
    hash_bytes,
    make_thumbnail,
    pack_images,
)
from heldout.data.ingest import ingest
from heldout.data.raw import Raw
from heldout.data.sources.manifest import Example, Manifest, Target, Value, encode_targets

_PATH_KEYS = ("image_size", "bit_depth", "bands", "max_skipped")


def read_examples(
    images: Iterable[Any],
    targets: ArrayLike | None,
    groups: ArrayLike | None = None,
    params: DataParams | None = None,
    task: TaskName | None = None,
    sites: ArrayLike | None = None,
) -> Raw:
    """Return the examples of a sequence of images.

    Args:
        images: An array of images; or a sequence of paths, PIL images or arrays of any sizes; or,
            without `targets`, a sequence of (image, target) pairs such as a torch `Dataset`.
        targets: A class or number for each image, or a row of numbers.
        groups: A group name for each image.
        params: Its `image_size` is the side that images are resized to. Arrays of one shape keep
            it, unless `image_size` is given.
        task: By default, float targets mean regression and all others are classes.
        sites: A site name for each image.

    Returns:
        The examples. Their ids are the paths, or else the indices.
    """
    params = params or DataParams()
    items = _list_items(images)
    if targets is None:
        items, targets = _unzip_pairs(items)
    are_paths = all(isinstance(item, str | os.PathLike) for item in items)
    params.check_only_keys(_PATH_KEYS if are_paths else _PATH_KEYS[:2], "the images are a sequence")

    heads, rows = _parse_targets(_check_column("targets", targets, len(items)), task)
    numbers = encode_targets(heads, rows)[1]
    if np.isinf(numbers).any() or np.isnan(numbers).all(axis=1).any():
        raise UserError("targets: some are missing or infinite. Leave those rows out.")
    ids = map(str, items if are_paths else range(len(items)))
    group_names, site_names = (
        _list_names("groups", groups, len(items)),
        _list_names("sites", sites, len(items)),
    )
    examples = [
        Example(name, tuple(row), group, site=site)
        for name, row, group, site in zip(ids, rows, group_names, site_names, strict=True)
    ]

    side = params.image_size
    shape, packed = (side, side, 3), pack_images(items, (side, side), params.bands)
    if side == DataParams().image_size and (arrays := _convert_uniform_arrays(items)):
        shape, packed = arrays[0].shape, map(_pack_array, arrays)
    if not are_paths:
        packed = _raise_errors(packed)
    params = params.model_copy(update={"source": "arrays", "path": "images"})
    return ingest(Manifest(heads, examples), packed, shape, params)[0]


def _list_items(images: Any) -> list[Any]:
    if isinstance(images, str | os.PathLike) or (
        not hasattr(images, "__iter__") and not hasattr(images, "__getitem__")
    ):
        raise UserError(f"images: expected a sequence of images, not {type(images).__name__}.")
    is_map_style = not hasattr(images, "__iter__") and hasattr(images, "__len__")
    if not (items := [images[i] for i in range(len(images))] if is_map_style else list(images)):
        raise UserError("images: the sequence is empty. Give at least one image.")
    return items


def _unzip_pairs(items: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    if not all(isinstance(item, tuple | list) and len(item) == 2 for item in items):
        raise UserError("targets: give one for each image, or give (image, target) pairs.")
    return [image for image, _ in items], [np.asarray(target) for _, target in items]


def _convert_uniform_arrays(items: Sequence[Any]) -> list[Images]:
    """Return the images if all are 8-bit arrays or PIL images of one shape, and otherwise []."""
    arrays: list[Any] = []
    for item in items:
        is_plain = not isinstance(item, Image.Image) or (
            item.mode in ("L", "RGB") and not item.getexif()
        )
        if isinstance(item, str | os.PathLike) or not is_plain:
            return []
        try:
            array = convert_array(item)
        except DecodeError:
            return []
        if (
            (array.dtype == np.uint16 and array.max() > 255)
            or array.shape[-1] == 4
            or (arrays and array.shape != arrays[0].shape)
        ):
            return []
        arrays.append(array.astype(np.uint8, copy=False))
    return arrays


def _pack_array(pixels: Images) -> PackedImage:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    digest = hash_bytes(pixels.tobytes())
    return PackedImage(pixels, make_thumbnail(image), digest, digest, FileMetadata(*image.size))


def _raise_errors(packed_images: Iterable[PackedImage | DecodeError]) -> Iterator[PackedImage]:
    for index, packed in enumerate(packed_images):
        if isinstance(packed, DecodeError):
            raise UserError(f"images[{index}]: {packed}.")
        yield packed


def _check_column(name: str, values: ArrayLike, row_count: int) -> NDArray[Any]:
    try:
        array = np.asarray(values)
    except ValueError:
        raise UserError(f"{name}: the items differ in length. Give one for each image.") from None
    if array.shape[:1] != (row_count,) or array.ndim > (2 if name == "targets" else 1):
        raise UserError(
            f"{name}: the shape is {array.shape}. Give one for each of {row_count} images."
        )
    return array


def _list_names(name: str, values: ArrayLike | None, row_count: int) -> list[str]:
    if values is None:
        return [""] * row_count
    return [_format_label(value) or "" for value in _check_column(name, values, row_count)]


def _parse_targets(
    values: NDArray[Any], task: TaskName | None
) -> tuple[list[Target], list[list[Value]]]:
    columns = values.reshape(len(values), -1)
    width = columns.shape[1]
    if (task or ("regression" if values.dtype.kind == "f" else "classification")) == "regression":
        names = ["target"] if width == 1 else [f"target_{index}" for index in range(width)]
        try:
            return [Target(name, "regression") for name in names], columns.astype(float).tolist()
        except (TypeError, ValueError):
            raise UserError("targets: regression needs numbers.") from None
    if width > 1:
        raise UserError("targets: give one class for each image, not one-hot rows.")
    return [Target("class", "classification")], [[_format_label(value)] for value in columns[:, 0]]


def _format_label(value: object) -> str | None:
    if isinstance(value, float | np.floating):
        return None if np.isnan(value) else str(value).removesuffix(".0")
    return None if value is None or str(value) == "<NA>" else str(value)
