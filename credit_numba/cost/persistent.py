"""Predicts the time of a persistent kernel, whose clusters loop over the rows and keep column sums."""

import functools
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from credit_numba.cost.bounds import LIMITS
from credit_numba.cost.features import Column, Features
from credit_numba.cost.model import Estimate
from credit_numba.cost.occupancy import WARP_SCHEDULERS, Occupancy
from credit_numba.cost.profile import Profile
from credit_numba.cost.terms import element_instructions, soft_maximum

# `python -m bench sums --fit` writes it.
CONSTANTS_PATH = Path(__file__).parent / "fitted" / "persistent.json"
_LIMITS = np.array([LIMITS.index(name) for name in ("memory bandwidth", "instruction issue", "latency")])


class PersistentFeatures(NamedTuple):
    """The features that only a persistent kernel has."""

    workers: Column
    summed_bytes: Column  # per column
    sums_in_memory: Column
    loads_ahead: Column
    kept_shared_bytes: Column
    is_full: Column  # its sweeps have no branches


class Constants(NamedTuple):
    """The model's constants. The defaults are where the fit starts."""

    # Instructions
    per_operation: float = 0.8
    per_access: float = 6
    per_narrow_access: float = 6
    per_iteration: float = 80
    per_stage: float = 20
    per_slot: float = 2
    branches: float = 1.3  # a multiple, for sweeps that have them
    # Cycles
    per_instruction: float = 0.5
    block_barrier: float = 60
    # Multiples of the profile's figures
    exchange: float = 1.4
    load_latency: float = 0.3
    sum_trips: float = 0.5
    l2_fetch: float = 1
    l1_fetch: float = 0.5
    rereads: float = 1
    partials: float = 8
    launches: float = 5
    memory: float = 1
    # Shares of the memory's time
    tiles: float = 0.01
    small_blocks: float = 0.6
    # The exponents of the soft maxima
    iteration_sharpness: float = 1.2
    sharpness: float = 8


@functools.cache
def fitted() -> Constants:
    return Constants(**json.loads(CONSTANTS_PATH.read_text()))


def estimate(features: Features, extra: PersistentFeatures, profile: Profile, k: Constants) -> Estimate:
    fill = Occupancy(features, profile)
    count = np.ceil(features.rows / np.maximum(1, extra.workers))
    usable = fill.cluster_costs.multiprocessors
    together = np.maximum(1, np.ceil(extra.workers / features.rows_per_block * fill.slices / usable))

    accesses = (
        features.wide_accesses + features.replayed_bytes / 2 + extra.sums_in_memory * extra.summed_bytes
    )
    per_vector = k.per_access * accesses + features.lanes * element_instructions(features, k)
    slots = (fill.warps + features.cluster) * (features.rows_per_block == 1)
    instructions = (
        k.per_iteration * fill.launches
        + k.per_stage * features.stages
        + features.row_instructions
        + k.per_slot * features.words * (slots + fill.shuffles)
        + per_vector * fill.thread_vectors * np.where(extra.is_full, 1, k.branches)
    )
    trips = (1 - extra.loads_ahead) * (
        1 + fill.round_trips * features.loading_passes * (features.kept_arrays == 0)
    ) + k.sum_trips * extra.sums_in_memory * fill.thread_vectors
    # An exchange empties L1, so a cluster fetches what it does not keep from L2.
    fetches = (
        (features.broadcast_bytes > extra.kept_shared_bytes) * features.loading_passes * fill.thread_vectors
    )
    fetches = fetches * np.where(features.cluster > 1, k.l2_fetch, k.l1_fetch)
    exchange = fill.cluster_costs.exchanging(features.two_barriers, 2, k.exchange)
    chain = (
        k.per_instruction * instructions
        + k.load_latency * profile.memory_latency_cycles * trips
        + profile.l2_latency_cycles * fetches
        + k.block_barrier * (1 + features.stages) * (features.rows_per_block == 1)
        + features.stages * (features.cluster > 1) * exchange
    )
    issue = together * fill.warps * instructions / WARP_SCHEDULERS

    memory_bytes = features.read_bytes + features.written_bytes + features.reread_bytes * (features.split > 1)
    through_l2 = k.rereads * (features.reread_bytes + extra.sums_in_memory * extra.summed_bytes)
    memory = (
        features.rows
        * features.width
        * (memory_bytes / profile.copy_bandwidth + through_l2 / profile.l2_bandwidth)
    )
    memory *= k.memory + k.tiles * (features.tile_bytes > 0) + k.small_blocks / features.threads
    limits = np.stack([memory, count * issue / profile.clock_hz, count * chain / profile.clock_hz])
    seconds = soft_maximum(np.stack([memory, soft_maximum(limits[1:], k.iteration_sharpness)]), k.sharpness)
    seconds += k.partials * extra.workers * features.width * extra.summed_bytes / profile.l2_bandwidth
    seconds += profile.launch_seconds * (k.launches + fill.launches)
    return Estimate(seconds, _LIMITS[limits.argmax(axis=0)], together, count, memory_bytes)
