"""Predicts the time of a kernel that keeps each row on chip across several clusters.

Memory is busy but for the time that a row's parts spend on its totals. The constants are set from softmax of
rows of 4 to 16 MiB on an H200.
"""

import numpy as np

from credit_numba.cost.bounds import LIMITS
from credit_numba.cost.features import Column, Features
from credit_numba.cost.model import Estimate
from credit_numba.cost.occupancy import WARP_SCHEDULERS
from credit_numba.cost.profile import Profile
from credit_numba.kernel.limits import WARP_SIZE

_TRIPS_TO_L2 = 8  # for each stage: the totals' stores, a fence, an atomic, polls, and the totals' loads
_SLOWDOWN = 1.28  # against a plain copy: a block neither loads nor stores while it computes
_LAUNCHES = 6  # two that are cooperative, and cannot start early


def estimate(features: Features, occupancy: Column, clusters: Column, profile: Profile) -> Estimate:
    """`occupancy` is in blocks on a multiprocessor, and `clusters` are those that the GPU holds."""
    memory_bytes = features.read_bytes + features.written_bytes + features.reread_bytes
    memory = features.rows * features.width * memory_bytes / profile.copy_bandwidth
    together = np.clip(clusters // features.split, 1, features.rows)  # whole rows
    multiprocessors = np.minimum(profile.multiprocessors, features.cluster * features.split)
    issue = features.width * features.instructions / (multiprocessors * WARP_SCHEDULERS * WARP_SIZE)
    cycles = issue + features.stages * _TRIPS_TO_L2 * profile.l2_latency_cycles
    waiting = features.rows / together * cycles / profile.clock_hz
    # While one row waits, any others that are on chip move their data, as does one that loads ahead.
    overlap = together * np.where(features.held_vectors > 0, 4, 1)
    seconds = np.maximum(_SLOWDOWN * memory + waiting / overlap, waiting)
    limit = np.where(waiting > memory, LIMITS.index("latency"), LIMITS.index("memory bandwidth"))
    waves = features.rows * features.split / clusters
    return Estimate(seconds + _LAUNCHES * profile.launch_seconds, limit, occupancy, waves, memory_bytes)
