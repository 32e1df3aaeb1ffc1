"""The expected squared errors of a least-squares fit."""

from typing import NamedTuple

from heldout.theory.checks import check_count, check_non_negative


class ExpectedErrors(NamedTuple):
    in_sample: float
    same_inputs: float
    """At the training inputs, with new noise: the textbook's learning curve."""
    new_inputs: float
    """At new inputs, if inputs are Gaussian. With few rows it is far above the textbook's."""


def least_squares_errors(inputs: int, n: int, noise_variance: float = 1) -> ExpectedErrors:
    """For a linear target of so many `inputs` plus a bias, fitted to `n` > `inputs` + 2 rows."""
    check_count("inputs", inputs, least=0)
    check_count("n", n, least=inputs + 3)
    check_non_negative("noise_variance", noise_variance)
    used = (inputs + 1) / n
    return ExpectedErrors(
        noise_variance * (1 - used),
        noise_variance * (1 + used),
        noise_variance * (1 + 1 / n) * (n - 2) / (n - inputs - 2),
    )
