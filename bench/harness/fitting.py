"""Fits a cost model's positive constants to sweeps, by least squares on the logarithms."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.optimize import least_squares

# The times of one point's candidates, and a function from the model's constants to their predictions.
Sweep = tuple[np.ndarray, Callable[[Any], np.ndarray]]

_FOCUS = 4  # how much more the likely choices count
_SOFTNESS, _REGRET = 0.01, 4  # of a soft choice by the predictions, and the weight of what it loses


def fitted(
    start: Any,
    names: Sequence[str],
    sweeps: Sequence[Sweep],
    prior: float,
    forgiven: float = 0,
    **stop: float,
) -> Any:
    """The named tuple `start`, with new values for `names`. `prior` is how firmly they stay near the old.

    An error that all of a point's candidates share changes no choice, so that much of it is `forgiven`.
    """
    guesses = np.log([getattr(start, name) for name in names])

    def constants(logarithms: np.ndarray) -> Any:
        return start._replace(**dict(zip(names, np.exp(logarithms).tolist(), strict=True)))

    def residuals(logarithms: np.ndarray) -> np.ndarray:
        trial, errors = constants(logarithms), []
        for measured, predict in sweeps:
            predicted = predict(trial)
            # A candidate matters if it is quick, or if the model thinks so.
            weights = np.minimum(1, measured.min() / np.minimum(measured, predicted)) ** _FOCUS
            misses = np.log(predicted / measured)
            errors.append((misses - forgiven * np.average(misses, weights=weights**2)) * weights)
            chances = (predicted.min() / predicted) ** (1 / _SOFTNESS)
            errors.append([_REGRET * np.average(np.log(measured / measured.min()), weights=chances)])
        return np.concatenate([*errors, prior * (logarithms - guesses)])

    return constants(least_squares(residuals, guesses, **stop).x)


def rounded(constants: Any) -> Any:
    return constants._make(float(f"{value:.3g}") for value in constants)
