"""Fit one architecture to true labels and to random labels."""

from heldout.config.params import Params
from heldout.core import paths
from heldout.core.console import print_status
from heldout.core.files import write_json
from heldout.data.dataset import DevData
from heldout.execution.executor import Executor
from heldout.studies.memorize import make_memorization_run, study
from heldout.studies.tools.catalog import StudyPlan
from heldout.tracking.tracker import Tracker
from heldout.training.run import Run
from heldout.training.runtime import RuntimeConfig


def main(params: Params, tracker: Tracker) -> None:
    data, runtime = DevData.load(paths.DEV), RuntimeConfig.from_params(params.train)
    base = make_memorization_run(Run.from_params(params), params.memorize, data)
    execute = Executor.from_params("memorize", params, base, data, runtime, tracker)
    finding = StudyPlan("memorize", study, params.memorize).run(base, data, execute)
    write_json(paths.MEMORIZE_METRICS, finding.numbers["metrics"])
    finding.save(paths.FINDINGS / "memorize.json")
    tracker.attach_finding(paths.FINDINGS / "memorize.json")
    print_status(finding.numbers["summary"])
