"""Which remedy for overfitting pays?"""

from heldout.config.base import BelowOne, Count, Positive, Settings, param
from heldout.config.data import DIGIT_SOURCES
from heldout.config.model import AugmentParams
from heldout.core.findings import Cell, Finding
from heldout.data.dataset import DevData
from heldout.models.custom import is_custom
from heldout.studies.tools.variations import (
    Execute,
    format_changes,
    remove_regularizers,
    require_rows,
    with_epochs,
    with_stopping_rows,
)
from heldout.studies.trials import best_against, error_plot, error_table, make_seed_series, trials
from heldout.training.run import Run

Changes = dict[str, object]

_TYPICAL = AugmentParams(
    flip=True,
    shift=0.07,
    scale=0.1,
    rotation=10,
    shear=10,
    brightness=0.2,
    contrast=0.2,
    colour=0.2,
)


class Options(Settings):
    weight_decay: Positive | None = param(None, "to try; null is 5e-4 for sgd, else 0.1")
    dropout: BelowOne = param(0.3, "to try")
    copies: Count = param(2, "fixed augmented copies to try")
    seeds: Count = param(3, "runs of each remedy")


def _list_regularizers(base: Run, options: Options, data: DevData) -> dict[str, Changes]:
    """Each remedy alone, at the project's amount where it has one, and all together."""
    operations = {
        name: getattr(base.augment, name) or getattr(_TYPICAL, name) for name in _TYPICAL.active
    }
    if data.schema.source in DIGIT_SOURCES:
        del operations["flip"]
    if data.schema.shape[2] == 1:
        del operations["colour"]
    decay = options.weight_decay or (5e-4 if base.train.optimizer == "sgd" else 0.1)
    remedies: dict[str, Changes] = {
        "early stopping": {"train.patience": base.train.patience or base.train.max_epochs},
        "weight decay": {"train.weight_decay": decay},
        **({} if is_custom(base.model.name) else {"dropout": {"model.dropout": options.dropout}}),
        **{name: {f"augment.{name}": amount} for name, amount in operations.items()},
    }
    together = {name: value for changes in remedies.values() for name, value in changes.items()}
    copies = {"augment": {**operations, "copies": options.copies}}
    return {**remedies, f"{options.copies} + 1 copies": dict(copies), "all together": together}


def study(base: Run, options: Options, data: DevData, execute: Execute) -> Finding:
    require_rows(data, 20)
    plain = remove_regularizers(with_epochs(base))
    remedies = _list_regularizers(base, options, data)
    plan = {"none": plain} | {name: plain.but(changes) for name, changes in remedies.items()}
    plan["your settings"] = base
    # Every setting gives up the same training rows, so that early stopping gets no advantage.
    outcomes = trials(
        {name: with_stopping_rows(run, data).but({"label": name}) for name, run in plan.items()},
        options.seeds,
        data,
        execute,
    )

    none = outcomes["none"]
    # Either direction may be claimed, which the two-sided comparison has paid for.
    helps = [name for name in remedies if outcomes[name].outperforms(none, len(remedies))]
    hurts = [name for name in remedies if none.outperforms(outcomes[name], len(remedies))]
    effects = (
        dict.fromkeys(helps, "helps")
        | dict.fromkeys(hurts, "hurts")
        | {"none": "", "your settings": ""}
    )

    def listed(names: list[str]) -> str:
        return ", ".join(
            f"{name} ({outcomes[name].format_error()})"
            for name in sorted(names, key=lambda n: outcomes[n].val)
        )

    verdict = f"With no remedy, validation error is {none.format_error()}. "
    verdict += f"Clearly better: {listed(helps)}." if helps else "No remedy is clearly better."
    verdict += f" Clearly worse: {listed(hurts)}." if hurts else ""
    candidates = {format_changes(plan[name], base): outcomes[name] for name in ("none", *remedies)}
    rows: list[list[Cell]] = [
        [name, trial.train, trial.val, effects.get(name, "within the noise")]
        for name, trial in outcomes.items()
    ]
    bars = make_seed_series(
        "validation", list(outcomes), [trial.val_errors for trial in outcomes.values()], "bars"
    )
    return Finding(
        title="Regularizers",
        verdict=verdict,
        numbers={"helps": helps, "hurts": hurts},
        advice=best_against(outcomes["your settings"], candidates),
        figures=[error_plot(data, "remedies", "Validation error by remedy", "remedy", [bars])],
        tables=[
            error_table(
                data,
                "By remedy",
                ["remedy", "training error", "validation error", "against none"],
                rows,
            )
        ],
    )
