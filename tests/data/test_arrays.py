"""The inputs that the Python API takes."""

import numpy as np
import pytest

from heldout.config.data import DataParams
from heldout.core.errors import UserError
from heldout.data.sources.arrays import read_examples

LABELS = ["cat", "dog"] * 3


@pytest.mark.parametrize("kind", ["paths", "pil", "arrays", "float chw", "pairs"])
def test_images_of_different_sizes_give_the_same_examples(project, kind):
    photos = [project.photo(30 + index) for index in range(6)]
    paths = [project.add(f"{index}.png", photo) for index, photo in enumerate(photos)]
    images = {
        "paths": list(map(str, paths)),
        "pil": photos,
        "arrays": list(map(np.asarray, photos)),
        "float chw": [np.asarray(photo).transpose(2, 0, 1) / 255 for photo in photos],
        "pairs": zip(photos, LABELS, strict=True),
    }[kind]
    params = DataParams(image_size=20)
    raw = read_examples(
        images, None if kind == "pairs" else LABELS, None, params, sites=list("aaabbb")
    )
    expected = read_examples(paths, LABELS, None, params)
    assert raw.images.shape == (6, 20, 20, 3)
    assert np.array_equal(raw.images, expected.images)
    assert np.array_equal(raw.contents, expected.contents)
    assert (raw.schema.classes, raw.labels.tolist()) == (("cat", "dog"), [0, 1] * 3)
    assert raw.extras["sites"].tolist() == list("aaabbb")
    assert raw.extras["widths"].tolist() == list(range(30, 36))


@pytest.mark.parametrize(
    ("params", "shape"), [(None, (8, 9, 1)), (DataParams(image_size=16), (16, 16, 3))]
)
def test_arrays_of_one_shape_keep_it_by_default(params, shape):
    images = np.random.default_rng(0).random((6, 8, 9))
    assert read_examples(images, LABELS, None, params).schema.shape == shape


@pytest.mark.parametrize(
    ("images", "targets", "params", "message"),
    [
        (np.full((6, 8, 8), -1.0), LABELS, None, r"images\[0\]: give integers"),
        (np.zeros((6, 5, 8, 8)), LABELS, None, r"the shape is \(5, 8, 8\)"),
        (np.zeros((6, 8, 8)), LABELS[:5], None, "one for each of 6"),
        (np.zeros((6, 8, 8)), None, None, "pairs"),
        (np.zeros((6, 8, 8)), LABELS, DataParams(table="t.csv"), r"data\.table has no effect"),
        (["absent.png"] * 6, LABELS, None, r"cannot be opened.*absent\.png"),
        ([], [], None, "empty"),
    ],
)
def test_invalid_input_names_its_cause(images, targets, params, message):
    with pytest.raises(UserError, match=message):
        read_examples(images, targets, None, params)
