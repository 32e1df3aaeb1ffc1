import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from samples import NOISY, QUICK, same_weights
from torch import nn
from torch.nn import functional

from heldout.core.errors import UserError
from heldout.core.rng import make_rng
from heldout.data.dataset import Head
from heldout.inference.hardware import find_devices
from heldout.studies.tools.diagnosis import compute_chance_error, diagnose
from heldout.training.fit import fit
from heldout.training.runtime import RuntimeConfig
from heldout.training.stream_context import StreamContext
from heldout.training.trainer import Trainer, build_trained_network


def tensors(data, rows):
    images = torch.from_numpy(data.images[rows]).permute(0, 3, 1, 2) / 255
    return images, torch.from_numpy(data.labels[rows])


def plain_optimizers(name, net, config):
    matrices = [p for p in net.parameters() if p.ndim > 1]
    vectors = [p for p in net.parameters() if p.ndim == 1]
    hidden = matrices[:-1] if name == "muon" else []
    groups = [{"params": matrices[len(hidden) :]}, {"params": vectors, "weight_decay": 0}]
    shared = {"lr": config.lr, "weight_decay": config.weight_decay}
    if name == "sgd":
        return [torch.optim.SGD(groups, momentum=0.9, **shared)]
    optimizers = [torch.optim.AdamW(groups, **shared)]
    if hidden:
        matched = {"momentum": 0.9, "adjust_lr_fn": "match_rms_adamw"}
        optimizers.append(torch.optim.Muon(hidden, **matched, **shared))
    return optimizers


@pytest.mark.parametrize(
    ("model", "optimizer", "tolerance"),
    # PyTorch's Muon orthogonalizes in bf16.
    [("cnn", "sgd", 1e-4), ("mlp", "sgd", 1e-4), ("mlp", "adamw", 1e-3), ("mlp", "muon", 0.1)],
)
def test_fit_matches_a_plain_pytorch_loop(digits, model, optimizer, tolerance):
    config = {"optimizer": optimizer, "batch_size": 60, "max_epochs": 2, "patience": None}
    run = QUICK.but({"model.name": model, "train": {**config, "warmup": 0, "weight_decay": 0.1}})
    net = copy.deepcopy(
        Trainer(run, digits, RuntimeConfig(), StreamContext(torch.device("cpu"))).network
    ).train()
    start = copy.deepcopy(net.state_dict())
    images, labels = tensors(digits, digits.train_rows)
    assert net.standardize.mean.item() == pytest.approx(images.mean().item(), rel=1e-4)

    optimizers = plain_optimizers(optimizer, net, run.train)
    schedules = [torch.optim.lr_scheduler.LinearLR(each, 1, 0, 12) for each in optimizers]
    for epoch in range(2):
        for batch in torch.from_numpy(make_rng(0, "order", epoch).permutation(360)).split(60):
            net.zero_grad()
            functional.cross_entropy(
                net.forward_pixels(images[batch]), labels[batch], label_smoothing=0.1
            ).backward()
            for each in (*optimizers, *schedules):
                each.step()

    result = fit(run, digits)
    for name, expected in net.named_parameters():
        moved = (expected - start[name]).norm()
        assert (result.weights[name] - expected).norm() <= tolerance * moved, name
    for rows, measured in (
        (digits.train_rows, result.best.train),
        (digits.val_rows, result.best.val),
    ):
        images, labels = tensors(digits, rows)
        loss = functional.cross_entropy(net.eval().forward_pixels(images), labels).item()
        assert measured.loss == pytest.approx(loss, rel=tolerance)


@pytest.mark.parametrize("patience", [2, 50])
def test_the_best_epoch_is_restored_on_patience_and_at_the_limit(digits, patience):
    config = {"max_epochs": 14, "patience": patience, "monitor": "loss", "schedule": "constant"}
    run = QUICK.but({"model.width": 12, "train": config, "noise.labels": 0.6})
    result = fit(run, digits)
    losses = [at.val.loss for at in result.history]
    assert result.best.epoch == np.argmin(losses) + 1 < len(losses)
    assert len(losses) == min(14, result.best.epoch + patience)
    images, labels = tensors(digits, digits.val_rows)
    network = build_trained_network(run, digits, RuntimeConfig(), result)
    assert functional.cross_entropy(network.forward_pixels(images), labels).item() == pytest.approx(
        min(losses), 1e-4
    )


def test_risks_are_measured_without_dropout_or_augmentation(digits):
    result = fit(NOISY, digits)
    images, labels = tensors(digits, digits.train_rows)
    outputs = build_trained_network(NOISY, digits, RuntimeConfig(), result).forward_pixels(images)
    assert result.best.train.error == pytest.approx((outputs.argmax(1) != labels).double().mean())
    assert result.best.gap == result.best.val.error - result.best.train.error


def test_validation_rows_do_not_reach_the_weights(digits):
    run = NOISY.but({"train.patience": None})
    images, targets = digits.images.copy(), digits.targets.copy()
    images[digits.is_val], targets[digits.is_val] = 255, 0
    changed = replace(digits, images=images, targets=targets)
    assert same_weights(fit(run, digits).weights, fit(run, changed).weights)


