"""Score and time the leak search on a directory of class directories.

python -m benchmarks.leakage DIRECTORY [--truth CSV | --truth-pattern REGEX] [--plant N] [--peer]
"""

import csv
import io
import re
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import numpy as np
from PIL import Image, ImageChops, ImageEnhance, ImageOps

from heldout.config.data import DataParams
from heldout.config.split import SplitParams
from heldout.data.dataset import Rows
from heldout.data.leakage.linking import Relations, count_members, merge_groups
from heldout.data.raw import Raw, Split
from heldout.data.sources.loading import read_source
from heldout.data.split.assignment import assign_splits
from heldout.data.split.splitting import search_and_assign
from heldout.stages.split import compute_search_features

_SEED_COUNT = 10


def _crop(image: Image.Image, fraction: float) -> Image.Image:
    return image.crop((round(image.width * fraction), 0, *image.size))


def _shift(image: Image.Image, fraction: float) -> Image.Image:
    return ImageChops.offset(image, round(image.width * fraction), round(image.height * fraction))


def _recompress(image: Image.Image) -> Image.Image:
    image.save(stream := io.BytesIO(), "JPEG", quality=30)
    return Image.open(stream)


def _recolor(image: Image.Image) -> Image.Image:
    return ImageEnhance.Brightness(ImageEnhance.Color(image).enhance(1.5)).enhance(0.8)


EDITS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "half size": lambda image: image.reduce(2),
    "JPEG quality 30": _recompress,
    "mirrored": ImageOps.mirror,
    "recolored": _recolor,
    "5% cropped": partial(_crop, fraction=0.05),
    "10% cropped": partial(_crop, fraction=0.1),
    "shifted by 3%": partial(_shift, fraction=0.03),
    "shifted by 6%": partial(_shift, fraction=0.06),
    "shifted by 4%, black border": lambda image: image.rotate(
        0, translate=(round(image.width * 0.04), round(image.height * 0.04))
    ),
    "combined": lambda image: _recompress(ImageOps.mirror(_recolor(_crop(image, 0.05))).reduce(2)),
}


