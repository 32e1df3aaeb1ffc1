"""Layouts of public data sets and bug reports, through init and the download and split stages."""

import json
import os
import shlex
import subprocess
from collections import Counter
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import tifffile
from click.testing import CliRunner
from PIL import Image

from heldout.cli import main
from heldout.core import paths
from heldout.data.dataset import DevData
from heldout.stages import run_stage

CLASSES = ["cat", "dog", "fox"]
COUNT = 30


def get_class(number):
    return CLASSES[number % 3]


def invoke_init(data="photos", options=""):
    return CliRunner().invoke(main, ["init", "study", "--data", data, *shlex.split(options)])


@pytest.fixture
def read(project):
    """Return a function that runs init and both stages, and returns split.csv by id."""

    def run(data="photos", options="", expected=""):
        result = invoke_init(data, options)
        assert result.exit_code == 0, result.output
        assert expected in result.output
        with chdir("study"):
            run_stage("download")
            run_stage("split")
            return {row["id"]: row for row in project.read(paths.SPLIT)}

    return run


def get_refusal(data="photos"):
    result = invoke_init(data)
    assert result.exit_code == 1, result.output
    assert not Path("study").exists()
    return result.output


def get_column(rows, column):
    return {file: row[column] for file, row in rows.items()}


def add_images(project, pattern, count=COUNT):
    """Write images named by `pattern`, with {n} and {label}, and return their labels by name."""
    labels = {pattern.format(n=n, label=get_class(n)): get_class(n) for n in range(count)}
    for name in labels:
        project.add(name, project.photo(24))
    return labels


def add_tiffs(project, convert, **options):
    for number in range(COUNT):
        path = project.add(f"{get_class(number)}/{number}.tif", b"")
        tifffile.imwrite(path, convert(np.asarray(project.photo(24)), number), **options)


def load_dev():
    return DevData.load("study" / paths.DEV)


def test_absolute_paths_beat_a_row_number_that_matches(project, read):
    labels = add_images(project, "img/photo{n}.jpg")
    rows = [
        [n, (project.root / name).resolve(), labels[name]]
        for n, name in enumerate(reversed(labels))
    ]
    project.add_table("train.csv", ["", "image", "label"], rows)
    assert get_column(read(), "target") == labels


