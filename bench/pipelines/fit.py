"""Fits the wave model to a run's sweeps."""

import json
from collections.abc import Callable

import numpy as np

from bench.harness.fitting import Sweep, fitted, rounded
from bench.harness.results import Results
from bench.harness.suite import require_fittable
from bench.pipelines.points import FITTED, POINTS, Point, parsed
from credit_numba.cost import devices
from credit_numba.ops.pipelined import candidates
from credit_numba.ops.pipelined.waves import CONSTANTS_PATH, Constants, Model, family_of
from credit_numba.ops.pipelined.workload import Choice

Sweeps = dict[Point, dict[Choice, float]]  # milliseconds

PROFILE = devices.reference().profile
_PRIOR = 0.02
_OF_SEMAPHORES = ("overlapped_key_tile", "semaphore", "out_of_step")
_OF_WAVES = [name for name in Constants._fields if name not in _OF_SEMAPHORES]


def sweeps_of(results: Results) -> Sweeps:
    require_fittable(results, [point.name for point in POINTS + FITTED])
    return {
        point: {
            parsed(text): float(ms)
            for record in results.points[point.name].values()
            for text, ms in record.sweep.items()
        }
        for point in POINTS + FITTED
    }


def refit(results: Results) -> None:
    constants = {family: each._asdict() for family, each in fit(sweeps_of(results)).items()}
    CONSTANTS_PATH.write_text(json.dumps(constants, indent=1) + "\n")


def fit(sweeps: Sweeps) -> dict[str, Constants]:
    def of_family(family: str) -> Constants:
        own = {point: times for point, times in sweeps.items() if family_of(point.problem.workload) == family}
        in_order = [_sweep(*each, "stream", Model.in_order) for each in own.items()]
        overlapped = [_sweep(*each, "tile", Model.overlapped) for each in own.items() if each[0] in POINTS]
        in_order, overlapped = ([each for each in kind if len(each[0])] for kind in (in_order, overlapped))
        found = fitted(Constants(), _OF_WAVES, in_order, _PRIOR, forgiven=0.6, ftol=1e-4)
        return rounded(fitted(found, _OF_SEMAPHORES, overlapped, _PRIOR, ftol=1e-4))

    return {family: of_family(family) for family in ("products", "convolutions")}


def _sweep(point: Point, times: dict[Choice, float], link: str, predict: Callable[..., float]) -> Sweep:
    workload = point.problem.workload
    firsts, seconds = (candidates.tilings(shape, PROFILE, link == "tile") for shape in workload[:2])
    choices = [
        each for each in times if each.link == link and each.first in firsts and each.second in seconds
    ]

    def cycles(constants: Constants) -> np.ndarray:
        model = Model(PROFILE, constants)
        return np.array([predict(model, workload, choice) for choice in choices])

    return np.array([times[choice] for choice in choices]) * PROFILE.clock_hz / 1e3, cycles
