"""The settings that execute a run, and the cache key of its result."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from heldout.config.model import ModelParams, TrainParams
from heldout.core import paths
from heldout.core.errors import UserError
from heldout.core.files import hash_files, hash_values
from heldout.data.dataset import DevData
from heldout.inference.code_digest import get_library_version, hash_source
from heldout.inference.device import DeviceConfig, select_device
from heldout.inference.features import FeatureExtractor, make_pretrained_extractor
from heldout.models.custom import Builder, list_custom_files
from heldout.training.result import Result
from heldout.training.run import Run
from heldout.training.run_cache import RunCache

_TRAINING_SOURCES = (
    "models",
    "training",
    "metrics/tasks.py",
    "core/rng.py",
    "inference/forward.py",
    "inference/features.py",
    "inference/calibration.py",
)


@dataclass(frozen=True)
class RuntimeConfig(DeviceConfig):
    cache: RunCache | None = None
    builder: Builder | None = None
    """Builds the model in place of a file, for the Python API."""
    checkpoint_seconds: float = 5
    foreign_numerics: str | None = None
    """The digest of the remote workers' numerics, if runs do not execute locally."""

    @classmethod
    def from_params(cls, params: TrainParams, threads: int | None = None) -> Self:
        config = select_device(params.device, params.precision, threads or params.threads)
        return cls(**vars(config), cache=RunCache(paths.get_run_cache_directory()))

    def load_result(self, key: str) -> Result:
        if result := self.cache and self.cache.load(key):
            return result
        raise UserError("The initial run is no longer in the run cache. Run the stage again.")

    @property
    def cache_directory(self) -> Path | None:
        return self.cache.directory if self.cache else None

    def make_extractor(self, params: ModelParams, data: DevData) -> FeatureExtractor:
        """Return the feature extractor of a pretrained backbone, which shares this cache."""
        return make_pretrained_extractor(params, data.schema.shape, self, self.cache_directory)

    def hash_model(self, params: ModelParams) -> str:
        """Return a digest of `params`, and of the files and the library that they name."""
        return hash_values(
            params.model_dump(exclude={"files", "weights"}),
            None if self.builder else hash_files(*list_custom_files(params)),
            get_library_version(params.library),
        )

    def key(self, run: Run, data: DevData) -> str:
        """Return a digest of everything that determines the result of `run`."""
        return hash_values(
            run.identity(),
            data.digest,
            hash_source(*_TRAINING_SOURCES),
            self.hash_model(run.model),
            self.foreign_numerics or hash_values(self.numerics()),
        )
