import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from samples import interrupt, make_dev_data, make_pretrained_run, make_tinted_images, same_weights
from torch.nn import functional

from heldout.config.model import ModelParams
from heldout.config.params import Params
from heldout.core.errors import UserError
from heldout.inference import features as features_module
from heldout.inference.features import make_pretrained_extractor
from heldout.inference.predict import compute_model_outputs
from heldout.models.build import build_network
from heldout.models.network import Network
from heldout.training.fit import fit
from heldout.training.run import Posterior, Run, Start
from heldout.training.saved_model import build_model
from heldout.training.trainer import build_trained_network

DATA = make_dev_data(*make_tinted_images(120))


@pytest.fixture
def run(tmp_path):
    return make_pretrained_run(tmp_path)


@pytest.fixture
def computed(monkeypatch):
    """The number of images in each batch that a backbone computed."""
    counts, compute = [], Network.compute_features

    def count_images(network, images):
        counts.append(len(images.unique(dim=0)))
        return compute(network, images)

    monkeypatch.setattr(Network, "compute_features", count_images)
    return counts


def test_features_are_computed_once_for_each_image(run, runtime, computed):
    def extract(images, **changes):
        config = replace(runtime, **changes)
        return config.make_extractor(run.model, DATA).extract(images)

    extract(DATA.images[:90])
    incremental = extract(DATA.images[::-1], threads=2)[::-1]
    assert sum(computed) == 120
    assert np.array_equal(incremental, extract(DATA.images, cache=None))

    for shard in runtime.cache_directory.rglob("*.npz"):
        shard.write_bytes(shard.read_bytes()[:1000])
    assert np.array_equal(incremental, extract(DATA.images))


def test_other_weights_do_not_reuse_features(run, runtime, tmp_path):
    before = runtime.make_extractor(run.model, DATA).extract(DATA.images[:2])
    state = runtime.make_extractor(run.model, DATA).network.body.net.state_dict()
    save_file({name: 2 * tensor.contiguous() for name, tensor in state.items()}, run.model.weights)
    extractor = make_pretrained_extractor(run.model, (24, 24, 3), runtime, runtime.cache_directory)
    assert not np.allclose(before, extractor.extract(DATA.images[:2]))


@pytest.mark.parametrize("head", ["linear", "kernel"])
def test_solved_head_is_an_ordinary_result(run, runtime, head, monkeypatch):
    run = run.but({"model.head": head, "trace": True})
    result = fit(run, DATA, runtime)
    assert result.best.val.error < 0.1
    assert result.solved_head.startswith(head)
    assert result.trace.shape == (1, 90)
    network = build_trained_network(run, DATA, runtime, result)
    outputs = network(torch.from_numpy(DATA.images[DATA.val_rows])).detach()
    np.testing.assert_allclose(outputs, result.val_outputs, atol=2e-3)

    monkeypatch.setattr(features_module, "build_network", None)  # cached features need no backbone
    assert same_weights(fit(run.but({"seed": 1}), DATA, runtime).weights, result.weights)


def test_validation_rows_choose_nothing(run):
    run = run.but({"model.resolution": "auto"}).on(np.arange(30), np.arange(30, 45))
    images, targets = DATA.images.copy(), DATA.targets.copy()
    images[30:], targets[30:] = 255, 0
    first, second = fit(run, DATA), fit(run, replace(DATA, images=images, targets=targets))
    assert first.resolution == second.resolution
    assert same_weights(first.weights, second.weights)


@pytest.mark.parametrize(("contrast", "expected"), [("coarse", 112), ("fine", 168)])
def test_resolution_rises_only_for_fine_detail(tmp_path, runtime, contrast, expected):
    rng, labels = np.random.default_rng(0), np.arange(32) % 2
    images = rng.integers(90, 110, (32, 7, 7, 3)).repeat(24, axis=1).repeat(24, axis=2)
    pattern = np.tile([1, -1], 84)[:, None] if contrast == "fine" else 1
    # The fine stripes have a period of 2 pixels, and lie on a background of random stripes.
    coarse_stripes = np.tile([1, 1, 1, -1, -1, -1], 28)[:, None] * (contrast == "fine")
    images += 60 * labels[:, None, None, None] * pattern
    images += rng.integers(20, size=(32, 1, 1, 1)) * coarse_stripes
    data = make_dev_data(images.astype(np.uint8), labels, classes=("a", "b"))
    run = make_pretrained_run(tmp_path, "test_resnet", resolution="auto")
    assert fit(run, data, runtime).resolution == expected


def test_solved_head_memorizes_random_labels(run, runtime):
    result = fit(run.but({"stop_at": 0.01, "noise.labels": 1}), DATA, runtime)
    assert result.best.train.error == 0
    assert result.best.val.error > 0.4


def test_posterior_starts_from_a_solved_head_on_the_same_features(run, runtime, computed):
    prior = fit(run.but({"model.head": "linear"}), DATA, runtime)
    changes = {
        "start": Start(key=prior.key, head=True),
        "posterior": Posterior(scale=1e-3, penalty=10),
    }
    assert fit(run.but({**changes, "train.max_epochs": 1}), DATA, runtime).best.val.error < 0.1
    assert sum(computed) == 120


