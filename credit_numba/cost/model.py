"""Predicts a row kernel's time, for many schedules at once."""

import functools
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from credit_numba.cost import bounds, correction
from credit_numba.cost.features import Column, Features
from credit_numba.cost.occupancy import Occupancy
from credit_numba.cost.profile import Profile
from credit_numba.cost.strips import StripBounds, StripConstants, StripFeatures

# `python -m bench fit` writes these.
CONSTANTS_PATH = Path(__file__).parent / "fitted" / "constants.json"
WEIGHTS_PATHS = {name: CONSTANTS_PATH.with_name(f"{name}.npz") for name in ("rows", "strips")}


class Constants(NamedTuple):
    rows: bounds.Constants
    strips: StripConstants


GUESSES = Constants(bounds.Constants(), StripConstants())


class Estimate(NamedTuple):
    seconds: Column
    limit: Column  # a position in `terms.LIMITS`
    blocks_per_multiprocessor: Column
    waves: Column
    memory_bytes: Column  # per element


@functools.cache
def fitted() -> Constants:
    saved = json.loads(CONSTANTS_PATH.read_text())
    return Constants._make(type(guess)(**saved[name]) for name, guess in GUESSES._asdict().items())


@functools.cache
def _weights(kind: str) -> list[np.ndarray]:
    with np.load(WEIGHTS_PATHS[kind]) as weights:
        return list(weights.values())


def kind_of(features: Features | StripFeatures) -> str:
    return "rows" if isinstance(features, Features) else "strips"


def bounds_of(features: Features | StripFeatures, profile: Profile, constants: Constants) -> Any:
    if isinstance(features, Features):
        return bounds.Bounds(features, Occupancy(features, profile), profile, constants.rows)
    return StripBounds(features, profile, constants.strips)


def estimate(features: Features | StripFeatures, profile: Profile) -> Estimate:
    found = bounds_of(features, profile, fitted())
    return Estimate(
        found.seconds * correction.factor(correction.inputs(found.signs()), _weights(kind_of(features))),
        found.limits.argmax(axis=0),
        found.blocks_per_multiprocessor.round(),
        found.waves,
        found.memory_bytes,
    )
