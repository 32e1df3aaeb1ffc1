"""Should I start from a pretrained network, and how much of it should train?"""

import numpy as np

from heldout.config.base import Count, Fraction, Positive, Settings, param
from heldout.config.model import ModelParams
from heldout.core.findings import Cell, Finding
from heldout.data.dataset import DevData, Head, Rows
from heldout.data.split.folds import select_nested_rows
from heldout.studies.tools.variations import (
    Execute,
    NotApplicable,
    format_changes,
    get_resizable_run,
    require_rows,
    with_seeds,
    with_steps,
)
from heldout.studies.trials import (
    best_against,
    error_plot,
    error_table,
    make_seed_series,
    run_trial_plan,
    trials,
)
from heldout.training.run import Run, Start

_MODES = {"last layer": "last", "last few layers": "last_few", "all layers": "all"}
_SCRATCH = "from scratch"
_MIN_STEPS = 100


class Options(Settings):
    source: str | None = param(
        None, "timm:NAME; null is your model if pretrained, else it trained on half of the classes"
    )
    shares: tuple[Fraction, ...] = param((0.02, 0.1, 1), "of the training rows", min_length=1)
    lr: Positive = param(1e-4, "for a published network's own layers")
    seeds: Count = param(3, "runs of each mode and size")


def _plan_pretrained_modes(base: Run, options: Options) -> dict[str, Run]:
    model = ModelParams(name=options.source, pretrained=True) if options.source else base.model
    run = base.but({"model": model, "train.optimizer": "adamw"})
    untrained = {
        "model.pretrained": False,
        "model.weights": None,
        "model.tune": "all",
        "model.head": "gradient",
        "model.resolution": "auto",
    }
    modes = {_SCRATCH: run.but(untrained | {"train.lr": 10 * options.lr})}
    for name, tune in _MODES.items():
        modes[name] = run.but(
            {"model.tune": tune, "train.lr": options.lr, "train.backbone_lr": options.lr}
        )
    # Without augmentation, the last layer's features are computed once.
    modes["last layer"] = modes["last layer"].but({"train.lr": 0.002, "augment": {}})
    return modes


def _select_classes(data: DevData, labels: range) -> tuple[DevData, Rows, Rows]:
    """The task of telling just these classes apart, with its training and validation rows."""
    inside = np.isin(data.labels, labels)
    head = Head(name="class", classes=tuple(data.schema.classes[label] for label in labels))
    task = data.retarget((head,), np.where(inside, data.labels // labels.step, np.nan)[:, None])
    return task, np.flatnonzero(inside & ~data.is_val), np.flatnonzero(inside & data.is_val)


def study(base: Run, options: Options, data: DevData, execute: Execute) -> Finding:
    require_rows(data, 40)
    task, rows, val, classes = data, data.train_rows, data.val_rows, len(data.schema.classes)
    if is_published := bool(options.source or base.model.pretrained or base.model.weights):
        modes, origin = _plan_pretrained_modes(base, options), options.source or base.model.name
    elif classes < 4:
        raise NotApplicable(
            "There are too few classes to pretrain on some. Set source to a timm network."
        )
    else:
        resizable = get_resizable_run(base)
        earlier, *earlier_rows = _select_classes(data, range(0, classes, 2))
        source = execute([resizable.but({"label": "source"}).on(*earlier_rows)], earlier)[0]
        started = resizable.but({"start": Start(key=source.key)})
        modes = {_SCRATCH: resizable} | {
            name: started.but({"model.tune": tune}) for name, tune in _MODES.items()
        }
        task, rows, val = _select_classes(data, range(1, classes, 2))
        origin = "a network trained on the other half of the classes"

    least = 2 * task.schema.main_outputs + 2
    sizes = sorted(
        {min(len(rows), max(least, round(fraction * len(rows)))) for fraction in options.shares}
    )
    plan = {
        (name, size): [
            run.on(select_nested_rows(task, size, run.seed, rows), val)
            for run in with_seeds(
                with_steps(mode, size, _MIN_STEPS).but({"label": f"{name}, {size} rows"}),
                options.seeds,
            )
        ]
        for name, mode in modes.items()
        for size in sizes
    }
    outcomes = run_trial_plan(plan, task, execute)

    sentences = []
    for size in sizes:
        scratch = outcomes[_SCRATCH, size]
        winner = best_against(scratch, {name: outcomes[name, size] for name in _MODES}, len(sizes))
        baseline = scratch.format_error()
        outcome = f"no mode clearly beats no pretraining ({baseline})"
        if winner:
            best = outcomes[winner.action, size].format_error()
            outcome = f"training {winner.action} ({best}) beats no pretraining ({baseline})"
        sentences.append(f"with {size:,} rows, {outcome}")
    advice = None
    if is_published and sizes[-1] == len(rows):
        candidates = {
            format_changes(modes[name], base): outcomes[name, sizes[-1]] for name in modes
        }
        advice = best_against(trials({0: base}, options.seeds, data, execute)[0], candidates)

    series = [
        make_seed_series(name, sizes, [outcomes[name, size].val_errors for size in sizes])
        for name in modes
    ]
    table: list[list[Cell]] = [[*at, trial.train, trial.val] for at, trial in outcomes.items()]
    return Finding(
        title="Transfer learning",
        verdict=f"Starting from {origin}: {'; '.join(sentences)}.",
        advice=advice,
        figures=[
            error_plot(
                data, "modes", "Validation error by mode", "training rows", series, log_x=True
            )
        ],
        tables=[
            error_table(
                data,
                "By mode and size",
                ["mode", "rows", "training error", "validation error"],
                table,
            )
        ],
    )
