"""What each experiment hands to the study."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from heldout.core.findings import Figure, Series


@dataclass(frozen=True)
class Check:
    key: str
    quantity: str
    measured: float
    formula: float


@dataclass(frozen=True)
class Outcome:
    verdict: str
    figures: list[Figure]
    checks: list[Check]


def round_values(values: ArrayLike) -> Any:
    """Plain floats of six digits, so that the last bits of linear algebra stay out of files."""
    return np.vectorize(lambda value: float(f"{value:.6g}"))(values).tolist()


def make_curve(label: str, x: ArrayLike, y: ArrayLike, **style: Any) -> Series:
    return Series(label=label, x=round_values(x), y=round_values(y), **style)


def make_pair(label: str, x: ArrayLike, measured: ArrayLike, formula: ArrayLike) -> list[Series]:
    """Measurements as points, and their formula as a dashed line of the same colour."""
    return [
        make_curve(label, x, measured, style="points"),
        make_curve(f"{label}, formula", x, formula, style="dashed", colour_of=label),
    ]
