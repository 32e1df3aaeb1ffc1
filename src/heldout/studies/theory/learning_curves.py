"""Learning curves: a simple model wins on few rows, and a complex one on many."""

import numpy as np

from heldout.core.findings import Figure, Plot
from heldout.studies.theory.outcome import Check, Outcome, make_pair, round_values
from heldout.theory import least_squares_errors
from heldout.theory.groups import Floats

_WEIGHTS = np.array([1, 1, *[0.25] * 6])
_MODELS = {"simple": 2, "complex": len(_WEIGHTS)}
"""How many of the target's inputs each model sees."""
_SIZES = (15, 20, 30, 45, 70, 100)


def simulate(rng: np.random.Generator, trials: int, inputs: int, n: int) -> Floats:
    """The mean errors of least squares, in and out of sample, with noise of variance 1."""
    x = rng.normal(size=(trials, n, len(_WEIGHTS)))
    y = x @ _WEIGHTS[:, None] + rng.normal(size=(trials, n, 1))
    seen = np.concatenate([np.ones_like(y), x[..., :inputs]], axis=-1)
    fitted = np.linalg.solve(seen.mT @ seen, seen.mT @ y)
    # Inputs are independent and of variance 1, so a fit's excess error is its weights' error.
    excess = np.square(fitted[..., 0] - [0, *_WEIGHTS[:inputs]]).sum(axis=1).mean()
    return np.array([np.square(seen @ fitted - y).mean(), _get_asymptote(inputs) + excess])


def _get_asymptote(inputs: int) -> float:
    """The noise, plus the bias from the inputs that the model does not see."""
    return 1 + float(np.square(_WEIGHTS[inputs:]).sum())


def run_experiment(rng: np.random.Generator, trials: int) -> Outcome:
    figures: list[Figure] = []
    checks, out_of_sample = [], {}
    for name, inputs in _MODELS.items():
        inside, outside = np.transpose([simulate(rng, trials, inputs, n) for n in _SIZES])
        exact = [least_squares_errors(inputs, n, _get_asymptote(inputs)) for n in _SIZES]
        out_of_sample[name] = outside
        figures.append(
            Plot(
                name=f"learning_curve_{name}",
                title=f"Learning curves of a {name} hypothesis set",
                caption=f"Least squares on {inputs} of a linear target's {len(_WEIGHTS)} Gaussian "
                f"inputs. Both curves tend to {_get_asymptote(inputs):g}: noise of 1 and a bias of "
                f"{_get_asymptote(inputs) - 1:g}.",
                x_label="Training rows, N",
                y_label="Mean squared error",
                series=make_pair("in sample", _SIZES, inside, [e.in_sample for e in exact])
                + make_pair("out of sample", _SIZES, outside, [e.new_inputs for e in exact]),
            )
        )
        checks += [
            Check(
                f"{name}_{_SIZES[end]}",
                f"Out-of-sample error of the {name} model on {_SIZES[end]} rows",
                *round_values([outside[end], exact[end].new_inputs]),
            )
            for end in (0, -1)
        ]
    simple, rich = out_of_sample["simple"], out_of_sample["complex"]
    return Outcome(
        f"Capacity needs data: a simple model errs by {simple[0]:.2f} on {_SIZES[0]} rows and a "
        f"complex one by {rich[0]:.2f}; on {_SIZES[-1]} rows, by {simple[-1]:.2f} and "
        f"{rich[-1]:.2f}.",
        figures,
        checks,
    )
