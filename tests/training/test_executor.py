import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from samples import NOISY, QUICK, interrupt, same_weights
from torch import nn

from heldout.core.errors import UserError
from heldout.data.dataset import DevData
from heldout.execution.local_backend import _locate_or_save
from heldout.execution.run_records import name_runs
from heldout.execution.worker import train_all
from heldout.inference import batch_loader
from heldout.inference.hardware import has_native_bf16
from heldout.training.cuda_graph import select_step_function
from heldout.training.fit import fit
from heldout.training.result import Failure, Result
from heldout.training.runtime import RuntimeConfig
from heldout.training.stream_context import StreamContext

CPU = torch.device("cpu")
RUNS = [NOISY.but({"train.optimizer": name}) for name in ("adamw", "sgd", "muon")]


def jobs(runs, data, runtime):
    return [(runtime.key(run, data), run) for run in runs]


def test_workers_give_the_bytes_of_a_run_alone(digits, runtime, executor):
    for run, result in zip(RUNS, executor(digits, workers=2)(RUNS), strict=True):
        assert same_weights(runtime.cache.load(result.key).weights, fit(run, digits).weights)


def test_runs_that_take_turns_in_one_process_give_the_bytes_of_a_run_alone(digits, runtime):
    train_all(jobs(RUNS, digits, runtime), digits, runtime, lambda event: None, concurrency=3)
    for key, run in jobs(RUNS, digits, runtime):
        assert same_weights(runtime.cache.load(key).weights, fit(run, digits).weights)


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.train.optimizer)
def test_a_resumed_run_gives_the_same_bytes_and_repeats_no_epoch(digits, runtime, run):
    runtime, run = replace(runtime, bf16=has_native_bf16(CPU)), run.but({"trace": True})
    interrupt(run, digits, runtime, after=2)
    seen = []
    resumed = fit(run, digits, runtime, lambda history: seen.append(len(history)))
    alone = fit(run, digits, replace(runtime, cache=None))
    assert seen == [3, 4]
    assert same_weights(resumed.weights, alone.weights)
    assert resumed.history == alone.history
    assert np.array_equal(resumed.trace, alone.trace)


