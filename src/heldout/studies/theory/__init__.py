"""The classic experiments of learning theory, each measured against its formula.

They follow lecture 8 of INF 5860 (Tollef Jahren, University of Oslo, 2018). Their data is
synthetic and their fits are closed-form, so nothing is trained.
"""

from typing import TYPE_CHECKING

import numpy as np

from heldout.config.base import Settings, param
from heldout.core.findings import Finding, Table
from heldout.studies.theory import (
    best_of_many,
    bias_variance,
    learning_curves,
    noise,
    puzzle,
    shattering,
)

if TYPE_CHECKING:
    from heldout.data.dataset import DevData
    from heldout.studies.tools.variations import Execute
    from heldout.training.run import Run

_EXPERIMENTS = {
    "puzzle": puzzle.run_experiment,
    "best_of_many": best_of_many.run_experiment,
    "shattering": shattering.run_experiment,
    "noise": noise.run_experiment,
    "bias_variance": bias_variance.run_experiment,
    "learning_curves": learning_curves.run_experiment,
}


class Options(Settings):
    trials: int = param(2000, "simulated data sets behind each average", ge=100, le=20_000)


def study(base: "Run", options: Options, data: "DevData", execute: "Execute") -> Finding:
    outcomes = {
        name: run_experiment(np.random.default_rng([base.seed, *name.encode()]), options.trials)
        for name, run_experiment in _EXPERIMENTS.items()
    }
    checks = [check for outcome in outcomes.values() for check in outcome.checks]
    table = Table(
        title="Measurement against formula",
        columns=["quantity", "measured", "formula"],
        rows=[[check.quantity, check.measured, check.formula] for check in checks],
    )
    return Finding(
        title="Learning theory",
        verdict="\n".join(outcome.verdict for outcome in outcomes.values()),
        numbers={
            name: {c.key: {"measured": c.measured, "formula": c.formula} for c in outcome.checks}
            for name, outcome in outcomes.items()
        },
        figures=[figure for outcome in outcomes.values() for figure in outcome.figures],
        tables=[table],
    )
