"""Estimates the registers that the assembler gives a thread, by a regression on compiled kernels."""

from typing import NamedTuple

import numpy as np

from credit_numba.cost.features import Column, Features
from credit_numba.kernel.limits import WARP_SIZE


class Coefficients(NamedTuple):
    """Fitted, from these first guesses."""

    holding: float = 22
    per_held: float = 1
    per_held_half: float = 0.2  # the compiler may widen a row once, and keep that
    per_broadcast_vector: float = 2.6
    held_complexity: float = 0.6
    per_held_edge: float = 0.1
    per_held_output: float = 0.1
    per_held_unaligned: float = 0.1
    per_held_scan: float = 0.3
    per_stage: float = 1
    per_slot: float = 0.8
    sweeping: float = 18
    per_loaded: float = 0.8
    per_tiled: float = 0.5
    swept_complexity: float = 0.3
    marking: float = 24  # a cross-entropy with its gradient takes 59 to 72, where a softmax takes 40
    per_array: float = 1
    split: float = 2
    doubles: float = 10
    steps: float = 5


def batch_of(features: Features) -> Column:
    """The vectors that a thread loads at once."""
    return np.minimum(4, 16 // features.lanes)


def held(features: Features) -> Column:
    return features.held_vectors * features.lanes * features.kept_bytes / 4


def estimate(f: Features, k: Coefficients) -> Column:
    complexity, broadcast = np.log1p(f.instructions), f.broadcast_bytes / np.maximum(1, f.loading_passes)
    loaded = (f.read_bytes + broadcast) * batch_of(f) * f.lanes / 4
    slots = np.maximum(f.cluster, f.threads / WARP_SIZE * (f.rows_per_block == 1))
    holding = (
        k.holding
        + held(f)
        * (
            k.per_held
            + k.per_held_half * f.has_halves
            + k.per_held_edge * f.has_edges
            + k.per_held_output * (f.written_bytes > 0)
            + k.per_held_unaligned * np.minimum(1, f.narrow_accesses)
            + k.per_held_scan * f.is_ordered
        )
        + k.per_broadcast_vector * f.held_vectors * (f.broadcast_bytes * f.loading_passes > 0)
        + k.held_complexity * np.minimum(f.held_vectors, 4) * complexity
        + k.per_slot * slots * f.words / np.maximum(1, f.stages) / (1 + held(f) / 32)
    )
    sweeping = (
        k.sweeping
        + k.marking * f.marks_a_column
        + loaded * np.where(f.tile_bytes > 0, k.per_tiled, k.per_loaded)
    )
    return (
        np.where(f.held_vectors > 0, holding, sweeping + k.swept_complexity * complexity * f.lanes)
        + k.per_array * (f.wide_accesses + f.narrow_accesses)
        + k.per_stage * f.words
        + k.split * (f.split > 1)
        + k.doubles * np.minimum(2, f.double_functions + f.row_double_functions)
        + k.steps * (f.step_stages > 0)
    )
