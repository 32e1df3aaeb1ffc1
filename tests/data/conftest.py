"""Made-up photos, and the two data stages run in a scratch project."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from heldout.config.data import USER_SOURCES
from heldout.core import paths
from heldout.core.files import read_json, write_json
from heldout.data.dataset import DevData
from heldout.data.test_set import TestData
from heldout.stages import run_stage


class Project:
    """The working directory, with the user's files under photos/."""

    root = Path("photos")

    def __init__(self):
        self._made = 0

    def photo(self, side=48):
        """Detail at several scales, unlike that of any other photo."""
        self._made += 1
        rng = np.random.default_rng(self._made)
        layers = [
            Image.fromarray(rng.integers(0, 256, (n, n, 3), np.uint8)).resize((side, side))
            for n in (4, 8, 16)
        ]
        return Image.fromarray(np.mean(layers, axis=0).astype(np.uint8))

    def add(self, name, content=None, **options):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            (content or self.photo()).save(path, **options)
        return path

    def add_table(self, name, header, rows):
        path = self.add(name, b"")
        with path.open("w", newline="", encoding="utf-8") as stream:
            csv.writer(stream).writerows([header, *rows])
        return path

    def fill(self, *directories, each=10, start=0):
        for directory in directories:
            for number in range(start, start + each):
                self.add(f"{directory}/{number}.png")

    def run(self, split=None, **data):
        """Run both stages, and return each example's part."""
        size = {"image_size": 16} if data.get("source", "folder") in USER_SOURCES else {}
        data = {"source": "folder", "path": str(self.root), **size} | data
        write_json(paths.PARAMS, {"data": data, "split": split})
        for name in "download", "split":
            run_stage(name)
        return {row["id"]: row["part"] for row in self.read(paths.SPLIT)}

    def read(self, path):
        with path.open(newline="", encoding="utf-8") as stream:
            return list(csv.DictReader(stream))

    def ledger(self):
        return {row["file"]: (row["status"], row["reason"]) for row in self.read(paths.LEDGER)}

    def pairs(self):
        rows = self.read(paths.DUPLICATES)
        return {frozenset((row["id_a"], row["id_b"])): row["kind"] for row in rows}

    def finding(self):
        return read_json(paths.FINDINGS / "split.json")

    def dev(self):
        return DevData.load(paths.DEV)

    def test(self):
        return TestData.load(paths.TEST)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "DVC_ROOT", "DVC_STAGE":
        monkeypatch.delenv(name, raising=False)
    return Project()


@pytest.fixture
def refusal(project, capsys):
    """Run the stages, expect them to stop, and return the message."""

    def run(**params):
        with pytest.raises(SystemExit, match="1"):
            project.run(**params)
        return capsys.readouterr().err

    return run


_REAL_DATA = Path(os.environ["HELDOUT_DATA"]).resolve() if os.environ.get("HELDOUT_DATA") else None


@pytest.fixture
def real_data():
    if _REAL_DATA is None:
        pytest.skip("HELDOUT_DATA does not name a directory of real data")
    return _REAL_DATA
