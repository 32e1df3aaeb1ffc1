"""Train with early stopping, and save the weights of the best epoch."""

import math
from pathlib import Path

from heldout.config.loading import load_policy
from heldout.config.params import Params
from heldout.core import paths
from heldout.core.console import print_status, show_progress
from heldout.core.files import read_json, write_csv, write_json
from heldout.data.dataset import DevData
from heldout.evaluation.predictions import NamedPredictions
from heldout.execution import run_records
from heldout.inference.model import Model
from heldout.studies.tools.diagnosis import diagnose
from heldout.tracking.tracker import Tracker
from heldout.training.fit import fit
from heldout.training.result import EpochMetrics, Result
from heldout.training.run import Run
from heldout.training.runtime import RuntimeConfig
from heldout.training.saved_model import build_model


def train_model(
    run: Run, data: DevData, runtime: RuntimeConfig, tracker: Tracker | None = None
) -> tuple[Model, Result]:
    """Train `run`, showing its progress and logging each epoch to `tracker`."""
    name = run.model.name.rpartition(":")[2]
    record_id = tracker.make_id(runtime.key(run, data)) if tracker else ""
    record = run_records.make_record(record_id, name, run, data, None)
    log = tracker.log if tracker else lambda _: None
    with show_progress("train", run.train.max_epochs) as update:

        def on_epoch(history: list[EpochMetrics]) -> None:
            last = history[-1]
            train, val = map(data.schema.task.format_error, (last.train.error, last.val.error))
            # Early stopping may end the run once its patience has passed.
            best = min(history, key=lambda at: getattr(at.val, run.train.monitor))
            least = (run.train.patience or math.inf) - (last.epoch - best.epoch)
            status = f"epoch {last.epoch}, training {train}, validation {val}"
            update(last.epoch, status, run.train.max_epochs - last.epoch <= 2 * least)
            log(run_records.with_history(record, history))

        log(record)
        result = fit(run, data, runtime, on_epoch)
    log(run_records.with_result(record, result))
    return build_model(run, result, data, runtime), result


def predict_validation(model: Model, result: Result, data: DevData) -> NamedPredictions:
    """Return the calibrated validation predictions that training computed."""
    return NamedPredictions.from_rows(model.calibrate(result.val_outputs), data, data.val_rows)


def _remove_other_test_score(model: Model) -> None:
    """Keep `dvc exp show` from listing another model's test score beside this training."""
    if not paths.VERDICT.exists() or read_json(paths.VERDICT)["model"] != model.digest:
        paths.TEST_METRICS.unlink(missing_ok=True)
        paths.VERDICT.unlink(missing_ok=True)


def main(params: Params, tracker: Tracker) -> None:
    data, runtime = DevData.load(paths.DEV), RuntimeConfig.from_params(params.train)
    model, result = train_model(Run.from_params(params, load_policy()), data, runtime, tracker)
    model.save(paths.MODELS)
    _remove_other_test_score(model)
    predictions = predict_validation(model, result, data)
    predictions.save(paths.VAL_OUTPUTS)
    predictions.write_csv(paths.VAL_PREDICTIONS)
    best = result.best
    metrics = {"train": vars(best.train), "val": vars(best.val), "gap": best.gap}
    write_json(
        paths.TRAIN_METRICS,
        metrics | {"best_epoch": best.epoch, "epochs": result.history[-1].epoch},
    )
    curves = [{"epoch": at.epoch, **at.metrics()} for at in result.history]
    columns = [name.replace(".", "_") for name in curves[0]]
    write_csv(paths.CURVES, columns, (row.values() for row in curves))
    write_json(paths.NUMERICS, runtime.numerics())
    finding = diagnose(result, data)
    finding.save(paths.FINDINGS / "train.json")
    # The model's requirements.txt installs heldout from the wheel beside it.
    wheels = Path("vendor").glob("heldout-*.whl")
    tracker.attach({f"model/{file.name}": file for file in (*paths.MODEL_FILES, *wheels)})
    tracker.attach({paths.CURVES.name: paths.CURVES})
    tracker.attach_finding(paths.FINDINGS / "train.json")
    print_status(finding.numbers["summary"])
