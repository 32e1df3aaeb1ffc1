"""Time every command, stage and API call on synthetic images: python -m benchmarks.commands"""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import heldout
from heldout.config.loading import load_params
from heldout.core import paths
from heldout.project.presets import render_params
from heldout.tracking import journal

Steps = Iterator[tuple[str, Callable[[], object]]]


@dataclass(frozen=True)
class Size:
    images: int
    classes: int
    side: int
    runs: int


SIZES = {"Small": Size(200, 4, 20, 5), "Large": Size(10_000, 1000, 44, 500)}
STAGES = ("download", "split", "augment", "train", "memorize", "study", "evaluate", "report")
PARAMS = {"train.max_epochs": 5, "memorize.max_epochs": 5}


def make_images(size: Size, directory: Path) -> None:
    """A colour pattern for each class, under a pattern of each image's own."""
    rng = np.random.default_rng(0)
    patterns = rng.uniform(0, 128, (size.classes, 2, 2, 3)).repeat(6, 1).repeat(6, 2)
    for number in range(size.images):
        label = number % size.classes
        pixels = (patterns[label] + rng.uniform(0, 128, (12, 12, 3))).astype(np.uint8)
        path = directory / str(label) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize((size.side, size.side)).save(path)


def run(command: str) -> None:
    subprocess.run(command.split(), check=True, stdout=subprocess.DEVNULL)


def command(line: str, note: str = "") -> tuple[str, Callable[[], object]]:
    return f"`{line}`{note}", partial(run, line)


def commands(size: Size) -> Steps:
    yield command("heldout --help")
    yield command("heldout bound --vc-dim 50 --n 10000")
    yield command("heldout init project --data photos")
    yield command("heldout audit photos")
    os.chdir("project")
    paths.PARAMS.write_text(render_params(load_params().but(PARAMS)))
    for stage in STAGES:
        yield command(f"dvc repro -s {stage}")
    yield command("dvc repro", ", with nothing to do")
    yield command("heldout predict ../photos/0/0.jpg")
    yield command("heldout predict ../photos")
    run("git add --all")
    run("git -c user.name=benchmark -c user.email=benchmark@example.org commit -m Results")
    yield command("heldout verify")
    history = [dict.fromkeys(("train.error", "train.loss", "val.error", "val.loss", "gap"), 0.5)]
    params = {f"param{number}": "1" for number in range(40)}
    for name in map(str, range(size.runs)):
        journal.write_record(
            journal.Record(name, name, "FINISHED", params=params, history=history * 20)
        )
    yield command("heldout sync", ", all runs new")
    yield command("heldout sync", ", none new")
    yield command("dvc exp run train -S seed=1", ", beside those runs")
    yield command("heldout compare")
    yield command("heldout export --output model.onnx")
    yield command("heldout upgrade")
    yield command("heldout preset mnist-5k")
    yield command("heldout clean")


def api_calls() -> Steps:
    files, images, made = sorted(Path("../photos").glob("*/*")), [], []
    labels = [file.parent.name for file in files]
    experiment = heldout.Experiment  # keeps its imports off the clock
    yield "`load_image`, every image", lambda: images.extend(map(heldout.load_image, files))
    yield "`Experiment`", lambda: made.append(experiment(np.stack(images), labels, params=PARAMS))
    yield "`fit`", made[0].fit
    yield '`study("memorize")`', partial(made[0].study, "memorize")
    yield "`evaluate`", made[0].evaluate
    yield "`predict`, every image", partial(made[0].predict, files)
    yield "`load_model`", partial(heldout.load_model, "models")


def main() -> None:
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    seconds: dict[str, list[str]] = {}
    for size in SIZES.values():
        with tempfile.TemporaryDirectory() as temporary, contextlib.chdir(temporary):
            make_images(size, Path("photos"))
            for steps in (commands(size), api_calls()):
                for name, step in steps:
                    start = time.perf_counter()
                    with contextlib.redirect_stdout(io.StringIO()):
                        step()
                    seconds.setdefault(name, []).append(f"{time.perf_counter() - start:.2f}")
    print(f"{SIZES}\n\n| Seconds | {' | '.join(SIZES)} |\n|---|---|---|")
    for name, times in seconds.items():
        print(f"| {name} | {' | '.join(times)} |")


if __name__ == "__main__":
    main()
