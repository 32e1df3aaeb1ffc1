"""Packs the examples of a manifest into a few arrays."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heldout.config.data import DataParams
from heldout.core.console import show_progress
from heldout.data.dataset import Schema
from heldout.data.images.errors import DecodeError
from heldout.data.images.parallel_decode import FileMetadata, PackedImage
from heldout.data.ledger import LedgerEntry
from heldout.data.raw import THUMBNAIL_SIDE, Raw
from heldout.data.sources.manifest import Example, Manifest, check_unusable, encode_targets
from heldout.data.storage import allocate

_METADATA_EXTRAS = ("widths", "heights", "file_bytes", "formats", "capture_times")


def ingest(
    manifest: Manifest,
    packed_images: Iterable[PackedImage | DecodeError],
    shape: tuple[int, int, int],
    params: DataParams,
) -> tuple[Raw, list[LedgerEntry]]:
    """Return the usable examples, and the ledger of all files.

    Args:
        manifest: The examples.
        packed_images: For each example, its image with pixels of `shape`, or its error.
        shape: Height, width and channels.
        params: For the source's name, `bands` and `max_skipped`.
    """
    count, unusable = len(manifest.examples), list(manifest.unusable)
    total = count + len(unusable)
    manifest.check_usable(params)
    heads, targets = encode_targets(manifest.targets, [e.values for e in manifest.examples])
    images = allocate((count, *shape), np.uint8)
    thumbnails = allocate((count, THUMBNAIL_SIDE, THUMBNAIL_SIDE), np.uint8)
    deep_images: NDArray[np.float32] = np.empty(0, np.float32)
    float_ranges = np.full((count, 2), np.nan)
    kept: list[int] = []
    peaks: dict[int, float] = {}
    ledger, digests, metadata = [], [], []
    with show_progress("Decoding", count) as update:
        for index, packed in enumerate(packed_images):
            file, row = manifest.examples[index].file, len(kept)
            if isinstance(packed, DecodeError):
                unusable.append(LedgerEntry(file, "skipped", str(packed)))
                check_unusable(unusable, total, params)
                continue
            if packed.pixels.dtype == np.uint8:
                images[row] = packed.pixels
            else:
                deep_images = (
                    deep_images if peaks else allocate((count - index, *shape), np.float32)
                )
                images[row], deep_images[len(peaks)] = 0, packed.pixels
                if packed.pixels.dtype == np.float32:
                    peaks[row], float_ranges[row] = 0, packed.value_range
                else:
                    peaks[row] = packed.value_range[1]
            thumbnails[row] = packed.thumbnail
            kept.append(index)
            digests.append((packed.file_digest, packed.pixel_digest))
            metadata.append(packed.metadata)
            ledger.append(
                LedgerEntry(file, "converted" if packed.changes else "used", packed.changes)
            )
            update(index + 1, "")

    examples, skipped = [manifest.examples[index] for index in kept], unusable + manifest.ambiguous
    fingerprints, contents = np.array(digests, np.uint64).T.copy()
    raw = Raw.from_arrays(
        Schema(source=params.source, shape=shape, heads=heads, bands=params.bands),
        images[: len(kept)],
        targets[kept],
        np.array([example.file for example in examples]),
        given=np.array([example.split for example in examples], np.int8),
        group_names=np.array([example.group for example in examples]),
        fingerprints=fingerprints,
        contents=contents,
        sketches=thumbnails[: len(kept)],
        deep_rows=np.array(list(peaks), np.int64),
        deep_images=deep_images[: len(peaks)],
        deep_peaks=np.array(list(peaks.values()), np.uint16),
        agreement=np.array(manifest.agreement),
        skipped=np.array([entry.reason for entry in skipped], np.str_),
        extras=_collect_extras(examples, metadata, float_ranges[: len(kept)]),
    )
    return raw, ledger + skipped + manifest.ignored


def _collect_extras(
    examples: Sequence[Example], metadata: Sequence[FileMetadata], float_ranges: NDArray[np.float64]
) -> dict[str, NDArray[Any]]:
    extras = dict(zip(_METADATA_EXTRAS, map(np.array, zip(*metadata, strict=True)), strict=True))
    if any(example.site for example in examples):
        extras["sites"] = np.array([example.site for example in examples])
    if not np.isnan(float_ranges).all():
        extras["float_ranges"] = float_ranges
    return extras
