import numpy as np
import pytest

from heldout.config.data import DataParams
from heldout.core import paths
from heldout.core.files import hash_files
from heldout.data import storage
from heldout.data.raw import Split
from heldout.data.sources import file_scan, manifest
from heldout.data.sources.labelled_files import list_files


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("cat/a dog/b", ("cat", "", Split.TRAIN)),
        ("cat/tom/day/a dog/b", ("cat", "tom", Split.TRAIN)),
        ("zip/all/cat/a zip/all/dog/b", ("cat", "", Split.TRAIN)),
        ("train/cat/a train/dog/b", ("cat", "", Split.TRAIN)),
        ("Valid/cat/a Train/dog/b", ("cat", "", Split.VAL)),
        ("test/cat/tom/a train/dog/b", ("cat", "tom", Split.TEST)),
        ("val/train/a train/train/b train/bus/c val/bus/d", ("train", "", Split.VAL)),
        ("cat/test/a cat/train/b dog/test/c dog/train/d", ("cat", "", Split.TEST)),
        ("cat_test/a cat_train/b dog_test/c dog_train/d", ("cat", "", Split.TEST)),
        ("test/cat/a test/dog/b cat/c dog/d", ("cat", "", Split.TEST)),
        ("test/CAT/a train/cat/b train/dog/c", ("cat", "", Split.TEST)),
        ("test/cat_1 test/dog_1 train/cat/a train/dog/b", ("cat", "", Split.TEST)),
        ("test/x/cat/a test/x/dog/b train/y/cat/c train/y/dog/d", ("cat", "", Split.TEST)),
        ("cat/resized/a dog/resized/b", ("cat", "", Split.TRAIN)),
        ("test_tube/a bullet_train/b bus/c", ("test_tube", "", Split.TRAIN)),
        ("valid/a invalid/b", ("valid", "", Split.TRAIN)),
        ("test/a control/b", ("test", "", Split.TRAIN)),
        ("A/a b/b", ("A", "", Split.TRAIN)),
        ("train/ice/a bus/red/b", ("train", "ice", Split.TRAIN)),
        ("cafe\N{COMBINING ACUTE ACCENT}/a bar/b", ("caf\xe9", "", Split.TRAIN)),
    ],
)
def test_layouts(project, files, expected):
    names = [f"{name}.png" for name in files.split()]
    for name in names:
        project.add(name, b"")
    examples = list_files(DataParams(source="folder", path="photos")).examples
    [example] = (example for example in examples if example.file == names[0])
    assert (*example.values, example.group, example.split) == expected


def test_the_ledger_accounts_for_every_file(project):
    project.fill("cat", "dog", each=20)
    project.add("cat/grey.png", project.photo().convert("L"))
    for name in "cat/._0.png", "cat/Thumbs.db", ".git/a.png", "__MACOSX/a.png", "cat/bad.jpg":
        project.add(name, b"junk")
    before = hash_files(project.root)
    project.run()
    ledger = project.ledger()
    assert len(ledger) == 46
    assert ledger["cat/0.png"] == ("used", "")
    assert ledger["cat/grey.png"] == ("converted", "grey to RGB")
    assert ledger["cat/bad.jpg"] == ("skipped", "damaged, or not an image")
    assert project.finding()["skipped"] == 1
    assert project.dev().schema.classes == ("cat", "dog")
    assert hash_files(project.root) == before


def test_too_many_damaged_pictures_stop_the_stage(project, refusal):
    project.fill("cat", "dog", each=5)
    project.add("cat/bad.jpg", b"junk")
    message = refusal()
    assert "data.max_skipped" in message
    assert "cat/bad.jpg" in message
    assert not paths.RAW.exists()
    assert len(project.run(max_skipped=0.1)) == 10


def test_a_link_that_loops_is_not_followed(project):
    project.add("cat/a.png")
    (project.root / "cat/loop").symlink_to("..")
    assert file_scan.scan_directory(project.root).images == ["cat/a.png"]


def test_limits_and_unusable_directories_are_explained(project, refusal, monkeypatch):
    assert "is not a directory" in refusal()
    project.fill("cat")
    assert "at most one class" in refusal()
    project.fill("dog")
    assert "matches no file name" in refusal(group_pattern="mouse")
    assert "1 independent group" in refusal(group_pattern="png")
    monkeypatch.setattr(manifest, "MAX_CLASSES", 1)
    assert "has 2 classes" in refusal()
    monkeypatch.setattr(file_scan, "MAX_FILES", 5)
    assert "more than 5 files" in refusal()


def test_packing_on_disk_gives_the_same_arrays(project, monkeypatch):
    project.fill("cat", "dog")
    project.run()
    in_memory = np.array(project.dev().images)
    monkeypatch.setattr(storage, "_MAX_BYTES_IN_MEMORY", 0)
    project.run()
    assert (project.dev().images == in_memory).all()


@pytest.mark.parametrize(
    ("data", "key"),
    [
        ({"table": "t.csv"}, "table"),
        ({"group_column": "patient"}, "group_column"),
        ({"target_column": "label"}, "target_column"),
        ({"source": "mnist-5k", "image_size": 32}, "image_size"),
        ({"validation_as_test": True}, "validation_as_test"),
    ],
)
def test_keys_without_effect_are_errors(project, refusal, data, key):
    project.fill("cat", "dog", each=1)
    assert f"data.{key}" in refusal(**data)


@pytest.mark.parametrize(
    "pattern", ["old", "old/", "cat/old", "**/old/*", "*_x.png", "./cat/old/*"]
)
def test_exclude_patterns(project, pattern):
    for name in "cat/a.png", "cat/old/a_x.png", "dog/bold.png":
        project.add(name, b"")
    examples = list_files(DataParams(source="folder", path="photos", exclude=pattern)).examples
    assert [example.file for example in examples] == ["cat/a.png", "dog/bold.png"]
