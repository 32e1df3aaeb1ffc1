"""Learning theory that runs: bounds, intervals and paired comparisons. NumPy and SciPy only."""

from heldout.theory.checks import OutOfRange
from heldout.theory.comparison import Difference, compare
from heldout.theory.growth import cover_count, log_polynomial_bound, log_sauer_bound
from heldout.theory.intervals import binomial_interval, risk_interval
from heldout.theory.least_squares import least_squares_errors
from heldout.theory.pac_bayes import binary_kl, held_out_bound, kl_inverse, pac_bayes_bound
from heldout.theory.uniform import (
    hoeffding_penalty,
    hoeffding_probability,
    sample_complexity,
    vc_penalty,
    vc_probability,
)

__all__ = [
    "Difference",
    "OutOfRange",
    "binary_kl",
    "binomial_interval",
    "compare",
    "cover_count",
    "held_out_bound",
    "hoeffding_penalty",
    "hoeffding_probability",
    "kl_inverse",
    "least_squares_errors",
    "log_polynomial_bound",
    "log_sauer_bound",
    "pac_bayes_bound",
    "risk_interval",
    "sample_complexity",
    "vc_penalty",
    "vc_probability",
]
