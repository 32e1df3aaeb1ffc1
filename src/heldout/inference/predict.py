"""Prediction with a saved model."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from heldout.core.errors import UserError
from heldout.data.dataset import Images
from heldout.data.images.errors import DecodeError
from heldout.data.images.parallel_decode import ImageInput, pack_for_schema
from heldout.data.sources.file_scan import find_images
from heldout.inference.batch_loader import BatchLoader
from heldout.inference.columns import OUT_OF_DISTRIBUTION, list_prediction_columns
from heldout.inference.device import DeviceConfig, select_device
from heldout.inference.features import FeatureExtractor
from heldout.inference.forward import Forward, map_rows
from heldout.inference.hardware import use_deterministic_mode
from heldout.inference.model import Model
from heldout.inference.novelty import forward_with_embeddings
from heldout.metrics.tasks import Classification, Values

if TYPE_CHECKING:
    import pandas as pd

_CHUNK_SIZE = 256


class Prediction(NamedTuple):
    cells: dict[str, Any]
    """The value of each column except `path`."""
    pixel_digest: int


def compute_model_outputs(
    model: Model, images: Images, config: DeviceConfig, cache_directory: Path | None = None
) -> Values:
    """Return calibrated logits, and values in their targets' units, for packed images.

    With `cache_directory`, a frozen backbone's features come from the cache of the leak search.
    """
    network, rows = model.network.eval(), np.arange(len(images))
    forward: Forward = network.forward
    if cache_directory and (key := model.training.get("feature_key")):
        extractor = FeatureExtractor(lambda: network, key, config, cache_directory)
        loader, forward = BatchLoader(extractor.extract(images), config.device), network.apply_head
    else:
        loader = BatchLoader(images, config.device)
    with use_deterministic_mode(config.device, config.threads):
        return model.calibrate(network.rescale_outputs(map_rows(forward, loader, rows, config)))


@dataclass(frozen=True)
class Predictor:
    """A model on the device of `config`, which holds its network."""

    model: Model
    config: DeviceConfig

    def predict(self, images: Any, probabilities: bool = False) -> "pd.DataFrame":
        """Return a table with the columns of `heldout predict`, and one row for each image.

        Args:
            images: One image or a sequence of images of any size: paths of files or directories,
                encoded bytes, PIL images, or arrays. `path` is empty for an image in memory.
            probabilities: Whether to add a column `probability_CLASS` for each class.

        Raises:
            UserError: If an image cannot be read.
        """
        import pandas as pd

        inputs, rows = _list_inputs(images, self.model.schema.shape[2]), []
        predictions = self.iterate_predictions(inputs, probabilities)
        for index, (image, prediction) in enumerate(zip(inputs, predictions, strict=True)):
            path = str(image) if isinstance(image, str | os.PathLike) else ""
            if isinstance(prediction, DecodeError):
                raise UserError(f"{path or f'Image {index}'}: {prediction}")
            rows.append({"path": path, **prediction.cells})
        return pd.DataFrame(rows, columns=["path", *self.list_columns(probabilities)])

    def list_columns(self, probabilities: bool = False) -> list[str]:
        """Return the columns that follow `path`."""
        schema = self.model.schema
        if probabilities and not schema.task.is_categorical:
            raise UserError("probabilities: a regression model has none. Omit the option.")
        return [
            *list_prediction_columns(schema),
            *([OUT_OF_DISTRIBUTION] if self.model.detector else []),
            *(f"probability_{name}" for name in schema.classes if probabilities),
        ]

    def iterate_predictions(
        self, images: Sequence[ImageInput], probabilities: bool = False
    ) -> Iterator[Prediction | DecodeError]:
        """Yield each image's prediction or its error, in order and in bounded memory."""
        columns = self.list_columns(probabilities)
        for chunk in batched(pack_for_schema(self.model.schema, images), _CHUNK_SIZE):
            pixels = [packed.pixels for packed in chunk if not isinstance(packed, DecodeError)]
            values = self._compute_columns(np.stack(pixels), probabilities) if pixels else []
            rows = zip(*values, strict=True)
            for packed in chunk:
                if isinstance(packed, DecodeError):
                    yield packed
                else:
                    yield Prediction(
                        dict(zip(columns, next(rows), strict=True)), packed.pixel_digest
                    )

    def _compute_columns(self, images: Images, probabilities: bool) -> list[list[Any]]:
        model, schema, config = self.model, self.model.schema, self.config
        forward = partial(forward_with_embeddings, model.network.eval())
        with use_deterministic_mode(config.device, config.threads):
            loader = BatchLoader(images, config.device)
            results = map_rows(forward, loader, np.arange(len(images)), config)
        outputs = model.calibrate(model.network.rescale_outputs(results[:, : schema.outputs]))
        parts = np.split(outputs, np.cumsum([head.width for head in schema.heads])[:-1], axis=1)
        columns: list[list[Any]] = [
            [head.classes[label] for label in part.argmax(axis=1)]
            if head.classes
            else _round_significant(part[:, 0])
            for head, part in zip(schema.heads, parts, strict=True)
        ]
        if model.detector:
            columns.append(model.detector.flag(results[:, schema.outputs :]).tolist())
        if isinstance(task := schema.task, Classification):
            class_probabilities = task.compute_probabilities(outputs)
            columns.insert(1, class_probabilities.max(axis=1).round(4).tolist())
            columns += map(_round_significant, class_probabilities.T if probabilities else ())
        return columns


def _round_significant(values: Values) -> list[float]:
    return [float(f"{value:.7g}") for value in values]


def _list_inputs(images: Any, channel_count: int) -> list[ImageInput]:
    """Return the images in `images`, which may be a single one, with directories expanded."""
    is_single = isinstance(images, str | os.PathLike | bytes | Image.Image)
    shape = tuple(getattr(images, "shape", ()))
    if len(shape) == 3:  # H x W x C and C x H x W are one image, and N x H x W is several
        is_single = shape[2] in (1, 3, 4) or shape[0] == channel_count
    inputs: list[ImageInput] = []
    for image in [images] if is_single or len(shape) == 2 else images:
        is_directory = isinstance(image, str | os.PathLike) and Path(image).is_dir()
        inputs += find_images([Path(image)]) if is_directory else [image]
    return inputs


def load_model(path: str | os.PathLike[str], device: str = "auto") -> Predictor:
    """Load a saved model for prediction.

    Args:
        path: A project's `models` directory, or a copy of it.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.

    Returns:
        An object whose `predict(images)` returns a pandas `DataFrame`.
    """
    config = select_device(device)
    model = Model.load(Path(path), config)
    is_fp32 = model.training.get("precision") == "fp32"
    return Predictor(model, replace(config, bf16=config.bf16 and not is_fp32))
