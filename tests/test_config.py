import pytest
from projects import REPOSITORY

from heldout.config.loading import load_params
from heldout.config.params import Params
from heldout.core.errors import UserError
from heldout.project import presets
from heldout.studies.tools.catalog import StudyPlan

PRESETS = sorted(file.stem for file in (REPOSITORY / "pipeline/presets").glob("*.yaml"))


def load(tmp_path, text):
    file = tmp_path / "params.yaml"
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_params(file)


def test_values_are_read_as_dvc_reads_them(tmp_path):
    params = load(tmp_path, "\ufeffseed: 010\r\ntrain: {lr: 1e-3}\r\ndata: {group_column: no}\r\n")
    assert (params.seed, params.train.lr, params.data.group_column) == (10, 0.001, "no")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {patiance: 3}", "train.patiance: unknown key; did you mean patience"),
        ("trian: {}", "did you mean train"),
        ("train: {lr: -1}", "train.lr: input should be greater than 0"),
        ("train: {lr: .nan}", "train.lr: input should be a finite number"),
        ("train: {lr: fast}", "train.lr: input should be a valid number"),
        ("train: {max_epochs: true}", "train.max_epochs: true is not a value"),
        ("train: {device: gpu}", "train.device: use auto, cpu, cuda"),
        ("split: {val: 0.5}", "add up to 1.3"),
        ("augment: {flip: true}", "augment.flip: a mirrored digit"),
        ("data: {source: table}", "data.table must name the table"),
        ("seed: 1\nseed: 2", "not valid YAML"),
        ("train: [1", "not valid YAML"),
        (b"seed: 1 # \xe9", "not valid YAML"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, text)


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_is_valid_and_survives_being_written(tmp_path, name):
    preset = presets.read_preset(name)
    source = preset.get("data", {}).get("source", "folder")
    params = presets.merge_preset(preset, data={"source": source})
    assert load(tmp_path, presets.render_params(params)) == params
    assert [StudyPlan.from_name(*study).name for study in params.studies.items()] == list(
        params.studies
    )


def test_the_committed_params_are_the_default_preset():
    default = presets.render_params(Params.parse(presets.read_preset("mnist-5k")))
    assert (REPOSITORY / "params.yaml").read_text() == default


def test_switching_keeps_the_users_data_and_a_copy_of_the_old_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old = "data: {source: table, table: a.csv, path: ../mine}\nsplit: {seed: 7}\nseed: 3\n"
    load(tmp_path, old)
    backup = presets.switch_preset("photos")
    params = load_params()
    assert (params.data.source, params.data.table, params.data.path) == (
        "table",
        "a.csv",
        "../mine",
    )
    assert (params.split.seed, params.model.tune, backup.read_text()) == (7, "last", old)
    with pytest.raises(UserError, match="did you mean cifar10"):
        presets.switch_preset("cifar")


def test_changes_are_not_written_back_into_the_callers_values():
    changes = {"train": {"lr": 0.1}, "train.max_epochs": 2}
    assert Params().but(changes).train.max_epochs == 2
    assert changes["train"] == {"lr": 0.1}
