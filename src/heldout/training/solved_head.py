"""A linear or Gaussian-kernel head on frozen features, solved by ridge regression."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from heldout.core.rng import make_rng, sample_rows
from heldout.data.dataset import Head, Rows
from heldout.inference.calibration import fit_temperature
from heldout.inference.features import Features
from heldout.metrics.tasks import Values
from heldout.models.kernel_head import KernelHead, compute_gaussian_kernel
from heldout.training.losses import compute_class_weights
from heldout.training.ridge import PENALTIES, solve_ridge_path

MAX_LANDMARK_COUNT = 3000
"""The kernel head is exact up to this row count, and a Nyström approximation beyond it."""

_MAX_SCORED_ROW_COUNT = 5000
_MIN_SCORED_GROUP_COUNT = 5
_VARIANCE_FLOOR = 0.01  # of the mean variance, for features that are constant on training rows
_JITTER = 1e-6
_PRIOR_TEMPERATURE = 0.15  # ridge outputs for one-hot targets span about 0 to 1


@dataclass(frozen=True)
class HeadChoice:
    """The solution that cross-validation chose for one target."""

    kind: str
    penalty: float
    relative_loss: float
    """The cross-validated squared error, as a fraction of the targets' variance."""


@dataclass(frozen=True)
class SolvedHead:
    layer: torch.nn.Linear
    """Maps features to logits and standardized values."""
    choices: list[HeadChoice]
    """One for each target that has a labelled row."""
    held_out_outputs: Tensor
    """Each row's cross-validated outputs; NaN for rows that were not scored."""


class _Design:
    """The design matrix of one kind of head: `expand(features) @ basis`."""

    def __init__(self, kind: str, standardize: Callable[[Tensor], Tensor], landmarks: Tensor):
        self.kind, self._standardize, self._landmarks = kind, standardize, landmarks
        identity = torch.eye(min(landmarks.shape) if kind == "linear" else len(landmarks)).double()
        if kind == "kernel":
            gram = compute_gaussian_kernel(landmarks, landmarks) + _JITTER * identity
            factor = torch.linalg.cholesky(gram)
            self.basis = torch.linalg.solve_triangular(factor.T, identity, upper=True)
        elif len(landmarks) < landmarks.shape[1]:  # the solution lies in the span of the rows
            self.basis = torch.linalg.qr(landmarks.T).Q
        else:
            self.basis = identity

    def __call__(self, features: Tensor) -> Tensor:
        points = self._standardize(features)
        if self.kind == "kernel":
            points = compute_gaussian_kernel(points, self._landmarks)
        design: Tensor = points @ self.basis
        return design


