"""Weighted ridge regression for many penalties, with leave-one-group-out predictions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from heldout.data.dataset import Rows

PENALTIES = tuple(np.logspace(3, -3, 13).tolist())
"""In descending order, for design matrices whose rows have about unit norm."""

_INTERCEPT_SCALE = 30.0  # a constant column this large is practically unpenalized
_CHUNK_ROW_COUNT = 4096


@dataclass(frozen=True)
class RidgePath:
    """The solutions for all `PENALTIES`, which index the first axis of each tensor."""

    coefficients: Tensor
    """Penalties x design columns x targets."""
    intercepts: Tensor
    """Penalties x targets."""
    held_out_outputs: Tensor
    """Penalties x scored rows x targets: the outputs of a fit without the row's group."""


def solve_ridge_path(
    transform: Callable[[Tensor], Tensor],
    features: Tensor,
    targets: Tensor,
    weights: Tensor,
    scored_rows: Rows,
    scored_groups: Rows,
) -> RidgePath:
    """Solve for every penalty with one eigendecomposition, in time linear in the row count.

    Args:
        transform: Maps rows of `features` to rows of the float64 design matrix.
        features: Rows x features.
        targets: Rows x targets, float64.
        weights: The weight of each row's squared error; 0 excludes the row.
        scored_rows: The rows to cross-validate: whole groups, with positive weights.
        scored_groups: The group of each scored row.
    """
    roots = weights.sqrt()[:, None]
    weighted_targets = targets * roots

    def compute_design(rows: Tensor) -> Tensor:
        design = torch.nn.functional.pad(transform(features[rows]), (0, 1), value=_INTERCEPT_SCALE)
        return design * roots[rows]

    gram = moments = torch.zeros((), dtype=torch.float64)
    for rows in torch.arange(len(features)).split(_CHUNK_ROW_COUNT):
        design = compute_design(rows)
        gram, moments = gram + design.T @ design, moments + design.T @ weighted_targets[rows]
    eigenvalues, eigenvectors = torch.linalg.eigh(gram)
    inverses = 1 / (eigenvalues.clamp_min(0) + torch.tensor(PENALTIES)[:, None])
    solutions = inverses[..., None] * (eigenvectors.T @ moments)

    scored = torch.from_numpy(scored_rows)
    if len(features) <= _CHUNK_ROW_COUNT:
        rotated = design[scored] @ eigenvectors
    else:
        chunks = scored.split(_CHUNK_ROW_COUNT)
        rotated = torch.cat([compute_design(rows) @ eigenvectors for rows in chunks])
    residuals = weighted_targets[scored] - rotated @ solutions
    for members in _batch_groups_by_size(scored_groups):
        group_designs = rotated[members]
        for inverse, penalty_residuals in zip(inverses, residuals, strict=True):
            penalty_residuals[members] = _compute_held_out_residuals(
                group_designs * inverse.sqrt(), penalty_residuals[members]
            )
    coefficients = eigenvectors @ solutions
    return RidgePath(
        coefficients=coefficients[:, :-1],
        intercepts=coefficients[:, -1] * _INTERCEPT_SCALE,
        held_out_outputs=targets[scored] - residuals / roots[scored],
    )


def _batch_groups_by_size(groups: Rows) -> list[Tensor]:
    """Return a matrix of indices for each group size, with one group in each row."""
    _, inverse, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.argsort(inverse, kind="stable")
    row_sizes = sizes[inverse[order]]
    return [torch.from_numpy(order[row_sizes == n].reshape(-1, n)) for n in np.unique(sizes)]


def _compute_held_out_residuals(factors: Tensor, residuals: Tensor) -> Tensor:
    """Return `(I - H)^-1 residuals` for each group's block `H = factors @ factors.T`."""
    row_count, column_count = factors.shape[1:]
    identity = torch.eye(min(row_count, column_count), dtype=factors.dtype)
    solution: Tensor
    if row_count <= column_count:
        solution = torch.linalg.solve(identity - factors @ factors.mT, residuals)
        return solution
    # The Woodbury identity keeps the cost of a large group linear in its row count.
    solution = torch.linalg.solve(identity - factors.mT @ factors, factors.mT @ residuals)
    return residuals + factors @ solution
