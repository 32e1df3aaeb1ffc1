"""No edit of the data refills the test set with trained images, or resets the evaluation count."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from samples import digit_arrays

from heldout import Experiment, load_model
from heldout.config.params import Params
from heldout.core.errors import UserError
from heldout.data.sources.loading import read_source
from heldout.evaluation.evaluate import evaluate
from heldout.evaluation.evaluation_count import record_evaluation
from heldout.stages.split import split_data

PHOTOS = Path("photos")
QUICK = {"model.width": 4, "train.max_epochs": 2}


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_photos(indices, name="{label}/{index}.png", **options):
    for index in indices:
        pixels = np.random.default_rng(index).integers(0, 256, (8, 8, 3), np.uint8)
        path = PHOTOS / name.format(label="ab"[index % 2], index=index, reverse=999 - index)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize((40, 40)).save(path, **options)


def replace_photos(indices, name, **options):
    for file in list(PHOTOS.glob("*/*")):
        file.unlink()
    write_photos(indices, name, **options)


def split_and_count(model, **split):
    """Return the test images' indices, and the count of evaluations after one of `model`."""
    params = Params.parse(
        {"data": {"source": "folder", "path": "photos", "image_size": 16}, "split": split}
    )
    test = split_data(read_source(params.data)[0], params).test
    numbers = (int(Path(name).stem.strip("x")) for name in test.ids)
    return {min(number, 999 - number) for number in numbers}, record_evaluation(model, test)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("{label}/{index}.png", {"compress_level": 0}),
        ("{label}/{index}.bmp", {}),
        ("{label}/{index}.jpg", {"quality": 70}),
        ("{label}/{reverse}.png", {}),
        ("{label}/x{reverse}.jpg", {"quality": 85}),
    ],
)
def test_saving_converting_and_renaming_keep_the_test_set_and_the_count(name, options):
    write_photos(range(60))
    split_and_count("first")
    write_photos(range(60, 100))
    before, history = split_and_count("second")
    assert (len(before), history.count, history.rows_changed) == (20, 2, True)
    replace_photos(range(100), name, **options)
    after, history = split_and_count("third")
    assert (after, history.count) == (before, 3)


def test_new_fractions_shrink_the_test_set_and_never_grow_it_from_training(capsys):
    write_photos(range(100))
    before, _ = split_and_count("first")
    smaller, history = split_and_count("second", train=0.8, val=0.1, test=0.1)
    assert (len(smaller), smaller < before, history.count) == (10, True, 2)
    assert split_and_count("second", train=0.8, val=0.1, test=0.1)[0] == smaller
    assert split_and_count("third", train=0.3, val=0.3, test=0.4)[0] == smaller
    assert "cannot grow" in capsys.readouterr().out


def test_a_new_seed_draws_a_new_split_and_only_other_data_starts_a_new_count():
    write_photos(range(60))
    before, history = split_and_count("first")
    assert (history.count, history.rows_changed) == (1, False)
    after, history = split_and_count("second", seed=1)
    assert (after != before, history.count) == (True, 2)
    replace_photos(range(200, 260), "{label}/x{index}.png")
    assert split_and_count("third")[1].count == 1


def test_the_api_keeps_the_history_and_refuses_rows_that_the_model_has_seen():
    images, labels = digit_arrays()
    first = Experiment(images[1:], labels[1:], params=QUICK | {"augment.flip": True})
    first.fit()
    assert first.evaluate().looks == 1
    grown = Experiment(images, labels, params=QUICK)
    assert {image.tobytes() for image in first.data.images} <= {
        i.tobytes() for i in grown.data.images
    }
    grown.fit()
    assert grown.evaluate().looks == 2

    redrawn = Experiment(images, labels, params=QUICK | {"split.seed": 1})
    predictor, val = first._get_fitted()
    with pytest.raises(UserError, match=r"trained or validated on \d+ of the"):
        evaluate(first.model, redrawn._Experiment__test, predictor.config, val)


def test_the_api_reads_a_directory_with_a_preset_and_saves_what_it_predicts():
    write_photos(range(60))
    experiment = Experiment("photos", preset="mnist-5k", params=QUICK)
    experiment.fit()
    for _ in range(2):
        experiment.save("saved")
    assert load_model("saved").predict("photos/a").equals(experiment.predict("photos/a"))
    Path("saved/requirements.txt").write_text("mine")
    with pytest.raises(UserError, match="not an unedited output"):
        experiment.save("saved")
    with pytest.raises(UserError, match=r"data\.table"):
        Experiment(*digit_arrays(), params={"data.table": "labels.csv"})
