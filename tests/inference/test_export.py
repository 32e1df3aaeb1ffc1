import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from samples import QUICK, make_dev_data, make_tinted_images

import heldout
from heldout.core import paths
from heldout.core.errors import UserError
from heldout.core.files import write_json
from heldout.data.dataset import Head
from heldout.inference.onnx_export import TOLERANCE, convert_to_onnx, measure_difference
from heldout.project.export import export_model
from heldout.project.model_card import load_test_metrics

OUTPUT, CARD = Path("model.onnx"), Path("model.md")


def open_session():
    return pytest.importorskip("onnxruntime").InferenceSession(OUTPUT.read_bytes())


def test_export_equals_predict_and_has_a_card(model, models):
    metrics = {"n": 80, "error": 0.125, "error_low": 0.06, "error_high": 0.2, "baseline_error": 0.6}
    write_json(paths.TEST_METRICS, metrics)
    write_json(paths.VERDICT, {"model": "another"})
    assert load_test_metrics(Path(), model) is None
    write_json(paths.VERDICT, {"model": model.digest, "summary": "Yes."})
    export_model(OUTPUT, models)
    assert "12.50% on 80 images (95% interval 6.00% to 20.00%)" in CARD.read_text()
    assert r"| 2 | blue \| \<b\> | 60 |" in CARD.read_text()
    assert str(Path(heldout.__file__).parent).encode() not in OUTPUT.read_bytes()

    session = open_session()
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == [
        *model.schema.classes
    ]
    images = make_tinted_images(40, seed=3)[0]
    images[20:] = images[20:] // 2 + images[:20] // 2  # between two classes
    expected = (
        heldout.load_model(models).predict(images, probabilities=True).filter(like="probability")
    )
    for count in 1, 40:
        [actual] = session.run(["probabilities"], {"images": images[:count]})
        np.testing.assert_allclose(actual, expected[:count], atol=1e-3)


def test_regression_is_exported_in_its_units_with_further_heads(train, tints):
    lengths = 1000 + tints.images.mean(axis=(1, 2))[:, :2]
    data = make_dev_data(tints.images, lengths, classes=())
    heads = (*data.schema.heads, Head(name="tint", classes=("r", "g", "b"), main=False))
    data = data.retarget(heads, np.column_stack([lengths, tints.labels]))
    train(data, {"model.head": "linear"}).save(paths.MODELS)
    export_model(OUTPUT, paths.MODELS)
    assert "no test figure" in CARD.read_text()
    values, tint = open_session().run(
        ["values", "probabilities_tint"], {"images": tints.images[:7]}
    )
    expected = heldout.load_model(paths.MODELS).predict(tints.images[:7])
    np.testing.assert_allclose(values, expected[["prediction", "prediction_y1"]], atol=1e-3)
    assert ["rgb"[label] for label in tint.argmax(axis=1)] == list(expected["prediction_tint"])


def test_gray_model_takes_color_and_the_check_detects_a_difference(train, digits):
    model, images = train(digits, run=QUICK), make_tinted_images(4, side=28)[0]
    content = convert_to_onnx(model)
    assert measure_difference(content, model, images) < 1e-5
    assert measure_difference(content, replace(model, temperature=1), images) > TOLERANCE


@pytest.mark.parametrize("existing", [OUTPUT, CARD])
def test_export_never_overwrites_another_file(models, existing):
    existing.write_text("mine")
    with pytest.raises(UserError, match="--force"):
        export_model(OUTPUT, models)
    assert [file.read_text() for file in Path().glob("model.*")] == ["mine"]
