"""Features of frozen networks, cached for each image."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch
from filelock import FileLock
from numpy.typing import NDArray

from heldout.config.model import ModelParams
from heldout.core import paths
from heldout.core.console import show_progress
from heldout.core.files import hash_files, hash_values, write_atomically
from heldout.core.parallel import map_ahead
from heldout.data.dataset import Head, Images, Rows, Schema
from heldout.inference.code_digest import get_library_version, hash_source
from heldout.inference.device import DeviceConfig, select_device
from heldout.inference.hardware import use_deterministic_mode
from heldout.inference.tensors import hash_content
from heldout.models.build import build_network, move_to_device
from heldout.models.network import Network

Features = NDArray[np.float32]

DEFAULT_BACKBONE = "timm:vit_small_patch14_dinov2.lvd142m"
_BATCH_SIZES = {"cpu": 8, "mps": 32, "cuda": 64}
_SHARD_SIZE = 512


@dataclass(frozen=True)
class FeatureExtractor:
    """Computes the features of images that are not in the cache, and builds its network only then.

    Attributes:
        build: Returns the network.
        key: A digest of the network's function.
        config: Where to compute.
        cache_directory: The run cache's directory; None disables caching.
    """

    build: Callable[[], Network]
    key: str
    config: DeviceConfig
    cache_directory: Path | None

    @cached_property
    def network(self) -> Network:
        with torch.random.fork_rng(devices=[]):
            return move_to_device(self.build(), self.config.device).eval()

    def extract(self, images: NDArray[Any], rows: Rows | None = None) -> Features:
        """Return one row of features for each of `rows` (by default all) of `images`."""
        rows = np.arange(len(images)) if rows is None else rows
        digests = [hash_content(images[row].tobytes()) for row in rows]
        directory = self._get_directory(images.shape[1:])
        with FileLock(directory / "lock") if directory else nullcontext():
            vectors = _read_shards(directory, set(digests)) if directory else {}
            missing = {d: row for d, row in zip(digests, rows, strict=True) if d not in vectors}
            shard: dict[str, Features] = {}
            computed = self._compute(images, np.array(list(missing.values()))) if missing else ()
            for count, (vector, digest) in enumerate(zip(computed, missing, strict=True), start=1):
                vectors[digest] = shard[digest] = vector
                if directory and (len(shard) == _SHARD_SIZE or count == len(missing)):
                    _write_shard(directory, shard)
                    shard = {}
        return np.stack([vectors[digest] for digest in digests])

    def _get_directory(self, image_shape: tuple[int, ...]) -> Path | None:
        if self.cache_directory is None:
            return None
        numerics = replace(self.config, threads=1).numerics()
        code = hash_source("models", "inference/features.py")
        key = hash_values(self.key, image_shape, numerics, code)
        (directory := self.cache_directory / "features" / key).mkdir(parents=True, exist_ok=True)
        return directory

    def _compute(self, images: NDArray[Any], rows: Rows) -> Iterator[Features]:
        """Yield each row's features. Single-threaded batches of one size make them repeatable."""
        network, config = self.network, self.config
        size = _BATCH_SIZES[config.device.type]

        def compute_batch(start: int) -> Features:
            batch_rows = rows[start : start + size]
            batch = torch.from_numpy(images[np.resize(batch_rows, size)]).to(config.device)
            with torch.no_grad(), config.autocast():
                return network.compute_features(batch).cpu().numpy()[: len(batch_rows)]

        starts, is_cpu = range(0, len(rows), size), config.device.type == "cpu"
        with (
            show_progress("features", len(rows)) as update,
            use_deterministic_mode(config.device, 1),
            ThreadPoolExecutor(config.threads) as pool,
        ):
            # A GPU's work stays in this thread, which holds the run's stream.
            threaded = map_ahead(pool, compute_batch, starts, 2 * config.threads)
            for index, batch in enumerate(threaded if is_cpu else map(compute_batch, starts)):
                done = index * size + len(batch)
                update(done, f"{done:,} of {len(rows):,} images")
                yield from batch


def _read_shards(directory: Path, digests: set[str]) -> dict[str, Features]:
    vectors: dict[str, Features] = {}
    for file in sorted(directory.glob("*.npz")):
        try:
            with file.open("rb") as stream, np.load(stream) as shard:
                if not digests.isdisjoint(stored := shard["digests"].tolist()):
                    vectors.update(zip(stored, shard["features"], strict=True))
        except (BadZipFile, ValueError, EOFError, KeyError):  # damaged, so computed again
            file.unlink()
    return vectors


def _write_shard(directory: Path, vectors: dict[str, Features]) -> None:
    path = directory / f"{hash_values(list(vectors))}.npz"
    with write_atomically(path) as temporary, temporary.open("wb") as stream:
        np.savez(stream, digests=list(vectors), features=list(vectors.values()))


def make_pretrained_extractor(
    params: ModelParams, shape: tuple[int, ...], config: DeviceConfig, cache_directory: Path | None
) -> FeatureExtractor:
    """Return the extractor of a pretrained backbone, for images of `shape` (H, W, C)."""
    schema = Schema.parse({"source": "features", "shape": shape, "heads": [Head(name="unused")]})
    key = hash_values(
        params.model_dump(include={"name", "crop", "mirror", "resolution"}),
        params.weights and hash_files(Path(params.weights)),
        get_library_version(params.library),
    )
    return FeatureExtractor(lambda: build_network(params, schema), key, config, cache_directory)


def compute_features(
    images: Images,
    side: int = 112,
    model_name: str = DEFAULT_BACKBONE,
    device: str = "auto",
    cache: bool = True,
) -> Features:
    """Return a pretrained backbone's features, N x D, sharing the project's cache with training.

    Args:
        images: N x H x W x C, with N at least 1.
        side: The resolution at which the backbone sees them.
        model_name: A value of `model.name`.
        device: A value of `train.device`.
        cache: Whether to read and write the cache.

    Raises:
        UserError: If the weights cannot be downloaded.
    """
    params = ModelParams(name=model_name, pretrained=True, resolution=side)
    directory = paths.get_run_cache_directory() if cache else None
    config = select_device(device)
    return make_pretrained_extractor(params, images.shape[1:], config, directory).extract(images)
