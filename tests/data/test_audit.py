import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from PIL import Image, ImageOps

from heldout.cli import main

OUTPUT = Path("heldout-audit")


@pytest.fixture(autouse=True)
def isolate_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


def run_audit(*arguments, path="photos"):
    return CliRunner().invoke(main, ["audit", path, *arguments])


def read_audit():
    return json.loads((OUTPUT / "audit.json").read_text())


def write_predictions(name, rows, header="path,prediction"):
    Path(name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return "--predictions", name


def add_leaks(project):
    """Add 20 clean and 6 leaked test images. Return the leaked names."""
    project.fill("train/a", "train/b", each=15)
    project.fill("test/a", "test/b")
    edits = [Image.Image.copy, ImageOps.mirror, lambda image: image.rotate(90)] * 2
    for number, edit in enumerate(edits):
        with Image.open(project.root / f"train/a/{number}.png") as image:
            project.add(f"test/a/<b>{number}.png", edit(image))
    return [f"test/a/<b>{number}.png" for number in range(6)]


def test_a_clean_split_exits_with_0_and_writes_only_its_output(project):
    project.fill("train/a", "train/b", "test/a", "test/b")
    before = set(Path().rglob("*"))
    assert run_audit().exit_code == 0
    names = "audit.json", "index.html", "split.csv", "groups.csv"
    assert set(Path().rglob("*")) - before == {OUTPUT, *(OUTPUT / name for name in names)}
    audit = read_audit()
    assert (audit["test_count"], audit["leaked_count"], audit["predictions"]) == (20, 0, [])
    assert list(audit["shortcuts"]) == ["metadata", "border", "color"]


def test_leaks_are_counted_dropped_and_scored(project):
    leaked = add_leaks(project)
    clean = [f"test/{label}/{number}.png" for label in "ab" for number in range(10)]
    memorizer = write_predictions("memorizer.csv", [(name, "A") for name in leaked + clean])
    perfect = write_predictions(
        "perfect.csv",
        [
            (Path("photos", n).resolve(), n[5], int(n[5] == "a"), int(n[5] == "b"))
            for n in leaked + clean
        ],
        "path,prediction,probability_a,probability_b",
    )
    assert run_audit(*memorizer, *perfect).exit_code == 1
    audit = read_audit()
    assert (audit["test_count"], audit["leaked_count"], audit["identical_count"]) == (26, 6, 2)
    assert audit["leaked_images"] == leaked
    first, second = audit["predictions"]
    assert first["error_low"] < first["error"] == pytest.approx(10 / 26)
    assert first["without_leaks"]["error_high"] > first["without_leaks"]["error"] == 0.5
    assert (second["error"], second["auc"]) == (0, 1)
    assert audit["comparisons"][0]["without_leaks"]["difference"] == 0.5
    assert audit["comparisons"][0]["without_leaks"]["difference_low"] > 0
    splits = {row["id"]: row["part"] for row in project.read(OUTPUT / "split.csv")}
    assert [name for name in splits if splits[name] == "dropped"] == leaked
    assert [name for name in splits if splits[name] == "test"] == clean


def test_without_a_published_split_a_split_by_image_or_the_predictions_are_audited(project):
    for number in range(30):
        photo = project.photo()
        for index, image in enumerate([photo, ImageOps.mirror(photo), photo.rotate(90)]):
            project.add(f"{'ab'[number % 2]}/<b>{number}-{index}.png", image)
    result = run_audit()
    assert (result.exit_code, read_audit()["test_set"]) == (1, "by_image")
    assert "no published split" in result.output
    page = (OUTPUT / "index.html").read_text()
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
    rows = project.read(OUTPUT / "split.csv")
    assert len({(row["group"], row["part"]) for row in rows}) == 30

    tested = [(row["id"], "a") for row in rows if row["part"] == "test"]
    assert run_audit(*write_predictions("own.csv", tested)).exit_code == 0
    assert (read_audit()["test_set"], read_audit()["test_count"]) == ("predictions", len(tested))


def test_regression_tables_with_groups(project):
    rows = [[f"{n}.png", n + 0.5, f"p{n % 30}", "test" if n >= 28 else "train"] for n in range(60)]
    for row in rows:
        project.add(row[0])
    project.add_table("labels.csv", ["file", "age", "patient", "split"], rows)
    predictions = write_predictions("photos/predicted.csv", [(r[0], r[1] + 2) for r in rows[28:]])
    options = "--target-column", "age", "--group-column", "patient", "--output", "photos/audit"
    for _ in range(2):  # the first run's output now lies in the data
        assert run_audit(*predictions, *options).exit_code == 1
    audit = json.loads(Path("photos/audit/audit.json").read_text())
    assert (audit["test_count"], audit["leaked_count"]) == (32, 28)
    assert audit["predictions"][0]["error"] == pytest.approx(2)


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("file,label", [("test/a/0.png", "a")], "needs the columns path and prediction"),
        ("path,prediction", [("test/a/0.png", "0")], "is not a class name"),
        ("path,prediction", [("0.png", "a")], "could be"),
        ("path,prediction", [("other.png", "a")], "no path names an image"),
        ("path,prediction", [("train/a/0.png", "a")], "have no prediction"),
        ("path,prediction", [("test/a/0.png", "a"), ("test/a/0.png", "b")], "another prediction"),
    ],
)
def test_bad_predictions_exit_with_2(project, header, rows, message):
    project.fill("train/a", "train/b", "test/a", "test/b", each=4)
    result = run_audit(*write_predictions("bad.csv", rows, header))
    assert result.exit_code == 2
    assert message in result.output
    assert not OUTPUT.exists()


def test_an_edited_output_and_a_missing_directory_exit_with_2(project):
    project.fill("train/a", "train/b", "test/a", "test/b", each=4)
    assert run_audit().exit_code == 0
    (OUTPUT / "split.csv").write_text("my notes")
    assert run_audit().exit_code == 2
    assert (OUTPUT / "split.csv").read_text() == "my notes"
    assert run_audit("--output", "other", path="missing").exit_code == 2
