"""The schema, and examples stored as a few arrays."""

import hashlib
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import SerializerFunctionWrapHandler, model_serializer

from heldout.config.base import Settings
from heldout.core.errors import UserError
from heldout.core.files import hash_values, read_versioned, write_atomically, write_versioned
from heldout.metrics.tasks import Classification, Regression, Task

Rows = NDArray[np.int64]
Images = NDArray[np.uint8]

_DESCRIPTION = "description.json"
_EXTRAS = "extras.npz"
_MAPPED = ("images", "sketches", "deep_images")


class Head(Settings):
    """One model output: a class, or a number if there are no classes."""

    name: str
    classes: tuple[str, ...] = ()
    main: bool = True
    """Metrics are reported for main heads; the others are auxiliary losses."""

    @property
    def width(self) -> int:
        return len(self.classes) or 1

    @property
    def task(self) -> Task:
        return Classification(self.classes) if self.classes else Regression((self.name,))


class Schema(Settings):
    """What the images and targets mean. Saved with a model, for `predict`."""

    source: str
    shape: tuple[int, int, int]
    """Height, width, channels."""
    heads: tuple[Head, ...]
    """Main heads come first: one with classes, or one or more without."""
    bit_depth: int = 16
    """The number of bits of a 16-bit image that span black to white."""
    value_range: tuple[float, float] | None = None
    """The values of a floating-point image that become black and white."""
    bands: tuple[int, ...] = ()
    """The bands or pages of a TIFF that are used, counted from 1."""

    @model_serializer(mode="wrap")
    def _omit_unused_fields(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Keep the digests of format 1, which lacks these fields, for data that needs neither."""
        fields = serialize(self).items()
        return {key: value for key, value in fields if value or key not in ("value_range", "bands")}

    def get_value_range(self, is_float: bool) -> tuple[float, float]:
        """Return the values that become black and white in a floating-point or 16-bit image."""
        return (self.value_range or (0, 1)) if is_float else (0, 2**self.bit_depth - 1)

    @property
    def task(self) -> Task:
        """The task of the main heads."""
        names = tuple(head.name for head in self.heads if head.main)
        return Classification(self.classes) if self.classes else Regression(names)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.heads[0].classes

    @property
    def outputs(self) -> int:
        return sum(head.width for head in self.heads)

    @property
    def main_outputs(self) -> int:
        return sum(head.width for head in self.heads if head.main)


@dataclass(frozen=True, eq=False)
class Examples:
    schema: Schema
    images: Images
    """Rows x height x width x channels; memory-mapped when loaded."""
    targets: NDArray[np.float64]
    """Rows x heads: a class's index or a value. NaN is missing; -1 is a class new to training."""
    ids: NDArray[np.str_]
    groups: NDArray[np.int64]
    """Rows with the same group id are not independent: one specimen, or duplicates."""
    extras: dict[str, NDArray[Any]] = field(default_factory=dict, kw_only=True)
    """Optional arrays with one entry for each row. Format 1 has none."""

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def labels(self) -> NDArray[np.int64]:
        """The main head's classes; -1 where there is none."""
        return np.nan_to_num(self.targets[:, 0], nan=-1).astype(np.int64)

    def save(self, directory: Path) -> None:
        """Write one file for each array. Other files in `directory` are left alone."""
        (directory / _DESCRIPTION).unlink(missing_ok=True)
        for name in self._array_names():
            with write_atomically(directory / f"{name}.npy") as file, file.open("wb") as stream:
                np.save(stream, getattr(self, name))
        with write_atomically(directory / _EXTRAS) as file, file.open("wb") as stream:
            np.savez(stream, allow_pickle=False, **self.extras)
        description = {"schema": self.schema.model_dump(), "digest": self.digest}
        write_versioned(directory / _DESCRIPTION, description)

    @classmethod
    def load(cls, directory: Path) -> Self:
        if not (directory / _DESCRIPTION).exists():
            raise UserError(f"{directory} is missing. Run dvc repro, or dvc pull.")
        description = read_versioned(directory / _DESCRIPTION)
        arrays: dict[str, Any] = {
            name: np.load(directory / f"{name}.npy", mmap_mode="r" if name in _MAPPED else None)
            for name in cls._array_names()
        }
        if (directory / _EXTRAS).exists():
            with np.load(directory / _EXTRAS) as extras:
                arrays["extras"] = dict(extras)
        loaded = cls(Schema.parse(description["schema"]), **arrays)
        vars(loaded)["digest"] = description["digest"]
        return loaded

    @cached_property
    def digest(self) -> str:
        """The digest of the content. `load` reads it from the description, without hashing."""
        sums = {
            name: hashlib.sha256(np.ravel(array).view(np.uint8).data).hexdigest()
            for name, array in self._arrays().items()
        }
        return hash_values(self.schema.model_dump(), sums)

    @classmethod
    def _array_names(cls) -> list[str]:
        return [field.name for field in fields(cls) if field.name not in ("schema", "extras")]

    def _arrays(self) -> dict[str, NDArray[Any]]:
        return {name: getattr(self, name) for name in self._array_names()} | self.extras


@dataclass(frozen=True, eq=False)
class DevData(Examples):
    """Training and validation rows: all that training and studies can see."""

    is_val: NDArray[np.bool_]

    @property
    def train_rows(self) -> Rows:
        return np.flatnonzero(~self.is_val)

    @property
    def val_rows(self) -> Rows:
        return np.flatnonzero(self.is_val)

    def in_memory(self) -> "DevData":
        """Return a copy without memory maps, for a machine that lacks the files."""
        plain = replace(self, images=np.asarray(self.images))
        vars(plain)["digest"] = self.digest
        return plain

    def retarget(self, heads: tuple[Head, ...], targets: NDArray[np.float64]) -> "DevData":
        """Return the same images with other heads and targets."""
        changed = replace(self, schema=self.schema.but({"heads": heads}), targets=targets)
        vars(changed)["digest"] = hash_values(
            self.digest, changed.schema.model_dump(), targets.tolist()
        )
        return changed
