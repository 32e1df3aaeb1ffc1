"""The learning puzzle: examples alone say nothing about an unseen input."""

import numpy as np
from numpy.typing import NDArray

from heldout.core.findings import Gallery, Plot, Thumbnail
from heldout.studies.theory.outcome import Check, Outcome, make_pair

Grid = NDArray[np.bool_]

# The lecture's grids, row by row.
_EXAMPLES = {
    "#.. .#. .#.": -1,
    "#.. ... .##": -1,
    "#.. ..# ..#": -1,
    "..# .#. #..": +1,
    ".#. #.# .#.": +1,
    ".#. ### ###": +1,
}
_UNSEEN = "#.. .#. ..#"
_SMALL_INPUTS = 16
"""The 2 x 2 grids. Their 2^16 targets can be listed; the 2^512 on 3 x 3 grids cannot."""


def run_experiment(rng: np.random.Generator, trials: int) -> Outcome:
    # Bit i of a target is its label for input i. The last input is never shown.
    targets = np.arange(2**_SMALL_INPUTS)
    truth, shown = rng.choice(targets), np.arange(_SMALL_INPUTS)
    fitting = [targets[(targets ^ truth) % 2**n == 0] for n in shown]
    counts = [len(fits) for fits in fitting]
    votes = [int((fits >> (_SMALL_INPUTS - 1)).sum()) for fits in fitting]
    expected = 2 ** (_SMALL_INPUTS - shown)
    plot = Plot(
        name="puzzle_vote",
        title="Every target that fits, and how they vote",
        caption=f"All {len(targets):,} ways to label the 2 x 2 grids. Each example rules out half "
        "of them, and those that remain split evenly on an unseen grid.",
        x_label="Examples seen",
        y_label="Targets",
        log_y=True,
        series=make_pair("fit", shown, counts, expected)
        + make_pair("fit and vote +1", shown, votes, expected / 2),
    )
    n = len(_EXAMPLES)
    return Outcome(
        f"Examples alone decide nothing: of the {counts[n]:,} targets that fit {n} examples, "
        f"{votes[n]:,} call an unseen point +1.",
        [_draw_puzzle(), plot],
        [
            Check("fit", f"Targets that fit {n} examples", counts[n], int(expected[n])),
            Check("vote", "Fraction of them that vote +1", votes[n] / counts[n], 0.5),
        ],
    )


def _by_symmetry(grid: Grid) -> int:
    mirrors = (grid[::-1], grid[:, ::-1], grid.T, grid[::-1, ::-1].T)
    return 1 if any((grid == mirror).all() for mirror in mirrors) else -1


def _by_corner(grid: Grid) -> int:
    return -1 if grid[0, 0] else 1


def _draw_puzzle() -> Gallery:
    rules = {"+1 if symmetric": _by_symmetry, "-1 if the top left is black": _by_corner}
    answers = [
        f"The rule '{name}' fits "
        f"{sum(rule(_parse_grid(text)) == f for text, f in _EXAMPLES.items())} "
        f"of the {len(_EXAMPLES)} examples and answers {rule(_parse_grid(_UNSEEN)):+d}."
        for name, rule in rules.items()
    ]
    captions = {text: f"f = {f:+d}" for text, f in _EXAMPLES.items()} | {_UNSEEN: "f = ?"}
    return Gallery(
        name="puzzle",
        title="The learning puzzle",
        caption=" ".join([*answers, "The puzzle has no single answer."]),
        pictures=[
            Thumbnail.of(_render_grid(_parse_grid(text)), caption)
            for text, caption in captions.items()
        ],
    )


def _parse_grid(text: str) -> Grid:
    return np.array([[cell == "#" for cell in row] for row in text.split()])


def _render_grid(grid: Grid) -> NDArray[np.uint8]:
    cell = np.pad(np.ones((30, 30)), 1)
    shades = np.kron(np.where(grid, 40, 255) - 200, cell) + 200
    return shades.astype(np.uint8)[..., None]
