"""Predicts a row kernel's time, for many schedules at once."""

import functools
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from credit_numba.cost import correction
from credit_numba.cost.bounds import Bounds, Constants
from credit_numba.cost.features import Column, Features
from credit_numba.cost.profile import Profile

# `python -m bench fit` writes these.
CONSTANTS_PATH = Path(__file__).parent / "fitted" / "constants.json"
WEIGHTS_PATH = CONSTANTS_PATH.with_name("correction.npz")

# Over many waves, misaligned rows in a cluster's registers are hard to predict, and gain little.
_ERRATIC_WAVES, _CAUTION = 8, 0.04


class Estimate(NamedTuple):
    seconds: Column
    limit: Column  # a position in `bounds.LIMITS`
    blocks_per_multiprocessor: Column
    waves: Column
    memory_bytes: Column  # per element


@functools.cache
def _fitted() -> tuple[Constants, list[np.ndarray]]:
    with np.load(WEIGHTS_PATH) as weights:
        return Constants(**json.loads(CONSTANTS_PATH.read_text())), list(weights.values())


def _unfamiliar(features: Features) -> Column:
    """On an H100, scans measured 4% or more slower in clusters of 16 than in the like clusters of 8."""
    return 1 + _CAUTION * (features.cluster > 8)


def estimate(features: Features, profile: Profile, is_familiar: bool = True) -> Estimate:
    """The learned correction is only for kernels like those that it was fitted to."""
    constants, weights = _fitted()
    bounds = Bounds(features, profile, constants)
    is_erratic = (features.held_vectors * features.has_edges * (features.cluster - 1) > 0) & (
        bounds.occupancy.waves > _ERRATIC_WAVES
    )
    return Estimate(
        bounds.seconds
        * (correction.factor(correction.inputs(bounds), weights) if is_familiar else _unfamiliar(features))
        * (1 + _CAUTION * is_erratic),
        bounds.limits.argmax(axis=0),
        bounds.occupancy.blocks_per_multiprocessor.round(),
        bounds.occupancy.waves,
        bounds.memory_bytes,
    )
