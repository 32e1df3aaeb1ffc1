"""The orders in which photos may have been taken: by capture time, and by file number."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from heldout.data.dataset import Rows
from heldout.data.raw import Raw

_MAX_MONOTONICITY = 0.9


class Order(NamedTuple):
    """Each row's rank, or -1 for a row without one."""

    kind: str
    by_path: Rows
    by_name: Rows
    """Regardless of the directory, to compare rows of different classes or published splits."""


def list_orders(raw: Raw) -> Iterator[Order]:
    """Yield the order by EXIF time, if any row has one, and the natural order of the ids."""
    paths = [re.sub(r"\d+", lambda number: number[0].zfill(20), name) for name in raw.ids.tolist()]
    names = [PurePosixPath(path).name for path in paths]
    by_path, by_name = (np.unique(keys, return_inverse=True)[1] for keys in (paths, names))
    if np.isfinite(times := raw.extras.get("capture_times", np.empty(0))).any():
        by_time = np.where(np.isnan(times), -1, np.argsort(np.lexsort((by_name, times))))
        yield Order("time", by_time, by_time)
    yield Order("sequence", by_path, by_name)


def order_rows(raw: Raw, rows: Rows, ranks: Rows, is_mixed: bool) -> list[Rows]:
    """Return `rows` by rank: one sequence for each class, or with `is_mixed` one for all."""
    rows = rows[ranks[rows] >= 0]
    strata = raw.schema.task.get_strata(raw.targets[rows]) * (not is_mixed)
    order = np.lexsort((ranks[rows], strata))
    if len(rows) < 2 or _is_sorted_by_target(raw, rows[order]):
        return []
    return np.split(rows[order], np.flatnonzero(np.diff(strata[order])) + 1)


def _is_sorted_by_target(raw: Raw, rows: Rows) -> bool:
    """Return whether the order follows a regression target, which makes neighbors similar."""
    if raw.schema.task.is_categorical:
        return False
    steps = np.sign(np.diff(np.nan_to_num(raw.targets[rows, 0])))
    return bool(abs(steps.sum()) > _MAX_MONOTONICITY * np.abs(steps).sum())
