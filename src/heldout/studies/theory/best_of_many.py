"""Picking the best of M hypotheses lowers the in-sample error, and only that."""

import numpy as np
from scipy.special import bdtrc

from heldout.core.findings import Plot
from heldout.studies.theory.outcome import Check, Outcome, make_curve, make_pair, round_values
from heldout.theory import hoeffding_penalty

_ROWS = 60
_SIZES = 4 ** np.arange(7)
_DELTA = 0.05


def run_experiment(rng: np.random.Generator, trials: int) -> Outcome:
    inside, outside = np.mean([_search(rng) for _ in range(trials)], axis=0)
    # The best of M has more than k mistakes only if each of them has.
    more_than = bdtrc(np.arange(_ROWS), _ROWS, 0.5)
    expected = (more_than ** _SIZES[:, None]).sum(axis=1) / _ROWS
    floor = [0.5 - hoeffding_penalty(_ROWS, _DELTA, size) for size in _SIZES.tolist()]
    plot = Plot(
        name="best_of_many",
        title="The best of M hypotheses",
        caption=f"Each hypothesis guesses the labels of {_ROWS} rows at random. By Hoeffding's "
        f"inequality and the union bound, the best stays above the lowest line in "
        f"{1 - _DELTA:.0%} of samples or more.",
        x_label="Hypotheses tried, M",
        y_label="Error of the best",
        log_x=True,
        percent=True,
        series=[
            *make_pair("in sample", _SIZES, inside, expected),
            *make_pair("out of sample", _SIZES, outside, np.full(len(_SIZES), 0.5)),
            make_curve("union bound", _SIZES, floor, style="dashed"),
        ],
    )
    best = f"best of {_SIZES[-1]:,}"
    return Outcome(
        f"Selection is biased: the {best} random hypotheses errs on {inside[-1]:.0%} of its sample "
        f"and on {outside[-1]:.0%} of new rows.",
        [plot],
        [
            Check(
                "in", f"In-sample error of the {best}", *round_values([inside[-1], expected[-1]])
            ),
            Check("out", f"Out-of-sample error of the {best}", round_values(outside[-1]), 0.5),
        ],
    )


def _search(rng: np.random.Generator) -> list[list[float]]:
    """The errors, in and out of sample, of the best among the first M hypotheses for each M."""
    # A labeling is an integer with one bit a row. The first is the target's.
    labelings = rng.integers(2**_ROWS, size=(2, 1 + _SIZES[-1]))
    errors = np.bitwise_count(labelings[:, 1:] ^ labelings[:, :1]) / _ROWS
    best = [errors[0, :size].argmin() for size in _SIZES]
    return [list(part[best]) for part in errors]
