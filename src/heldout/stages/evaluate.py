"""Score the model on the test set, which no other stage reads."""

from collections.abc import Mapping
from typing import Any

from heldout.config.params import Params
from heldout.core import paths
from heldout.core.console import print_status
from heldout.core.errors import UserError
from heldout.core.files import hash_values, read_json, write_csv, write_json, write_versioned
from heldout.data.test_set import TestData
from heldout.evaluation.evaluate import evaluate
from heldout.evaluation.predictions import NamedPredictions
from heldout.inference.device import select_device
from heldout.inference.model import Model
from heldout.tracking.journal import Record
from heldout.tracking.tracker import Tracker, get_stage_run_id

_SHORTCUTS = {"metadata": "the files' size and format", "border": "the images' borders"}


def list_caveats(params: Params, shortcuts: Mapping[str, Any]) -> list[str]:
    """Return the clauses that the split and the shortcut probes add to the verdict."""
    caveats = [
        f"a shortcut exists, since {cue} alone predict the label, so the model may not rely on the "
        "object"
        for name, cue in _SHORTCUTS.items()
        if shortcuts.get(name, {}).get("detected")
    ]
    if count := len(params.split.test_sites):
        sites = "the one test site" if count == 1 else f"the {count} test sites"
        caveats.append(
            f"the interval is over the specimens of {sites}, and does not cover other sites"
        )
    return caveats


def main(params: Params, tracker: Tracker) -> None:
    if not paths.VAL_OUTPUTS.exists():
        raise UserError(f"{paths.VAL_OUTPUTS} is missing. Run dvc repro train.")
    device = select_device(params.train.device, params.train.precision, params.train.threads)
    model, test = Model.load(paths.MODELS, device), TestData.load(paths.TEST)
    caveats = list_caveats(params, read_json(paths.SHORTCUTS))
    result = evaluate(model, test, device, NamedPredictions.load(paths.VAL_OUTPUTS), caveats)
    headline, digest = result.headline, model.digest
    write_versioned(paths.SCORES, headline.model_dump() | {"model": digest})
    verdict = headline.model_dump(include={"generalizes", "summary", "caveats"})
    write_json(paths.VERDICT, verdict | {"model": digest})
    write_json(paths.TEST_METRICS, result.metrics)
    result.finding.save(paths.FINDINGS / "evaluate.json")
    result.predictions.write_csv(paths.TEST_PREDICTIONS)
    write_csv(paths.CONFUSION, ["target", "prediction", "count"], result.confusions)
    training = get_stage_run_id("train")
    record = Record(
        id=tracker.make_id(hash_values(training, test.digest, result.metrics)),
        name=f"test: {model.schema.task.format_error(headline.error)}, evaluation {headline.looks}",
        training=training,
        tags={"data.digest": test.digest, "generalizes": headline.generalizes},
        metrics={f"test.{name}": v for name, v in result.metrics.items() if v is not None},
    )
    tracker.log(record)
    tracker.attach_finding(paths.FINDINGS / "evaluate.json", headline.summary)
    print_status(f"Generalizes: {headline.generalizes}. {headline.summary}")
    print_status(f"Models scored on this test set: {headline.looks}.")
    if headline.rows_changed:
        print_status(
            "An earlier evaluation had other test rows, so its figures are not comparable."
        )
