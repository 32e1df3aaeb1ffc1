"""The `data` section of `params.yaml`."""

import codecs
import re
from collections.abc import Collection
from typing import Literal, Self

from pydantic import field_validator, model_validator

from heldout.config.base import Count, Fraction, Settings, param
from heldout.core.errors import UserError

TaskName = Literal["classification", "regression"]
Source = Literal["mnist-5k", "mnist", "fashion-mnist", "cifar10", "cifar100", "folder", "table"]
DIGIT_SOURCES = ("mnist-5k", "mnist")
USER_SOURCES = ("folder", "table")
NO_COLUMN = "none"
"""As a group, site or split column, this turns off the default and the detection."""

_TABLE_KEYS = {"table", "file_column", "extra_columns", "decimal", "encoding"}
_PHOTOS_PRESET_SIZE = 168


class DataParams(Settings):
    source: Source = param(
        "mnist-5k", "mnist-5k, mnist, fashion-mnist, cifar10, cifar100, folder or table"
    )
    path: str = param(
        "data/input", "your directory; or archives, to use in place of a download", min_length=1
    )
    mirrors: tuple[str, ...] = param((), "URLs to download from, in place of the official ones")
    exclude: tuple[str, ...] = param((), "glob patterns of files and directories to leave out")
    task: TaskName = param("classification", "classification or regression")
    table: str | tuple[str, ...] | None = param(
        None, "for table: its path relative to data.path, or a list of tables"
    )
    file_column: str | tuple[str, ...] = param(
        "file", "for table: the column of file names, or one for each table"
    )
    target_column: str | tuple[str, ...] = param(
        "target", "a column, directory:N or name:N; or a list (annotators, one-hot, or quantities)"
    )
    group_column: str | None = param(None, "images with one value here stay in one split")
    site_column: str | None = param(None, "the lab or camera of each image, for split.test_sites")
    split_column: str | None = param(None, "the column that marks train, validation and test")
    validation_as_test: bool = param(False, "use the published validation split as the test set")
    extra_columns: dict[str, TaskName] = param({}, "for table: further targets, as column: task")
    decimal: Literal[".", ","] | None = param(
        None, "for table: the decimal mark, where the numbers are ambiguous"
    )
    encoding: str | None = param(None, "for table: null reads UTF-8, UTF-16 and Windows-1252")
    group_pattern: str | None = param(None, "a regular expression: the group within a file's name")
    image_size: int = param(64, "for folder and table: the side in pixels", ge=16, le=1024)
    bands: tuple[Count, ...] = param((), "the 1 to 3 bands or pages of a TIFF to use", max_length=3)
    bit_depth: int | None = param(
        None, "bits used in 16-bit files; null finds it from training images", ge=8, le=16
    )
    max_skipped: Fraction = param(0.05, "stop if a larger fraction of the examples is unusable")

    @property
    def tables(self) -> tuple[str, ...]:
        return _convert_to_tuple(self.table or ())

    @property
    def file_columns(self) -> tuple[str, ...]:
        """The file column of each table."""
        is_shared = isinstance(self.file_column, str)
        return _convert_to_tuple(self.file_column) * (len(self.tables) if is_shared else 1)

    @property
    def target_columns(self) -> tuple[str, ...]:
        """The target columns. By default, a `folder` source takes its top directory level."""
        if self.source == "folder" and self.target_column == "target":
            return ("directory:1",)
        return tuple(dict.fromkeys(_convert_to_tuple(self.target_column)))

    def check_keys_apply(self) -> None:
        """Raise `UserError` if a key differs from its default although the source ignores it."""
        # `heldout preset` and `heldout init` carry these values over to any source.
        keys = {"source", "path", "mirrors"}
        if self.source in USER_SOURCES:
            keys = type(self).model_fields.keys() - (
                _TABLE_KEYS if self.source == "folder" else set()
            )
        elif self.image_size == _PHOTOS_PRESET_SIZE:
            keys.add("image_size")
        self.check_only_keys(keys, f"data.source is {self.source}")

    def check_only_keys(self, keys: Collection[str], reason: str) -> None:
        """Raise `UserError`, citing `reason`, if a key outside `keys` differs from its default."""
        for key, field in type(self).model_fields.items():
            if key not in keys and getattr(self, key) != field.default:
                raise UserError(
                    f"data.{key} has no effect, because {reason}. Remove it or restore its default."
                )

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.source == "table" and not self.table:
            raise ValueError("source is table, so data.table must name the table.")
        if not self.target_column:
            raise ValueError("target_column is empty. Name the column to predict.")
        if self.task == "regression" and self.source != "table" and self.target_column == "target":
            raise ValueError("task is regression, so data.source must be table.")
        if self.tables and len(self.file_columns) != len(self.tables):
            raise ValueError("file_column is a list, so it needs one column for each table.")
        return self

    @field_validator("exclude", mode="before")
    @classmethod
    def _wrap_pattern(cls, patterns: object) -> object:
        return (patterns,) if isinstance(patterns, str) else patterns

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str | None) -> str | None:
        try:
            codecs.lookup(encoding or "utf-8")
        except LookupError:
            raise ValueError(f"unknown encoding {encoding}; use a name such as cp1251.") from None
        return encoding

    @field_validator("group_pattern")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression ({error}).") from None
        return pattern


def _convert_to_tuple(value: str | tuple[str, ...]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value
