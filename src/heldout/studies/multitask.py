"""Do my small tasks help each other?"""

import numpy as np

from heldout.config.base import Count, Settings, param
from heldout.core.findings import Cell, Finding, Plot, Table
from heldout.core.rng import make_rng
from heldout.data.dataset import DevData, Head
from heldout.studies.tools.diagnosis import compute_chance_error
from heldout.studies.tools.variations import Execute, NotApplicable, require_rows, with_steps
from heldout.studies.trials import Trial, make_seed_series, trials
from heldout.training.run import Run

_MIN_STEPS = 200
_MODELS = ("alone", "shared")


class Options(Settings):
    tasks: int = param(
        4, "to make up from the classes, if the data has a single target", ge=2, le=32
    )
    rows: int = param(150, "labelled for each synthetic task", ge=4)
    seeds: Count = param(3, "runs of each model")


def _make_synthetic_tasks(data: DevData, options: Options, seed: int) -> DevData:
    """Each task asks which half of the classes an image is in, on training rows of its own."""
    classes = len(data.schema.classes)
    if classes < 4:
        raise NotApplicable(
            "This study needs several targets (data.extra_columns), or four classes."
        )
    rng = make_rng(seed, "tasks")
    own_rows = np.array_split(rng.permutation(data.train_rows), options.tasks)
    targets = np.full((len(data), options.tasks), np.nan)
    for task, rows in enumerate(own_rows):
        labelled = np.concatenate([rows[: options.rows], data.val_rows])
        targets[labelled, task] = (rng.permutation(classes) % 2)[data.labels[labelled]]
    heads = (
        Head(name=f"task {task + 1}", classes=("a", "b"), main=task == 0)
        for task in range(options.tasks)
    )
    return data.retarget(tuple(heads), targets)


def _run_trial(base: Run, data: DevData, columns: list[int], seeds: int, execute: Execute) -> Trial:
    """Train on these targets. The first is the one that is measured, and stops training."""
    heads = tuple(
        data.schema.heads[column].but({"main": column == columns[0]}) for column in columns
    )
    task = data.retarget(heads, data.targets[:, columns])
    known = ~np.isnan(task.targets)
    rows, val = (
        np.flatnonzero(known.any(axis=1) & ~data.is_val),
        np.flatnonzero(known[:, 0] & data.is_val),
    )
    label = f"{heads[0].name}, {_MODELS[len(columns) > 1]}"
    run = with_steps(base, len(rows), _MIN_STEPS).but({"label": label}).on(rows, val)
    return trials({0: run}, seeds, task, execute)[0]


def study(base: Run, options: Options, data: DevData, execute: Execute) -> Finding:
    require_rows(data, 40)
    is_made_up = len(data.schema.heads) == 1
    data = _make_synthetic_tasks(data, options, base.seed) if is_made_up else data
    known, columns = ~np.isnan(data.targets), list(range(len(data.schema.heads)))
    outcomes, chance = {}, {}
    for column, head in enumerate(data.schema.heads):
        if known[data.is_val, column].any() and known[~data.is_val, column].any():
            everything = [column, *(other for other in columns if other != column)]
            outcomes[head.name] = [
                _run_trial(base, data, some, options.seeds, execute)
                for some in ([column], everything)
            ]
            alone = data.retarget((head.but({"main": True}),), data.targets[:, [column]])
            chance[head.name] = compute_chance_error(alone) or 1

    def effect(alone: Trial, shared: Trial) -> str:
        if shared.outperforms(alone, len(outcomes)):
            return "helps"
        return "hurts" if alone.outperforms(shared, len(outcomes)) else "within the noise"

    effects = {name: effect(*pair) for name, pair in outcomes.items()}
    sentences = [
        f"Sharing {effects[name]} {name}: {alone.format_error()} alone, {shared.format_error()} "
        "shared."
        for name, (alone, shared) in outcomes.items()
        if effects[name] != "within the noise"
    ]
    if unclear := len(outcomes) - len(sentences):
        sentences.append(
            f"For {unclear} of {len(outcomes)} tasks, sharing a base makes no clear difference."
        )
    if is_made_up:
        sentences.append(
            "The tasks are made up: each splits the classes in two, on rows of its own."
        )
    # Tasks have different units, so the figure shows each against its own constant guess.
    series = [
        make_seed_series(
            model,
            list(outcomes),
            [[e / chance[name] for e in pair[at].val_errors] for name, pair in outcomes.items()],
            "bars",
        )
        for at, model in enumerate(_MODELS)
    ]
    y_label = "validation error, relative to a constant guess"
    rows: list[list[Cell]] = [
        [name, *(trial.val for trial in pair), effects[name]] for name, pair in outcomes.items()
    ]
    return Finding(
        title="Multitask learning",
        verdict=" ".join(sentences),
        numbers={"effects": effects},
        figures=[
            Plot(
                name="tasks",
                title="A model each, or one shared base",
                x_label="task",
                y_label=y_label,
                percent=True,
                series=series,
            )
        ],
        tables=[
            Table(
                title="Validation error or RMSE", columns=["task", *_MODELS, "sharing"], rows=rows
            )
        ],
    )
