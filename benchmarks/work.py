"""The pieces of work that every contender is given, on MNIST."""

from dataclasses import dataclass

from heldout.config.model import ModelParams, TrainingConfig
from heldout.core.rng import sample_rows
from heldout.data.dataset import DevData
from heldout.training.run import Run

_MLP = ModelParams(name="mlp", width=512, depth=1)
_CNN = ModelParams()


@dataclass(frozen=True)
class Work:
    model: ModelParams
    rows: int
    epochs: int
    runs: int = 1
    """For one run, the median epoch after the first is timed; for several, the whole."""
    shift: float = 0
    corrupted: bool = False


WORK = {
    "MLP epoch": Work(_MLP, rows=20_000, epochs=3),
    "CNN epoch, with shifts": Work(_CNN, rows=20_000, epochs=2, shift=0.07),
    "16 MLP runs, corrupted labels": Work(_MLP, rows=3000, epochs=5, runs=16, corrupted=True),
    "16 CNN runs": Work(_CNN, rows=3000, epochs=2, runs=16, shift=0.07),
}


def make_runs(work: Work, data: DevData, scale: float) -> list[Run]:
    """Each contender validates on a twentieth as many rows after every epoch."""
    config = TrainingConfig(
        lr=0.001,
        schedule="constant",
        warmup=0,
        batch_size=128,
        max_epochs=work.epochs,
        patience=None,
        label_smoothing=0,
    )
    rows = sample_rows(data.train_rows, round(scale * work.rows), 0, "benchmark")
    val = sample_rows(data.val_rows, len(rows) // 20, 0, "benchmark")
    run = Run(model=work.model, train=config).but({"augment.shift": work.shift})
    return [
        run.but({"seed": seed, "noise.labels": work.corrupted * seed / work.runs}).on(rows, val)
        for seed in range(work.runs)
    ]
