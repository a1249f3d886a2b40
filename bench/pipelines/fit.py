"""Fits the wave model to a run's sweeps."""

import json
from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import least_squares

from bench.harness.results import Results
from bench.harness.suite import require_fittable
from bench.pipelines.points import POINTS, Point, parsed
from credit_numba.cost import devices
from credit_numba.ops.pipelined.waves import CONSTANTS_PATH, Constants, Model, family_of
from credit_numba.ops.pipelined.workload import Choice, Workload

Sweeps = dict[Point, dict[Choice, float]]  # milliseconds

PROFILE = devices.reference().profile
# How firmly the constants are held near their first guesses, and how much more the likely choices count.
_PRIOR, _FOCUS = 0.02, 4
_FORGIVEN = 0.6
_OF_SEMAPHORES = ("overlapped_key_tile", "semaphore", "out_of_step")


def sweeps_of(results: Results) -> Sweeps:
    require_fittable(results, [point.name for point in POINTS])
    return {
        point: {
            parsed(text): float(ms)
            for record in results.points[point.name].values()
            for text, ms in record.sweep.items()
        }
        for point in POINTS
    }


def refit(results: Results) -> None:
    constants = {family: each._asdict() for family, each in fit(sweeps_of(results)).items()}
    CONSTANTS_PATH.write_text(json.dumps(constants, indent=1) + "\n")


def fit(sweeps: Sweeps) -> dict[str, Constants]:
    def of_family(family: str) -> Constants:
        own = {point: times for point, times in sweeps.items() if family_of(point.problem.workload) == family}
        of_waves = [name for name in Constants._fields if name not in _OF_SEMAPHORES]
        found = _fit_some(own, Constants(), of_waves, "stream", Model.in_order)
        found = _fit_some(own, found, _OF_SEMAPHORES, "tile", Model.overlapped)
        return Constants(*(float(f"{value:.3g}") for value in found))

    return {family: of_family(family) for family in ("products", "convolutions")}


def _fit_some(
    sweeps: Sweeps,
    start: Constants,
    names: Sequence[str],
    link: str,
    predict: Callable[[Model, Workload, Choice], float],
) -> Constants:
    forgiven = _FORGIVEN if link == "stream" else 0
    guesses = np.log([getattr(start, name) for name in names])
    points = [
        (point.problem.workload, {choice: ms for choice, ms in times.items() if choice.link == link})
        for point, times in sweeps.items()
    ]

    def constants(logarithms: np.ndarray) -> Constants:
        return start._replace(**dict(zip(names, np.exp(logarithms).tolist(), strict=True)))

    def residuals(logarithms: np.ndarray) -> np.ndarray:
        model, errors = Model(PROFILE, constants(logarithms)), []
        for workload, times in points:
            measured = np.array([*times.values()]) * PROFILE.clock_hz / 1e3
            predicted = np.array([predict(model, workload, choice) for choice in times])
            # A choice matters if it is quick, or if the model thinks so.
            weights = np.minimum(1, measured.min() / np.minimum(measured, predicted)) ** _FOCUS
            logarithms_of_ratios = np.log(predicted / measured)
            # An error that all of a point's choices share changes no choice, so it counts less.
            shared = np.average(logarithms_of_ratios, weights=weights**2)
            errors.append((logarithms_of_ratios - forgiven * shared) * weights)
        return np.concatenate([*errors, _PRIOR * (logarithms - guesses)])

    return constants(least_squares(residuals, guesses, ftol=1e-4).x)
