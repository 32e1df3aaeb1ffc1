from dataclasses import replace

import pytest
import torch
from samples import (
    NOISY,
    interrupt,
    make_dev_data,
    make_pretrained_run,
    make_tinted_images,
    same_weights,
)
from torch import nn

from heldout.execution.worker import train_all
from heldout.inference.hardware import has_native_bf16
from heldout.inference.predict import Predictor
from heldout.training import fit as loop
from heldout.training.fit import fit
from heldout.training.saved_model import build_model

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

RUNS = [
    NOISY.but({"model.name": model, "train.optimizer": optimizer})
    for model, optimizer in (("cnn", "adamw"), ("mlp", "sgd"), ("fastnet", "muon"))
]


@pytest.fixture
def gpu(runtime):
    device = torch.device("cuda:0")
    return replace(runtime, device=device, bf16=has_native_bf16(device))


def alone(run, data, gpu):
    return fit(run, data, replace(gpu, cache=None)).weights


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.model.name)
def test_the_graph_is_used_and_equals_eager_steps(digits, gpu, run, capsys, monkeypatch):
    replayed = alone(run, digits, gpu)
    assert "eagerly" not in capsys.readouterr().out
    monkeypatch.setattr(loop, "select_step_function", lambda step, *_: step)
    assert same_weights(replayed, alone(run, digits, gpu))


def test_concurrent_runs_give_the_bytes_of_a_run_alone(digits, gpu):
    jobs = [(gpu.key(run, digits), run) for run in RUNS]
    train_all(jobs, digits, gpu, lambda event: None, concurrency=3)
    for key, run in jobs:
        assert same_weights(gpu.cache.load(key).weights, alone(run, digits, gpu))


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.model.name)
def test_a_resumed_run_gives_the_same_bytes(digits, gpu, run):
    interrupt(run, digits, gpu, after=2)
    assert same_weights(fit(run, digits, gpu).weights, alone(run, digits, gpu))


class WaitsForTheHost(nn.Flatten):
    def forward(self, images):
        return super().forward(images) / max(1, images.max().item())


@pytest.mark.parametrize(
    ("middle", "features"), [(WaitsForTheHost(), 2 * 28 * 28), (nn.AdaptiveAvgPool2d(5), 50)]
)
def test_any_model_trains_and_says_so_if_eagerly(digits, gpu, middle, features, capsys):
    def builder(shape, outputs):
        return nn.Sequential(nn.Conv2d(1, 2, 1), middle, nn.Flatten(), nn.Linear(features, outputs))

    run = NOISY.but({"model": {"name": "test:builder"}})
    history = fit(run, digits, replace(gpu, builder=builder)).history
    assert history[-1].train.loss < history[0].train.loss
    assert capsys.readouterr().out.count("eagerly") == 1


def test_fine_tuning_from_a_solved_head_is_captured_and_saved(gpu, tmp_path, capsys):
    data = make_dev_data(*make_tinted_images(40))
    run = make_pretrained_run(tmp_path, "test_resnet", head="kernel", tune="all")
    run = run.but({"train.max_epochs": 1, "train.patience": None, "augment.flip": True})
    result = fit(run, data, gpu)
    assert "eagerly" not in capsys.readouterr().out
    table = Predictor(build_model(run, result, data, gpu), gpu).predict(data.images[data.val_rows])
    assert list(table["prediction"]) == ["abc"[i] for i in result.val_outputs.argmax(axis=1)]
