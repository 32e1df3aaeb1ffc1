"""Is the model too small, or too large?"""

from heldout.config.base import Count, Settings, param
from heldout.core.findings import Cell, Figure, Finding
from heldout.data.dataset import DevData
from heldout.studies.tools.playground import draw_playground
from heldout.studies.tools.variations import Execute, get_resizable_run, require_rows
from heldout.studies.trials import best_against, error_plot, error_table, risk_series, trials
from heldout.training.run import Run


class Options(Settings):
    widths: tuple[Count, ...] = param((), "to try; none is an eighth of model.width up to twice it")
    depths: tuple[Count, ...] = param((1, 2, 3), "to try")
    playground: bool = param(
        True, "also draw dense networks' boundaries on 2-D spirals, circles and XOR"
    )
    seeds: Count = param(3, "runs of each size")


def study(base: Run, options: Options, data: DevData, execute: Execute) -> Finding:
    require_rows(data, 20)
    resizable = get_resizable_run(base)
    width, depth = resizable.model.width, resizable.model.depth
    widths = sorted({width, *(options.widths or (max(1, width * n // 8) for n in (1, 2, 4, 16)))})
    axes = {
        "width": {tried: (tried, depth) for tried in widths},
        "depth": {tried: (width, tried) for tried in sorted({depth, *options.depths})},
    }
    plan = {
        size: resizable.but({"model.width": size[0], "model.depth": size[1]})
        for axis in axes.values()
        for size in axis.values()
    }
    outcomes = trials(plan, options.seeds, data, execute)

    current = outcomes[width, depth]
    others = {
        f"Set model.width to {size[0]} and model.depth to {size[1]}.": trial
        for size, trial in outcomes.items()
        if trial is not current
    }
    advice = best_against(current, others)
    name = f"{resizable.model.name} of width {width} and depth {depth}"
    if advice:
        grows = others[advice.action].results[0].parameters > current.results[0].parameters
        verdict = (
            f"The {name} is too {'small' if grows else 'large'}: another size takes validation "
            f"error from {current.format_error()} to {others[advice.action].format_error()}. "
            f"{advice.action}"
        )
    else:
        worse = sum(current.outperforms(trial, len(others)) for trial in others.values())
        verdict = (
            f"Of {len(others)} other sizes, none is clearly better than the {name} "
            f"({current.format_error()}), and {worse} clearly worse."
        )
    if resizable is not base:
        verdict, advice = (
            f"{base.model.name} has no width, so a default network stands in. {verdict}",
            None,
        )

    figures: list[Figure] = [
        error_plot(
            data,
            axis,
            f"Error against {axis}",
            axis,
            risk_series(list(sizes), [outcomes[size] for size in sizes.values()]),
            log_x=axis == "width",
        )
        for axis, sizes in axes.items()
    ]
    rows: list[list[Cell]] = [
        [*size, t.results[0].parameters, t.train, t.val] for size, t in outcomes.items()
    ]
    columns = ["width", "depth", "parameters", "training error", "validation error"]
    return Finding(
        title="Capacity",
        verdict=verdict,
        advice=advice,
        figures=figures + ([draw_playground(base.seed, execute)] if options.playground else []),
        tables=[error_table(data, "By size", columns, rows)],
    )
