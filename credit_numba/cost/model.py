"""Predicts a row kernel's time from counts of its work, for many schedules at once."""

from typing import NamedTuple

import numpy as np

from credit_numba.cost.profile import Profile

Column = np.ndarray


class Demand(NamedTuple):
    """Each field has one entry per schedule. Bytes are per element, except `tile_bytes`."""

    rows: Column
    width: Column
    read_bytes: Column
    written_bytes: Column
    stages: Column
    words: Column
    instructions: Column
    cluster: Column
    threads: Column
    rows_per_block: Column
    split: Column
    two_barriers: Column
    held_vectors: Column
    tile_bytes: Column
    looks_ahead: Column
    lanes: Column
    has_edges: Column
    kept_bytes: Column
    replayed_bytes: Column
    reread_bytes: Column
    revisited_bytes: Column
    broadcast_bytes: Column
    loading_passes: Column
    wide_accesses: Column
    narrow_accesses: Column


class Estimate(NamedTuple):
    seconds: Column
    limit: Column
    occupancy: Column
    waves: Column
    memory_bytes: Column


LIMITS = ("memory",)


def estimate(d: Demand, p: Profile) -> Estimate:
    blocks = np.ceil(d.rows * (d.threads / d.rows_per_block) / d.threads) * d.cluster * d.split
    registers = 40 + d.held_vectors * d.lanes * d.kept_bytes / 4
    occupancy = np.maximum(
        1,
        np.floor(np.minimum(np.minimum(65536 / registers, 2048) / d.threads, 233472 / (d.tile_bytes + 1024))),
    )
    waves = np.ceil(blocks / (p.multiprocessors * np.minimum(occupancy, 32)))
    sweep = np.ceil(d.width / (d.lanes * d.cluster * d.split * (d.threads / d.rows_per_block)))
    block = 1e-6 * (
        1
        + d.stages * (0.1 + d.threads / 4000 + (d.cluster > 1) * (0.3 + d.two_barriers) + 2 * (d.split > 1))
        + sweep * (0.03 + 0.1 * d.loading_passes)
    )
    memory = d.rows * d.width * (d.read_bytes + d.written_bytes + d.reread_bytes) / p.copy_bandwidth
    return Estimate(
        (memory**4 + (waves * block) ** 4) ** 0.25,
        (0 * waves).astype(int),
        occupancy,
        waves,
        memory * p.copy_bandwidth,
    )
