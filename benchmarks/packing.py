"""Time packing against an ImageFolder pass: python -m benchmarks.packing DIRECTORY

DIRECTORY holds CLASS/photo, or train/CLASS/photo and test/CLASS/photo. Each figure is a median of
runs that alternate between the contestants, after one run of each to warm the file cache and
finish its imports.
"""

import contextlib
import io
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import click
import numpy as np
from joblib import cpu_count
from PIL import Image

from heldout.config.data import DataParams
from heldout.config.split import SplitParams
from heldout.core import paths
from heldout.data.raw import Raw
from heldout.data.sources.file_scan import find_images
from heldout.data.sources.loading import read_source
from heldout.data.split.splitting import split_examples

LARGE_SIZE = (4000, 3000)
LARGE_SIDE = 224


def pack(directory: Path, side: int) -> None:
    raw, _ = read_source(DataParams(source="folder", path=str(directory), image_size=side))
    raw.save(paths.RAW / directory.name)


def split_packed(directory: Path) -> None:
    result = split_examples(Raw.load(paths.RAW / directory.name), SplitParams())
    result.dev.save(paths.DEV)
    result.test.save(paths.TEST)


def image_folder_pass(directory: Path, side: int, workers: int) -> None:
    from torch.utils.data import DataLoader
    from torchvision.datasets import ImageFolder
    from torchvision.transforms import Compose, PILToTensor, Resize

    dataset = ImageFolder(directory, Compose([Resize((side, side)), PILToTensor()]))
    batch_size = min(256, max(len(dataset) // (4 * cpu_count()), 1))
    for _ in DataLoader(dataset, batch_size, num_workers=workers):
        pass


def timed(job: Callable[[], None]) -> float:
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        job()
    return time.perf_counter() - start


def medians(jobs: Mapping[str, Callable[[], None]], repeats: int) -> dict[str, float]:
    """Each job keeps a process of its own, so that none pays for another's imports or garbage."""
    with contextlib.ExitStack() as stack:
        homes = {name: stack.enter_context(ProcessPoolExecutor(1)) for name in jobs}
        rounds = [
            {name: homes[name].submit(timed, job).result() for name, job in jobs.items()}
            for _ in range(repeats + 1)
        ]
    return {name: statistics.median(times[name] for times in rounds[1:]) for name in jobs}


def race(title: str, directory: Path, side: int, repeats: int) -> None:
    loaders = {
        f"ImageFolder with {workers} workers": partial(image_folder_pass, directory, side, workers)
        for workers in sorted({0, max(cpu_count() // 2, 1), cpu_count()})
    }
    seconds = medians({"heldout": partial(pack, directory, side), **loaders}, repeats)
    best = min(loaders, key=seconds.__getitem__)
    click.echo(
        f"{title} at {side} pixels: heldout {seconds['heldout']:.2f} s, {best} "
        f"{seconds[best]:.2f} s; {seconds[best] / seconds['heldout']:.2f} times as fast"
    )


def scale(directory: Path, side: int, repeats: int) -> None:
    tenth = Path(f"tenth-of-{directory.name}")
    for image in find_images([directory])[::10]:
        copy = tenth / image.relative_to(directory)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(image.read_bytes())
    steps: dict[str, Callable[[Path], None]] = {
        "Packing": partial(pack, side=side),
        "Splitting": split_packed,
    }
    for name, step in steps.items():
        few, many = medians(
            {"few": partial(step, tenth), "many": partial(step, directory)}, repeats
        ).values()
        click.echo(f"{name}: a tenth {few:.2f} s, all {many:.2f} s; {many / few:.1f} times as long")


def make_large_photos(directory: Path, number: int) -> None:
    """Smooth shapes under sensor-like grain, which compress about as a photo does."""
    rng = np.random.default_rng(0)
    grain = rng.normal(0, 4, (*LARGE_SIZE[::-1], 1)).astype(np.int16)
    for index in range(number):
        shapes = Image.fromarray(rng.integers(30, 226, (60, 80, 3), np.uint8)).resize(LARGE_SIZE)
        path = directory / "ab"[index % 2] / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((np.asarray(shapes) + grain).astype(np.uint8)).save(path, quality=90)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--side", default=32, show_default=True, help="data.image_size for DIRECTORY.")
@click.option("--repeats", default=3, show_default=True)
@click.option("--large", default=64, show_default=True, help="How many 12-megapixel JPEGs.")
@click.option("--scaling/--no-scaling", default=True, help="Also time a tenth of DIRECTORY.")
def main(directory: Path, side: int, repeats: int, large: int, scaling: bool) -> None:
    directory = directory.resolve()
    with tempfile.TemporaryDirectory() as temporary, contextlib.chdir(temporary):
        race(f"{len(find_images([directory])):,} files", directory, side, repeats)
        if scaling:
            scale(directory, side, repeats)
        if large:
            make_large_photos(Path("large"), large)
            race(f"{large} JPEGs of 12 megapixels", Path("large"), LARGE_SIDE, repeats)


if __name__ == "__main__":
    main()
