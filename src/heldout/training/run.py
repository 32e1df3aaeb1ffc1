"""A run is a value: everything that changes the weights, and nothing else."""

from typing import Literal, Self

import numpy as np

from heldout.config.base import Fraction, Natural, NonNegative, Positive, Settings
from heldout.config.model import AugmentParams, ModelParams, TrainingConfig
from heldout.config.params import Params
from heldout.data.dataset import DevData, Rows

Pixels = Literal["true", "shuffled", "random", "gaussian"]


class Noise(Settings):
    """The randomizations of Zhang et al. 2017. Each is sampled once for all epochs."""

    labels: Fraction = 0.0
    """The probability that a training label is resampled from all classes, including its own."""
    pixels: Pixels = "true"
    seed: Natural = 0


class Start(Settings):
    """Begin from the weights of an initial run."""

    key: str
    head: bool = False
    """Whether to copy its last layer too."""


class Posterior(Settings):
    """Learn a Gaussian over the last layer's weights, on fixed features."""

    scale: Positive
    """The prior's standard deviation."""
    penalty: NonNegative
    """The weight of KL(posterior || prior) in the loss summed over rows."""


class Run(Settings):
    seed: Natural = 0
    model: ModelParams = ModelParams()
    train: TrainingConfig = TrainingConfig()
    augment: AugmentParams = AugmentParams()
    train_rows: tuple[int, ...] | None = None
    """Rows of the data to train on, if not its training rows."""
    val_rows: tuple[int, ...] | None = None
    stopping_rows: tuple[int, ...] | None = None
    """Rows that select the best epoch, if not the validation rows."""
    noise: Noise = Noise()
    start: Start | None = None
    posterior: Posterior | None = None
    stop_at: NonNegative | None = None
    """Stop once the error on all training rows is this low."""
    trace: bool = False
    """Record the soft error of each training row after each epoch."""
    label: str = ""
    """A display name, excluded from the run's key."""

    @classmethod
    def from_params(cls, params: Params, policy: AugmentParams | None = None) -> Self:
        params.model.check_unused_options()
        return cls(
            seed=params.seed,
            model=params.model,
            train=params.train.training_config,
            augment=policy or AugmentParams(),
        )

    def on(self, train_rows: Rows, val_rows: Rows | None = None) -> Self:
        """Return the same run on other rows."""
        changes = {"train_rows": tuple(train_rows.tolist())}
        if val_rows is not None:
            changes["val_rows"] = tuple(val_rows.tolist())
        return self.model_copy(update=changes)

    def rows(self, data: DevData) -> tuple[Rows, Rows]:
        """Return the training rows and the validation rows."""
        return (
            data.train_rows if self.train_rows is None else np.array(self.train_rows, np.int64),
            data.val_rows if self.val_rows is None else np.array(self.val_rows, np.int64),
        )

    def with_resolution(self, side: int | None) -> Self:
        return self.model_copy(update={"model": self.model.but({"resolution": side or "auto"})})

    @property
    def solves_head(self) -> bool:
        """Whether training starts by solving the head on frozen features."""
        is_solvable = self.model.is_pretrained and not (self.start or self.posterior)
        return is_solvable and self.model.head != "gradient"

    @property
    def is_solved(self) -> bool:
        """Whether the solved head is the result, so that `seed` and most of `train` are unused."""
        is_deterministic = not (self.augment.active or self.model.dropout)
        return self.solves_head and self.model.tune == "last" and is_deterministic

    def is_fitted(self, train_error: float) -> bool:
        return self.stop_at is not None and train_error <= self.stop_at

    def identity(self) -> dict[str, object]:
        """Return all fields except the label and paths; the key hashes the files instead."""
        fields = self.model_dump(exclude={"label": True, "model": {"files", "weights"}})
        return {**fields, "local_weights": bool(self.model.weights)}

    def summary(self) -> dict[str, str]:
        """Return the fields as text, by their dotted keys in `params.yaml`."""
        flat: dict[str, object] = {}
        for name, value in self.model_dump(exclude={"label": True, "model": {"files"}}).items():
            if isinstance(value, dict):
                flat |= {f"{name}.{key}": inner for key, inner in value.items()}
            elif value is not None:
                flat[name] = len(value) if isinstance(value, tuple) else value
        return {name: str(value) for name, value in flat.items()}
