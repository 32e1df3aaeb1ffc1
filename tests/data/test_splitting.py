import shutil
from collections import Counter

import numpy as np
import pytest
from array_splits import split_arrays
from PIL import ImageOps

from heldout.core import paths
from heldout.core.errors import UserError
from heldout.core.files import hash_files
from heldout.data.raw import Split
from heldout.data.split.stratify import UNASSIGNED, assign_groups

SHARES = {Split.TRAIN: 0.6, Split.VAL: 0.2, Split.TEST: 0.2}


@pytest.mark.parametrize("seed", range(20))
def test_dealing_keeps_groups_whole_and_classes_in_proportion(seed):
    rng = np.random.default_rng(seed)
    largest = rng.integers(1, 8)
    classes = np.repeat(np.arange(4), rng.integers(3, 60, 4))
    groups = np.repeat(np.arange(len(classes)), rng.integers(1, largest + 1, len(classes)))
    strata = classes[groups]
    parts = assign_groups(strata, groups, np.full(len(groups), UNASSIGNED, np.int8), SHARES, seed)
    assert len(set(zip(groups, parts, strict=True))) == len(classes)
    for part, fraction in SHARES.items():
        held = np.bincount(strata[parts == part], minlength=4)
        assert held.min() > 0
        assert np.abs(held - fraction * np.bincount(strata)).max() <= 2 * largest


def test_groups_come_from_a_pattern_and_can_be_named_for_testing(project, refusal):
    for name in (f"{kind}/site{s}_{n}.png" for kind in "ab" for s in range(5) for n in range(3)):
        project.add(name)
    pattern = {"group_pattern": r"(site\d)_"}
    assert len({(name[2:7], part) for name, part in project.run(**pattern).items()}) == 5
    assert project.finding()["small_classes"] == ["a", "b"]
    parts = project.run({"test_groups": ["site3"]}, **pattern)
    assert all((part == "test") == ("site3" in name) for name, part in parts.items())
    assert "did you mean site3" in refusal(split={"test_groups": ["Site3"]}, **pattern)


def test_a_missing_part_is_carved_from_train(project):
    project.fill("train/a", "train/b", each=8)
    project.fill("valid/b", each=3)
    parts = Counter((name[:5], part) for name, part in project.run().items())
    assert parts == {("train", "train"): 12, ("train", "test"): 4, ("valid", "val"): 3}
    assert project.dev().labels[project.dev().val_rows].tolist() == [1, 1, 1]


def test_held_out_copies_and_siblings_are_dropped(project):
    project.fill("train/a", "train/b", "val/a", "test/a", each=5)
    photo = project.photo()
    project.add("train/a/tom/x.png", photo)
    project.add("val/a/mirrored.png", ImageOps.mirror(photo))
    project.add("test/b/relabelled.png", photo)
    project.add("test/a/tom/y.png")
    dropped = {name for name, part in project.run().items() if part == "dropped"}
    assert dropped == {"val/a/mirrored.png", "test/b/relabelled.png", "test/a/tom/y.png"}
    assert project.finding()["figures"] == []


def test_nothing_in_a_ready_made_test_part_reaches_training(project):
    project.fill("train/b", "train/c", "test/b", "test/c")
    project.run()
    before = hash_files(paths.DEV)
    for directory in project.root / "test", paths.RECORDS, paths.get_state_directory():
        shutil.rmtree(directory)
    project.fill("test/a class with a long name that sorts first/group", each=3)
    for number in range(10):
        project.add(f"test/c/{number}.png", (project.root / f"train/b/{number}.png").read_bytes())
    project.run()
    assert hash_files(paths.DEV) == before
    assert project.test().labels.tolist() == [-1, -1, -1]
    assert len(project.finding()["unseen_classes"]) == 1


def test_a_split_is_the_same_with_and_without_its_record(project):
    project.fill("a", "b")
    outputs = paths.RAW, paths.DEV, paths.TEST, paths.SPLIT, paths.REPORTS, paths.RECORDS
    first = project.run()
    before = hash_files(*outputs)
    for forgotten in [], [paths.get_state_directory()], [paths.RECORDS]:
        for directory in forgotten:
            shutil.rmtree(directory)
        project.run()
        assert hash_files(*outputs) == before
    assert project.run({"seed": 1}) != first


