"""No file of the user's is deleted, overwritten or committed, wherever the project lies."""

import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image
from projects import QUICK_PARAMS, REPOSITORY, Project
from samples import digit_arrays

from heldout.config.loading import load_params
from heldout.core.errors import UserError
from heldout.core.files import list_files, read_yaml
from heldout.project import presets
from heldout.project.init import init

pytestmark = pytest.mark.xdist_group("user files")
WRITTEN_DIRECTORIES = [
    *("data", "data/raw", "data/dev", "data/test", "data/runs", "models", "records", "mlruns"),
    *("reports", "reports/figures", "reports/findings", "reports/studies", "vendor", "pipeline"),
    *(".heldout", ".heldout/runs", ".heldout/journal"),
]
PRIVATE_NAME = "Jane_Roe"


def write_images(directory):
    for index, (image, label) in enumerate(zip(*digit_arrays(), strict=True)):
        if label in (3, 5, 8):
            (directory / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(directory / str(label) / f"{PRIVATE_NAME}_{index}.png")
    shutil.copy(next(directory.glob("3/*")), directory / f"3/{PRIVATE_NAME}_copy.png")
    return directory


def read_tree(directory):
    return {file: file.read_bytes() for file in list_files(directory)}


@pytest.fixture(scope="module")
def in_place(tmp_path_factory):
    """A project made around the user's data and files, under a path with URL syntax."""
    project = Project(tmp_path_factory.mktemp("home") / "my%20study?")
    write_images(project / "photos")
    for name in WRITTEN_DIRECTORIES:
        (project / name).mkdir(exist_ok=True)
        (project / name / "mine.txt").write_text(name)
    (project / ".gitignore").write_text("*.lock")
    (project / "requirements.txt").write_text("tqdm\n")
    project.run("heldout", "init", ".", "--data", "photos")
    (project / "records/looks").mkdir()
    (project / "records/looks/._0.json").write_bytes(b"\0\5\26\7")
    project.set(QUICK_PARAMS)
    project.run("dvc", "exp", "run")
    return project


def test_every_output_is_a_file_in_a_listed_directory(in_place):
    for stage in read_yaml(in_place / "dvc.lock")["stages"].values():
        for output in stage["outs"]:
            assert (in_place / output["path"]).is_file()
            assert Path(output["path"]).parent.as_posix() in WRITTEN_DIRECTORIES
    assert in_place.list_stale_stages() == set()


def test_other_files_survive_a_run_a_failure_and_clean(in_place, tmp_path):
    project = in_place.copy(tmp_path / "moved")
    project.set({"split.seed": 1, "train.device": "cuda:99"})
    project.run("dvc", "repro", code=255)
    project.run("heldout", "clean")
    assert [
        (project / n / "mine.txt").read_text() for n in WRITTEN_DIRECTORIES
    ] == WRITTEN_DIRECTORIES
    assert (project / ".gitignore").read_text().startswith("*.lock\n")
    assert (project / "requirements.txt").read_text().endswith("\ntqdm\n")
    assert not list((project / ".heldout/runs").glob("*.result"))


def test_git_gets_no_file_name_image_or_mlflow_store(in_place, tmp_path):
    project = in_place.copy(tmp_path / "copy")
    project.commit()
    revisions = project.run("git", "rev-list", "--all").stdout.split()
    assert len(revisions) >= 3  # init, the experiment, and this commit
    search = ("git", "grep", "-l", "-e", PRIVATE_NAME, "-e", "iVBORw0KGgo", *revisions)
    assert project.run(*search, code=1).stdout == ""
    names = project.run("git", "log", "--all", "--name-only", "--format=").stdout.split()
    assert [name for name in names if name.endswith((".png", ".db", ".npy", ".html"))] == []
    assert {"dvc.lock", "reports/test.json"} <= set(names)


def test_mlflow_writes_only_inside_a_path_with_url_syntax(in_place):
    in_place.run("heldout", "sync")
    assert {path.name for path in in_place.directory.parent.iterdir()} <= {
        *("my%20study?", "my%20study?-site")
    }
    assert list((in_place / "mlruns").rglob("curves.csv"))


@pytest.mark.parametrize("location", ["inside", "outside"])
@pytest.mark.slow
def test_temporary_experiments_find_the_data_after_a_move(in_place, tmp_path, location):
    if location == "inside":
        project = in_place.copy(tmp_path / "moved")
    else:
        init(tmp_path / "study", write_images(tmp_path / "photos"), None)
        (tmp_path / "deeper").mkdir()
        project = Project((tmp_path / "study").rename(tmp_path / "deeper/study"))
        project.set(QUICK_PARAMS)
    project.run("dvc", "exp", "run", "--temp", "train", "-S", "seed=7")
    assert project.runs("train")[-1].data.params["seed"] == "7"


@pytest.mark.parametrize(
    "name", ["data/test/images.npy", "reports/test.json", "models", "mlflow.db"]
)
def test_init_refuses_before_any_write_if_a_file_is_in_the_way(tmp_path, name):
    photos = write_images(tmp_path / "photos")
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    before = read_tree(tmp_path)
    with pytest.raises(UserError, match="overwrites nothing"):
        init(tmp_path, photos, None)
    assert read_tree(tmp_path) == before


def test_init_refuses_to_write_through_a_link(tmp_path):
    photos = write_images(tmp_path / "shared/train")
    (tmp_path / "study").mkdir()
    (tmp_path / "study/data").symlink_to(tmp_path / "shared")
    with pytest.raises(UserError, match="overwrites nothing"):
        init(tmp_path / "study", photos, None)


def test_presets_keep_the_users_data_and_split_and_every_backup(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "data: {source: folder, group_pattern: a+}\nsplit: {train: 0.8, val: 0.1, test: 0.1}\n"
    Path("params.yaml").write_text(text)
    before = load_params()
    backups = [presets.switch_preset(name) for name in ("course", "cifar10", "photos")]
    assert (load_params().data, load_params().split) == (before.data, before.split)
    assert (len(set(backups)), backups[0].read_text()) == (3, text)


def test_a_clone_installs_the_same_code_and_a_new_version_reruns_the_affected_stages(
    in_place, tmp_path
):
    project = in_place.copy(tmp_path / "clone")
    wheel = (project / "requirements.txt").read_text().split()[0]
    project.run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", "../site", wheel)
    project.env["PYTHONPATH"] = str(tmp_path / "site")
    source = "heldout/reporting/page.py"
    assert (tmp_path / "site" / source).read_text() == (REPOSITORY / "src" / source).read_text()
    with (tmp_path / "site" / source).open("a") as stream:
        stream.write("# a new version\n")
    assert "Run heldout upgrade" in project.stage("report", code=1)
    project.run("heldout", "upgrade")
    assert project.list_stale_stages() == {"report"}
