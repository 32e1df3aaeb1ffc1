import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from samples import QUICK
from torch import nn

from heldout.config.model import ModelParams
from heldout.core.errors import UserError
from heldout.data.dataset import Head, Schema
from heldout.inference.model import Model
from heldout.inference.predict import compute_model_outputs
from heldout.models.alexnet import ResponseNorm
from heldout.models.build import FAMILIES, build_network, move_to_device
from heldout.models.custom import list_custom_files
from heldout.models.posterior import GaussianHead
from heldout.training.fit import fit
from heldout.training.run import Start
from heldout.training.runtime import RuntimeConfig
from heldout.training.saved_model import build_model
from heldout.training.trainer import build_trained_network

OWN_MODEL = """
from torch import nn

class Net(nn.Module):
    def __init__(self, shape, outputs):
        super().__init__()
        self.conv = nn.Conv2d(shape[0], 4, 3, padding=1)
        self.last = nn.Linear(4 * shape[1] * shape[2], outputs)
        self.unused = nn.Linear(2, 2)

    def forward(self, x):
        return self.last(self.conv(x).relu().view(len(x), -1))
"""


def schema(side, channels=3):
    head = Head(name="class", classes=tuple("0123456789"))
    return Schema(source="test", shape=(side, side, channels), heads=(head,))


@pytest.mark.parametrize(
    ("model", "count"),
    [
        ({"name": "inception"}, 1_649_402),
        ({"name": "inception_no_bn"}, 1_649_402),
        ({"name": "alexnet"}, 1_387_786),
        ({"name": "mlp", "width": 512, "depth": 3}, 1_735_178),
        ({"name": "mlp", "width": 512, "depth": 1}, 1_209_866),
    ],
)
def test_the_papers_models_have_its_parameter_counts(model, count):
    network = build_network(ModelParams(crop=28, **model), schema(32))
    assert sum(parameter.numel() for parameter in network.parameters()) == count


@pytest.mark.parametrize(
    "name",
    [*FAMILIES, "torchvision:squeezenet1_1", "timm:test_resnet", "timm:vit_tiny_patch16_224"],
)
@pytest.mark.parametrize(("side", "channels"), [(16, 1), (37, 3)])
def test_every_model_takes_any_size(name, side, channels):
    network = build_network(ModelParams(name=name, width=4, depth=5), schema(side, channels))
    outputs = move_to_device(network, torch.device("cpu")).train()(
        torch.randint(256, (2, side, side, channels), dtype=torch.uint8)
    )
    assert outputs.shape == (2, 10)
    assert outputs.isfinite().all()


def test_dropout_scales_survivors_by_one_over_the_keep_rate():
    network = build_network(ModelParams(name="linear", dropout=0.2), schema(16))
    assert network.train().dropout(torch.ones(999)).unique().tolist() == [0, 1.25]
    assert network.eval().dropout(torch.ones(999)).unique().tolist() == [1]


def test_response_norm_equals_pytorchs():
    maps = 30 * torch.randn(2, 8, 3, 3, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(ResponseNorm()(maps), nn.LocalResponseNorm(5, k=2)(maps))


def test_the_gaussian_head_agrees_with_drawn_weights_and_torchs_kl():
    torch.manual_seed(0)
    head = GaussianHead(torch.randn(2, 4), scale=0.5)
    nn.init.normal_(head.offset)
    nn.init.normal_(head.narrowing, std=10)
    posterior = torch.distributions.Normal(head.prior + 0.5 * head.offset, 0.5 * head.log_std.exp())
    kl = torch.distributions.kl_divergence(posterior, torch.distributions.Normal(head.prior, 0.5))
    torch.testing.assert_close(head.divergence(), kl.sum())
    drawn = posterior.sample([100_000]) @ torch.tensor([1.0, -2, 3, 1])
    mean, std = head.moments(torch.tensor([[1.0, -2, 3]]))
    torch.testing.assert_close((mean[0], std[0]), (drawn.mean(0), drawn.std(0)), atol=0.05, rtol=0)


@pytest.mark.parametrize(("tune", "moved"), [("last", 2), ("last_few", 8)])
def test_frozen_layers_and_their_statistics_stay_as_they_started(digits, runtime, tune, moved):
    source = fit(QUICK, digits, runtime)
    run = QUICK.but({"start": Start(key=source.key), "model.tune": tune, "seed": 1})
    after = build_trained_network(run, digits, runtime, fit(run, digits, runtime)).state_dict()
    assert sum(not torch.equal(after[name], source.weights[name]) for name in after) == moved


def test_last_layer_trains_by_gradient_and_loads_without_the_local_weights(
    bars, runtime, tmp_path, monkeypatch
):
    import timm

    monkeypatch.chdir(tmp_path)
    published = timm.create_model("test_resnet").state_dict()
    save_file(published, "w.safetensors")
    model = {"name": "timm:test_resnet", "weights": "w.safetensors", "files": "w.safetensors"}
    run = QUICK.but({"model": {**model, "tune": "last", "resolution": 32}})
    result = fit(run, bars, runtime)

    build_model(run, result, bars, runtime).save(tmp_path / "models")
    (tmp_path / "w.safetensors").unlink()
    loaded = Model.load(tmp_path / "models", runtime)
    assert torch.equal(loaded.network.body.net.bn1.weight, published["bn1.weight"])
    outputs = compute_model_outputs(loaded, bars.images[bars.val_rows], runtime)
    np.testing.assert_allclose(outputs, result.val_outputs, rtol=1e-5)


def test_a_users_model_trains_is_keyed_by_its_code_and_loads_without_it(
    digits, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(OWN_MODEL)
    with pytest.raises(UserError, match=r"Set model\.files to mine\.py"):
        list_custom_files(ModelParams(name="mine:Net"))
    run, runtime = QUICK.but({"model": {"name": "mine:Net", "files": "mine.py"}}), RuntimeConfig()
    result = fit(run, digits, runtime)
    assert result.best.val.error < 0.5
    build_model(run, result, digits, runtime).save(tmp_path / "models")

    (tmp_path / "mine.py").write_text(OWN_MODEL.replace("relu", "tanh"))
    assert runtime.key(run, digits) != result.key
    loaded = Model.load(tmp_path / "models", runtime)
    outputs = compute_model_outputs(loaded, digits.images[digits.val_rows], runtime)
    np.testing.assert_allclose(outputs, loaded.calibrate(result.val_outputs), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"name": "cnnn"}, "did you mean cnn"),
        ({"name": "timm:resnet18x"}, "timm has no resnet18x"),
        ({"name": "torchvision:resnet17"}, "did you mean resnet1"),
        ({"name": "absent:build"}, r"needs the file absent\.py"),
        ({"pretrained": True}, "no published weights"),
        ({"crop": 99}, r"model\.crop"),
    ],
)
def test_a_wrong_model_is_named(model, message):
    with pytest.raises(UserError, match=message):
        build_network(ModelParams(**model), schema(16))
