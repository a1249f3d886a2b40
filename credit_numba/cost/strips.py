"""Predicts the time of a kernel that reads strided rows in strips.

Nothing here is fitted. It counts sectors, instructions and round trips, at the profile's rates.
"""

from typing import NamedTuple

import numpy as np

from credit_numba.cost.bounds import LIMITS
from credit_numba.cost.features import Column
from credit_numba.cost.model import Estimate
from credit_numba.cost.occupancy import CLUSTERED_BLOCKS_PER_MULTIPROCESSOR, WARP_SCHEDULERS
from credit_numba.cost.profile import Profile
from credit_numba.cost.terms import cluster_costs, soft_maximum
from credit_numba.kernel.limits import KIB, WARP_SIZE

# What memory could have moved in the time that it loses between two runs of up to a line. It loses less
# between longer ones.
_JUMP_BYTES, _LINE_BYTES = 16, 128
# Shares of the time, lost by a cluster's blocks in waiting for each other, and by one with no neighbour.
_IN_A_CLUSTER, _ALONE = 0.03, 0.03
_L2_SHARE = 0.4  # how much of L2 the strips in flight may fill, and still be found there
_LOADED_LATENCY = 1.3  # a multiple of an idle GPU's
# Instructions
_PER_OPERATION, _PER_ACCESS, _PER_THREAD, _PER_SHUFFLE, _PER_UNUSED_VECTOR = 0.8, 5, 100, 2, 6
_ISSUED_PER_CYCLE = 0.8
# Cycles
_BLOCK_START, _BLOCK_BARRIER, _PER_INSTRUCTION = 700, 150, 2
_SHARPNESS = 3
_LIMITS = np.array(
    [LIMITS.index(name) for name in ("memory bandwidth", "L2 bandwidth", "instruction issue", "latency")]
)


class StripFeatures(NamedTuple):
    """Each field has one entry per schedule. Those that `Features` also has mean the same."""

    rows: Column
    width: Column
    read_bytes: Column
    written_bytes: Column
    stages: Column
    words: Column
    instructions: Column
    row_instructions: Column
    sums: Column  # arrays of column sums
    strip: Column
    lanes: Column  # rows in a vector
    cluster: Column
    threads: Column
    split: Column
    two_barriers: Column
    shared_bytes: Column  # per block
    bounded_blocks: Column  # per multiprocessor, by the kernel's launch bounds
    held_vectors: Column
    batch: Column  # vectors that a thread loads at once
    loading_passes: Column
    kept_bytes: Column
    reread_bytes: Column
    run_bytes: Column  # what a cluster takes from one place in memory
    accesses: Column  # instructions for each vector
    lines: Column  # of cache, that a warp touches for each vector
    sector_bytes: Column  # per element, to and from L2, with what is wasted of each sector


def estimate(f: StripFeatures, profile: Profile) -> Estimate:
    clusters = cluster_costs(f.cluster, profile)
    usable = clusters.multiprocessors
    by_shared_memory = profile.shared_bytes_per_multiprocessor // (f.shared_bytes + KIB)
    most = np.where(f.cluster > 1, CLUSTERED_BLOCKS_PER_MULTIPROCESSOR, profile.blocks_per_multiprocessor)
    occupancy = np.maximum(1, np.minimum.reduce([f.bounded_blocks, by_shared_memory, most]))
    blocks = np.ceil(f.rows / f.strip) * f.cluster * f.split
    busiest, waves = np.ceil(blocks / usable), blocks / (usable * occupancy)
    is_split, team = f.split > 1, f.threads * f.lanes / f.strip
    launches, vectors = 1 + f.stages * is_split, np.ceil(f.width / (f.cluster * f.split * team))

    elements = f.rows * f.width
    in_flight = elements / np.where(is_split, 1, np.maximum(1, waves)) * (f.read_bytes + f.written_bytes)
    misses = 1 - 1 / (1 + (in_flight / (_L2_SHARE * profile.l2_bytes)) ** 3)
    memory_bytes = f.read_bytes + f.written_bytes + f.reread_bytes * misses
    lost = _JUMP_BYTES / f.run_bytes * np.minimum(1, _LINE_BYTES / f.run_bytes)
    lost += _IN_A_CLUSTER * (f.cluster > 1) + _ALONE * (occupancy == 1)
    memory = elements * memory_bytes * (1 + lost) / profile.copy_bandwidth
    # Each block of a split strip reads the totals of all its parts, in every later launch.
    collections = is_split * f.stages * (f.stages + 1) / 2
    collected = blocks * f.strip * f.split * 4 * f.words * is_split * (f.stages + 1) / 2
    through_l2 = (2 * elements * f.sector_bytes + collected) / profile.l2_bandwidth

    in_warp = np.log2(np.maximum(1, WARP_SIZE * f.lanes / f.strip))
    layers = np.minimum(team, f.threads / WARP_SIZE)
    per_word = _PER_SHUFFLE * in_warp + np.minimum(layers, 4) * (layers > 1) + np.minimum(f.cluster - 1, 4)
    per_vector = (
        _PER_OPERATION * f.lanes * f.instructions
        + _PER_ACCESS * f.accesses
        + f.sums * (_PER_SHUFFLE * (np.log2(WARP_SIZE) - in_warp) + 2 * _PER_ACCESS)
    )
    instructions = (
        _PER_THREAD * launches
        + f.lanes * (f.row_instructions + f.words * per_word * (1 + is_split))
        + per_vector * vectors
        + _PER_UNUSED_VECTOR * np.maximum(0, f.held_vectors - vectors) * (f.stages + 2)
    )
    # A multiprocessor's load and store unit takes a cycle for each line.
    cycles = np.maximum(instructions / (WARP_SCHEDULERS * _ISSUED_PER_CYCLE), f.lines * vectors)
    issue = f.threads / WARP_SIZE * cycles / profile.clock_hz

    batches = np.ceil(vectors / f.batch)
    staging = np.where(f.held_vectors > 0, 1, np.ceil(batches / 2) * (f.kept_bytes > 0))
    from_memory = np.where(f.kept_bytes > 0, staging, batches * (1 + (f.loading_passes - 1) * misses))
    from_l2 = np.maximum(0, staging + batches * f.loading_passes - from_memory)
    from_l2 += collections * np.ceil(f.split / team / f.batch)
    waiting = (
        _BLOCK_START * launches
        + _LOADED_LATENCY
        * (profile.memory_latency_cycles * from_memory + profile.l2_latency_cycles * from_l2)
        + _BLOCK_BARRIER * (f.stages + collections) * (layers > 1)
        + (f.cluster > 1) * (f.stages + 1) * (_BLOCK_BARRIER + clusters.exchanging(f.two_barriers, 1, 1))
    ) / profile.clock_hz
    port = f.threads * f.lanes * vectors * f.sector_bytes / profile.multiprocessor_bandwidth
    # A block shares its multiprocessor with about half of its neighbours at a time.
    working = (issue + port) * (1 + np.minimum(busiest, occupancy)) / 2
    life = waiting + np.maximum(working, _PER_INSTRUCTION * instructions / profile.clock_hz)

    limits = np.stack([memory, through_l2, busiest * issue, np.ceil(waves) * life])
    seconds = soft_maximum(limits, _SHARPNESS) + launches * profile.launch_seconds
    return Estimate(seconds, _LIMITS[limits.argmax(axis=0)], occupancy, waves, memory_bytes)
