"""The `augment`, `model` and `train` sections of `params.yaml`."""

import re
from typing import Annotated, Literal

from pydantic import Field, field_validator

from heldout.config.base import (
    BelowOne,
    Count,
    Fraction,
    Natural,
    NonNegative,
    Positive,
    Settings,
    param,
)
from heldout.core.errors import UserError

SIZED_FAMILIES = ("mlp", "cnn", "fastnet")
"""The models that have a `width` and a `depth`."""


class AugmentParams(Settings):
    flip: bool = param(False, "mirror half of the images; never digits")
    shift: Fraction = param(0.0, "largest shift, as a fraction of the side, in whole pixels")
    scale: BelowOne = param(0.0, "zoom by 1 - scale to 1 + scale; zooming in crops")
    rotation: NonNegative = param(0.0, "largest rotation, in degrees", le=180)
    shear: NonNegative = param(0.0, "largest shear, in degrees", le=60)
    brightness: Fraction = param(0.0, "scale brightness by 1 - this to 1 + this")
    contrast: Fraction = param(0.0, "the same for contrast")
    colour: Fraction = param(0.0, "the same for saturation")
    copies: Natural = param(0, "0 resamples each epoch; k trains on k + 1 fixed copies", le=1000)

    @property
    def active(self) -> list[str]:
        """The enabled operations."""
        return [name for name, amount in self if amount and name != "copies"]


class ModelParams(Settings):
    name: str = param("cnn", "a built-in family, torchvision:NAME, timm:NAME or module:function")
    width: Count = param(24, "channels of the first layer, or units of a hidden one", le=65536)
    depth: Count = param(2, "blocks, or hidden layers", le=64)
    dropout: BelowOne = param(0.0, "dropout probability")
    standardize: Literal["dataset", "image"] = param(
        "dataset",
        "by the mean and deviation of the training rows (dataset) or of each image (image)",
    )
    crop: Natural = param(0, "the model sees a central square of this side; 0 is the whole image")
    mirror: bool = param(False, "average each prediction with that of the mirrored image")
    pretrained: bool = param(False, "for torchvision and timm: start from published weights")
    weights: str | None = param(None, "a safetensors file to use in place of their download")
    tune: Literal["all", "last_few", "last"] = param(
        "all", "layers to train: all, last_few or last"
    )
    head: Literal["gradient", "auto", "linear", "kernel"] = param(
        "gradient", "for pretrained: solve a linear or kernel head, the better (auto), or gradient"
    )
    resolution: Annotated[int, Field(ge=16, le=2048)] | Literal["auto"] = param(
        "auto", "for torchvision and timm: the input side; auto selects it on training rows"
    )
    files: str = param(
        "pipeline/models", "the file or directory of your own model code or weights", min_length=1
    )

    @property
    def library(self) -> str | None:
        """`timm` or `torchvision`, for a model from that library."""
        prefix, separator, _ = self.name.partition(":")
        return prefix if separator and prefix in ("timm", "torchvision") else None

    @property
    def is_pretrained(self) -> bool:
        return self.pretrained or bool(self.weights)

    @property
    def fixed_resolution(self) -> int | None:
        return None if self.resolution == "auto" else self.resolution

    def check_unused_options(self) -> None:
        """Raise UserError for an option that differs from its default and has no effect."""
        is_sized = self.name in SIZED_FAMILIES
        is_used = {
            "width": is_sized,
            "depth": is_sized,
            "standardize": not self.is_pretrained,
            "resolution": self.library is not None,
            "head": self.is_pretrained or self.head == "auto",
        }
        for key in (key for key, used in is_used.items() if not used):
            if getattr(self, key) != (default := type(self).model_fields[key].default):
                weights = "pretrained" if self.is_pretrained else "not pretrained"
                raise UserError(
                    f"model.{key}: {getattr(self, key)} has no effect on {self.name} ({weights}). "
                    f"Set it to its default, {default}."
                )


class TrainingConfig(Settings):
    """The part of `train` that changes the weights."""

    optimizer: Literal["adamw", "sgd", "muon"] = param("adamw", "adamw, sgd or muon")
    lr: Positive = param(0.006, "the peak learning rate")
    backbone_lr: Positive | None = param(
        None, "the peak rate below the last layer; null is lr, lowered for pretrained weights"
    )
    momentum: BelowOne = param(0.9, "for sgd and muon; AdamW's first beta")
    weight_decay: NonNegative = param(0.01, "on weight matrices, not on biases or norms")
    schedule: Literal["linear", "cosine", "exponential", "constant"] = param(
        "linear", "linear or cosine to zero, exponential (0.95 an epoch), or constant"
    )
    warmup: BelowOne = param(0.1, "fraction of the steps over which the rate rises")
    batch_size: Count = param(64, "rows per step")
    max_epochs: Count = param(
        20, "maximum number of epochs, and the length of the schedule", le=1_000_000
    )
    patience: Count | None = param(
        8, "stop after this many epochs without improvement; null keeps the last epoch"
    )
    monitor: Literal["loss", "error"] = param(
        "error", "the validation metric that selects the best epoch"
    )
    label_smoothing: BelowOne = param(0.1, "fraction of each label spread over all classes")
    class_weights: bool = param(False, "weigh each class equally in the training loss")


class TrainParams(TrainingConfig):
    device: str = param("auto", "auto, cpu, cuda, cuda:N or mps")
    precision: Literal["auto", "fp32"] = param("auto", "auto uses bf16 where it is native; or fp32")
    threads: Count | None = param(None, "for the train stage; null uses every core", le=1024)

    @field_validator("device")
    @classmethod
    def _check_device(cls, device: str) -> str:
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device):
            raise ValueError(f"use auto, cpu, cuda, cuda:N or mps, not {device!r}.")
        return device

    @property
    def training_config(self) -> TrainingConfig:
        return TrainingConfig(**self.model_dump(include=set(TrainingConfig.model_fields)))
