"""Run the study that is named on the command line."""

from heldout.config.loading import load_policy
from heldout.config.params import Params
from heldout.core import paths
from heldout.core.console import print_status
from heldout.core.files import write_csv
from heldout.core.findings import Table
from heldout.data.dataset import DevData
from heldout.execution.executor import Executor
from heldout.studies.tools.catalog import StudyPlan
from heldout.tracking.tracker import Tracker
from heldout.training.run import Run
from heldout.training.runtime import RuntimeConfig


def main(params: Params, tracker: Tracker) -> None:
    name = tracker.stage.partition("@")[2]
    plan = StudyPlan.from_name(name, params.studies.get(name))
    data, base = DevData.load(paths.DEV), Run.from_params(params, load_policy())
    runtime = RuntimeConfig.from_params(params.train)
    finding = plan.run(base, data, Executor.from_params(name, params, base, data, runtime, tracker))
    finding.save(paths.STUDIES / f"{name}.json")
    table = [*finding.tables, Table(title="", columns=["verdict"], rows=[[finding.verdict]])][0]
    write_csv(paths.STUDIES / f"{name}.csv", table.columns, table.rows)
    tracker.attach({f"{name}.csv": paths.STUDIES / f"{name}.csv"})
    tracker.attach_finding(paths.STUDIES / f"{name}.json")
    print_status(finding.verdict)
