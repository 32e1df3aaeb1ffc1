"""From a wheel to predictions on a user's own images, outside the checkout."""

import csv
import io
import re
import shlex
import sys
import zipfile

import pytest
from PIL import Image
from projects import QUICK_PARAMS, REPOSITORY, Project
from samples import digit_arrays

from heldout.config.loading import load_params
from heldout.core.errors import UserError
from heldout.project.init import init

pytestmark = pytest.mark.xdist_group("own project")
WALKTHROUGH = (REPOSITORY / "docs/walkthrough.md").read_text()
NAMES = ["=zero", "001", "NA"]


def write_photos(directory, side=28):
    for number, (image, label) in enumerate(zip(*digit_arrays(), strict=True)):
        if label < len(NAMES):
            (directory / NAMES[label]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).resize((side, side)).save(
                directory / NAMES[label] / f"{number}.png"
            )
    return directory


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The project of the walk-through, made from a wheel, with quick params."""
    home = Project(tmp_path_factory.mktemp("my home"))
    write_photos(home / "dataset-resized")
    home.run(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", str(REPOSITORY))
    [wheel] = (home / "dist").glob("*.whl")
    assert "heldout/py.typed" in zipfile.ZipFile(wheel).namelist()
    home.run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", "site", str(wheel))
    project = Project(home / "study")
    home.env["PYTHONPATH"] = project.env["PYTHONPATH"] = str(home / "site")
    blocks = "".join(re.findall(r"```sh\n(.*?)```", WALKTHROUGH, re.DOTALL))
    create, change_directory, *commands = map(shlex.split, blocks.splitlines())
    home.run(*create)
    assert change_directory == ["cd", "study"]
    assert wheel.name in (project / "requirements.txt").read_text()
    project.set({**QUICK_PARAMS, "train.max_epochs": 20})
    project.output = "".join(project.run(*command).stdout for command in commands)
    return project


def test_the_walkthrough_writes_every_file_that_it_names(study):
    names = re.findall(r"`((?:reports/|data/|model\.onnx)[^`]*)`", WALKTHROUGH)
    assert len(names) > 10
    assert [name for name in names if not (study / name).exists()] == []
    assert re.search(r"mirror: (better|worse|no clear difference)", study.output)
    assert study.json("reports/test.json")["evaluation_count"] == 1


def test_the_installed_package_runs_the_main_job(study):
    assert study.json("reports/test.json")["error"] < 0.2
    assert "src/" not in (study / "dvc.yaml").read_text()
    assert (study / ".github/workflows/verify.yml").exists()
    assert study.list_stale_stages() == set()


def test_predict_needs_only_the_model_and_agrees_with_mlflows_pyfunc(study, tmp_path):
    import mlflow.pyfunc

    photos, elsewhere = study.directory.parent / "dataset-resized", Project(tmp_path)
    (tmp_path / "models").symlink_to(study / "models")
    (tmp_path / "broken.jpg").write_text("not an image")
    output = elsewhere.run(
        "heldout", "predict", str(photos), "broken.jpg", "--output", "out.csv", code=1
    )
    assert "Skipped broken.jpg" in output.stdout
    rows = list(csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text())))
    assert list(rows[0]) == ["path", "prediction", "confidence", "out_of_distribution"]
    assert {row["prediction"] for row in rows} == {"'=zero", "001", "NA"}
    right = [f"/{row['prediction'].lstrip(chr(39))}/" in row["path"] for row in rows]
    assert sum(right) > 0.9 * len(rows) > 160

    train = study.runs("train")[-1]
    table = mlflow.pyfunc.load_model(f"{train.info.artifact_uri}/model").predict(
        [row["path"] for row in rows]
    )
    assert list(table["prediction"]) == [row["prediction"].lstrip("'") for row in rows]
    assert list(table["confidence"]) == pytest.approx(
        [float(row["confidence"]) for row in rows], abs=1e-3
    )


def test_init_picks_a_pretrained_network_for_photos_and_overwrites_nothing(tmp_path, capsys):
    photos, directory = write_photos(tmp_path / "photos", side=100), tmp_path / "study"
    directory.mkdir()
    (directory / "Makefile").write_text("mine")
    init(directory, photos, None)
    params = load_params(directory / "params.yaml")
    assert (params.data.source, params.data.path, params.model.pretrained) == (
        "folder",
        str(photos),
        True,
    )
    assert (directory / "Makefile").read_text() == "mine"
    assert "180" in capsys.readouterr().out
    with pytest.raises(UserError, match="overwrites nothing"):
        init(directory, photos, None)
    with pytest.raises(UserError, match="inside the data"):
        init(photos / "study", photos, None)