@pytest.mark.parametrize("rows", [1, 5, 65])
def test_a_last_batch_of_one_and_fewer_rows_than_a_batch_train(digits, rows):
    run = QUICK.but({"train.max_epochs": 10, "train.patience": None}).on(
        digits.train_rows[::5][:rows]
    )
    history = fit(run, digits).history
    assert history[-1].train.loss < history[0].train.loss


def test_divergence_names_the_key(digits):
    with pytest.raises(UserError, match=r"diverged.*train\.lr"):
        fit(QUICK.but({"model.name": "mlp", "train.optimizer": "sgd", "train.lr": 1e20}), digits)


def test_a_gpu_that_is_absent_is_named():
    with pytest.raises(UserError, match=r"train\.device.*cuda:99"):
        find_devices("cuda:99")


def test_regression_answers_in_the_targets_units(bars):
    result = fit(QUICK.but({"model.width": 8, "train.max_epochs": 25}), bars)
    assert result.best.val.error < compute_chance_error(bars) / 3
    assert result.val_outputs.mean() == pytest.approx(bars.targets[bars.val_rows].mean(), abs=10)


def test_extra_heads_learn_from_the_rows_that_have_their_target(digits):
    parity = np.where(np.arange(len(digits)) % 2, digits.labels % 2, np.nan)
    heads = (*digits.schema.heads, Head(name="odd", classes=("no", "yes"), main=False))
    data = digits.retarget(heads, np.column_stack([digits.labels, parity]))
    outputs = fit(QUICK.but({"model.width": 8, "train.max_epochs": 12}), data).val_outputs
    assert np.mean(outputs[:, 10:].argmax(axis=1) == digits.labels[digits.val_rows] % 2) > 0.8


def test_class_weights_move_a_constant_guess_to_the_balanced_one(digits):
    blank = replace(digits, images=np.zeros_like(digits.images))
    data = blank.retarget(
        (Head(name="zero", classes=("a", "b")),), (digits.labels == 0)[:, None] * 1.0
    )
    config = {"lr": 0.1, "max_epochs": 30, "patience": None, "label_smoothing": 0}
    for weighted, expected in ((False, 0.1), (True, 0.5)):
        run = QUICK.but({"model.name": "linear", "train": {**config, "class_weights": weighted}})
        chance = torch.from_numpy(fit(run, data).val_outputs[0]).softmax(0)[1]
        assert chance == pytest.approx(expected, abs=0.04)


def test_sgd_from_zero_reaches_the_minimum_norm_solution(bars):
    def zeroed(shape, outputs):
        layer = nn.Linear(int(np.prod(shape)), outputs, bias=False)
        nn.init.zeros_(layer.weight)
        return nn.Sequential(nn.Flatten(), layer)

    rows = bars.train_rows[::12]
    config = {"optimizer": "sgd", "lr": 5e-4, "batch_size": 5, "max_epochs": 200, "patience": None}
    run = QUICK.but({"model.name": "test:zeroed", "train": {**config, "weight_decay": 0}}).on(
        rows, rows
    )
    runtime = RuntimeConfig(builder=zeroed)
    net = build_trained_network(run, bars, runtime, fit(run, bars, runtime))
    inputs = net.standardize(tensors(bars, rows)[0]).flatten(1).double()
    targets = (torch.from_numpy(bars.targets[rows]) - net.centre) / net.spread
    least = (torch.linalg.pinv(inputs) @ targets)[:, 0]
    assert (net.body.net[1].weight[0] - least).norm() < 0.01 * least.norm()


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"train.lr": 1e-6}, "underfits"),
        (
            {"model.width": 16, "noise.labels": 1, "train.max_epochs": 25, "train.patience": None},
            "overfits",
        ),
    ],
)
def test_the_diagnosis_follows_its_rule(digits, changes, expected):
    finding = diagnose(fit(QUICK.but(changes), digits), digits)
    assert finding.numbers["fit"] == expected


def test_stopping_rows_select_the_epoch_in_place_of_validation_rows(digits):
    stopping, train = digits.train_rows[::4], np.delete(digits.train_rows, slice(None, None, 4))
    run = QUICK.but({"train.max_epochs": 8, "train.monitor": "loss", "noise.labels": 0.7})
    expected = fit(run.on(train, stopping), digits)
    targets = np.where(digits.is_val[:, None], 0, digits.targets)
    run = run.on(train).but({"stopping_rows": stopping.tolist()})
    result = fit(run, replace(digits, targets=targets))
    assert same_weights(result.weights, expected.weights)
    assert len(result.val_outputs) == len(digits.val_rows)


def test_early_stopping_does_not_depend_on_the_units_of_a_target(bars):
    noise = np.random.default_rng(0).normal(size=(len(bars), 1))
    heads, run = (Head(name="length"), Head(name="noise")), QUICK.but({"train.max_epochs": 8})
    epochs = {
        fit(run, bars.retarget(heads, np.hstack([bars.targets, unit * noise]))).best.epoch
        for unit in (2.0**-10, 2.0**20)
    }
    assert len(epochs) == 1


def test_unusable_gpu_is_reported_and_auto_uses_the_cpu(monkeypatch, capsys):
    # No kernel can run on a device index that does not exist.
    usable = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(usable) + 1)
    assert find_devices("auto") == (usable or ["cpu"])
    assert f"cannot use cuda:{len(usable)}" in capsys.readouterr().err
