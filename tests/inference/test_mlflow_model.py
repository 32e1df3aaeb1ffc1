import base64
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest
import requests

import heldout
from heldout.core.errors import UserError


def test_mlflow_model_takes_paths_bytes_and_a_device(models, photos):
    import mlflow.pyfunc

    files, loaded = sorted(photos.iterdir()), mlflow.pyfunc.load_model(str(models))
    expected = heldout.load_model(models).predict(files)
    assert loaded.metadata.get_output_schema().input_names() == list(expected.columns)
    names, contents = list(map(str, files)), [file.read_bytes() for file in files]
    for model_input in names, pd.DataFrame({"path": names}):
        assert loaded.predict(model_input).equals(expected)
    for model_input in contents, pd.DataFrame({"image": contents}):
        assert loaded.predict(model_input).iloc[:, 1:].equals(expected.iloc[:, 1:])
    assert "timm==" in Path(mlflow.pyfunc.get_model_dependencies(str(models))).read_text()
    with pytest.raises(UserError, match="cuda:99"):
        mlflow.pyfunc.load_model(str(models), model_config={"device": "cuda:99"})


def test_mlflow_serves_the_model_on_loopback(models, photos):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = f"-m mlflow models serve -m models --env-manager local -h 127.0.0.1 -p {port}"
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    server = subprocess.Popen(
        [sys.executable, *command.split()], env={**os.environ, "PATH": search_path}
    )
    session, url = requests.Session(), f"http://127.0.0.1:{port}"
    session.trust_env = False
    try:
        deadline = time.monotonic() + 300
        while True:
            assert server.poll() is None
            assert time.monotonic() < deadline
            with suppress(requests.ConnectionError):
                if session.get(f"{url}/ping", timeout=300).ok:
                    break
            time.sleep(0.2)
        images = [base64.b64encode(file.read_bytes()).decode() for file in sorted(photos.iterdir())]
        expected = list(heldout.load_model(models).predict(photos)["prediction"])
        for body in (
            {"inputs": images},
            {"dataframe_split": {"columns": ["image"], "data": [[image] for image in images]}},
            {"dataframe_records": [{"image": image} for image in images]},
        ):
            response = session.post(f"{url}/invocations", json=body, timeout=300)
            assert response.ok, response.text
            assert [row["prediction"] for row in response.json()["predictions"]] == expected
    finally:
        for process in psutil.Process(server.pid).children(recursive=True):
            process.kill()
        server.kill()
        server.wait()
