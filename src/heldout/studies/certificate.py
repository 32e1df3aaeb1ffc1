"""PAC-Bayes-kl certificates: bounds on the true error that need no test set.

Each covers a randomized classifier: fixed features under a last layer that is drawn from a
Gaussian for each prediction. A group is one sample, and its loss is its error rate.
"""

from dataclasses import asdict, dataclass

import numpy as np
import torch
from torch import Tensor

from heldout.config.base import Count, Settings, param
from heldout.config.model import ModelParams, TrainingConfig
from heldout.core.findings import Cell, Finding, Plot, Series, Table
from heldout.core.rng import make_rng
from heldout.data.dataset import DevData, Rows
from heldout.inference.batch_loader import BatchLoader
from heldout.inference.forward import map_rows
from heldout.inference.hardware import use_deterministic_mode
from heldout.metrics.tasks import sum_by_group
from heldout.models.posterior import GaussianHead
from heldout.studies.tools.variations import Execute, require_classes, require_rows, with_steps
from heldout.studies.trials import Trial
from heldout.theory import held_out_bound, pac_bayes_bound, vc_penalty
from heldout.training.noise import randomize_targets
from heldout.training.run import Posterior, Run, Start

_DELTA, _DELTA_DRAWS = 0.025, 0.01
_CONFIDENCE = 1 - _DELTA - _DELTA_DRAWS
_NORMALS = 50_000_000
_MAX_PASSES = 5000

# Chosen beforehand; the certificate takes the best of each list, and pays for the choice.
_DATA_FREE = (Posterior(scale=0.15, penalty=4), Posterior(scale=0.07, penalty=1.5))
_LEARNT = (Posterior(scale=1e-4, penalty=10), Posterior(scale=3e-3, penalty=10))
_POSTERIOR = TrainingConfig(
    lr=0.1,
    warmup=0,
    batch_size=1024,
    max_epochs=12,
    patience=None,
    weight_decay=0,
    label_smoothing=0,
)
_POSTERIOR_STEPS = 400


class Options(Settings):
    prior_share: float = param(0.6, "of the groups, to learn the prior on", gt=0, lt=1)
    prior_epochs: Count | None = param(None, "of the learnt prior; null is twice train.max_epochs")
    tried: Count = param(
        32, "settings that were tried on these rows, by you or by heldout's authors"
    )


@dataclass(frozen=True)
class Certificate:
    bound: float
    error: float
    """Of the randomized classifier, on the bound's rows."""
    kl: float
    n: int
    draws: int


