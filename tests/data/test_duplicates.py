import re
import tarfile

import numpy as np
import pytest
from array_splits import split_arrays
from PIL import Image, ImageEnhance, ImageOps

from heldout.data import storage
from heldout.data.leakage import neighbors
from heldout.data.leakage.linking import merge_groups
from heldout.data.leakage.similarity import describe_shifted

EDITS = {
    "resized": lambda photo: photo.resize((photo.width // 2, photo.height // 2)),
    "recompressed": lambda photo: photo,
    "shifted": lambda photo: photo.crop((photo.width // 16, photo.height // 25, *photo.size)),
    "mirrored": ImageOps.mirror,
    "recoloured": lambda photo: ImageEnhance.Brightness(photo.convert("L")).enhance(0.8),
}


def plant(project, names):
    """Add an edited copy of each image, and return the pairs."""
    pairs = []
    for number, name in enumerate(names):
        kind = list(EDITS)[number % len(EDITS)]
        with Image.open(project.root / name) as photo:
            project.add(f"{name}.{kind}.jpg", EDITS[kind](photo), quality=40)
        pairs.append((name, f"{name}.{kind}.jpg"))
    return pairs


def test_copies_are_found_and_stay_together(project):
    names = [f"{kind}/{number}.png" for kind in "ab" for number in range(20)]
    for name in names:
        project.add(name, project.photo(96))
    pairs = plant(project, names[::2])
    splits = project.run()
    assert project.pairs() == {frozenset(pair): "near" for pair in pairs}
    assert all(splits[a] == splits[b] != "dropped" for a, b in pairs)
    for image in project.finding()["figures"][0]["pictures"]:
        assert splits[image["caption"].split()[1]] != "test"


def test_identical_pictures_with_different_labels_are_dropped(project):
    project.fill("a", "b")
    photo = project.photo()
    project.add("a/same.png", photo)
    project.add("b/same.bmp", photo)
    dropped = frozenset(name for name, part in project.run().items() if part == "dropped")
    assert dropped == {"a/same.png", "b/same.bmp"}
    assert project.pairs() == {dropped: "exact"}


def test_a_slow_pan_does_not_swallow_its_class(project):
    scenes = [np.hstack([project.photo() for _ in range(5)]) for _ in range(2)]
    frames = [scene[:, left : left + 48] for scene in scenes for left in range(0, 180, 3)]
    dev, test = split_arrays(frames, np.repeat([0, 1], 60))
    assert 1 < np.bincount(dev.groups).max() < 30
    assert set(test.labels) == set(dev.labels[dev.val_rows]) == {0, 1}


def test_links_stop_at_the_limit():
    chain = np.array([[0, 1], [1, 2], [2, 3], [0, 2]])
    groups = merge_groups(np.arange(4), chain, np.full(4, 3))
    assert groups[0] == groups[1] == groups[2] != groups[3]


def test_the_forest_finds_mirror_images_and_lists_each_neighbour_once(project, monkeypatch):
    monkeypatch.setattr(neighbors, "_LEAF_SIZE", 16)
    thumbnails = np.stack([project.photo(32).convert("L") for _ in range(300)])
    database = describe_shifted(thumbnails)
    rows, _ = neighbors.find_nearest(describe_shifted(thumbnails[..., ::-1]), database, 5)
    assert (rows[:, 0] == np.arange(300)).all()
    rows, _ = neighbors.find_nearest(database, database, 5)
    assert all(len({row, *found}) == 6 for row, found in enumerate(rows))


@pytest.mark.parametrize("size", [1, 5, 6, 17, 150])
@pytest.mark.parametrize("among_themselves", [False, True])
def test_small_sets_give_the_neighbours_that_all_pairs_give(size, among_themselves, monkeypatch):
    monkeypatch.setattr(neighbors, "_LEAF_SIZE", 16)
    thumbnails = np.random.default_rng(size).integers(0, 256, (size + 40, 32, 32), np.uint8)
    database = describe_shifted(thumbnails[:size])
    queries = database if among_themselves else describe_shifted(thumbnails[size:])
    everything = queries.even @ database.even.T + np.abs(queries.odd @ database.odd.T)
    if among_themselves:
        np.fill_diagonal(everything, -1)
    padded = np.pad(everything, ((0, 0), (0, 5)), constant_values=-1)
    rows, scores = neighbors.find_nearest(queries, database, 5)
    assert scores == pytest.approx(-np.sort(-padded)[:, :5], abs=1e-5)
    query, rank = np.nonzero(scores > -1)
    assert scores[query, rank] == pytest.approx(everything[query, rows[query, rank]], abs=1e-5)


def test_a_search_on_disk_finds_what_one_in_memory_does(project, monkeypatch):
    project.fill("a", "b")
    project.add("a/large.png", project.photo(96))
    pairs = plant(project, ["a/large.png", "b/1.png"])
    monkeypatch.setattr(storage, "_MAX_BYTES_IN_MEMORY", 1000)
    project.run()
    assert set(project.pairs()) == set(map(frozenset, pairs))


CONFLICT_NUMBERS = {115, 91, 176, 152, 389, 332}


def test_trashnet(project, real_data):
    with tarfile.open(real_data / "trashnet.tar.xz") as tar:
        names = []
        for member in tar:
            number = re.search(r"(\d+)\.jpg$", member.name)
            if number and (int(number[1]) % 5 == 0 or int(number[1]) in CONFLICT_NUMBERS):
                names.append("/".join(member.name.split("/")[-2:]))
                project.add(names[-1], tar.extractfile(member).read())
    pairs = plant(project, [name for name in sorted(names) if name.endswith("0.jpg")][::2])
    splits = project.run()
    found = project.pairs()
    assert np.mean([frozenset(pair) in found for pair in pairs]) >= 0.9
    conflicts = {name.split("/")[1][:-4] for name, part in splits.items() if part == "dropped"}
    assert conflicts == {"glass115", "metal91", "glass176", "plastic152", "glass389", "plastic332"}
