"""Selection of a pretrained backbone's input resolution from a sample of training rows."""

from dataclasses import replace

import numpy as np

from heldout.config.model import ModelParams
from heldout.core.files import hash_values
from heldout.core.rng import make_rng
from heldout.data.dataset import DevData, Rows
from heldout.inference.tensors import hash_content
from heldout.training.losses import compute_target_scales
from heldout.training.run import Run
from heldout.training.runtime import RuntimeConfig
from heldout.training.solved_head import solve_head

_SIDES = (112, 168, 224)
_SAMPLE_SIZE = 200
_MAX_SAMPLED_CLASS_COUNT = 12
_NEGLIGIBLE_LOSS = 0.1  # gains are relative to at least this fraction of the targets' variance
_REQUIRED_GAIN_PER_ROW = 1 / 8000
_REQUIRED_GAIN_RANGE = (0.02, 0.18)


def resolve_resolution(run: Run, data: DevData, runtime: RuntimeConfig) -> Run:
    """Return `run` with a number in place of a pretrained model's `resolution: auto`."""
    if not run.model.is_pretrained or run.model.resolution != "auto":
        return run
    if run.start:
        return run.with_resolution(runtime.load_result(run.start.key).resolution)
    rows, val_rows = run.rows(data)
    # Runs that validate outside the training split share one choice, and so their features.
    if data.is_val[val_rows].all() and not data.is_val[rows].any():
        rows = data.train_rows
    relevant = {"name", "crop", "mirror", "pretrained", "weights", "files"}
    params = ModelParams(**run.model.model_dump(include=relevant))
    key = hash_values(
        "resolution", replace(runtime, threads=1).key(Run(model=params).on(rows), data)
    )
    if runtime.cache and (cached := runtime.cache.read(key, "resolution")):
        return run.with_resolution(cached[0]["side"])
    side = _select_side(params, data, rows, runtime)
    if runtime.cache:
        runtime.cache.write(key, "resolution", {"side": side}, {})
    return run.with_resolution(side)


def _select_side(params: ModelParams, data: DevData, rows: Rows, runtime: RuntimeConfig) -> int:
    """Raise the side while that lowers the cross-validated loss enough for its cost."""
    # A larger side costs time for each row, so more rows require a larger gain.
    required_gain = np.clip(len(rows) * _REQUIRED_GAIN_PER_ROW, *_REQUIRED_GAIN_RANGE)
    sample = _sample_rows(data, rows)
    heads = [head for head in data.schema.heads if head.main]
    mean, std = compute_target_scales(data.schema, data.targets[sample])
    targets = (data.targets[sample] - mean) / std
    image_side = params.crop or max(data.schema.shape[:2])

    best_side, best_loss = 0, np.inf
    for requested in sorted({*_SIDES, max(image_side, _SIDES[-1])}):
        extractor = runtime.make_extractor(params.but({"resolution": requested}), data)
        if (side := extractor.network.input_side) <= best_side:
            continue
        if side != requested:
            extractor = runtime.make_extractor(params.but({"resolution": side}), data)
        if side > max(requested, _SIDES[-1]) and not best_side:  # a network of one fixed size
            return side
        features = extractor.extract(data.images, sample)
        choices = solve_head(features, targets, data.groups[sample], heads).choices
        loss = sum(choice.relative_loss for choice in choices) / max(len(choices), 1)
        if best_side and best_loss - loss < required_gain * max(best_loss, _NEGLIGIBLE_LOSS):
            break
        best_side, best_loss = side, loss
        if loss < required_gain * _NEGLIGIBLE_LOSS:
            break
    return best_side


def _sample_rows(data: DevData, rows: Rows) -> Rows:
    """Sample by a hash of the pixels, so that adding images changes few sampled rows."""
    strata = data.schema.task.get_strata(data.targets[rows])
    # With few rows for each class, the loss would not respond to the resolution.
    classes = make_rng(0, "resolution").permutation(np.unique(strata))[:_MAX_SAMPLED_CLASS_COUNT]
    rows = rows[np.isin(strata, classes)]
    digests = [hash_content(data.images[row, ::8].tobytes()) for row in rows]
    return np.sort(rows[np.argsort(digests, kind="stable")[:_SAMPLE_SIZE]])