@click.command(help=__doc__)
@click.argument("directory", type=click.Path(exists=True, path_type=Path))
@click.option("--truth", type=Path, help="A CSV with the columns filename and group_id.")
@click.option("--truth-pattern", help="A regular expression for the group in each path.")
@click.option("--plant", default=0, help="Add this many edited copies, and report their recall.")
@click.option("--renumber", is_flag=True, help="Replace the names with their natural order.")
@click.option("--backbone/--no-backbone", default=True)
@click.option("--image-size", default=160)
@click.option("--peer", is_flag=True, help="Score imagededup, which must be installed, instead.")
def main(
    directory: Path,
    truth: Path | None,
    truth_pattern: str | None,
    plant: int,
    renumber: bool,
    backbone: bool,
    image_size: int,
    peer: bool,
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        planted = plant_copies(directory, Path(scratch), plant) if plant else {}
        path = scratch if plant else str(directory)
        data = DataParams(source="folder", path=path, image_size=image_size)
        raw, _ = read_source(data)
        specimens = read_truth(raw, truth, truth_pattern)
        if peer and specimens is not None:
            score_peer(raw, directory, specimens)
            return
        if renumber:
            padded = [re.sub(r"\d+", lambda n: n[0].zfill(9), name) for name in raw.ids.tolist()]
            raw = replace(raw, ids=np.argsort(np.argsort(padded)).astype(np.str_))
        features = partial(compute_search_features, cache=False) if backbone else None
        with print_time("heldout", len(raw)):
            relations, assignment = search_and_assign(raw, SplitParams(), data, None, features)
    groups = assignment.grouping.groups
    print({kind: len(links) for kind, links in relations.links.items()})
    print(f"{(count_members(groups) == 1).mean():.1%} alone; {assignment.copied.sum():,} dropped")
    if specimens is not None:
        for name, each in ("by image", Relations()), ("heldout", relations):
            print(f"{name}: leak rate {measure_leak_rate(raw, each, specimens):.1%}")
        print(f"pair precision {measure_precision(groups, specimens):.3f}")
    group_of = dict(zip(raw.ids.tolist(), groups.tolist(), strict=True))
    for edit, pairs in planted.items():
        print(f"{edit}: recall {np.mean([group_of[a] == group_of[b] for a, b in pairs]):.0%}")


@contextmanager
def print_time(name: str, image_count: int) -> Iterator[None]:
    start = np.array([time.perf_counter(), time.process_time()])
    yield
    wall, cpu = (np.array([time.perf_counter(), time.process_time()]) - start) / image_count * 1e3
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{name}: {wall:.1f} ms an image ({cpu:.1f} ms of CPU time); peak RSS {peak:.2f} GiB")


def plant_copies(source: Path, destination: Path, count: int) -> dict[str, list[tuple[str, str]]]:
    """Link the images into `destination` with `count` edited copies, and return the pairs."""
    names = sorted(file.relative_to(source).as_posix() for file in source.glob("*/*.*"))
    for name in names:
        (destination / name).parent.mkdir(exist_ok=True)
        (destination / name).symlink_to((source / name).resolve())
    rng, pairs = np.random.default_rng(0), {edit: list[tuple[str, str]]() for edit in EDITS}
    for index, name in enumerate(rng.permutation(names)[:count].tolist()):
        edit = list(EDITS)[index % len(EDITS)]
        copy_name = f"{Path(name).parent}/{rng.bytes(8).hex()}.png"
        with Image.open(source / name) as image:
            EDITS[edit](image.convert("RGB")).save(destination / copy_name)
        pairs[edit].append((name, copy_name))
    return pairs


def read_truth(raw: Raw, table: Path | None, pattern: str | None) -> Rows | None:
    if table:
        with table.open(newline="") as stream:
            known = {row["filename"]: row["group_id"] for row in csv.DictReader(stream)}
        keys = [f"{Path(name).parent} {known[Path(name).name]}" for name in raw.ids.tolist()]
    elif pattern:
        keys = [re.findall(pattern, name)[0] for name in raw.ids.tolist()]
    else:
        return None
    return np.unique(keys, return_inverse=True)[1]


def measure_leak_rate(raw: Raw, relations: Relations, specimens: Rows) -> float:
    """Return the fraction of test images with a true relative in training, averaged over seeds."""
    rates = []
    for seed in range(_SEED_COUNT):
        splits = assign_splits(raw, SplitParams(seed=seed), relations).splits
        tested, trained = (specimens[splits == split] for split in (Split.TEST, Split.TRAIN))
        rates.append(np.isin(tested, trained).mean())
    return float(np.mean(rates))


def measure_precision(groups: Rows, specimens: Rows) -> float:
    """Return the fraction of the pairs within groups that show one specimen."""
    true_count = (count_members(groups * len(groups) + specimens) - 1).sum()
    return float(true_count / max(int((count_members(groups) - 1).sum()), 1))


def score_peer(raw: Raw, directory: Path, specimens: Rows) -> None:
    """Score imagededup's CNN method on ResNet-18, at each threshold, with heldout's assignment."""
    import timm
    from imagededup.methods import CNN  # type: ignore[import-not-found]
    from imagededup.utils import CustomModel  # type: ignore[import-not-found]

    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    method = CNN(verbose=False, model_config=CustomModel("resnet18", model, transform))
    with print_time("imagededup", len(raw)):
        found = method.find_duplicates(
            directory, min_similarity_threshold=0.85, scores=True, recursive=True
        )
    rows = {name: row for row, name in enumerate(raw.ids.tolist())}
    pairs = np.array([(rows[a], rows[b], score) for a in found for b, score in found[a]])
    for threshold in np.arange(0.9, 0.995, 0.005):
        links = pairs[pairs[:, 2] >= threshold, :2].astype(np.int64)
        precision = measure_precision(merge_groups(np.arange(len(raw)), links), specimens)
        if precision > 0.5:
            rate = measure_leak_rate(raw, Relations({"near": links}), specimens)
            print(f"threshold {threshold:.3f}: leak rate {rate:.1%}, precision {precision:.3f}")


if __name__ == "__main__":
    main()
