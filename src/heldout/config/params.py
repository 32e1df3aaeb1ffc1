"""The schema of `params.yaml`. Each description becomes the key's comment and its documentation."""

from typing import Any, Self

from pydantic import model_validator

from heldout.config.base import MAX_SEED, BelowOne, Count, Natural, Settings, param
from heldout.config.data import DIGIT_SOURCES, DataParams
from heldout.config.model import AugmentParams, ModelParams, TrainParams
from heldout.config.split import SplitParams


class MemorizeParams(Settings):
    rows: Count = param(3000, "train on at most so many rows")
    max_epochs: Count = param(40, "maximum number of epochs for fitting the random labels")
    fitted: BelowOne = param(0.01, "the training error at which the labels count as fitted")


class ClusterParams(Settings):
    address: str | None = param(None, "a Ray cluster to spread the studies' runs over")
    workers: Count | None = param(None, "at most so many local workers; null fills the machine")


class Params(Settings):
    seed: Natural = param(0, "of training", le=MAX_SEED)
    data: DataParams = DataParams()
    split: SplitParams = SplitParams()
    augment: AugmentParams = AugmentParams()
    model: ModelParams = ModelParams()
    train: TrainParams = TrainParams()
    memorize: MemorizeParams = MemorizeParams()
    studies: dict[str, dict[str, Any] | None] = param(
        {}, "name: options; each becomes the stage study@NAME"
    )
    cluster: ClusterParams = ClusterParams()

    @model_validator(mode="after")
    def _check_digits(self) -> Self:
        if self.data.source in DIGIT_SOURCES and (self.augment.flip or self.model.mirror):
            name = "augment.flip" if self.augment.flip else "model.mirror"
            raise ValueError(f"{name}: a mirrored digit is not the same digit; set it to false.")
        return self
