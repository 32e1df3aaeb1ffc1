from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from heldout.core import paths
from heldout.core.files import read_json
from heldout.data.leakage.shortcuts import probe_shortcuts
from heldout.data.raw import Raw


def list_detected(project):
    project.run()
    return [name for name, probe in read_json(paths.SHORTCUTS).items() if probe["detected"]]


def add_tag(image):
    image.paste("white", (44, 44, 48, 48))
    return image


def tint_center(image):
    pixels = np.array(image)
    pixels[8:40, 8:40, 0] //= 3
    return Image.fromarray(pixels)


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda image: image, []),
        (lambda image: image.resize((50, 50)), ["metadata"]),
        (add_tag, ["border"]),
        (tint_center, ["color"]),
    ],
)
def test_each_probe_detects_its_own_shortcut(project, edit, expected):
    for number in range(40):
        project.add(f"a/{number}.bmp")
        project.add(f"b/{number}.bmp", edit(project.photo()))
    assert list_detected(project) == expected
    for name in expected:
        probe = read_json(paths.SHORTCUTS)[name]
        assert probe["error"] < 0.15 < probe["baseline_error"] == 0.5


def test_the_test_set_does_not_affect_the_probes(project):
    project.fill("train/a", "train/b", "test/a", each=20)
    for number in range(40):
        project.add(f"test/b/{number}.png", add_tag(project.photo(50)))
    assert list_detected(project) == []


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_false_alarms_are_rare_when_groups_share_a_size_and_a_random_target(project, task):
    rows = []
    for group in range(20):
        image = project.photo(24 + group)
        for view in range(2 + group % 5):
            project.add(f"{group}_{view}.png", image.point(lambda value, view=view: value + view))
            rows.append([f"{group}_{view}.png", group % 2, group])
    project.add_table("labels.csv", ["file", "target", "specimen"], rows)
    project.run(source="table", table="labels.csv", group_column="specimen", task=task)
    raw, rng, alarms = Raw.load(paths.RAW), np.random.default_rng(0), []
    for _ in range(40):
        shuffled = replace(raw, targets=rng.permutation(20)[raw.groups, None] % 2 * 1.0)
        probes = probe_shortcuts(shuffled, np.arange(len(raw)), raw.groups, raw.schema)
        alarms.append([probe["detected"] for probe in probes.values()])
    assert np.mean(alarms, axis=0).max() <= 0.05
    by_size = replace(raw, targets=(raw.extras["widths"][:, None] > 33) * 1.0)
    probes = probe_shortcuts(by_size, np.arange(len(raw)), raw.groups, raw.schema)
    assert probes["metadata"]["detected"]


def test_a_cue_is_detected_when_the_target_varies_only_within_groups(project):
    rows = []
    for group in range(15):
        for level in range(4):
            project.add(f"{group}_{level}.bmp", project.photo(24 + 4 * level))
            rows.append([f"{group}_{level}.bmp", 1.5 * level, group])
    project.add_table("labels.csv", ["file", "target", "specimen"], rows)
    project.run(source="table", table="labels.csv", group_column="specimen", task="regression")
    assert read_json(paths.SHORTCUTS)["metadata"]["detected"]
