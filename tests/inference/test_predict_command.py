import csv
import hashlib
import io
import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from heldout.cli import main
from heldout.config.data import DataParams
from heldout.config.split import SplitParams
from heldout.data.raw import Split
from heldout.data.sources.arrays import read_examples
from heldout.data.split.history import SplitHistory
from heldout.data.split.stratify import UNASSIGNED

OUTPUT = Path("out.csv")


def run_predict(*arguments, exit_code=0):
    result = CliRunner().invoke(main, ["predict", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def test_standard_output_has_only_the_table(models, photos, tints):
    for name, row in ("seen", tints.train_rows[0]), ("validated", tints.val_rows[0]):
        Image.fromarray(tints.images[row]).save(photos / f"{name}.bmp")
    Image.new("RGB", (50, 30), "white").save(photos / "white.png")
    result = run_predict(photos, "--probabilities")
    rows = list(csv.DictReader(io.StringIO(result.stdout)))
    assert [row["prediction"] for row in rows[:2]] == ["red", "'=green"]
    assert float(rows[0]["probability_red"]) == pytest.approx(
        float(rows[0]["confidence"]), abs=1e-4
    )
    assert (rows[-3]["out_of_distribution"], rows[-1]["out_of_distribution"]) == ("false", "true")
    assert "include 1 training image." in result.stderr
    assert "include 1 validation image." in result.stderr
    count = sum(row["out_of_distribution"] == "true" for row in rows)
    assert result.stderr.splitlines()[-1].startswith(f"{count} of 9 images out of distribution")


def test_test_images_are_reported(models, photos):
    raw = read_examples(sorted(photos.iterdir()), np.arange(6) % 2)
    splits = np.repeat([Split.TEST, UNASSIGNED], [2, 4]).astype(np.int8)
    SplitHistory(raw, SplitParams(), DataParams()).save_assignments(splits)
    assert "include 2 test images." in run_predict(photos).stderr


def test_only_an_unedited_output_is_replaced_without_force(models, photos):
    run_predict(photos / "0.png", "--output", OUTPUT)
    run_predict(photos, "--output", OUTPUT)
    OUTPUT.write_text(edited := OUTPUT.read_text() + "checked by me\n")
    assert "--force" in run_predict(photos, "--output", OUTPUT, exit_code=1).stderr
    assert OUTPUT.read_text() == edited
    run_predict(photos, "--output", OUTPUT, "--force")
    assert len(OUTPUT.read_text().splitlines()) == 7


@pytest.mark.parametrize("options", [(), ("--force",)])
def test_failure_writes_a_new_file_but_replaces_none(models, photos, options):
    (photos / "broken.jpg").write_text("not an image")
    assert "Skipped" in run_predict(photos, "--output", OUTPUT, exit_code=1).stderr
    assert len((before := OUTPUT.read_text()).splitlines()) == 7
    for arguments in (
        [photos / "broken.jpg"],
        [photos, "--device", "cuda:99"],
        [photos, "--models", "x"],
    ):
        run_predict(*arguments, "--output", OUTPUT, *options, exit_code=1)
        assert OUTPUT.read_text() == before


@pytest.mark.parametrize(
    ("stale_stage", "warning"),
    [(None, None), ("train", "not the model that dvc.lock"), ("evaluate", "another model")],
)
def test_model_that_the_lock_file_does_not_record_is_reported(models, photos, stale_stage, warning):
    md5 = hashlib.md5((models / "model.safetensors").read_bytes()).hexdigest()
    stages = {
        stage: {
            key: [
                {
                    "path": "models/model.safetensors",
                    "md5": md5[::-1] if stage == stale_stage else md5,
                }
            ]
        }
        for stage, key in (("train", "outs"), ("evaluate", "deps"))
    }
    Path("dvc.lock").write_text(json.dumps({"stages": stages}))
    notes = run_predict(photos).stderr
    assert warning in notes if warning else "Warning" not in notes
