"""`heldout compare`: paired comparisons of experiments, from stored validation predictions."""

import io
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from dvc.exceptions import DvcException
from dvc.repo import Repo

from heldout.core import paths
from heldout.core.console import format_count
from heldout.core.errors import UserError
from heldout.core.git import run_git
from heldout.evaluation.predictions import NamedPredictions
from heldout.metrics.estimates import ALPHA
from heldout.metrics.paired import compare_errors
from heldout.metrics.tasks import Task

_WORKSPACE = "workspace"
_MAX_LISTED_IMAGES = 10


def compare_revisions(revisions: Sequence[str]) -> str:
    """Compare each revision with the first, and return the result as text.

    A single revision is compared with the last commit, or with the workspace if that commit has
    no results. With none, all experiments of the last commit and the workspace are.
    """
    if not paths.PIPELINE.exists():
        raise UserError(f"{paths.PIPELINE} is missing. Run this in a project; see heldout init.")
    with Repo(".") as repository:
        loaded = {name: _load_revision(repository, name) for name in revisions}
        if missing := [name for name, predictions in loaded.items() if predictions is None]:
            raise UserError(
                f"{missing[0]} has no validation predictions. Name a commit or an experiment "
                "(see dvc exp list) in which train has run, and fetch its outputs with dvc fetch."
            )
        if len(loaded) < 2:
            loaded = _add_defaults(repository, loaded)
    models = {name: predictions for name, predictions in loaded.items() if predictions}
    if len(models) < 2:
        raise UserError(
            "There are not two trained models to compare. Run dvc exp run train -S KEY=VALUE."
        )
    (base_name, base), *others = models.items()
    alpha = ALPHA / len(others)
    lines = [f"Compared with {base_name}, on validation rows that both models share."]
    if len(others) > 1:
        lines.append(f"The 95% intervals are corrected for {len(others)} comparisons.")
    for name, other in others:
        lines += ["", *_describe_pair(name, other, base, alpha)]
    lines += ["", "The intervals cover the sampling of rows, not the seed of each training."]
    return "\n".join(lines)


def _add_defaults(
    repository: Repo, loaded: dict[str, NamedPredictions | None]
) -> dict[str, NamedPredictions | None]:
    names = [*loaded]
    if not loaded:
        head = run_git("rev-parse", "HEAD").decode().strip()
        prefix = f"refs/exps/{head[:2]}/{head[2:]}/"
        refs = run_git("for-each-ref", "--sort=committerdate", "--format=%(refname)", prefix)
        names = [ref.removeprefix(prefix) for ref in refs.decode().split()]
    models = {
        name: loaded.get(name) or _load_revision(repository, name) for name in ("HEAD", *names)
    }
    workspace, outputs = (
        _load_revision(repository, _WORKSPACE),
        [p.outputs for p in models.values() if p],
    )
    is_new = workspace and not any(np.array_equal(workspace.outputs, other) for other in outputs)
    return (
        models | {_WORKSPACE: workspace} if is_new and (not loaded or len(outputs) < 2) else models
    )


def _load_revision(repository: Repo, name: str) -> NamedPredictions | None:
    try:
        if name == _WORKSPACE:
            return NamedPredictions.load(paths.VAL_OUTPUTS)
        with repository.switch(name):
            return NamedPredictions.load(
                io.BytesIO(repository.dvcfs.cat_file(f"/{paths.VAL_OUTPUTS.as_posix()}"))
            )
    except (OSError, DvcException):
        return None


def _describe_pair(
    name: str, other: NamedPredictions, base: NamedPredictions, alpha: float
) -> list[str]:
    ids, *indices = np.intersect1d(other.ids, base.ids, return_indices=True)
    pair = [
        replace(p, outputs=p.outputs[rows], targets=p.targets[rows], groups=p.groups[rows])
        for p, rows in zip((other, base), indices, strict=True)
    ]
    targets = [p.task.format_targets(p.targets) for p in pair]
    if not len(ids) or targets[0] != targets[1]:
        return [f"{name}: not comparable, since it has other validation rows or other targets."]
    task, errors = base.task, [p.compute_example_errors() for p in pair]
    # The coarser grouping gives the wider, and so the safe, interval.
    groups = min((p.groups for p in pair), key=lambda groups: len(np.unique(groups)))
    difference = compare_errors(errors[0], errors[1], groups, task, alpha)
    if difference.low is None or difference.high is None:
        outcome = f"inconclusive: {difference.reason}"
    else:
        outcome = (
            "better"
            if difference.high < 0
            else "worse"
            if difference.low > 0
            else "no clear difference"
        )
    own, reference = (task.format_error(task.to_error(np.nanmean(e))) for e in errors)
    lines = [
        f"{name}: {outcome}. Its {task.error_name} is {own} against {reference} on "
        f"{format_count(len(ids), 'row')}, a difference of {task.format_error(difference.value)} "
        f"({difference.format_interval(task.format_error)})."
    ]
    changes = np.nan_to_num(errors[0] - errors[1])
    predicted = [p.task.format_targets(p.task.predict(p.outputs)) for p in pair]
    for sign, title in zip((-1, 1), _get_change_titles(task), strict=True):
        rows = np.argsort(-sign * changes, kind="stable")[: np.count_nonzero(sign * changes > 0)]
        lines.append(f"  {title}: {format_count(len(rows), 'image')}")
        lines += [
            f"    {ids[row]}: {predicted[1][row]} -> {predicted[0][row]} (target {targets[0][row]})"
            for row in rows[:_MAX_LISTED_IMAGES]
        ]
        if len(rows) > _MAX_LISTED_IMAGES:
            lines.append(f"    and {len(rows) - _MAX_LISTED_IMAGES:,} more")
    return lines


def _get_change_titles(task: Task) -> tuple[str, str]:
    return ("Now right", "Now wrong") if task.is_categorical else ("Closer", "Further")
