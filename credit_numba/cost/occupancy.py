"""How each schedule's work falls on threads and multiprocessors."""

import numpy as np

from credit_numba.cost.features import Column, Features
from credit_numba.cost.profile import Profile
from credit_numba.cost.terms import cluster_costs
from credit_numba.kernel.limits import KIB, MAX_REGISTERS_PER_THREAD, REGISTERS_PER_BLOCK, WARP_SIZE

# The driver's own shared memory in each block, and the reductions' slots.
_SHARED_OVERHEAD = 1.5 * KIB
CLUSTERED_BLOCKS_PER_MULTIPROCESSOR = 8
WARP_SCHEDULERS = 4  # on a multiprocessor


class Occupancy:
    def __init__(self, features: Features, profile: Profile) -> None:
        self.team = features.threads / features.rows_per_block
        self.warps = features.threads / WARP_SIZE
        self.shuffles = np.log2(np.minimum(self.team, WARP_SIZE))  # to reduce one word
        self.slices = features.cluster * features.split
        self.is_staged = features.staged_accesses > 0
        self.loops = features.rows_at_once > 0
        self.is_resident = self.loops & (features.summed_bytes == 0)
        self.relaunches = (features.split > 1) & ~self.is_resident
        self.launches = 1 + features.stages * self.relaunches
        self.blocks = np.ceil(features.rows / features.rows_per_block) * self.slices

        vectors = np.maximum(1, features.width // features.lanes)
        self.slice_vectors = np.minimum(vectors, 8 * np.ceil(vectors / self.slices / 8))
        self.thread_vectors = np.ceil(self.slice_vectors / self.team)
        self.block_elements = features.rows_per_block * self.slice_vectors * features.lanes
        # A thread loads a batch of vectors at once, and any that are left over one by one.
        batch = np.minimum(4, 16 // features.lanes)
        batches, left_over = np.divmod(self.slice_vectors, batch * self.team)
        self.round_trips = np.where(
            features.held_vectors > 0,
            np.ceil(self.thread_vectors / batch),
            batches + np.ceil(left_over / self.team),
        )

        self.held_registers = features.held_vectors * features.lanes * features.kept_bytes / 4
        limit = REGISTERS_PER_BLOCK / (features.threads * features.bounded_blocks)
        self.registers = np.minimum(features.registers, np.minimum(MAX_REGISTERS_PER_THREAD, limit))
        self.spilled_registers = (features.registers - self.registers) * (features.held_vectors > 0)
        most = np.minimum.reduce(
            [
                features.bounded_blocks,
                profile.shared_bytes_per_multiprocessor // (features.tile_bytes + _SHARED_OVERHEAD),
                profile.threads_per_multiprocessor // features.threads,
                np.where(
                    features.cluster > 1,
                    CLUSTERED_BLOCKS_PER_MULTIPROCESSOR,
                    profile.blocks_per_multiprocessor,
                ),
            ]
        )
        self.cluster_costs = cluster_costs(features.cluster, profile)
        usable = self.cluster_costs.multiprocessors
        # A kernel that loops starts the fewest blocks that need no more turns than a full GPU would.
        turns = np.ceil(features.rows / np.maximum(1, features.rows_at_once))
        self.started = np.where(self.loops, self.blocks / turns, self.blocks)
        self.blocks_per_multiprocessor: Column = np.where(
            self.loops, np.ceil(self.started / usable), np.maximum(1, most)
        )
        self.waves = np.where(self.loops, turns, self.blocks / (usable * self.blocks_per_multiprocessor))
        self.resident = self.blocks / np.maximum(1, self.waves)
        # The blocks of the busiest multiprocessor: over the whole kernel, and at one time.
        busiest = np.where(self.waves > 2, self.blocks / usable + 0.5, np.ceil(self.blocks / usable))
        self.busiest = np.where(self.loops, turns * self.blocks_per_multiprocessor, busiest)
        self.together = np.minimum(self.busiest, self.blocks_per_multiprocessor)
