"""released_models.jsonl has the metadata, digest and outputs of models built by commit c69d6ee."""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from heldout.config.model import ModelParams
from heldout.data.dataset import Schema
from heldout.inference.device import DeviceConfig
from heldout.inference.model import Model
from heldout.inference.predict import compute_model_outputs
from heldout.models.build import build_network

LINES = Path(__file__).with_name("released_models.jsonl").read_text().splitlines()


def make_weight(name, tensor):
    """Return the seeded values that the recorded model had."""
    if not tensor.is_floating_point() or name.startswith("standardize."):
        return tensor
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    if tensor.ndim == 1:
        return torch.from_numpy(rng.random(tensor.shape, np.float32))
    scale = (2 / tensor[0].numel()) ** 0.5
    return torch.from_numpy(rng.standard_normal(tensor.shape, np.float32) * scale)


@pytest.mark.parametrize(
    "case", [*map(json.loads, LINES)], ids=lambda c: c["card"]["params"]["name"]
)
def test_released_model_keeps_its_digest_and_outputs(case, tmp_path):
    params, schema = ModelParams(**case["card"]["params"]), Schema(**case["card"]["schema"])
    state = build_network(params, schema, load_weights=False, is_legacy=True).state_dict()
    weights = {name: make_weight(name, tensor) for name, tensor in state.items()}
    save_file(weights, tmp_path / "model.safetensors", {"heldout": json.dumps(case["card"])})

    model = Model.load(tmp_path, DeviceConfig())
    assert model.digest == case["digest"]
    images = np.random.default_rng(0).integers(256, size=(2, *schema.shape), dtype=np.uint8)
    outputs = compute_model_outputs(model, images, DeviceConfig())
    np.testing.assert_allclose(outputs, case["outputs"], rtol=1e-4, atol=1e-5)