@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
def test_fine_tuning_is_never_worse_than_the_solved_head(tmp_path, runtime, name):
    run = make_pretrained_run(tmp_path, name).but({"train.max_epochs": 2})
    probe = fit(run, DATA, runtime)
    wrecked = fit(run.but({"model.tune": "all", "train.backbone_lr": 0.5}), DATA, runtime)
    assert [metrics.epoch for metrics in wrecked.history] == [0, 1, 2]
    assert wrecked.best == probe.best
    assert same_weights(wrecked.weights, probe.weights)


def test_fine_tuning_lowers_the_backbone_rate_and_resumes(run, runtime):
    changes = {
        "model.tune": "all",
        "augment.flip": True,
        "train.patience": None,
        "model.head": "kernel",
    }
    run = run.but({**changes, "train.max_epochs": 3, "train.lr": 0.002})
    result = fit(run, DATA)
    name = "body.net.blocks.0.mlp.fc1.weight"
    initial = build_network(run.model, DATA.schema).state_dict()[name]
    assert 0 < (result.weights[name] - initial).abs().max() < 6 * 1e-5
    assert "head.landmarks" not in result.weights
    interrupt(run, DATA, runtime, after=3)
    assert same_weights(fit(run, DATA, runtime).weights, result.weights)


def test_backbone_resizes_with_the_published_interpolation_and_antialiasing(run):
    schema = DATA.schema.but({"shape": (75, 50, 3)})
    backbone = build_network(run.model, schema).body
    pixels = torch.rand(2, 3, 75, 50, generator=torch.Generator().manual_seed(0))
    resized = functional.interpolate(pixels, 32, mode="bicubic", antialias=True)
    torch.testing.assert_close(backbone(pixels), backbone(resized), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["resnet18", "mnasnet0_5", "densenet121", "squeezenet1_1"])
def test_torchvision_weights_load_whatever_their_head(name, tmp_path):
    from torchvision import models

    state = models.get_model(name, num_classes=5).state_dict()
    # As DenseNet's published file spells its keys, and without BatchNorm's counters.
    stored = {re.sub(r"(layer\d+\.(?:norm|conv))(\d)", r"\1.\2", key): state[key] for key in state}
    stored = {key: tensor for key, tensor in stored.items() if "num_batches" not in key}
    save_file(stored, file := tmp_path / "tuned.safetensors")
    params = ModelParams(name=f"torchvision:{name}", weights=str(file))
    loaded = build_network(params, DATA.schema).body.net.state_dict()
    assert all(torch.equal(tensor, state[key]) for key, tensor in loaded.items())


def test_weights_of_another_model_are_named(run):
    with pytest.raises(UserError, match=r"model\.weights: .* not a safetensors file of .*Missing"):
        build_network(run.model.but({"name": "torchvision:squeezenet1_1"}), DATA.schema)


def test_auxiliary_outputs_of_a_custom_model_are_ignored(runtime):
    class Auxiliary(torch.nn.Linear):
        def forward(self, pixels):
            outputs = super().forward(pixels.mean(dim=(2, 3)))
            return (outputs, -outputs, None) if self.training else outputs

    runtime = replace(runtime, builder=lambda shape, outputs: Auxiliary(shape[0], outputs))
    run = Run(model={"name": "test:build"}, train={"lr": 0.5, "max_epochs": 10})
    assert fit(run, DATA, runtime).best.val.error < 0.1


def test_batch_norm_on_one_value_asks_for_a_larger_batch():
    with pytest.raises(UserError, match=r"train\.batch_size"):
        fit(Run(model={"name": "timm:test_resnet"}, train={"batch_size": 1}), DATA)


@pytest.mark.parametrize(
    ("model", "key"),
    [
        ({"name": "timm:resnet18", "width": 8}, "width"),
        ({"name": "linear", "depth": 3}, "depth"),
        ({"name": "timm:resnet18", "pretrained": True, "standardize": "image"}, "standardize"),
        ({"resolution": 64}, "resolution"),
        ({"head": "kernel"}, "head"),
    ],
)
def test_option_without_effect_is_an_error(model, key):
    with pytest.raises(UserError, match=rf"model\.{key}: .* no effect"):
        Run.from_params(Params(model=model))


@pytest.mark.parametrize(("tune", "is_cached"), [("last", True), ("all", False)])
def test_cached_features_give_the_saved_models_outputs(runtime, tmp_path, tune, is_cached):
    data = make_dev_data(*make_tinted_images(40))
    run = make_pretrained_run(tmp_path, "test_resnet", head="linear", tune=tune)
    run = run.but({"train.max_epochs": 1, "train.patience": None, "augment.flip": True})
    model = build_model(run, fit(run, data, runtime), data, runtime)
    assert bool(model.training["feature_key"]) == is_cached
    cached = compute_model_outputs(model, data.images, runtime, runtime.cache_directory)
    assert cached == pytest.approx(compute_model_outputs(model, data.images, runtime), abs=1e-3)
