"""Converting runs and their results to journal records."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from heldout.config.params import Params
from heldout.data.dataset import DevData
from heldout.tracking.journal import Record
from heldout.training.result import EpochMetrics, Result
from heldout.training.run import Run


def make_record(record_id: str, name: str, run: Run, data: DevData, parent: str | None) -> Record:
    """Return a record of the run's params, omitting internal ones that have their defaults."""
    defaults = Run().summary()
    params = {
        key: Path(value).name if key == "model.weights" else value
        for key, value in run.summary().items()
        if key.partition(".")[0] in Params.model_fields
        or (value != defaults.get(key) and (key != "noise.seed" or run.noise.labels))
    }
    return Record(record_id, name, parent=parent, params=params, tags={"data.digest": data.digest})


def with_history(record: Record, history: list[EpochMetrics]) -> Record:
    return replace(record, history=[measurement.metrics() for measurement in history])


def with_result(record: Record, result: Result) -> Record:
    # MLflow shows a metric's last point, which is not the epoch that was kept.
    best = {f"best.{name}": value for name, value in result.best.metrics().items()}
    metrics = best | {"best.epoch": result.best.epoch, "parameters": result.parameters}
    return replace(with_history(record, result.history), metrics=metrics, status="FINISHED")


def name_runs(runs: Sequence[Run]) -> list[str]:
    """Name each run by its label and seed, or else by the params that differ between the runs."""
    summaries = [run.summary() for run in runs]
    varying = [
        name
        for name in dict.fromkeys(name for summary in summaries for name in summary)
        if len({summary.get(name) for summary in summaries}) > 1
    ]
    names = []
    for run, summary in zip(runs, summaries, strict=True):
        shown = [name for name in varying if name in summary and (name == "seed" or not run.label)]
        parts = [run.label, *(f"{name}={summary[name]}" for name in shown)]
        names.append(", ".join(filter(None, parts)) or run.model.name)
    return names
