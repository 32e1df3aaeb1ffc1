"""Table 1 of Zhang et al. 2017: is it the explicit regularizers that make a model generalize?"""

from heldout.config.base import Count, Positive, Settings, param
from heldout.core.findings import Cell, Finding, Series
from heldout.data.dataset import DevData
from heldout.studies.tools import paper
from heldout.studies.tools.variations import Execute, remove_regularizers, require_rows
from heldout.studies.trials import error_plot, error_table, make_seed_series, trials
from heldout.training.run import Run

_CROP_SHIFT = 2 / 32
"""With the central 28 of 32 pixels, shifts of up to 2 are the paper's random crop."""


class Options(Settings):
    models: tuple[paper.PaperModel, ...] = param((), "the paper's models, in place of your own")
    max_epochs: Count = param(40, "of each run; none stops early")
    weight_decay: Positive | None = param(None, "when it is on; null is 1e-4 for sgd, else 0.1")
    seeds: Count = param(3, "runs of each row")


def _name_condition(condition: paper.Condition) -> str:
    words = ("random labels", "crop", "decay")
    return " and ".join(word for word, on in zip(words, condition, strict=True) if on) or "neither"


def _make_run(model: Run, condition: paper.Condition, options: Options, label: str) -> Run:
    random, crop, decay = condition
    amount = options.weight_decay or (1e-4 if model.train.optimizer == "sgd" else 0.1)
    changes = {
        "train.max_epochs": options.max_epochs,
        "train.weight_decay": amount * decay,
        "augment.shift": _CROP_SHIFT * crop,
        "noise.labels": float(random),
        "label": label,
    }
    return remove_regularizers(model).but(changes)


def study(base: Run, options: Options, data: DevData, execute: Execute) -> Finding:
    require_rows(data, 20)
    models = paper.build_paper_runs(base, options.models, data)
    plan = {
        (model, condition): _make_run(
            run, condition, options, f"{model}, {_name_condition(condition)}"
        )
        for model, run in models.items()
        for condition in paper.TABLE_1.get(model, paper.CONDITIONS)
    }
    outcomes = trials(plan, options.seeds, data, execute)

    published = bool(options.models) and paper.is_cifar10(data)
    columns = ["model", "condition", "training error", "validation error"]
    rows: list[list[Cell]] = []
    for (model, condition), trial in outcomes.items():
        theirs = [1 - paper.TABLE_1[model][condition] / 100] if published else []
        rows.append([model, _name_condition(condition), trial.train, trial.val, *theirs])
    series: list[Series] = []
    sentences = []
    for model in models:
        own = {
            _name_condition(condition): trial
            for (name, condition), trial in outcomes.items()
            if name == model
        }
        series.append(
            make_seed_series(model, list(own), [trial.val_errors for trial in own.values()], "bars")
        )
        plain, random = own.pop("neither"), own.pop("random labels")
        helped = [
            f"{name} ({t.format_error()})"
            for name, t in own.items()
            if t.outperforms(plain, len(own))
        ]
        sentences.append(
            f"Without crop or decay the {model} has a validation error of {plain.format_error()}; "
            "on "
            f"random labels, {random.format_error()}, at a training error of "
            f"{random.task.format_error(random.train)}. "
            + (
                f"Clearly better: {', '.join(helped)}."
                if helped
                else "No regularizer clearly helps."
            )
        )
    return Finding(
        title="Regularizers on and off (Table 1)",
        verdict=" ".join(sentences + [paper.NOTE] * published),
        figures=[error_plot(data, "table", "Validation error", "condition", series)],
        tables=[
            error_table(data, "Table 1", columns + ["the paper's test error"] * published, rows)
        ],
    )
