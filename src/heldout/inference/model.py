"""The saved model: weights, and the metadata needed to use them."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors
import safetensors.torch
import torch
from numpy.typing import NDArray

from heldout.config.model import ModelParams
from heldout.core.errors import UserError
from heldout.core.files import FORMAT, check_format, hash_values, write_bytes
from heldout.data.dataset import Schema
from heldout.inference.device import DeviceConfig
from heldout.inference.mlflow_files import make_mlflow_files
from heldout.inference.novelty import NoveltyDetector
from heldout.inference.tensors import Tensors, hash_content, hash_tensors, serialize_tensors
from heldout.metrics.tasks import Values
from heldout.models import custom
from heldout.models.build import build_network, move_to_device
from heldout.models.network import Network

Digests = dict[str, NDArray[np.uint64]]

WEIGHTS = "model.safetensors"
BACKBONE = "backbone.safetensors"
_CUSTOM_CODE = "architecture.py"
_CARD = "heldout"  # one metadata key, since safetensors writes several in no fixed order
NO_CUSTOM_CODE = b"# This model has no custom code.\n"  # DVC warns about an empty output
_REFERENCES = "novelty/references"


def _make_empty_digests() -> Digests:
    return {split: np.empty(0, np.uint64) for split in ("train", "val")}


@dataclass(frozen=True)
class Model:
    """A trained model. The defaults are those of a model saved by heldout's first release."""

    network: Network
    params: ModelParams
    schema: Schema
    baseline: list[float]
    """The outputs of the best constant model on training rows."""
    temperature: float = 1.0
    """The divisor that calibrates the main head's logits."""
    detector: NoveltyDetector | None = None
    used_rows: Digests = field(default_factory=_make_empty_digests)
    """The pixel digests of the `train` and `val` rows."""
    used_names: Digests = field(default_factory=_make_empty_digests)
    """The digests of those rows' ids."""
    training: dict[str, Any] = field(default_factory=dict)
    """Row counts, validation error and precision, for `predict` and the model card."""
    backbone_names: frozenset[str] = frozenset()
    """The pretrained tensors that are saved apart, so that DVC stores them once for all runs."""
    code: bytes | custom.Builder = NO_CUSTOM_CODE
    """A custom model's source file, or its function."""

    @property
    def digest(self) -> str:
        """A digest of the function that the model computes."""
        view = self.params.model_dump(include={"crop", "mirror", "standardize"})
        return hash_values(hash_tensors(self.network.state_dict()), view)

    def calibrate(self, outputs: Values) -> Values:
        """Return a copy of the network's `outputs` with the temperature applied."""
        calibrated = outputs.copy()
        calibrated[:, : self.schema.main_outputs] /= self.temperature
        return calibrated

    def serialize(self) -> dict[str, bytes]:
        """Return the content of each file of a model directory."""
        state = self.network.state_dict()
        backbone = serialize_tensors({name: state.pop(name) for name in self.backbone_names})
        for prefix, digests in ("rows", self.used_rows), ("names", self.used_names):
            for split, values in digests.items():
                state[f"{prefix}/{split}"] = torch.from_numpy(values.view(np.int64))
        if self.detector:
            state[_REFERENCES] = self.detector.references
        card = {
            "format": FORMAT,
            "params": self.params.model_dump(),
            "schema": self.schema.model_dump(),
            "baseline": self.baseline,
            "temperature": self.temperature,
            "novelty_threshold": self.detector and self.detector.threshold,
            "training": self.training,
            "backbone": hash_content(backbone),
        }
        code = self.code
        return {
            BACKBONE: backbone,
            WEIGHTS: serialize_tensors(state, {_CARD: json.dumps(card)}),
            _CUSTOM_CODE: code
            if isinstance(code, bytes)
            else custom.serialize_builder(self.params.name, code),
            **make_mlflow_files(WEIGHTS, self.schema, self.params.library),
        }

    def save(self, directory: Path) -> None:
        """Write the model's files into `directory`, and leave other files alone."""
        for name, content in self.serialize().items():
            write_bytes(directory / name, content)

    @classmethod
    def load(cls, directory: Path, config: DeviceConfig) -> Self:
        """Read a model directory, of this or an earlier release, onto `config.device`."""
        card, tensors = _read_weights(directory / WEIGHTS)
        backbone = (
            _read_backbone(directory / BACKBONE, card["backbone"]) if "backbone" in card else {}
        )
        params, schema = ModelParams.parse(card["params"]), Schema.parse(card["schema"])
        builder, code = None, NO_CUSTOM_CODE
        if custom.is_custom(params.name):
            code = (directory / _CUSTOM_CODE).read_bytes()
            builder = custom.load_builder(params.name, directory / _CUSTOM_CODE)
        is_legacy = "resolution" not in card["params"]
        with torch.random.fork_rng(devices=[]):
            network = build_network(
                params, schema, builder, load_weights=False, is_legacy=is_legacy
            )

        def pop_digests(prefix: str) -> Digests:
            empty = torch.empty(0, dtype=torch.int64)
            stored = {split: tensors.pop(f"{prefix}/{split}", empty) for split in ("train", "val")}
            return {split: values.numpy().view(np.uint64) for split, values in stored.items()}

        used_rows, used_names, detector = pop_digests("rows"), pop_digests("names"), None
        if _REFERENCES in tensors:
            detector = NoveltyDetector(tensors.pop(_REFERENCES), card["novelty_threshold"])
        try:
            network.load_weights(backbone | tensors, strict=True)
        except RuntimeError as error:
            reason = " ".join(str(error).split())[:240]
            raise UserError(
                f"{directory / WEIGHTS} does not match {params.name} as installed ({reason}). "
                "Install the versions that trained it, or run dvc repro train."
            ) from None
        return cls(
            move_to_device(network, config.device).eval(),
            params,
            schema,
            card["baseline"],
            card.get("temperature", 1.0),
            detector,
            used_rows,
            used_names,
            card.get("training", {}),
            frozenset(backbone),
            code,
        )


def _read_weights(file: Path) -> tuple[dict[str, Any], Tensors]:
    if not file.exists():
        raise UserError(f"There is no {file}. Train it with dvc repro, or get it with dvc pull.")
    try:
        with safetensors.safe_open(file, "pt") as stored:
            card = check_format(json.loads(stored.metadata()[_CARD]), file)
        # Reading the bytes avoids a memory map, which would lock the file on Windows.
        return card, safetensors.torch.load(file.read_bytes())
    except (safetensors.SafetensorError, KeyError, TypeError):
        raise UserError(f"{file} is damaged, or not heldout's. Try dvc checkout -f.") from None


def _read_backbone(file: Path, expected_digest: str) -> Tensors:
    if not file.exists() or hash_content(content := file.read_bytes()) != expected_digest:
        raise UserError(
            f"{file} is missing, or is not the backbone of {WEIGHTS}. Copy the whole model "
            "directory, or run dvc checkout -f."
        )
    return safetensors.torch.load(content)