def solve_head(
    features: Features,
    targets: Values,
    groups: Rows,
    heads: Sequence[Head],
    kinds: Sequence[str] = ("linear", "kernel"),
    class_weights: bool = False,
    interpolate: bool = False,
) -> SolvedHead:
    """Fit each kind at each penalty, and keep the best by leave-one-group-out squared error.

    Args:
        features: Training rows x features.
        targets: Training rows x heads: class indices and standardized values, or NaN.
        groups: The group of each row.
        heads: The targets. Each chooses its own kind and penalty.
        kinds: The kinds of head to try.
        class_weights: Whether each class has the same total weight.
        interpolate: Whether to use the last kind at the smallest penalty, without choosing.
    """
    inputs = torch.from_numpy(features)
    mean, scale = _compute_standardization(inputs)

    def standardize(rows: Tensor) -> Tensor:
        return (rows.double() - mean) / scale

    landmarks = standardize(
        inputs[sample_rows(np.arange(len(inputs)), MAX_LANDMARK_COUNT, 0, "landmarks")]
    )
    designs = [_Design(kind, standardize, landmarks) for kind in kinds[-1 if interpolate else 0 :]]
    ends = np.cumsum([head.width for head in heads]).tolist()
    columns = [list(range(end - head.width, end)) for head, end in zip(heads, ends, strict=True)]
    encoded = torch.from_numpy(
        np.hstack([_encode_target(head, targets[:, i]) for i, head in enumerate(heads)])
    )
    row_weights = [_weigh_rows(head, targets[:, i], class_weights) for i, head in enumerate(heads)]

    layer = KernelHead(inputs.shape[1], ends[-1], len(landmarks)).double().requires_grad_(False)
    layer.feature_mean, layer.feature_scale, layer.landmarks = mean, scale, landmarks
    layer.weight.zero_(), layer.bias.zero_()
    held_out_outputs = torch.full(encoded.shape, torch.nan, dtype=torch.float64)
    choices, solved_weights = [], None
    for index, (head, weights) in enumerate(zip(heads, row_weights, strict=True)):
        if not weights.any():
            continue
        if solved_weights is None or not np.array_equal(weights, solved_weights):
            # Targets with the same row weights share the decompositions.
            rows, row_groups = _select_scored_rows(np.flatnonzero(weights), groups, head.width)
            arguments = (inputs, encoded, torch.from_numpy(weights), rows, row_groups)
            paths, solved_weights = [solve_ridge_path(d, *arguments) for d in designs], weights
        own = columns[index]
        expected, scored_weights = encoded[rows][:, own], torch.from_numpy(weights[rows])
        outputs = torch.stack([path.held_out_outputs[..., own] for path in paths])
        losses = (outputs - expected).square().sum(dim=-1) @ scored_weights
        kind, penalty = (0, -1) if interpolate else divmod(int(losses.argmin()), len(PENALTIES))
        temperature = 1.0
        if head.classes:
            labels = targets[rows, index].astype(np.int64)
            logits = outputs[kind, penalty].numpy()
            temperature = fit_temperature(logits, labels, weights[rows], _PRIOR_TEMPERATURE)

        design, path = designs[kind], paths[kind]
        coefficients = design.basis @ path.coefficients[penalty][:, own] / temperature
        layer.bias[own] = path.intercepts[penalty, own] / temperature
        if design.kind == "kernel":
            layer.coefficients[:, own] = coefficients
        else:
            layer.weight[own] = coefficients.T / scale
            layer.bias[own] -= layer.weight[own] @ mean
        held_out_outputs[np.ix_(rows, own)] = outputs[kind, penalty] / temperature
        variance = float((expected - expected.mean(dim=0)).square().sum(dim=1) @ scored_weights)
        relative_loss = float(losses[kind, penalty]) / (variance or 1)
        choices.append(HeadChoice(design.kind, PENALTIES[penalty], relative_loss))

    if any(choice.kind == "kernel" for choice in choices):
        return SolvedHead(layer.float(), choices, held_out_outputs)
    linear = torch.nn.Linear(inputs.shape[1], ends[-1]).requires_grad_(False)
    linear.load_state_dict({"weight": layer.weight, "bias": layer.bias})
    return SolvedHead(linear, choices, held_out_outputs)


def _compute_standardization(features: Tensor) -> tuple[Tensor, Tensor]:
    """Return a mean and a scale that give the rows a mean squared norm of 1."""
    variance, mean = (value.double() for value in torch.var_mean(features, dim=0, correction=0))
    if not variance.any():
        return mean, torch.ones_like(mean)
    floored = variance + _VARIANCE_FLOOR * variance.mean()
    return mean, (floored * (variance / floored).sum()).sqrt()


def _encode_target(head: Head, values: Values) -> Values:
    if head.classes:
        return head.task.encode_targets(values[:, None])
    return np.nan_to_num(values[:, None])


def _weigh_rows(head: Head, values: Values, class_weights: bool) -> Values:
    is_known = values >= 0 if head.classes else ~np.isnan(values)
    weights = is_known.astype(np.float64)
    if class_weights and head.classes:
        labels = values[is_known]
        weights[is_known] = compute_class_weights(labels, head.width).numpy()[labels.astype(int)]
    return weights


def _select_scored_rows(rows: Rows, groups: Rows, class_count: int) -> tuple[Rows, Rows]:
    """Return a sample of whole groups of `rows` to cross-validate, and each row's group."""
    _, row_groups, sizes = np.unique(groups[rows], return_inverse=True, return_counts=True)
    if len(sizes) < max(3, 2 * class_count):  # leaving out a group could leave out its class
        row_groups, sizes = np.arange(len(rows)), np.ones(len(rows), np.int64)
    order = make_rng(0, "scored groups").permutation(len(sizes))
    count = int(np.searchsorted(np.cumsum(sizes[order]), _MAX_SCORED_ROW_COUNT, side="right"))
    is_scored = np.isin(row_groups, order[: max(count, _MIN_SCORED_GROUP_COUNT)])
    return rows[is_scored], row_groups[is_scored]
