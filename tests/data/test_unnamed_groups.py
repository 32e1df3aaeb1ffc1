"""Groups that nobody named: copies, overlaps, bursts, file names and order."""

import shutil
import sys

import numpy as np
import pytest
from array_splits import split_arrays
from PIL import Image, ImageDraw, ImageOps

from heldout.config.data import DataParams
from heldout.config.split import SplitParams
from heldout.core import paths
from heldout.core.errors import UserError
from heldout.core.files import hash_files
from heldout.data.raw import Raw
from heldout.data.split.splitting import search_and_assign


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def make_scene(rng, width, height=None):
    """Return an image with detail at several scales."""
    size = width, height or width
    layers = [
        Image.fromarray(
            rng.integers(0, 256, (size[1] // step + 2, size[0] // step + 2, 3), np.uint8)
        ).resize(size, Image.BICUBIC)
        for step in (4, 8, 16)
    ]
    return Image.fromarray(np.mean(layers, axis=0).astype(np.uint8))


def make_views(rng, count, side=24):
    """Return images that share a specimen's color and no pixels."""
    color = rng.integers(0, 150, 3)
    return [
        Image.fromarray((np.array(make_scene(rng, side)) * 0.4 + color).astype(np.uint8))
        for _ in range(count)
    ]


def add_noise(rng, image):
    noisy = np.array(image) + rng.normal(0, 2, np.shape(image))
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def add_specimens(project, rng, specimens, get_name=None):
    """Write lists of images to two classes, by default under random names. Return the truth."""
    truth = {}
    for specimen, images in enumerate(specimens):
        for view, image in enumerate(images):
            stem = get_name(specimen, view) if get_name else rng.bytes(8).hex()
            project.add(name := f"{'ab'[specimen % 2]}/{stem}.png", image)
            truth[name] = specimen
    return truth


def measure_split(project, truth, **params):
    """Return the leak rate of the test set, and the pair precision of the groups."""
    splits = project.run(**params)
    trained = {truth[name] for name in truth if splits[name] == "train"}
    leak_rate = np.mean([truth[name] in trained for name in truth if splits[name] == "test"])
    rows = [row for row in project.read(paths.SPLIT) if row["group"]]
    groups, specimens = (np.array([[r["group"], truth[r["id"]]][i] for r in rows]) for i in (0, 1))
    is_pair = np.triu(groups[:, None] == groups, 1)
    return leak_rate, (specimens[:, None] == specimens)[is_pair].mean() if rows else None


def list_grouped(project):
    return [row["id"] for row in project.read(paths.SPLIT) if row["group"]]


@pytest.mark.parametrize("has_names", [True, False])
def test_small_rotated_copies_stay_together(project, rng, has_names):
    sources = [make_scene(rng, 32) for _ in range(40)]
    copies = [[source.rotate(angle, Image.BICUBIC) for angle in (0, 90, 12)] for source in sources]

    def get_name(specimen, view):
        return f"photo{specimen}_jpg.rf.{rng.bytes(16).hex()}"

    truth = add_specimens(project, rng, copies, get_name if has_names else None)
    assert measure_split(project, truth) == (0, 1)
    assert "too small for keypoints" in project.finding()["search"]
    assert project.finding()["by_image"]["leak_rate"] > 0.6
    params = {"split": {"find_rotations": False, "seed": 1}}
    assert (measure_split(project, truth, **params)[0] == 0) == has_names


def test_crops_stretches_and_overlapping_tiles_stay_together(project, rng):
    specimens = []
    for _ in range(12):
        scene = make_scene(rng, 190, 130)
        tile = scene.crop((0, 0, 120, 120))
        specimens.append(
            [
                tile,
                scene.crop((70, 10, 190, 130)),
                ImageOps.mirror(tile.rotate(25, Image.BICUBIC).crop((20, 15, 100, 105))),
                tile.crop((10, 20, 110, 100)).resize((120, 120)),
            ]
        )
    truth = add_specimens(project, rng, specimens)
    assert measure_split(project, truth) == (0, 1)
    assert project.finding()["detected_groups"] == 12
    outputs = paths.DEV, paths.TEST, paths.SPLIT, paths.REPORTS
    digest = hash_files(*outputs)
    project.run()
    assert hash_files(*outputs) == digest
    assert measure_split(project, truth, split={"find_keypoints": False, "seed": 1})[0] > 0.5


@pytest.mark.parametrize("shared", ["logo", "background"])
def test_a_shared_logo_or_background_makes_no_group(project, rng, shared):
    template, images = make_scene(rng, 128), []
    for _ in range(40):
        if shared == "logo":
            image = make_scene(rng, 128)
            image.paste(template.crop((0, 0, 48, 48)), tuple(rng.integers(0, 80, 2).tolist()))
            ImageDraw.Draw(image).text((4, 112), "(c) Example Lab 2020")
        else:
            image = template.copy()
            image.paste(make_scene(rng, 64), (32, 32))
        images.append([image])
    add_specimens(project, rng, images)
    project.run()
    assert list_grouped(project) == []
    assert ("fixed background" in project.finding()["verdict"]) == (shared == "background")


@pytest.mark.parametrize(("frame_count", "step"), [(25, 0), (70, 0), (40, 0.25), (30, 1)])
def test_bursts_of_any_length_stay_together(rng, frame_count, step):
    scenes = [make_scene(rng, 100, 32) for _ in range(8)]
    frames = [
        add_noise(rng, scene.resize((32, 32), box=(step * i, 0, step * i + 32, 32)))
        for scene in scenes
        for i in range(frame_count)
    ]
    order = rng.permutation(len(frames))
    videos = order // frame_count
    dev, test = split_arrays(np.stack(frames)[order], videos % 2)
    assert len(dev) + len(test) == len(frames)
    for data in dev, test:
        pairs = set(zip(data.groups, videos[data.ids.astype(int)], strict=True))
        assert len(pairs) == len({group for group, _ in pairs}) == len({v for _, v in pairs})
    assert not set(videos[dev.ids.astype(int)]) & set(videos[test.ids.astype(int)])


def test_classes_of_one_template_each_are_not_bursts(rng):
    templates = [make_scene(rng, 32) for _ in range(2)]
    dev, test = split_arrays([add_noise(rng, templates[i % 2]) for i in range(80)], [0, 1] * 40)
    assert (len(set(dev.groups)), len(test)) == (64, 16)


def test_a_long_pan_is_cut_and_overlapping_frames_are_dropped(project, rng):
    scenes = [make_scene(rng, 96 + 16 * 44, 96) for _ in range(2)]
    offsets = {}
    for label, scene in zip("ab", scenes, strict=True):
        for left in range(0, 16 * 45, 16):
            name = f"{label}/{rng.bytes(8).hex()}.png"
            project.add(name, scene.crop((left, 0, left + 96, 96)))
            offsets[name] = left + 10_000 * (label == "b")
    splits = project.run()
    train, test = ([offsets[n] for n in splits if splits[n] == s] for s in ("train", "test"))
    assert np.abs(np.subtract.outer(train, test)).min() >= 64
    assert project.finding()["dropped_relatives"] == list(splits.values()).count("dropped") > 0


@pytest.mark.parametrize(
    "pattern",
    [
        "p{s:03}_{v}",
        "{v}-subject{s}",
        "img_{v}_{s}_left",
        "{s2}_{v}",
        "scan{s}v{v}",
        "{word} ({v})",
    ],
)
def test_file_names_give_groups(project, rng, pattern):
    words = ["".join(rng.choice(list("abcdefghijklmnop"), 6)) for _ in range(30)]
    truth = add_specimens(
        project,
        rng,
        [make_views(rng, 4) for _ in range(30)],
        lambda s, v: pattern.format(s=s, v=v, s2=s // 2, word=words[s]),
    )
    assert measure_split(project, truth, split={"find_sequences": False}) == (0, 1)
    assert project.finding()["detected_groups"] == 30


@pytest.mark.parametrize("seed", range(2))
def test_names_and_order_that_the_images_do_not_support_give_no_groups(project, seed):
    rng = np.random.default_rng(seed)
    specimens = [make_views(rng, 1) for _ in range(120)]
    add_specimens(project, rng, specimens, lambda s, _: f"batch{s // 8}_{s % 8}")
    project.run()
    assert list_grouped(project) == []


def test_a_name_spans_classes_and_published_splits_only_on_evidence(project, rng):
    for specimen in range(24):
        views, unrelated = make_views(rng, 5), make_views(rng, 1)[0]
        for view in range(4):
            project.add(f"train/{'ab'[view % 2]}/p{specimen}_{view}.png", views[view])
        project.add(f"test/{'ab'[specimen % 2]}/p{specimen}_8.png", unrelated)
        project.add(f"spare/p{specimen}.png", views[4])
    (project.root / "spare").rename("spare")
    splits = project.run()
    assert "dropped" not in splits.values()
    assert len({(name[8:].split("_")[0], splits[name]) for name in splits if "train" in name}) == 24

    for specimen in range(24):
        shutil.copy(
            f"spare/p{specimen}.png", project.root / f"test/{'ab'[specimen % 2]}/p{specimen}_8.png"
        )
    project.add("test/a/p99_8.png")
    assert {name for name, split in project.run().items() if split == "test"} == {
        "test/a/p99_8.png"
    }


@pytest.mark.parametrize("order", ["number", "time"])
def test_consecutive_photos_stay_together(project, rng, order):
    truth = {}
    for specimen in range(40):
        for image in make_views(rng, 3 + specimen % 4):
            exif, minute = Image.Exif(), len(truth)
            exif.get_ifd(0x8769)[0x9003] = f"2020:01:01 {minute // 60:02}:{minute % 60:02}:00"
            stem = f"IMG_{len(truth)}" if order == "number" else rng.bytes(8).hex()
            options = {"exif": exif} if order == "time" else {}
            project.add(name := f"{'ab'[specimen % 2]}/{stem}.jpg", image, **options)
            truth[name] = specimen
    leak_rate, precision = measure_split(project, truth)
    assert leak_rate == 0
    assert precision > 0.7
    assert measure_split(project, truth, split={"find_sequences": False, "seed": 1})[0] > 0.5


def test_an_order_that_follows_the_target_gives_no_groups(rng):
    values = np.arange(120.0)
    images = [(np.array(make_scene(rng, 24)) * 0.3 + value).astype(np.uint8) for value in values]
    dev, test = split_arrays(images, values)
    assert len(set(dev.groups)) + len(set(test.groups)) == 120


def test_a_new_relative_never_moves_a_trained_image_into_the_test_set(project, rng):
    sources = [make_scene(rng, 32) for _ in range(30)]
    copies = [[source, source.rotate(90)] for source in sources]
    add_specimens(project, rng, copies)
    before = project.run({"find_rotations": False})
    for name in [name for name in before if before[name] == "train"][:5]:
        with Image.open(project.root / name) as image:
            project.add(f"{name}.rotated.png", image.rotate(40, Image.BICUBIC))
    project.fill("a", "b")
    after = project.run()
    assert all(before.get(name, "test") == "test" for name in after if after[name] == "test")
    assert all(after[name] == "train" for name in after if "rotated" in name)


def test_the_search_runs_without_weights_and_says_so(project, rng):
    add_specimens(project, rng, [[make_scene(rng, 64)] for _ in range(12)])
    project.run({"use_backbone": False}, image_size=64)
    raw = Raw.load(paths.RAW)

    def fail_download(images):
        raise UserError("no network")

    def flatten_images(images):
        return images.reshape(len(images), -1)[:, :50].astype(np.float32)

    for function, expected in (fail_download, "could not be"), (flatten_images, "and a pretrained"):
        relations, _ = search_and_assign(raw, SplitParams(), DataParams(), None, function)
        assert expected in relations.method
        assert "keypoints" in relations.method


def test_small_images_do_not_import_the_backbone(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "heldout.inference.features", None)
    project.fill("a", "b")
    project.run(image_size=64)


def test_a_placeholder_is_an_outlier(project, rng):
    project.fill("a", "b", each=30)
    placeholder = Image.new("RGB", (48, 48), "white")
    ImageDraw.Draw(placeholder).text((2, 10), "file not\nfound", "black")
    project.add("a/missing.png", placeholder)
    project.run()
    tables = {table["title"]: table["rows"] for table in project.finding()["tables"]}
    assert tables["Outliers, farthest first"] == [["a/missing.png"]]
