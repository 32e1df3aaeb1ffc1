from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from samples import QUICK, make_tinted_images
from torch import nn

import heldout
from heldout.core import paths
from heldout.core.errors import UserError
from heldout.inference.device import DeviceConfig
from heldout.inference.predict import Predictor, compute_model_outputs


def test_saved_model_has_fixed_files_and_leaves_others_alone(model, models, tints):
    (models / "notes.txt").write_text("mine")
    model.save(models)
    assert {file.name for file in models.iterdir()} == {
        "notes.txt",
        *(f.name for f in paths.MODEL_FILES),
    }
    loaded = heldout.load_model(models).model
    assert loaded.serialize() == model.serialize()
    assert loaded.digest == model.digest
    assert set(loaded.used_rows["val"]) == set(tints.extras["contents"][tints.val_rows])
    assert len(loaded.used_names["train"]) == len(tints.train_rows)


def test_backbone_file_is_the_same_for_each_head_and_resolution(model, train, tints):
    changes = {"model.head": "gradient", "model.resolution": 48, "train.max_epochs": 1}
    files = train(tints, changes).serialize()
    assert files["backbone.safetensors"] == model.serialize()["backbone.safetensors"]
    assert len(files["backbone.safetensors"]) > 10 * len(files["model.safetensors"])


def test_another_models_backbone_is_refused(models):
    content = bytearray((models / "backbone.safetensors").read_bytes())
    content[-1] ^= 1
    (models / "backbone.safetensors").write_bytes(content)
    with pytest.raises(UserError, match="is not the backbone"):
        heldout.load_model(models)


def test_every_kind_of_input_gives_the_same_prediction(models, photos):
    predictor, files = heldout.load_model(str(models), device="cpu"), sorted(photos.iterdir())
    expected = predictor.predict(files)
    assert list(expected.columns) == ["path", "prediction", "confidence", "out_of_distribution"]
    assert list(expected["prediction"]) == 2 * list(predictor.model.schema.classes)
    arrays = np.stack([heldout.load_image(file) for file in files])
    tensors = torch.from_numpy(arrays).permute(0, 3, 1, 2) / 255
    pil_images, contents = [*map(Image.fromarray, arrays)], [f.read_bytes() for f in files]
    for images in photos, pd.Series(files), arrays, tensors, pil_images, contents:
        assert predictor.predict(images).iloc[:, 1:].equals(expected.iloc[:, 1:])
    for image in str(files[1]), arrays[1], tensors[1], pil_images[1], contents[1]:
        assert list(predictor.predict(image)["prediction"]) == ["=green"]
    assert predictor.predict([]).empty
    with pytest.raises(UserError, match="Image 1: "):
        predictor.predict([contents[0], b"text"])


def test_unrelated_images_are_flagged_and_few_similar_ones(model):
    predictor = Predictor(model, DeviceConfig())
    similar = make_tinted_images(300, seed=2)[0]
    assert predictor.predict(similar)["out_of_distribution"].mean() <= 0.1
    assert predictor.predict(255 - similar // 3)["out_of_distribution"].mean() >= 0.9


def test_temperature_calibrates_label_smoothing(train, digits):
    model = train(digits, {"train.label_smoothing": 0.5, "train.max_epochs": 8}, QUICK)
    images, labels = digits.images[digits.val_rows], digits.labels[digits.val_rows]

    def compute_overconfidence(model):
        outputs = compute_model_outputs(model, images, DeviceConfig())
        probabilities = digits.schema.task.compute_probabilities(outputs)
        return probabilities.max(axis=1).mean() - np.mean(outputs.argmax(axis=1) == labels)

    assert compute_overconfidence(replace(model, temperature=1)) < -0.3
    assert abs(compute_overconfidence(model)) < 0.06


def test_model_of_a_local_function_is_saved_with_its_code(train, bars, tmp_path):
    def build(shape, outputs):
        return nn.Sequential(nn.Flatten(), nn.LazyLinear(16), nn.ReLU(), nn.Linear(16, outputs))

    model = train(bars, {"model": {"name": "notebook:model"}}, QUICK, build)
    assert model.detector.references.shape[1] == 16
    model.save(tmp_path)
    expected = Predictor(model, DeviceConfig()).predict(bars.images[:4])
    assert heldout.load_model(tmp_path).predict(bars.images[:4]).equals(expected)
    with pytest.raises(UserError, match="regression"):
        heldout.load_model(tmp_path).predict(bars.images[:4], probabilities=True)
