from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from samples import make_dev_data, make_pretrained_run, make_tinted_images

from heldout.data.images.parallel_decode import pack_for_schema
from heldout.training.fit import fit
from heldout.training.run_cache import RunCache
from heldout.training.runtime import RuntimeConfig
from heldout.training.saved_model import build_model


@pytest.fixture(autouse=True)
def isolate_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))


@pytest.fixture(scope="session")
def tints():
    data = make_dev_data(*make_tinted_images(240), classes=("red", "=green", "blue | <b>"))
    digests = [packed.pixel_digest for packed in pack_for_schema(data.schema, list(data.images))]
    return replace(data, extras={"contents": np.array(digests, np.uint64)})


@pytest.fixture(scope="session")
def train(tmp_path_factory):
    """Return a function that trains a model; by default a solved head on a tiny transformer."""
    directory = tmp_path_factory.mktemp("training")
    runtime, pretrained = RuntimeConfig(cache=RunCache(directory)), make_pretrained_run(directory)

    def train_model(data, changes=None, run=pretrained, builder=None):
        run, config = run.but(changes or {}), replace(runtime, builder=builder)
        return build_model(run, fit(run, data, config), data, config)

    return train_model


@pytest.fixture(scope="session")
def model(train, tints):
    return train(tints, {"model.head": "kernel"})


@pytest.fixture
def models(model, tmp_path):
    model.save(tmp_path / "models")
    return tmp_path / "models"


@pytest.fixture
def photos(tmp_path):
    """A directory of six new images, of the classes 0, 1, 2, 0, 1, 2."""
    (directory := tmp_path / "photos").mkdir()
    for index, pixels in enumerate(make_tinted_images(6, seed=1)[0]):
        Image.fromarray(pixels).save(directory / f"{index}.png")
    return directory
