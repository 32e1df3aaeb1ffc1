"""The loader that `mlflow.pyfunc.load_model` calls. Saved models store this module's name."""

import base64
import binascii
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import pandas as pd

from heldout.inference.predict import Predictor, load_model


class _MlflowPredictor:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._lock = Lock()  # a server calls from several threads, and torch's settings are global

    def predict(self, model_input: Any, params: object = None) -> pd.DataFrame:
        """Predict for a list or a one-column table of encoded images or paths."""
        if isinstance(model_input, pd.DataFrame):
            model_input = model_input.get("path", model_input.iloc[:, 0])
        images = [_decode_base64(image) for image in np.ravel(np.array(model_input, object))]
        with self._lock:
            return self._predictor.predict(images)


def _decode_base64(image: object) -> object:
    """MLflow's server decodes a table's base64, but not a list's. No image file is valid base64."""
    with suppress(binascii.Error):
        if isinstance(image, bytes):
            return base64.b64decode(image, validate=True)
    return image


def _load_pyfunc(weights: str, model_config: dict[str, Any] | None = None) -> _MlflowPredictor:
    device = (model_config or {}).get("device", "auto")
    return _MlflowPredictor(load_model(Path(weights).parent, device))