@pytest.mark.parametrize("data", ["photos", "photos/metadata.csv"])
def test_diagnosis_among_other_columns_with_images_in_two_parts(project, read, data):
    rows, labels = [], {}
    for n in range(COUNT):
        labels[name := f"images_part_{1 + n % 2}/IMG_{n:07}.jpg"] = get_class(n // 2)
        project.add(name, project.photo(24))
        rows.append(
            [f"L_{n // 2}", f"IMG_{n:07}", labels[name], "histo", n % 17, "mf"[n % 2], f"c{n % 4}"]
        )
    header = ["lesion_id", "image_id", "dx", "dx_type", "age", "sex", "dataset"]
    project.add_table("metadata.csv", header, rows)
    result = read(data, expected="Groups (15): from the column lesion_id")
    assert get_column(result, "target") == labels
    assert len({(row["group"], row["part"]) for row in result.values()}) == 15


@pytest.mark.parametrize(
    "options", ["", " ".join(f"--target-column {c}" for c in [*CLASSES, "UNK"])]
)
def test_one_hot_columns(project, read, options):
    labels = add_images(project, "input/ISIC_{n:07}.jpg")
    rows = [[f"ISIC_{n:07}", *(float(n % 3 == k) for k in range(4))] for n in range(COUNT)]
    project.add_table("GroundTruth.csv", ["image", *CLASSES, "UNK"], rows)
    assert get_column(read(options=options), "target") == labels


@pytest.mark.parametrize("has_submission", [False, True])
@pytest.mark.parametrize(
    ("pattern", "test_directory"),
    [("train/{label}.{n}.jpg", "test1"), ("train/{label}/{n}.png", "test")],
)
def test_unlabelled_test_and_sample_submission_are_left_out(
    project, read, pattern, test_directory, has_submission
):
    labels = add_images(project, pattern)
    add_images(project, test_directory + "/{n}.jpg", 12)
    if has_submission:
        project.add_table("sampleSubmission.csv", ["id", "label"], [[n, 0] for n in range(12)])
    assert get_column(read(expected=f"12 images in {test_directory}/"), "target") == labels


def test_table_beside_links_into_a_store(project, read):
    labels = {f"{get_class(n)}/{n}.png": get_class(n) for n in range(COUNT)}
    for number, name in enumerate(labels):
        stored = project.add(name, project.photo(24)).rename(f"{number:032x}").resolve()
        (project.root / name).symlink_to(stored)
    project.add_table("labels.csv", ["file", "label"], labels.items())
    assert get_column(read(), "target") == labels


def test_masks_beside_images_are_left_out(project, read):
    labels = add_images(project, "{label}/{label} ({n}).png")
    for name in labels:
        project.add(name.replace(".png", "_mask.png"), Image.new("1", (24, 24)))
    assert get_column(read(expected="a mask of another image"), "target") == labels


def test_table_in_each_split(project, read):
    labels, splits = {}, {}
    for directory, split, count in (
        ("train", "train", 18),
        ("validation", "val", 6),
        ("test", "test", 6),
    ):
        names = add_images(project, directory + "/{n:04}.png", count)
        rows = [[name.partition("/")[2], label] for name, label in names.items()]
        project.add_table(f"{directory}/metadata.csv", ["file_name", "label"], rows)
        labels, splits = labels | names, splits | dict.fromkeys(names, split)
    result = read(expected="18 train, 6 validation, 6 test")
    assert (get_column(result, "target"), get_column(result, "part")) == (labels, splits)


def test_split_column(project, read):
    labels = add_images(project, "{label}/work_{n}.jpg")
    rows = [
        [f"work_{n}.jpg", 300 + n, get_class(n), "test" if n > 23 else "train"]
        for n in range(COUNT)
    ]
    project.add_table("metadata.csv", ["name", "length", "label", "split"], rows)
    result = read()
    assert [file for file in labels if result[file]["part"] == "test"] == list(labels)[24:]


@pytest.mark.parametrize(("options", "split"), [("", "val"), ("--validation-as-test", "test")])
def test_wrapper_directories_and_a_list_file_for_validation(project, read, options, split):
    labels = add_images(project, "train/{label}/images/{n}.JPEG")
    validation = add_images(project, "val/images/val_{n}.JPEG", 6)
    add_images(project, "test/images/test_{n}.JPEG", 6)
    text = "".join(f"val_{n}.JPEG\t{get_class(n)}\t0\t0\t9\t9\n" for n in range(6))
    project.add("val/val_annotations.txt", text.encode())
    result = read(
        options=options, expected="Groups: none" if options else "data.validation_as_test: true"
    )
    assert get_column(result, "target") == labels | validation
    assert {file for file, row in result.items() if row["part"] == split} == validation.keys()


def test_unpadded_ids_and_a_class_of_one(project, read):
    labels = {f"{n:03}.bmp": str(n % 2 + 1 if n > 1 else 3) for n in range(1, COUNT + 1)}
    for name in labels:
        project.add(name, project.photo(24))
    project.add_table("labels.csv", ["image ID", "class label"], enumerate(labels.values(), 1))
    assert get_column(read(expected="fewer images than splits: 3"), "target") == labels


def test_tags_are_refused_as_multi_label(project):
    add_images(project, "train/train_{n}.jpg")
    rng = np.random.default_rng(0)
    tags = (
        [["clear", "haze"][n % 2], *rng.permutation(["road", "water", "farm"])[: n % 3]]
        for n in range(COUNT)
    )
    project.add_table(
        "labels.csv",
        ["image_name", "tags"],
        [[f"train_{n}", " ".join(t)] for n, t in enumerate(tags)],
    )
    assert "multi-label data (5 labels" in get_refusal()


def test_label_studio_export(project, read):
    labels = add_images(project, "images/my photo {n}.jpg")
    choices = {4: json.dumps({"choices": ["cat", "dog"]}), 5: "", 6: "", 7: ""}
    rows = [
        [
            n + 1,
            1 + n % 2,
            choices.get(n, get_class(n)),
            f"2024-05-01T10:{n}",
            COUNT - 1 - n,
            f"/data/upload/3/0a1b2c{n:02}-my_photo_{n}.jpg",
            1.5 + n,
        ]
        for n in range(COUNT)
    ]
    header = ["annotation_id", "annotator", "choice", "created_at", "id", "image", "lead_time"]
    project.add_table("project-3-at-2024-05-01.csv", header, rows)
    expected = {name: label for n, (name, label) in enumerate(labels.items()) if n not in choices}
    assert get_column(read(expected="several labels"), "target") == expected


def test_12_bit_color_keeps_its_contrast(project, read):
    add_tiffs(project, lambda pixels, _: pixels.astype(np.uint16) * 16, photometric="rgb")
    read()
    dev = load_dev()
    original = tifffile.imread(project.root / dev.ids[0]) / 16
    assert dev.schema.bit_depth == 12
    assert np.abs(dev.images[0] - original).max() <= 2


def test_infrared_tagged_as_alpha_does_not_fade_the_image(project, read):
    def add_infrared(pixels, number):
        return np.dstack([pixels, pixels[..., 0] // 20 + np.uint8(90 * (number % 3))])

    add_tiffs(project, add_infrared, photometric="rgb", extrasamples=["unassalpha"])
    read(expected="tagged as alpha")
    dev = load_dev()
    for name, image in zip(dev.ids, dev.images, strict=True):
        assert np.array_equal(image, tifffile.imread(project.root / name)[..., :3])


@pytest.mark.parametrize(
    ("convert", "options", "message"),
    [
        (lambda pixels, _: np.tile(pixels, 5)[..., :13], {"planarconfig": "contig"}, "13 bands"),
        (lambda pixels, _: pixels.transpose(2, 0, 1), {}, "3 pages"),
    ],
)
def test_bands_and_pages_are_refused_by_name_until_selected(
    project, read, convert, options, message
):
    add_tiffs(project, convert, photometric="minisblack", **options)
    refusal = get_refusal()
    assert message in refusal
    assert "damaged" not in refusal
    read(options="--bands 3,2,1")
    dev = load_dev()
    original = tifffile.imread(project.root / dev.ids[0])
    original = original if options else original.transpose(1, 2, 0)
    assert np.array_equal(dev.images[0], original[..., 2::-1])


def test_each_offered_option_selects_its_reading(project):
    for source in "north", "south":
        add_images(project, source + "/{label}/{n}.png", 12)
    lines = get_refusal().splitlines()
    options = [line for line in lines if line.startswith("  --target-column")]
    outputs = []
    for number, option in enumerate(options):
        arguments = ["init", f"study{number}", "--data", "photos", *shlex.split(option)]
        outputs += (
            line
            for line in CliRunner().invoke(main, arguments).output.splitlines()
            if "Classes" in line
        )
    assert Counter(line[:18] for line in outputs) == {
        "Classes (2): north": 2,
        "Classes (3): cat (": 1,
        "Classes (6): north": 1,
    }


def test_home_directory_is_expanded(project, read, monkeypatch):
    labels = add_images(project, "{label}/{n}.png")
    monkeypatch.setenv("HOME", str(Path.cwd()))
    monkeypatch.setenv("USERPROFILE", str(Path.cwd()))
    assert get_column(read("~/photos"), "target") == labels


def test_dvc_runs_a_project_with_several_tables(project):
    labels = add_images(project, "my images/{n}.png")
    rows = [[n, get_class(n)] for n in range(COUNT)]
    project.add_table("train.csv", ["id", "label"], rows[:24])
    project.add_table("test.csv", ["image", "label"], rows[24:])
    assert invoke_init().exit_code == 0
    environment = os.environ | {
        "DVC_NO_ANALYTICS": "1",
        "DVC_SITE_CACHE_DIR": str(Path("cache").resolve()),
    }
    subprocess.run(["dvc", "repro", "split"], cwd="study", env=environment, check=True)
    result = {row["id"]: row for row in project.read("study" / paths.SPLIT)}
    assert get_column(result, "target") == labels
    assert [file for file in labels if result[file]["part"] == "test"] == list(labels)[24:]
