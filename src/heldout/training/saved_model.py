"""Conversion of a finished run to a `Model`."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from heldout.config.model import ModelParams
from heldout.core.rng import sample_rows
from heldout.data.dataset import DevData, Rows
from heldout.data.identity import hash_names
from heldout.inference.batch_loader import BatchLoader
from heldout.inference.calibration import fit_temperature
from heldout.inference.features import FeatureExtractor
from heldout.inference.forward import map_rows
from heldout.inference.hardware import use_deterministic_mode
from heldout.inference.model import NO_CUSTOM_CODE, Model
from heldout.inference.novelty import NoveltyDetector, fit_detector, forward_with_embeddings
from heldout.models import custom
from heldout.models.network import Network
from heldout.training.result import Result
from heldout.training.run import Run
from heldout.training.runtime import RuntimeConfig
from heldout.training.trainer import build_trained_network

_MAX_NOVELTY_ROW_COUNT = 2000
_MAX_REFERENCE_VALUE_COUNT = 1 << 21


def build_model(run: Run, result: Result, data: DevData, runtime: RuntimeConfig) -> Model:
    """Return the model of `result`, calibrated on validation rows and without local paths."""
    network = build_trained_network(run, data, runtime, result)
    task, (rows, val_rows) = data.schema.task, run.rows(data)
    params = run.model.but({"resolution": network.input_side or "auto"})
    temperature = 1.0
    if task.is_categorical:
        logits = result.val_outputs[:, : data.schema.main_outputs]
        temperature = fit_temperature(logits, data.labels[val_rows])
    # A position embedding depends on the resolution, so runs could not share it.
    frozen = {
        name
        for name, _ in network.named_parameters()
        if params.is_pretrained and name not in result.weights and "pos_embed" not in name
    }
    code: bytes | custom.Builder = NO_CUSTOM_CODE
    if custom.is_custom(params.name):
        code = runtime.builder or custom.find_source_file(params.name).read_bytes()
    extractor = _make_cached_extractor(network, run, result, data, runtime)
    splits, contents = {"train": rows, "val": val_rows}, data.extras.get("contents")
    portable = {"pretrained": params.is_pretrained, "weights": None, "files": ModelParams().files}
    return Model(
        network,
        params.but(portable),
        data.schema,
        baseline=task.fit_baseline(data.targets[rows]).tolist(),
        temperature=temperature,
        detector=_fit_detector(network, extractor, run, data, runtime) if len(val_rows) else None,
        used_rows={
            split: np.empty(0, np.uint64) if contents is None else np.unique(contents[indices])
            for split, indices in splits.items()
        },
        used_names={
            split: np.unique(hash_names(data.ids[indices].tolist()))
            for split, indices in splits.items()
        },
        training={
            "train_count": len(rows),
            "val_count": len(val_rows),
            "val_error": result.best.val.error,
            "epoch": result.best.epoch,
            "solved_head": result.solved_head,
            "precision": runtime.numerics()["precision"],
            "feature_key": extractor and extractor.key,
        },
        backbone_names=frozenset(frozen),
        code=code,
    )


def _make_cached_extractor(
    network: Network, run: Run, result: Result, data: DevData, runtime: RuntimeConfig
) -> FeatureExtractor | None:
    """Return the shared extractor if the body is still the published one."""
    is_trained = any(
        f"body.{name}" in result.weights for name, _ in network.body.named_parameters()
    )
    if is_trained or run.start or not run.model.is_pretrained:
        return None
    return runtime.make_extractor(run.with_resolution(result.resolution).model, data)


def _fit_detector(
    network: Network,
    extractor: FeatureExtractor | None,
    run: Run,
    data: DevData,
    runtime: RuntimeConfig,
) -> NoveltyDetector:
    def embed(rows: Rows, count: int) -> Tensor:
        sample = sample_rows(rows, count, 0, "novelty")
        if extractor:
            return torch.from_numpy(extractor.extract(data.images, sample))
        loader = BatchLoader(data.images, runtime.device)
        results = map_rows(partial(forward_with_embeddings, network), loader, sample, runtime)
        return results[:, data.schema.outputs :]

    rows, val_rows = run.rows(data)
    with use_deterministic_mode(runtime.device, runtime.threads):
        width = embed(rows, 1).shape[1]
        count = int(np.clip(_MAX_REFERENCE_VALUE_COUNT // width, 50, _MAX_NOVELTY_ROW_COUNT))
        return fit_detector(embed(rows, count), embed(val_rows, max(count, 200)))
