"""The pipeline for notebooks: the same split, training, studies and test stage, without DVC."""

import os
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from heldout.config.data import TaskName
from heldout.config.params import Params
from heldout.core import paths
from heldout.core.console import print_status
from heldout.core.errors import UserError
from heldout.core.files import check_replaceable, record_output
from heldout.core.findings import Finding, Headline
from heldout.data.raw import Raw
from heldout.data.sources.arrays import read_examples
from heldout.data.sources.loading import read_source
from heldout.evaluation.evaluate import evaluate
from heldout.evaluation.predictions import NamedPredictions
from heldout.execution.executor import Executor
from heldout.inference.model import Model
from heldout.inference.predict import Predictor
from heldout.models.custom import Builder
from heldout.project.init import choose_params
from heldout.project.layout_detection import detect_layout
from heldout.stages.evaluate import list_caveats
from heldout.stages.split import check_data, split_data
from heldout.stages.train import predict_validation, train_model
from heldout.studies import memorize
from heldout.studies.tools.catalog import StudyPlan
from heldout.studies.tools.diagnosis import diagnose
from heldout.training.run import Run
from heldout.training.run_cache import RunCache
from heldout.training.runtime import RuntimeConfig

if TYPE_CHECKING:
    import pandas as pd


class Experiment:
    """Data that has been split, and a model to train on it.

    Args:
        images: A directory or a table, as `heldout init` takes them; an array of images; a
            sequence of paths, PIL images or arrays of any sizes; or a torch `Dataset` of
            (image, target) pairs.
        targets: A class or a number for each image of an array or sequence.
        groups: A group name for each image. A group stays in one split.
        sites: A site name for each image, for `split.test_sites`.
        task: `classification` or `regression`. By default, float targets mean regression.
        model: A value of `model.name`, or a function `(shape, outputs) -> torch.nn.Module`.
        preset: A preset's name. A directory or table without `model` gets the one of `init`.
        params: Other values by their dotted keys, such as `{"train.lr": 0.01}`.

    Attributes:
        data: The training and validation rows.
        data_check: What the split found: duplicates, groups and shortcuts.
        model: The model of the last `fit`.
    """

    def __init__(
        self,
        images: Any,
        targets: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        sites: ArrayLike | None = None,
        task: TaskName | None = None,
        model: str | Builder | None = None,
        preset: str | None = None,
        params: Mapping[str, object] | None = None,
    ) -> None:
        self._builder = model if callable(model) else None
        name = "notebook:model" if callable(model) else model
        changes = {**({"model.name": name} if name else {}), **(params or {})}
        if isinstance(images, str | os.PathLike):
            if any(values is not None for values in (targets, groups, sites)):
                raise UserError(
                    "targets, groups and sites come from the directory or table. Omit them."
                )
            raw, self._params = _read_path(Path(images), task, preset, changes)
        else:
            base = choose_params(None, preset)[0] if preset else Params()
            # Any source but the built-in digits may be mirrored.
            data = {"source": "folder", "image_size": base.data.image_size}
            if not (preset and base.model.is_pretrained):
                del data["image_size"]
            self._params = base.but({"data": data}).but(changes)
            given = self._params.data.but({"source": Params().data.source})
            raw = read_examples(images, targets, groups, given, task, sites)
        result = split_data(raw, self._params)
        self.data, self.__test = result.dev, result.test
        self.data_check, shortcuts = check_data(result, self._params)
        self._caveats = list_caveats(self._params, shortcuts)
        self.model: Model | None = None
        self._fitted: tuple[Predictor, NamedPredictions] | None = None
        # A function's code is not part of a run's key, so its runs must not outlive this object.
        self._directory = tempfile.TemporaryDirectory(prefix="heldout-")

    def fit(self, changes: Mapping[str, object] | None = None) -> Finding:
        """Train a model, and return its training and validation errors, curves and mistakes.

        Args:
            changes: Other values of params, by their dotted keys, for this fit alone.
        """
        if fixed := [name for name in changes or {} if name.startswith(("data", "split"))]:
            raise UserError(f"{fixed[0]}: the data is split already. Make a new Experiment.")
        params = self._params.but(changes or {})
        run, runtime = Run.from_params(params, params.augment), self._make_runtime(params)
        self.model, result = train_model(run, self.data, runtime)
        self._fitted = (
            Predictor(self.model, runtime),
            predict_validation(self.model, result, self.data),
        )
        return diagnose(result, self.data)

    def study(self, name: str, **options: object) -> Finding:
        """Run `memorize` or the study `name` with `options`, on training and validation rows."""
        params = self._params
        if name == "memorize":
            plan = StudyPlan(name, memorize.study, params.memorize.but(options))
        else:
            plan = StudyPlan.from_name(name, options)
        base = Run.from_params(params, params.augment)
        execute = Executor.from_params(name, params, base, self.data, self._make_runtime(params))
        return plan.run(base, self.data, execute)

    def evaluate(self) -> Headline:
        """Score the last fit on the test set. Each new model is counted as an evaluation."""
        predictor, val = self._get_fitted()
        return evaluate(predictor.model, self.__test, predictor.config, val, self._caveats).headline

    def predict(self, images: Any, probabilities: bool = False) -> "pd.DataFrame":
        """Return the last fit's predictions for paths, PIL images or arrays."""
        return self._get_fitted()[0].predict(images, probabilities)

    def save(self, directory: str | os.PathLike[str]) -> None:
        """Write the last fit for `heldout.load_model`. Only an earlier `save` is overwritten."""
        model = self._get_fitted()[0].model
        files = [Path(directory, file.name) for file in paths.MODEL_FILES]
        for file in files:
            check_replaceable(file)
        model.save(Path(directory))
        for file in files:
            record_output(file)

    def _get_fitted(self) -> tuple[Predictor, NamedPredictions]:
        if self._fitted is None:
            raise UserError("There is no model yet. Call fit() first.")
        return self._fitted

    def _make_runtime(self, params: Params) -> RuntimeConfig:
        runtime = RuntimeConfig.from_params(params.train)
        if self._builder is None:  # the leak search has cached a backbone's features there
            return runtime
        return replace(runtime, cache=RunCache(Path(self._directory.name)), builder=self._builder)


def _read_path(
    path: Path, task: TaskName | None, preset: str | None, changes: dict[str, Any]
) -> tuple[Raw, Params]:
    options = {
        key.removeprefix("data."): value
        for key, value in changes.items()
        if key.startswith("data.")
    }
    layout = detect_layout(path, **({"task": task} | options))
    print_status(layout.summary)
    params = choose_params(layout, preset)[0]
    if "model.name" in changes and not preset:  # a preset's recipe is for its own model
        params = Params(data=params.data)
    params = params.but(changes)
    return read_source(params.data)[0], params
