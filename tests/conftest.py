import os

import pytest
import torch
from array_splits import split_arrays
from projects import Project
from samples import digit_arrays, regression_arrays

from heldout.execution.executor import Executor
from heldout.execution.local_backend import LocalBackend
from heldout.training.run_cache import RunCache
from heldout.training.runtime import RuntimeConfig

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
for name in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "DVC_ROOT", "DVC_STAGE"):
    os.environ.pop(name, None)
torch.set_num_threads(1)  # the tests run two at a time


@pytest.fixture(scope="session")
def digits():
    """360 training and 120 validation digits."""
    return split_arrays(*digit_arrays())[0]


@pytest.fixture(scope="session")
def bars():
    """A regression with groups: the length of a bar, in millimetres."""
    images, lengths, groups = regression_arrays()
    return split_arrays(images, lengths, groups=groups, task="regression")[0]


@pytest.fixture
def runtime(tmp_path):
    return RuntimeConfig(cache=RunCache(tmp_path / "store"))


@pytest.fixture
def executor(runtime):
    return lambda data, workers=1: Executor("test", data, LocalBackend(runtime, ["cpu"], workers))


@pytest.fixture(scope="session")
def reproduced(tmp_path_factory):
    """A clone of this repository after `dvc repro` with quick params. Tests only read it."""
    project = Project.clone(tmp_path_factory.mktemp("reproduced") / "project")
    project.output = project.run("dvc", "repro").stdout
    project.commit()
    return project


@pytest.fixture
def project(reproduced, tmp_path):
    """A copy of `reproduced` to change."""
    return reproduced.copy(tmp_path / "project")
