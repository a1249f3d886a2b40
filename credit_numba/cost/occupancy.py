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
# The register count is a guess, so occupancy is the mean over these errors in it.
_REGISTER_ERRORS = np.array([[0.84], [0.92], [1.0], [1.08]])


class Occupancy:
    def __init__(self, features: Features, profile: Profile) -> None:
        self.team = features.threads / features.rows_per_block
        self.warps = features.threads / WARP_SIZE
        self.shuffles = np.log2(np.minimum(self.team, WARP_SIZE))  # to reduce one word
        self.slices = features.cluster * features.split
        self.launches = 1 + features.stages * (features.split > 1)
        self.blocks = np.ceil(features.rows / features.rows_per_block) * self.slices

        vectors = np.maximum(1, features.width // features.lanes)
        self.slice_vectors = np.minimum(vectors, 8 * np.ceil(vectors / self.slices / 8))
        self.thread_vectors = np.ceil(self.slice_vectors / self.team)
        self.block_elements = features.rows_per_block * self.slice_vectors * features.lanes
        # A thread loads a batch of vectors at once, and any that are left over one by one.
        self._batch = np.minimum(4, 16 // features.lanes)
        batches, left_over = np.divmod(self.slice_vectors, self._batch * self.team)
        self.round_trips = np.where(
            features.held_vectors > 0,
            np.ceil(self.thread_vectors / self._batch),
            batches + np.ceil(left_over / self.team),
        )

        self.held_registers = features.held_vectors * features.lanes * features.kept_bytes / 4
        wanted = self._registers(features)
        registers = np.minimum(
            wanted, np.minimum(MAX_REGISTERS_PER_THREAD, REGISTERS_PER_BLOCK / features.threads)
        )
        self.spilled_registers = (wanted - registers) * (features.held_vectors > 0)
        by_registers = np.where(
            features.known_registers > 0,
            REGISTERS_PER_BLOCK
            // (np.maximum(1, features.known_registers + self.held_registers) * features.threads),
            np.floor(_REGISTER_ERRORS * REGISTERS_PER_BLOCK / (registers * features.threads)),
        )
        most = np.minimum.reduce(
            [
                np.maximum(1, by_registers).mean(axis=0),
                profile.shared_bytes_per_multiprocessor // (features.tile_bytes + _SHARED_OVERHEAD),
                profile.threads_per_multiprocessor // features.threads,
                np.where(
                    features.cluster > 1,
                    CLUSTERED_BLOCKS_PER_MULTIPROCESSOR,
                    profile.blocks_per_multiprocessor,
                ),
            ]
        )
        self.blocks_per_multiprocessor: Column = np.maximum(1, most)

        self.cluster_costs = cluster_costs(features.cluster, profile)
        usable = self.cluster_costs.multiprocessors
        self.waves = self.blocks / (usable * self.blocks_per_multiprocessor)
        self.resident = self.blocks / np.maximum(1, self.waves)
        # The blocks of the busiest multiprocessor: over the whole kernel, and at one time.
        self.busiest = np.where(self.waves > 2, self.blocks / usable + 0.5, np.ceil(self.blocks / usable))
        self.together = np.minimum(self.busiest, self.blocks_per_multiprocessor)

    def _registers(self, features: Features) -> Column:
        """A regression on 2,977 kernels compiled for sm_90, good to about 10%."""
        complexity, held = np.log1p(features.instructions), features.held_vectors
        broadcast = features.broadcast_bytes / np.maximum(1, features.loading_passes)
        batch_registers = (features.read_bytes + broadcast) * self._batch * features.lanes / 4
        slots = np.maximum(features.cluster, self.warps * (features.rows_per_block == 1))
        holding = (
            24
            + self.held_registers
            + 2.6 * held * (features.broadcast_bytes * features.loading_passes > 0)
            + 0.6 * np.minimum(held, 4) * complexity
            + 0.8 * slots * features.words / np.maximum(1, features.stages) / (1 + self.held_registers / 32)
        )
        sweeping = (
            18 + batch_registers * np.where(features.tile_bytes > 0, 0.7, 1.2) + complexity * features.lanes
        )
        more = 15 * (features.split > 1) + 3 * features.has_edges + 16 * (features.lanes == 2)  # float64
        return np.where(held > 0, holding, sweeping) + more
