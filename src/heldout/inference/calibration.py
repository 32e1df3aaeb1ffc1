"""Temperature scaling (Guo et al. 2017)."""

import numpy as np
from numpy.typing import NDArray

_LOG_TEMPERATURE_BOUNDS = (-7.0, 7.0)


def fit_temperature(
    logits: NDArray[np.float64],
    labels: NDArray[np.int64],
    weights: NDArray[np.float64] | float = 1.0,
    prior_temperature: float = 1.0,
) -> float:
    """Return the divisor of `logits` that minimizes their cross-entropy.

    Two terms keep it finite and moderate without mistakes or with few rows: the labels are
    smoothed by `1 / (rows + 2)` (Platt 1999), and the log temperature has a unit normal prior.

    Args:
        logits: Rows x classes, of rows that the model was not trained on.
        labels: The class index of each row. Rows with a negative index are ignored.
        weights: The weight of each row.
        prior_temperature: The median of the prior, and the result for no rows.
    """
    from scipy.optimize import minimize_scalar
    from scipy.special import logsumexp

    is_labelled = labels >= 0
    row_weights = np.broadcast_to(weights, labels.shape)[is_labelled]
    logits, labels = logits[is_labelled], labels[is_labelled]
    if not len(labels):
        return prior_temperature
    smoothing = 1 / (len(labels) + 2)
    label_logits = logits[np.arange(len(labels)), labels]
    other_logits = (logits.sum(axis=1) - label_logits) / max(logits.shape[1] - 1, 1)
    target_logits = (1 - smoothing) * label_logits + smoothing * other_logits

    def compute_loss(log_temperature: float) -> float:
        scale = np.exp(-log_temperature)
        losses = logsumexp(scale * logits, axis=1) - scale * target_logits
        return float(row_weights @ losses + (log_temperature - np.log(prior_temperature)) ** 2 / 2)

    optimum = minimize_scalar(compute_loss, bounds=_LOG_TEMPERATURE_BOUNDS, method="bounded")
    return float(np.exp(optimum.x))
