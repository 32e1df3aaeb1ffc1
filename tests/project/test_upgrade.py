"""A real project of the first release, opened and upgraded by this one."""

import io
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing

import pytest
from PIL import Image
from projects import REPOSITORY, Project
from samples import digit_arrays

from heldout.core.files import format_yaml, read_yaml
from heldout.data.dataset import DevData

RELEASE = "c69d6ee"
OLD_CLI = (sys.executable, "-c", "from heldout.cli import main; main()")


@pytest.fixture
def released(tmp_path):
    archive = subprocess.run(["git", "-C", REPOSITORY, "archive", RELEASE], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone lacks the commit {RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(tmp_path / "release", filter="data")
    # The release imports this JPEG decoder, which it never uses on PNG files.
    (tmp_path / "release/src/simplejpeg.py").write_text(
        "def decode_jpeg_header(file):\n    raise ValueError\n"
    )
    for index, (image, label) in enumerate(zip(*digit_arrays(), strict=True)):
        if label < 3:
            (tmp_path / f"photos/{label}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(tmp_path / f"photos/{label}/{index}.png")
    home, project = Project(tmp_path), Project(tmp_path / "study")
    old = {"PYTHONPATH": str(tmp_path / "release/src")}
    home.run(*OLD_CLI, "init", "study", "--data", "photos", env=old)
    study = (
        (tmp_path / "release/docs/studies.md").read_text().split("```python\n")[1].split("```")[0]
    )
    (project / "pipeline/studies/batch_size.py").write_text(study)
    params = read_yaml(project / "params.yaml")
    params["model"]["width"], params["train"]["max_epochs"], params["memorize"]["max_epochs"] = (
        4,
        3,
        2,
    )
    params["studies"] = {"batch_size": {"sizes": [64], "seeds": 1}}
    (project / "params.yaml").write_text(format_yaml(params))
    project.run("dvc", "repro", env=old)
    project.commit()
    project.predictions = project.run(*OLD_CLI, "predict", "../photos/1", env=old).stdout
    return project


def read_splits(project):
    lines = (project / "data/split.csv").read_text().splitlines()
    return {line.split(",")[0]: line.split(",")[3] for line in lines}


@pytest.mark.slow
def test_a_released_project_predicts_as_before_and_upgrades_without_loss(released):
    predictions = released.run("heldout", "predict", "../photos/1").stdout.splitlines()
    rows = [",".join(line.split(",")[:3]) for line in predictions if line.startswith("../")]
    assert rows == released.predictions.splitlines()[1:]
    assert len(DevData.load(released / "data/dev")) == 144
    [line] = released.run("python", "-m", "pipeline.train", code=1).stdout.splitlines()
    assert "heldout upgrade" in line

    splits, run_ids = read_splits(released), {run.info.run_id for run in released.runs()}
    (released / "models/mine.txt").write_text("mine")
    with (released / "Makefile").open("a") as makefile:
        makefile.write("mine:\n")
    assert "-mine:" in released.run("heldout", "upgrade").stdout
    released.run("git", "commit", "--all", "--message", "Upgrade")
    released.run("dvc", "exp", "run", "-S", "seed=1")

    assert read_splits(released) == splits
    assert released.json("reports/test.json")["evaluation_count"] == 2
    assert run_ids < {run.info.run_id for run in released.runs()}
    assert "batch size" in (released / "reports/index.html").read_text()
    assert (released / "models/mine.txt").exists()
    assert (released / "Makefile").read_text().endswith("mine:\n")
    assert "index.html" not in released.run("git", "ls-files").stdout
    [backup] = (released / ".heldout/backups").glob("mlflow-*.db")
    with closing(sqlite3.connect(backup)) as connection:
        assert connection.execute("SELECT count(*) FROM runs").fetchone() == (len(run_ids),)
