"""Decision boundaries of dense networks on points in the plane. A point is a one-pixel image."""

import numpy as np
from numpy.typing import NDArray

from heldout.config.model import ModelParams, TrainingConfig
from heldout.core.findings import Gallery, Thumbnail
from heldout.core.rng import make_rng
from heldout.data.dataset import DevData, Head, Images, Schema
from heldout.inference.batch_loader import BatchLoader
from heldout.inference.forward import infer
from heldout.metrics.tasks import Classification, Values
from heldout.studies.tools.variations import Execute
from heldout.training.run import Run

_POINTS = 600
_SIDE = 128
_CLASS_COLORS = np.array([[0, 114, 178], [213, 94, 0]])
_MODELS = {
    "linear": ModelParams(name="linear"),
    "1 layer of 2": ModelParams(name="mlp", width=2, depth=1),
    "1 layer of 8": ModelParams(name="mlp", width=8, depth=1),
    "3 layers of 32": ModelParams(name="mlp", width=32, depth=3),
}
_TRAINING = TrainingConfig(
    lr=0.03, max_epochs=150, patience=None, label_smoothing=0, batch_size=100
)


def _make_patterns(seed: int) -> dict[str, tuple[Values, NDArray[np.int64]]]:
    """Points from -1 to 1, and their classes."""
    rng = make_rng(seed, "playground")
    labels, along = rng.integers(2, size=_POINTS), rng.random(_POINTS)
    square = rng.uniform(-0.9, 0.9, (_POINTS, 2))

    def polar(radius: Values, angle: Values) -> Values:
        exact = radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
        return np.asarray(exact + rng.normal(0, 0.025, exact.shape))

    return {
        "XOR": (square, (square.prod(axis=1) > 0).astype(np.int64)),
        "circles": (
            polar(0.55 * labels + 0.35 * along, 2 * np.pi * rng.random(_POINTS)),
            labels,
        ),
        "spirals": (polar(0.1 + 0.8 * along, np.pi * (3.5 * along + labels)), labels),
    }


def _encode_points(points: Values) -> Images:
    return np.asarray(np.round((points.clip(-1, 1) + 1) * 127.5), np.uint8).reshape(-1, 1, 1, 2)


def _draw(chance: Values, data: DevData) -> Images:
    """Shade the plane by the chance of class 1, and dot it with the training points."""
    shade = np.column_stack([1 - chance, chance]) @ _CLASS_COLORS
    canvas = (0.7 * 255 + 0.3 * shade).reshape(_SIDE, _SIDE, 3)
    x, y = data.images[data.train_rows].reshape(-1, 2).T.astype(np.int64) * (_SIDE - 2) // 255
    for right, down in np.ndindex(2, 2):
        canvas[y + down, x + right] = _CLASS_COLORS[data.labels[data.train_rows]]
    return np.asarray(canvas[::-1], np.uint8)


def draw_playground(seed: int, execute: Execute) -> Gallery:
    axis = np.linspace(-1, 1, _SIDE)
    grid = BatchLoader(
        _encode_points(np.stack(np.meshgrid(axis, axis), axis=-1)), execute.runtime.device
    )
    rows, images = np.arange(_POINTS), []
    for pattern, (points, labels) in _make_patterns(seed).items():
        schema = Schema(
            source=pattern, shape=(1, 1, 2), heads=(Head(name="class", classes=("0", "1")),)
        )
        targets = labels[:, None].astype(np.float64)
        data = DevData(
            schema, _encode_points(points), targets, rows.astype(str), rows, rows % 3 == 0
        )
        runs = [
            Run(seed=seed, model=model, train=_TRAINING, label=f"{pattern}, {name}")
            for name, model in _MODELS.items()
        ]
        for run, result in zip(runs, execute(runs, data), strict=True):
            outputs = infer(execute.network(run, data), grid, np.arange(_SIDE**2), execute.runtime)
            drawing = _draw(
                Classification(schema.classes).compute_probabilities(outputs)[:, 1], data
            )
            caption = f"{run.label}: validation error {result.best.val.error:.0%}"
            images.append(Thumbnail.of(drawing, caption, _SIDE))
    return Gallery(
        name="playground", title="Decision boundaries of dense networks", pictures=images
    )
