"""Time heldout beside a plain `DataLoader` loop and Lightning: `python -m benchmarks`."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import click
import psutil

from benchmarks.work import WORK
from heldout.config.data import DataParams
from heldout.config.model import TrainParams
from heldout.config.split import SplitParams
from heldout.data.sources.loading import read_source
from heldout.data.split.splitting import split_examples
from heldout.inference import hardware
from heldout.training.runtime import RuntimeConfig

_BASELINES = ("DataLoader", "Lightning", "Lightning on tensors")


def _measure(work: str, contender: str, workers: int, scale: float, data: Path) -> dict[str, float]:
    """A contender's seconds and accuracy, and the peak memory of all its processes together."""
    arguments = map(str, (work, contender, workers, scale, data))
    command = [sys.executable, "-m", "benchmarks.contender", *arguments]
    process, peak = psutil.Popen(command, stdout=subprocess.PIPE, text=True), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            family = (process, *process.children(recursive=True))
            peak = max(peak, sum(member.memory_full_info().pss for member in family))
        time.sleep(0.5)
    if process.returncode:
        raise click.ClickException(f"{contender} failed at {work}.")
    return {**json.loads(process.stdout.read().splitlines()[-1]), "megabytes": peak / 1e6}


def _select_worker_count(work: str, scale: float, data: Path) -> int:
    """The fastest `num_workers` for Lightning on this very work; both baselines use it."""
    counts = sorted({0, 1, min(hardware.count_cores(), 4), min(hardware.count_cores(), 16)})
    seconds = {
        count: _measure(work, "Lightning", count, scale, data)["seconds"] for count in counts
    }
    return min(seconds, key=seconds.__getitem__)


@click.command()
@click.option("--repeats", default=3, show_default=True)
@click.option("--scale", default=1.0, show_default=True, help="Multiplies the rows.")
@click.option("--only", default="", help="Run the work whose name holds this text.")
def main(repeats: int, scale: float, only: str) -> None:
    """MNIST comes from $HELDOUT_DATA/mnist, or is downloaded."""
    local = Path(os.environ.get("HELDOUT_DATA", "data/input"), "mnist")
    raw, _ = read_source(
        DataParams(source="mnist", path=str(local if local.is_dir() else "data/input"))
    )
    click.echo(
        f"{hardware.count_cores()} cores; {RuntimeConfig.from_params(TrainParams()).numerics()}\n"
    )
    click.echo("| Work | Contender | Median s | Min-max s | Times heldout's | Accuracy | Peak MB |")
    click.echo("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        data = Path(temporary, "dev")
        split_examples(raw, SplitParams()).dev.save(data)
        for work in (name for name in WORK if only in name):
            workers = _select_worker_count(work, scale, data)
            rounds = [
                {
                    name: _measure(work, name, workers, scale, data)
                    for name in ("heldout", *_BASELINES)
                }
                for _ in range(repeats)
            ]
            ours = statistics.median(timings["heldout"]["seconds"] for timings in rounds)
            for name in rounds[0]:
                seconds, accuracy, memory = zip(
                    *(timings[name].values() for timings in rounds), strict=True
                )
                middle = statistics.median(seconds)
                label = f"{name}, {workers} workers" if name in _BASELINES[:2] else name
                click.echo(
                    f"| {work} | {label} | {middle:.3g} | {min(seconds):.3g}-{max(seconds):.3g} | "
                    f"{middle / ours:.1f} | {statistics.median(accuracy):.1%} | {max(memory):.0f} |"
                )


if __name__ == "__main__":
    main()
