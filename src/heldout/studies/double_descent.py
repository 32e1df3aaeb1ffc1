"""What happens past interpolation? Error can peak where a model just fits, and fall again."""

import numpy as np

from heldout.config.base import Count, Fraction, Positive, Settings, param
from heldout.config.model import ModelParams, TrainingConfig
from heldout.core.findings import Cell, Finding, Plot
from heldout.core.rng import make_rng, sample_rows
from heldout.data.dataset import DevData, Rows
from heldout.data.split.folds import select_nested_rows
from heldout.metrics.tasks import Values
from heldout.studies.tools.pixels import compute_mean_squared_distance, flatten_pixels
from heldout.studies.tools.variations import Execute, remove_regularizers, require_rows
from heldout.studies.trials import (
    Trial,
    error_plot,
    error_table,
    make_seed_series,
    risk_series,
    trials,
)
from heldout.training.run import Run

_FEATURES_PER_ROW = (0.1, 0.2, 0.4, 0.8, 1, 1.2, 2, 10)
_VAL_ROWS = 2000


class Options(Settings):
    rows: int = param(500, "train on at most so many rows", ge=10, le=5000)
    ridge: Positive = param(0.1, "the penalty that random features are also fitted with")
    widths: tuple[Count, ...] = param(
        (1, 2, 3, 4, 6, 8, 16, 64, 256), "of the networks", min_length=1
    )
    corruption: Fraction = param(0.2, "the probability that a network's training label is redrawn")
    max_epochs: Count = param(400, "of each network")
    seeds: Count = param(3, "of the features and the networks")


def fit_random_features(
    data: DevData, rows: Rows, val: Rows, options: Options, seed: int
) -> dict[int, tuple[Trial, Trial]]:
    """Fit minimum-norm and ridge least squares on cos(w.x + b), for each feature count."""
    counts = sorted({max(1, round(fraction * len(rows))) for fraction in _FEATURES_PER_ROW})
    pixels = flatten_pixels(data, np.concatenate([rows, val]))
    targets = data.schema.task.encode_targets(data.targets[rows])
    centre = 0 if data.schema.task.is_categorical else targets.mean(axis=0)
    length = (compute_mean_squared_distance(data) / 4) ** 0.5  # about 5 for MNIST
    outputs: dict[tuple[int, float], list[Values]] = {}
    for offset in range(options.seeds):
        random = make_rng(seed + offset, "features")
        weights = random.normal(0, 1 / length, (pixels.shape[1], counts[-1]))
        features = np.cos(pixels @ weights + random.uniform(0, 2 * np.pi, counts[-1]))
        for count in counts:
            scaled = features[:, :count] * (2 / count) ** 0.5
            left, values, right = np.linalg.svd(scaled[: len(rows)], full_matrices=False)
            for ridge in (0, options.ridge):
                gains = np.where(values > 1e-10, values / (values**2 + ridge + 1e-300), 0)
                solution = right.T @ (gains[:, None] * (left.T @ (targets - centre)))
                outputs.setdefault((count, ridge), []).append(
                    scaled[len(rows) :] @ solution + centre
                )
    return {
        count: (
            Trial.of_outputs(outputs[count, 0], data, val),
            Trial.of_outputs(outputs[count, options.ridge], data, val),
        )
        for count in counts
    }


def _find_peak(curve: dict[int, Trial]) -> int | None:
    """Return the worst size for which a smaller and a larger one are significantly better."""
    sizes = list(curve)

    def beaten(size: int, others: list[int]) -> bool:
        return any(curve[other].outperforms(curve[size], len(sizes)) for other in others)

    peaks = [
        size
        for at, size in enumerate(sizes)
        if beaten(size, sizes[:at]) and beaten(size, sizes[at + 1 :])
    ]
    return max(peaks, key=lambda size: curve[size].val, default=None)


def study(base: Run, options: Options, data: DevData, execute: Execute) -> Finding:
    require_rows(data, 20)
    rows = select_nested_rows(data, options.rows, base.seed)
    val = sample_rows(data.val_rows, _VAL_ROWS, base.seed, "double descent")
    fitted = fit_random_features(data, rows, val, options, base.seed)
    plain, ridge = ({count: pair[which] for count, pair in fitted.items()} for which in (0, 1))

    config = TrainingConfig(
        lr=2 / flatten_pixels(data, rows[:1]).size, max_epochs=options.max_epochs, batch_size=125
    )
    mlp = Run(seed=base.seed, model=ModelParams(name="mlp", depth=1), train=config)
    mlp = remove_regularizers(mlp).but({"noise.labels": options.corruption}).on(rows, val)
    plan = {width: mlp.but({"model.width": width}) for width in sorted(set(options.widths))}
    networks = trials(plan, options.seeds, data, execute)
    stopped = {
        width: [min(at.val.error for at in result.history) for result in trial.results]
        for width, trial in networks.items()
    }

    peak, network_peak = _find_peak(plain), _find_peak(networks)
    verdict = "Random features show no clear peak."
    if peak:
        verdict = (
            f"On {len(rows)} rows, the error of random features peaks at {peak} features "
            f"({plain[peak].format_error()}) and falls to {plain[max(plain)].format_error()} at "
            f"{max(plain):,}. "
            f"With a ridge penalty it is {ridge[peak].format_error()} at that peak."
        )
    if network_peak:
        verdict += (
            f" Networks under label noise peak at width {network_peak} "
            f"({networks[network_peak].format_error()})."
        )
    else:
        verdict += " Networks under label noise show no clear peak."
    table: list[list[Cell]] = [["random features", n, plain[n].val, ridge[n].val] for n in plain]
    table += [
        ["network", width, networks[width].val, float(np.mean(stopped[width]))]
        for width in networks
    ]
    columns = ["model", "features or width", "validation error", "ridge or early-stopped error"]
    return Finding(
        title="Double descent",
        verdict=verdict,
        numbers={
            "rows": len(rows),
            "peak": peak,
            "random_features": {n: t.val for n, t in plain.items()},
        },
        figures=[
            _plot_features(plain, ridge, len(rows), data),
            _plot_networks(networks, stopped, data),
        ],
        tables=[error_table(data, "By size", columns, table)],
    )


def _plot_features(
    plain: dict[int, Trial], ridge: dict[int, Trial], rows: int, data: DevData
) -> Plot:
    series = [
        make_seed_series(label, list(curve), [trial.val_errors for trial in curve.values()])
        for label, curve in (("minimum norm", plain), ("ridge", ridge))
    ]
    more = {
        "log_x": True,
        "log_y": not data.schema.task.is_categorical,
        "marks": {"features = rows": rows},
    }
    return error_plot(data, "features", "Random features", "features", series, **more)


def _plot_networks(
    networks: dict[int, Trial], stopped: dict[int, list[float]], data: DevData
) -> Plot:
    series = risk_series(list(networks), list(networks.values()))
    series.append(
        make_seed_series("validation, at the best epoch", list(stopped), list(stopped.values()))
    )
    caption = "The best epoch is picked on the same validation rows, which biases it a little."
    return error_plot(
        data,
        "nets",
        "Networks under label noise",
        "hidden units",
        series,
        log_x=True,
        caption=caption,
    )
