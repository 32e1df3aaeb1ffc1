"""The models, recipe and published figures of Zhang et al. 2017 (arXiv 1611.03530)."""

from typing import Literal

from heldout.data.dataset import DevData
from heldout.studies.tools.variations import with_epochs
from heldout.training.run import Run

PaperModel = Literal["inception", "inception_no_bn", "alexnet", "mlp3", "mlp1"]

NOTE = (
    "The paper's figures are on CIFAR-10's test set, after training on 50,000 images; ours are on "
    "validation rows, after training on fewer."
)

_MODELS: dict[PaperModel, tuple[dict[str, object], float]] = {
    "inception": ({"name": "inception"}, 0.1),
    "inception_no_bn": ({"name": "inception_no_bn"}, 0.01),
    "alexnet": ({"name": "alexnet"}, 0.01),
    "mlp3": ({"name": "mlp", "width": 512, "depth": 3}, 0.01),
    "mlp1": ({"name": "mlp", "width": 512, "depth": 1}, 0.01),
}

Condition = tuple[bool, bool, bool]
"""Random labels, random crop, weight decay."""

_BOTH, _CROP = (False, True, True), (False, True, False)
_DECAY, _PLAIN, _RANDOM = (False, False, True), (False, False, False), (True, False, False)
CONDITIONS = (_BOTH, _CROP, _DECAY, _PLAIN, _RANDOM)

TABLE_1: dict[str, dict[Condition, float]] = {
    "inception": {_BOTH: 89.05, _CROP: 89.31, _DECAY: 86.03, _PLAIN: 85.75, _RANDOM: 9.78},
    "inception_no_bn": {_DECAY: 83.00, _PLAIN: 82.00, _RANDOM: 10.12},
    "alexnet": {_BOTH: 81.22, _CROP: 79.66, _DECAY: 77.36, _PLAIN: 76.07, _RANDOM: 9.86},
    "mlp3": {_DECAY: 53.35, _PLAIN: 52.39, _RANDOM: 10.48},
    "mlp1": {_DECAY: 50.39, _PLAIN: 50.51, _RANDOM: 10.61},
}
"""Test accuracy in percent."""

# Figure 1 at p = 0, 0.1, ... 1, read by eye.
FIGURE_1B = {
    "inception": [1, 1.6, 1.9, 2.2, 2.4, 2.5, 2.7, 2.9, 3.1, 3.6, 3.6],
    "alexnet": [1, 1.05, 1.1, 1.15, 1.2, 1.25, 1.3, 1.35, 1.4, 1.5, 1.55],
    "mlp1": [1, 1.3, 1.45, 1.55, 1.7, 1.8, 1.95, 1.95, 1.95, 2.0, 1.95],
}
FIGURE_1C = {
    "inception": [0.13, 0.28, 0.41, 0.52, 0.63, 0.71, 0.78, 0.84, 0.88, 0.90, 0.90],
    "alexnet": [0.30, 0.41, 0.52, 0.62, 0.69, 0.76, 0.82, 0.86, 0.88, 0.89, 0.90],
    "mlp1": [0.49, 0.58, 0.66, 0.72, 0.76, 0.80, 0.87, 0.87, 0.88, 0.89, 0.90],
}
FIGURE_1_P = [step / 10 for step in range(11)]


def build_paper_runs(base: Run, names: tuple[PaperModel, ...], data: DevData) -> dict[str, Run]:
    """These models under the paper's preprocessing and recipe; with none, the project's own."""
    return {name: _build_run(base, name, data) for name in names} or {"model": with_epochs(base)}


def _build_run(base: Run, name: PaperModel, data: DevData) -> Run:
    model, rate = _MODELS[name]
    crop = 28 if data.schema.shape[:2] == (32, 32) else 0
    # The paper gives no batch size; its first author's demo uses 128.
    config = {
        "optimizer": "sgd",
        "lr": rate,
        "schedule": "exponential",
        "warmup": 0,
        "batch_size": 128,
    }
    return base.but({"model": {**model, "crop": crop, "standardize": "image"}, "train": config})


def is_cifar10(data: DevData) -> bool:
    """Whether the published figures are about these images, be it in a directory."""
    classes = set(data.schema.classes)
    return data.schema.shape == (32, 32, 3) and len(classes) == 10 and {"frog", "ship"} <= classes
