"""`heldout verify`: the drift gate."""

import math
import time

from heldout.config.loading import load_params
from heldout.core import paths
from heldout.core.console import print_status
from heldout.core.files import FORMAT, hash_values, read_versioned, write_json, write_text
from heldout.core.git import run_git
from heldout.project import drift
from heldout.project.rerun import Outcome, copy_last_commit, rerun_stages
from heldout.tracking import journal
from heldout.tracking.background import sync_in_background

_CALIBRATION_SEEDS = 5
_RERUN_SEEDS = 3


def _hash_params(outcome: Outcome) -> str:
    """Names the params that a tolerance was measured for, whatever their seed and machine."""
    free = ("seed", "train.threads", "train.device", "train.precision")
    return hash_values({name: value for name, value in outcome.params.items() if name not in free})


def _note_uncommitted() -> None:
    if run_git("status", "--porcelain", "--untracked-files=no"):
        print_status("Changes that are not committed are left out.")


def calibrate() -> None:
    _note_uncommitted()
    with copy_last_commit() as copy:
        first = load_params(copy / paths.PARAMS).seed
        outcomes = [rerun_stages(copy, first + offset) for offset in range(_CALIBRATION_SEEDS)]
    measured = {
        "format": FORMAT,
        "setting": _hash_params(outcomes[0]),
        "numerics": outcomes[0].numerics,
        "values": {name: [outcome.metrics[name] for outcome in outcomes] for name in drift.GATED},
        "tolerances": drift.compute_tolerances(outcomes),
    }
    write_json(paths.TOLERANCE, measured)
    print_status(f"Wrote {paths.TOLERANCE} from {_CALIBRATION_SEEDS} seeds. Commit it.")


def verify() -> bool:
    """Whether the last commit still gives its committed results."""
    _note_uncommitted()
    with copy_last_commit() as copy:
        committed = Outcome.read(copy)
        measured = (
            read_versioned(copy / paths.TOLERANCE) if (copy / paths.TOLERANCE).exists() else {}
        )
        is_calibrated = measured.get("setting") == _hash_params(committed)
        seed = load_params(copy / paths.PARAMS).seed
        rerun = rerun_stages(copy)
        checks = drift.compare_outcomes(
            committed, rerun, measured["tolerances"] if is_calibrated else None
        )
        if committed.numerics != rerun.numerics:
            # A single rerun shows only a large drift.
            reruns = [rerun, *(rerun_stages(copy, seed + n) for n in range(1, _RERUN_SEEDS))]
            checks += [
                drift.compare_seeds(
                    name, measured["values"][name], [r.metrics[name] for r in reruns]
                )
                for name in drift.GATED
            ]

    drifted = [check.metric for check in checks if check.drifted]
    drifted += ["the weights"] * drift.weights_differ(committed, rerun)
    causes = drift.list_causes(committed, rerun)
    summary = _format_summary(checks, drifted, causes, committed.numerics == rerun.numerics)
    write_text(file := paths.get_state_directory() / "verify.md", summary)
    print_status(summary)

    outcome = "drifted" if drifted else "same"
    record = journal.Record(
        id=hash_values("verify", time.time_ns()),
        name=f"verify: {outcome}",
        status="FINISHED",
        tags={"heldout.verify": outcome, "heldout.changed": "; ".join(causes), **rerun.numerics},
        metrics={
            f"best.{name}": rerun.metrics[name] for name in drift.GATED if name in rerun.metrics
        },
    )
    with sync_in_background():
        journal.write_record(record)
        journal.attach_files(record.id, {file.name: file})
    return not drifted


def _format_summary(
    checks: list[drift.Check], drifted: list[str], causes: list[str], exact: bool
) -> str:
    def cell(value: object) -> str:
        return f"{value:.6g}" if isinstance(value, float) else str(value)

    rows = [
        f"| {check.metric} | {cell(check.committed)} | {cell(check.rerun)} | "
        f"{'not gated' if math.isinf(check.tolerance) else cell(check.tolerance)} | "
        f"{'**drifted**' if check.drifted else 'ok'} |"
        for check in checks
    ]
    lines = [
        f"# Drifted: {', '.join(drifted)}" if drifted else "# Same as committed",
        "",
        "The numerics are the same, so the bytes must be."
        if exact
        else "The numerics differ, so validation figures may vary as they do over seeds.",
        "",
        "What changed:" if causes else "No input changed.",
        *(f"- {cause}" for cause in causes),
        "",
        "| Metric | Committed | Rerun | Tolerance | |",
        "|---|---|---|---|---|",
        *rows,
    ]
    return "\n".join(lines) + "\n"