@pytest.mark.parametrize("kind", ["checkpoint", "result"])
def test_a_damaged_file_is_noticed_and_recomputed(digits, runtime, kind, capsys):
    interrupt(NOISY, digits, runtime, after=2) if kind == "checkpoint" else fit(
        NOISY, digits, runtime
    )
    file = runtime.cache.path(runtime.key(NOISY, digits), kind)
    content = bytearray(file.read_bytes())
    content[-len(content) // 3] ^= 1
    file.write_bytes(content)
    assert same_weights(fit(NOISY, digits, runtime).weights, fit(NOISY, digits).weights)
    assert "damaged" in capsys.readouterr().out


def test_a_file_from_a_newer_release_is_refused(digits, runtime, tmp_path):
    runtime.cache.write("key", "result", {"format": 99}, {})
    with pytest.raises(UserError, match="newer heldout"):
        runtime.cache.load("key")
    digits.save(tmp_path / "dev")
    description = tmp_path / "dev/description.json"
    description.write_text(json.dumps({**json.loads(description.read_text()), "format": 99}))
    with pytest.raises(UserError, match="newer heldout"):
        DevData.load(tmp_path / "dev")


def test_only_new_runs_are_trained(digits, executor, capsys):
    executor(digits)([QUICK])
    executor(digits)([QUICK.but({"label": "again"}), QUICK.but({"seed": 1})])
    assert "1 run to train, 1 reused" in capsys.readouterr().out


def test_the_key_covers_all_that_changes_the_bits_and_nothing_else(digits, bars, runtime):
    changes = [{}, {"seed": 1}, {"train.lr": 0.1}, {"augment.shear": 1}, {"noise.seed": 1}]
    keys = [runtime.key(QUICK.but(change), digits) for change in changes]
    keys += [
        other.key(QUICK, digits) for other in (RuntimeConfig(threads=2), RuntimeConfig(bf16=True))
    ]
    keys += [runtime.key(QUICK, bars), runtime.key(QUICK.on(np.arange(9)), digits)]
    assert len(set(keys)) == len(keys)
    assert (
        RuntimeConfig().key(QUICK.but({"label": "x", "model.files": "elsewhere"}), digits)
        == keys[0]
    )


def test_a_diverging_run_is_reported_and_the_others_finish(digits, executor):
    wild = QUICK.but({"model.name": "mlp", "train.optimizer": "sgd", "train.lr": 1e20})
    execute = executor(digits, workers=2)
    failure, result = execute.attempt([wild, QUICK])
    assert isinstance(result, Result)
    assert "diverged" in failure.reason
    with pytest.raises(UserError, match="1 of 2 runs failed"):
        execute([wild, QUICK])


def test_fewer_runs_go_at_once_when_memory_runs_out(digits, runtime):
    refusals = [torch.OutOfMemoryError()] * 2

    class Hungry(nn.Linear):
        def forward(self, images):
            if self.training and refusals:
                raise refusals.pop()
            return super().forward(images.flatten(1))

    runtime = replace(runtime, builder=lambda shape, outputs: Hungry(784, outputs))
    work = jobs(
        [QUICK.but({"model.name": "a:b", "seed": seed}) for seed in range(4)], digits, runtime
    )
    events = []
    train_all(work, digits, runtime, events.append, concurrency=4)
    assert not refusals
    assert not any(isinstance(payload, Failure) for _, payload in events)
    assert {key for key, payload in events if payload is None} == {key for key, _ in work}


def test_data_beyond_memory_streams_to_the_same_result(digits, tmp_path, monkeypatch):
    digits.save(tmp_path / "dev")
    resident = fit(NOISY, digits)
    monkeypatch.setattr(batch_loader, "get_free_memory", lambda: 1000)
    assert same_weights(fit(NOISY, DevData.load(tmp_path / "dev")).weights, resident.weights)


def test_runs_are_named_by_what_varies():
    runs = [QUICK.but({"model.width": 2}), QUICK.but({"seed": 1}), QUICK.but({"label": "mine"})]
    names = ["seed=0, model.width=2", "seed=1, model.width=4", "mine, seed=0"]
    assert name_runs(runs) == names


def refuse(step, batch, context):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize(
    ("capture", "message"),
    [
        (lambda step, batch, context: lambda amount: step(amount), None),
        (lambda step, batch, context: lambda amount: step(*batch), "differs from the eager one"),
        (refuse, "cannot be captured"),
    ],
)
def test_a_captured_step_is_used_only_if_it_equals_the_eager_one(capture, message, capsys):
    state = {"total": torch.ones(())}

    def step(amount):
        state["total"].add_(amount * torch.rand(()))

    batches = [(torch.tensor(amount),) for amount in (1.0, 2.0)]
    chosen = select_step_function(step, state, batches, StreamContext(CPU), capture)
    assert (chosen is step) == bool(message)
    assert state["total"] == 1
    lines = capsys.readouterr().out.splitlines()
    assert [message in line for line in lines] == [True] * bool(message)


UNGUARDED_SCRIPT = """
import torch
from samples import digit_arrays
import heldout
from heldout.core import parallel

parallel.CAN_FORK = False
print("started")


def build(shape, outputs):
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(784, outputs))


def memorize(workers):
    params = {"cluster.workers": workers, "train.device": "cpu"}
    experiment = heldout.Experiment(*digit_arrays(), model=build, params=params)
    return experiment.study("memorize", max_epochs=2).numbers


print(memorize(2) == memorize(1))
"""


def test_workers_that_cannot_fork_work_from_an_unguarded_script(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    search_path = os.pathsep.join(
        [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    )
    environment = os.environ | {"PYTHONPATH": search_path}
    done = subprocess.run(
        [sys.executable, "script.py"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (done.stdout.count("started"), done.stdout.split()[-1]) == (1, "True"), done.stderr


def test_spawned_workers_open_stored_data_without_a_copy(digits, tmp_path):
    digits.save(tmp_path / "dev")
    stored = DevData.load(tmp_path / "dev")
    assert _locate_or_save(stored, tmp_path / "copy") == tmp_path / "dev"
    relabelled = replace(stored, targets=stored.targets[::-1])
    assert DevData.load(_locate_or_save(relabelled, tmp_path / "copy")).digest == relabelled.digest


def test_workers_are_spawned_if_a_forked_child_cannot_use_autograd(digits, executor, monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("Unable to handle autograd's threading")

    monkeypatch.setattr(torch.Tensor, "backward", refuse)  # only a forked child inherits this
    assert len(executor(digits, workers=2)([QUICK, QUICK.but({"seed": 1})])) == 2
