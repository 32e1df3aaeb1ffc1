"""The result of a run."""

from dataclasses import asdict, dataclass, field
from typing import Any, Self

import torch

from heldout.inference.tensors import Tensors
from heldout.metrics.tasks import Metrics, Values


@dataclass(frozen=True)
class EpochMetrics:
    """The metrics after an epoch, in evaluation mode, without augmentation or penalty."""

    epoch: int
    steps: int
    train: Metrics
    val: Metrics

    @property
    def gap(self) -> float:
        return self.val.error - self.train.error

    def metrics(self) -> dict[str, float]:
        return {
            "train.error": self.train.error,
            "train.loss": self.train.loss,
            "val.error": self.val.error,
            "val.loss": self.val.loss,
            "gap": self.gap,
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return cls(
            fields["epoch"], fields["steps"], Metrics(**fields["train"]), Metrics(**fields["val"])
        )


@dataclass(frozen=True)
class Result:
    key: str
    best: EpochMetrics
    """The metrics of the returned weights, on all training rows."""
    history: list[EpochMetrics]
    """Training metrics here are on a fixed sample of the rows."""
    parameters: int
    val_outputs: Values
    """Logits and values in the target's units, a row for each validation row."""
    trace: Values
    """Epochs x training rows of soft errors, if `Run.trace` is set."""
    weights: Tensors = field(repr=False)
    """The tensors that training changed. Empty in what `execute` returns, to keep studies small."""
    resolution: int | None = None
    """The input side of a pretrained backbone, as selected or as requested."""
    solved_head: str | None = None
    """The kind and penalty of the solved head that the weights are, or started from."""

    def pack(self) -> tuple[dict[str, Any], Tensors]:
        fields = {
            "key": self.key,
            "best": asdict(self.best),
            "history": [asdict(metrics) for metrics in self.history],
            "parameters": self.parameters,
            "resolution": self.resolution,
            "solved_head": self.solved_head,
        }
        arrays = {"val_outputs": self.val_outputs, "trace": self.trace}
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        return fields, tensors | add_prefix("weights", self.weights)

    @classmethod
    def unpack(cls, fields: dict[str, Any], tensors: Tensors) -> Self:
        return cls(
            key=fields["key"],
            best=EpochMetrics.from_json(fields["best"]),
            history=[EpochMetrics.from_json(entry) for entry in fields["history"]],
            parameters=fields["parameters"],
            val_outputs=tensors["val_outputs"].numpy(),
            trace=tensors["trace"].numpy(),
            resolution=fields.get("resolution"),
            solved_head=fields.get("solved_head"),
            weights=strip_prefix("weights", tensors),
        )


@dataclass(frozen=True)
class Failure:
    reason: str
    out_of_memory: bool = False


def add_prefix(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def strip_prefix(prefix: str, tensors: Tensors) -> Tensors:
    start = f"{prefix}/"
    return {name[len(start) :]: value for name, value in tensors.items() if name.startswith(start)}


def snapshot(live: Tensors) -> Tensors:
    return {name: tensor.clone() for name, tensor in live.items()}


def restore(live: Tensors, saved: Tensors) -> None:
    """Copy in place, since an optimizer or a CUDA graph may hold the live tensors."""
    for name, tensor in live.items():
        tensor.copy_(saved[name])