def _sample_errors(mean: Tensor, std: Tensor, labels: Rows, seed: int) -> tuple[Tensor, int]:
    """Each row's error rate over some passes, with fresh weights for each row in each pass."""
    passes = min(_MAX_PASSES, max(1, _NORMALS // mean.numel()))
    rng = torch.Generator().manual_seed(int(make_rng(seed, "certificate").integers(2**63)))
    mistakes = torch.zeros(len(mean), dtype=torch.float64)
    for _ in range(passes):
        outputs = mean + std * torch.randn(mean.shape, generator=rng)
        mistakes += outputs.argmax(dim=1) != torch.from_numpy(labels)
    return mistakes / passes, passes


def certify(run: Run, data: DevData, execute: Execute, choices: int) -> Certificate:
    """Bound a posterior by the rows that it was trained on, which its prior must not have seen."""
    rows, runtime = run.rows(data)[0], execute.runtime
    network = execute.network(run, data)
    head = network.head
    assert isinstance(head, GaussianHead)

    def moments(images: Tensor) -> Tensor:
        features = network.compute_features(images)
        with torch.autocast(runtime.device.type, enabled=False):
            return torch.stack(head.moments(features), dim=1)[..., : data.schema.main_outputs]

    with use_deterministic_mode(runtime.device, runtime.threads), torch.no_grad():
        mean, std = map_rows(
            moments, BatchLoader(data.images, runtime.device), rows, runtime
        ).unbind(dim=1)
        labels = randomize_targets(data, run.noise)[rows, 0].astype(np.int64)
        errors, passes = _sample_errors(mean, std, labels, run.seed)
        kl = max(0.0, float(head.divergence()))
    sums, sizes = sum_by_group(errors.numpy(), data.groups[rows])
    error, n = float(np.mean(sums / sizes)), len(sizes)
    bound = pac_bayes_bound(error, kl, n, n * passes, _DELTA, _DELTA_DRAWS, choices, one_sided=True)
    return Certificate(bound, error, kl, n, n * passes)


def _plan_posteriors(prior: Run, grid: tuple[Posterior, ...], rows: Rows, label: str) -> list[Run]:
    run = with_steps(
        prior.but({"train": _POSTERIOR, "augment": {}, "model.dropout": 0}),
        len(rows),
        _POSTERIOR_STEPS,
    )
    # Nothing is chosen by the validation rows; they are there for the curves.
    return [
        run.but({"posterior": posterior, "label": f"{label}, scale {posterior.scale:g}"}).on(
            rows, rows[:256]
        )
        for posterior in grid
    ]


def plan_data_free_runs(seed: int, data: DevData, random_labels: bool) -> list[Run]:
    edge_run = Run(seed=seed, model=ModelParams(name="edges", standardize="image"))
    edge_run = edge_run.but({"noise.labels": float(random_labels), "noise.seed": seed})
    label = "data-free prior" + ", random labels" * random_labels
    return _plan_posteriors(edge_run, _DATA_FREE, np.arange(len(data)), label)


def _plan_learnt_prior(base: Run, options: Options, data: DevData) -> tuple[Run, Rows]:
    """The prior's run, which never sees the rows that are left for the bound."""
    groups = make_rng(base.seed, "prior").permutation(np.unique(data.groups))
    count = min(max(1, round(options.prior_share * len(groups))), len(groups) - 1)
    for_prior = np.isin(data.groups, groups[:count])
    epochs = options.prior_epochs or 2 * base.train.max_epochs
    prior = base.but({"train.patience": None, "train.max_epochs": epochs, "label": "prior"})
    if prior.solves_head:  # a kernel head has no Gaussian posterior
        prior = prior.but({"model.head": "linear"})
    own = np.flatnonzero(for_prior)
    return prior.on(own, own[:256]), np.flatnonzero(~for_prior)


def study(base: Run, options: Options, data: DevData, execute: Execute) -> Finding:
    require_classes(data)
    require_rows(data, 20)
    prior, bound_rows = _plan_learnt_prior(base, options, data)
    runs = {
        "data_free": plan_data_free_runs(base.seed, data, random_labels=False),
        "random_labels": plan_data_free_runs(base.seed, data, random_labels=True),
    }
    trained, learnt, *_ = execute([base, prior, *runs["data_free"], *runs["random_labels"]])
    started = prior.but({"start": Start(key=learnt.key, head=True)})
    runs["learnt"] = _plan_posteriors(started, _LEARNT, bound_rows, "learnt prior")
    execute(runs["learnt"])
    best = {
        name: min(
            (certify(run, data, execute, options.tried * len(grid)) for run in grid),
            key=lambda certificate: certificate.bound,
        )
        for name, grid in runs.items()
    }

    val = Trial.of([trained], data)
    sums, sizes = sum_by_group(val.row_errors[0], val.groups)
    # Early stopping picked an epoch on these rows, and the settings were tried on them too.
    delta = (1 - _CONFIDENCE) / (base.train.max_epochs * options.tried)
    held_out = held_out_bound(float(np.mean(sums / sizes)), len(sizes), delta)
    groups = len(np.unique(data.groups[data.train_rows]))
    vc = trained.best.train.error + vc_penalty(trained.parameters, groups, 1 - _CONFIDENCE)
    bars = {
        "validation error": float(np.mean(sums / sizes)),
        "held-out bound": held_out,
        "certificate, learnt prior": best["learnt"].bound,
        "certificate, data-free prior": best["data_free"].bound,
        "the same on random labels": best["random_labels"].bound,
        "VC bound, by parameter count": vc,
    }
    figure = Plot(
        name="bounds",
        title="The error, and bounds on it",
        caption=(
            "Every bar is a mean over groups, each of equal weight. "
            f"The VC bound takes the {trained.parameters:,} parameters for the VC dimension. "
            "That is a heuristic, and the theorem is about two classes."
        ),
        x_label="",
        y_label="error",
        percent=True,
        series=[Series(label="error", x=list(bars), y=list(bars.values()), style="bars")],
    )
    rows: list[list[Cell]] = [
        [name.replace("_", " "), *asdict(outcomes).values()] for name, outcomes in best.items()
    ]
    columns = ["prior", "bound", "sampled error", "KL", "samples", "draws"]
    chance = 1 - 1 / len(data.schema.classes)
    return Finding(
        title="Certificate",
        verdict=(
            f"With {_CONFIDENCE:.1%} confidence each, and without the test set: your network, "
            f"retrained on {options.prior_share:.0%} of the rows and with a last layer drawn at "
            f"random, errs on at most {best['learnt'].bound:.2%}. A random last layer on fixed "
            "edge features, with a prior that saw no data, errs on at most "
            f"{best['data_free'].bound:.2%}; on random labels that bound is "
            f"{best['random_labels'].bound:.1%}, where guessing gives "
            f"{chance:.1%}. The VC bound is {vc:.2f}{', which is vacuous' * (vc >= 1)}. The "
            "certificates cover these randomized classifiers, not the saved model."
        ),
        numbers={
            **{name: asdict(outcomes) for name, outcomes in best.items()},
            "confidence": _CONFIDENCE,
            "held_out_bound": held_out,
            "vc_bound": vc,
        },
        figures=[figure],
        tables=[Table(title="Certificates", columns=columns, rows=rows, percent=columns[1:3])],
    )