def test_adding_renaming_and_retouching_move_no_photo(project):
    project.fill("a", "b")
    before = project.run()
    project.fill("a", "b", "c", start=10)
    project.add("a/0.png")
    (project.root / "b/0.png").rename(project.root / "b/renamed.png")
    before["b/renamed.png"] = before.pop("b/0.png")
    after = project.run()
    assert before.items() <= after.items()
    assert Counter(after.values()) == {"train": 30, "val": 10, "test": 10}


def test_joined_groups_never_move_into_the_test_part(project):
    project.fill(*(f"{kind}/{kind}{n}" for kind in "ab" for n in range(10)), each=2)
    before = project.run()
    first = {part: name for name, part in before.items() if name.startswith("a")}
    joining = project.add(first["test"] + ".png", (project.root / first["val"]).read_bytes())
    after = project.run()
    moved = {name: after[name] for name in before if after[name] != before[name]}
    assert set(moved.values()) == {"val"}
    assert len(moved) == 2
    joining.unlink()
    assert project.run()[first["test"]] == "val"


def test_arrays_split_like_files(project):
    images = np.stack([project.photo(24) for _ in range(40)])
    images[2] = images[0]
    dev, test = split_arrays(images, ["x", "y"] * 20)
    assert (len(dev.train_rows), len(dev.val_rows), len(test)) == (24, 8, 8)
    assert ("0" in test.ids) == ("2" in test.ids)
    assert (dev.images == images[dev.ids.astype(int)]).all()
    assert split_arrays(images.transpose(0, 3, 1, 2) / 255, ["x", "y"] * 20)[0].digest == dev.digest

    dev, test = split_arrays(images[4:, ..., 0], np.arange(36.0), groups=np.arange(36) // 4)
    assert (dev.schema.task.name, dev.schema.shape) == ("regression", (24, 24, 1))
    assert not set(dev.targets[:, 0] // 4) & set(test.targets[:, 0] // 4)
    assert not paths.get_state_directory().exists()
    with pytest.raises(UserError, match="floats from 0 to 1"):
        split_arrays(images - 0.5, [0, 1] * 20)
    with pytest.raises(UserError, match="one for each of 40"):
        split_arrays(images, [0, 1])


def test_test_sites_hold_out_a_site_and_keep_specimens_grouped(project, refusal):
    rows = [[f"{n}.png", "ab"[n // 2 % 2], f"p{n // 2}", "xyz"[n // 20]] for n in range(60)]
    rows[-1][2] = "p0"
    for row in rows:
        project.add(row[0])
    project.add("58.png", (project.root / "5.png").read_bytes())
    project.add_table("labels.csv", ["file", "target", "patient", "lab"], rows)
    data = {"source": "table", "table": "labels.csv", "group_column": "patient"}
    splits = project.run({"test_sites": ["z"]}, site_column="lab", **data)
    assert {name for name in splits if splits[name] == "dropped"} == {"58.png", "59.png"}
    assert project.test().extras["sites"].tolist() == ["z"] * 18
    assert len(set(project.test().groups)) == 9
    assert all(splits[f"{n}.png"] == splits[f"{n + 1}.png"] for n in range(0, 40, 2))
    assert "no site w" in refusal(split={"test_sites": ["w"]}, site_column="lab", **data)
    assert "Set data.site_column" in refusal(split={"test_sites": ["z"]}, **data)


def test_a_class_added_after_a_published_validation_set_gets_validation_rows(project):
    project.fill(*(f"{split}/{label}" for split in ("train", "val", "test") for label in "ab"))
    before = project.run()
    project.fill("train/c", "test/c", each=12)
    after = project.run()
    assert before.items() <= after.items()
    assert Counter(after[name] for name in after if "train/c" in name) == {"train": 9, "val": 3}
    assert project.run() == after
