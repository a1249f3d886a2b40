"""Fits the wave model's positive constants to a run's sweeps, by least squares on the logarithms."""

import json
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.optimize import least_squares

from bench.harness.results import Results
from bench.harness.suite import CannotRunError
from bench.pipelines.points import FITTED, POINTS, Point, parsed
from credit_numba.cost import devices
from credit_numba.ops.pipelined import candidates
from credit_numba.ops.pipelined.waves import CONSTANTS_PATH, Constants, Model, family_of
from credit_numba.ops.pipelined.workload import Choice, Workload

Sweeps = dict[Point, dict[Choice, float]]  # milliseconds
Timed = tuple[Workload, list[Choice], np.ndarray]  # with each choice's cycles

PROFILE = devices.reference().profile
_PRIOR = 0.02  # how firmly the constants stay near their starting values
_FOCUS = 4  # how much more the likely choices count
_SOFTNESS, _REGRET = 0.01, 4  # of a soft choice by the predictions, and the weight of what it loses
_OF_SEMAPHORES = ("overlapped_key_tile", "semaphore", "out_of_step")
_OF_WAVES = [name for name in Constants._fields if name not in _OF_SEMAPHORES]


def sweeps_of(results: Results) -> Sweeps:
    """The shipped constants belong with the H100's profile, and need the whole of their sweep."""
    if lacking := [point.name for point in POINTS + FITTED if point.name not in results.points]:
        raise CannotRunError(f"a fit needs {lacking[0]}; run `python -m bench pipelines --missing`")
    if "H100" not in str(results.card):
        raise CannotRunError(f"a fit needs results from an H100, and these are from {results.card}")
    return {
        point: {
            parsed(text): float(ms)
            for record in results.points[point.name].values()
            for text, ms in record.sweep.items()
        }
        for point in POINTS + FITTED
    }


def refit(results: Results) -> None:
    sweeps, saved = sweeps_of(results), {}
    for family in ("products", "convolutions"):
        own = {point: times for point, times in sweeps.items() if family_of(point.problem.workload) == family}
        papers = {point: times for point, times in own.items() if point in POINTS}
        found = _fitted(Constants(), _OF_WAVES, _of_link(own, "stream"), Model.in_order, forgiven=0.6)
        found = _fitted(found, _OF_SEMAPHORES, _of_link(papers, "tile"), Model.overlapped)
        saved[family] = {name: float(f"{value:.3g}") for name, value in found._asdict().items()}
    CONSTANTS_PATH.write_text(json.dumps(saved, indent=1) + "\n")


def _of_link(sweeps: Sweeps, link: str) -> Iterator[Timed]:
    """Only the tilings that are still candidates."""
    for point, times in sweeps.items():
        workload = point.problem.workload
        firsts, seconds = (candidates.tilings(shape, PROFILE, link == "tile") for shape in workload[:2])
        choices = [
            each for each in times if each.link == link and each.first in firsts and each.second in seconds
        ]
        if choices:
            yield workload, choices, np.array([times[choice] for choice in choices]) * PROFILE.clock_hz / 1e3


def _fitted(
    start: Constants,
    names: Sequence[str],
    timed: Iterator[Timed],
    predict: Callable[..., float],
    forgiven: float = 0,
) -> Constants:
    """`start`, with new values for `names`.

    An error that all of a point's candidates share changes no choice, so that much of it is `forgiven`.
    """
    guesses, sweeps = np.log([getattr(start, name) for name in names]), list(timed)

    def constants(logarithms: np.ndarray) -> Constants:
        return start._replace(**dict(zip(names, np.exp(logarithms).tolist(), strict=True)))

    def residuals(logarithms: np.ndarray) -> np.ndarray:
        model, errors = Model(PROFILE, constants(logarithms)), []
        for workload, choices, measured in sweeps:
            predicted = np.array([predict(model, workload, choice) for choice in choices])
            # A candidate matters if it is quick, or if the model thinks so.
            weights = np.minimum(1, measured.min() / np.minimum(measured, predicted)) ** _FOCUS
            misses = np.log(predicted / measured)
            errors.append((misses - forgiven * np.average(misses, weights=weights**2)) * weights)
            chances = (predicted.min() / predicted) ** (1 / _SOFTNESS)
            errors.append([_REGRET * np.average(np.log(measured / measured.min()), weights=chances)])
        return np.concatenate([*errors, _PRIOR * (logarithms - guesses)])

    return constants(least_squares(residuals, guesses, ftol=1e-4).x)
