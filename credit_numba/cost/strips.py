"""The limits of a kernel that reads strided rows in strips, in sectors, instructions and round trips."""

from typing import NamedTuple

import numpy as np

from credit_numba.cost.features import Column
from credit_numba.cost.occupancy import CLUSTERED_BLOCKS_PER_MULTIPROCESSOR, WARP_SCHEDULERS
from credit_numba.cost.profile import Profile
from credit_numba.cost.terms import (
    arithmetic,
    bandwidth_of,
    by_cluster_size,
    charged_waves,
    cluster_costs,
    soft_maximum,
    wave_signs,
)
from credit_numba.kernel.limits import KIB, LINE_BYTES, SECTOR_BYTES, WARP_SIZE


class StripConstants(NamedTuple):
    """Fitted, from these first guesses."""

    # What memory could have moved in the time that it loses between two runs of up to a line
    jump_bytes: float = 16
    # Instructions
    per_operation: float = 0.8
    per_function: float = 1
    per_double_function: float = 30
    per_half_conversion: float = 1
    per_row_operation: float = 1
    per_access: float = 5
    per_thread: float = 100
    per_shuffle: float = 2
    per_slot: float = 1
    per_unused_vector: float = 6
    issued_per_cycle: float = 0.8
    # Cycles
    per_line: float = 1
    per_broken_line: float = 1  # more, where a strip has many short runs
    per_instruction: float = 2
    block_start: float = 700
    block_barrier: float = 150
    collect: float = 300
    per_gathered_word: float = 0.3  # that a block sends to its peers
    # Multiples of a plain kernel's instructions
    online: float = 2
    rescaling: float = 0.3
    # Multiples of the profile's figures
    memory: float = 1
    memory_latency: float = 1.3
    l2_latency: float = 1.3
    l2_time: float = 2
    l2_collected: float = 1
    l2_reach: float = 0.4  # how much of L2 the strips in flight may fill, and still be found there
    l2_carried: float = 0.4  # how much of it one launch leaves for the next
    l2_store: float = 1
    port: float = 0.5
    port_store: float = 0.5
    partial_sectors: float = 1
    exchange: float = 1
    start_rate: float = 0.7
    launch_gap: float = 1
    relaunch_gap: float = 1
    # Shares
    in_a_cluster: float = 0.03  # of the memory's time, lost by blocks that wait for each other
    alone: float = 0.03  # and by one with no neighbour
    straddled_reads: float = 0.1
    straddled_writes: float = 0.3
    own_turn: float = 1
    others_turns: float = 0.5
    partial_wave: float = 0.7
    # The exponent of the soft maximum
    sharpness: float = 2.5
    sharpness_per_wave: float = 0.2


class StripFeatures(NamedTuple):
    """Each field has one entry per schedule. Those that `Features` also has mean the same."""

    rows: Column
    width: Column
    read_bytes: Column
    written_bytes: Column
    has_halves: Column
    stages: Column
    words: Column
    instructions: Column
    functions: Column
    double_functions: Column
    row_instructions: Column
    row_double_functions: Column
    is_online: Column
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
    is_copied: Column  # its tiles fill in one round trip
    remembered: Column  # the share of its instructions that computed rows in registers save
    reread_bytes: Column
    run_bytes: Column  # what a cluster takes from one place in memory
    accesses: Column  # instructions for each vector
    lines: Column  # of cache, that a warp touches for each vector
    read_sector_bytes: Column  # per element, from L2, with what is wasted of each sector
    written_sector_bytes: Column
    is_misaligned: Column  # its runs start and end inside sectors
    run: Column  # the rows of a strip that are evenly spaced


class StripBounds:
    def __init__(self, features: StripFeatures, profile: Profile, constants: StripConstants) -> None:
        self.features, self._profile, self._k = f, _, k = features, profile, constants
        self._clusters = cluster_costs(f.cluster, profile)
        usable = self._clusters.multiprocessors
        by_shared_memory = profile.shared_bytes_per_multiprocessor // (f.shared_bytes + KIB)
        most = np.where(f.cluster > 1, CLUSTERED_BLOCKS_PER_MULTIPROCESSOR, profile.blocks_per_multiprocessor)
        self.blocks_per_multiprocessor = np.maximum(
            1, np.minimum.reduce([f.bounded_blocks, by_shared_memory, most])
        )
        self._blocks = np.ceil(f.rows / f.strip) * f.cluster * f.split
        self._busiest = np.ceil(self._blocks / usable)
        self.waves = self._blocks / (usable * self.blocks_per_multiprocessor)
        self._together = np.minimum(self._busiest, self.blocks_per_multiprocessor)
        self._team = f.threads * f.lanes / f.strip
        self._layers = np.minimum(self._team, f.threads / WARP_SIZE)
        self._launches = 1 + f.stages * (f.split > 1)
        self._vectors = np.ceil(f.width / (f.cluster * f.split * self._team))

        reach = np.where(f.split > 1, k.l2_carried, k.l2_reach * np.maximum(1, self.waves)) * profile.l2_bytes
        self._misses = 1 - 1 / (1 + (f.rows * f.width * (f.read_bytes + f.written_bytes) / reach) ** 3)
        self.memory_bytes = f.read_bytes + f.written_bytes + f.reread_bytes * self._misses

        self._straddled = f.is_misaligned * SECTOR_BYTES / np.maximum(SECTOR_BYTES, f.run_bytes)
        instructions = self._instructions()
        issue = (
            f.threads / WARP_SIZE * instructions / (WARP_SCHEDULERS * k.issued_per_cycle * profile.clock_hz)
        )
        # A multiprocessor's load and store unit takes a cycle for each line.
        port = (
            f.threads
            * self._vectors
            * (
                (k.per_line + k.per_broken_line * np.log2(f.strip / f.run))
                * f.lines
                / (WARP_SIZE * profile.clock_hz)
                + f.lanes * self._sector_bytes(k.port, k.port_store) / profile.multiprocessor_bandwidth
            )
        )
        waves = charged_waves(self.waves, k.partial_wave)
        self._waiting = (self._waiting_cycles() + k.per_instruction * instructions) / profile.clock_hz
        self._working = (issue + port) * (k.own_turn + k.others_turns * (self._together - 1) / np.sqrt(waves))
        starts = by_cluster_size(f.cluster, profile.block_start_seconds) * self._blocks * self._launches
        self.limits = np.stack(
            [
                self._memory_seconds(),
                self._l2_seconds(),
                self._busiest * port,
                self._busiest * issue,
                k.start_rate * starts,
                waves * (self._waiting + self._working),
            ]
        )
        gap = profile.launch_seconds * (k.launch_gap + k.relaunch_gap * (self._launches - 1))
        self.seconds = gap + soft_maximum(self.limits, k.sharpness + k.sharpness_per_wave * np.log(waves))

    def signs(self) -> list[Column]:
        """What the correction sees."""
        f = self.features
        logarithms = [
            self.seconds,
            self.blocks_per_multiprocessor,
            self.waves,
            self._together * f.threads,
            self._vectors,
            self._team,
            np.minimum(f.run_bytes, 4 * KIB),
            f.strip,
            1 + f.shared_bytes * self._together / (64 * KIB),
            f.cluster,
            f.threads,
            f.split,
            f.lanes,
            f.read_bytes * f.lanes + 1,
            1 + f.lines,
        ]
        plain = [
            *self.limits / self.seconds,
            self._misses * (f.reread_bytes > 0),
            self._working / (self._working + self._waiting),
            *wave_signs(self.waves, self.blocks_per_multiprocessor),
            f.held_vectors > 0,
            f.kept_bytes > 0,
            f.cluster > 1,
            f.split > 1,
            f.is_online,
            f.is_copied,
            self._straddled,
            f.run < f.strip,
            f.written_bytes > 0,
        ]
        return [*np.log(logarithms), *plain]

    def _memory_seconds(self) -> Column:
        f, k = self.features, self._k
        lost = k.jump_bytes / f.run_bytes * np.minimum(1, LINE_BYTES / f.run_bytes)
        lost += k.in_a_cluster * (f.cluster > 1) + k.alone * (self.blocks_per_multiprocessor == 1)
        lost += self._straddled * np.where(f.written_bytes > 0, k.straddled_writes, k.straddled_reads)
        bandwidth = bandwidth_of(f.written_bytes, self.memory_bytes, self._profile)
        return f.rows * f.width * self.memory_bytes * (k.memory + lost) / bandwidth

    def _sector_bytes(self, per_read: float, per_written: float) -> Column:
        """A sector that is written in parts costs more than its bytes."""
        f, k = self.features, self._k
        wasted = np.maximum(0, f.written_sector_bytes * (1 + self._straddled) - f.written_bytes)
        written = f.written_bytes + k.partial_sectors * wasted
        return per_read * f.read_sector_bytes * (1 + self._straddled) + per_written * written

    def _l2_seconds(self) -> Column:
        """Each block of a split strip reads the totals of all its parts."""
        f, k = self.features, self._k
        collected = self._blocks * f.strip * f.split * 4 * f.words * (f.split > 1)
        return (
            f.rows * f.width * self._sector_bytes(k.l2_time, k.l2_store) + k.l2_collected * collected
        ) / self._profile.l2_bandwidth

    def _instructions(self) -> Column:
        """Of a thread."""
        f, k = self.features, self._k
        in_warp = np.log2(np.maximum(1, WARP_SIZE * f.lanes / f.strip))
        slots = np.minimum(self._layers, 4) * (self._layers > 1) + np.minimum(f.cluster - 1, 4)
        per_word = (k.per_shuffle * in_warp + k.per_slot * slots) * (1 + (f.split > 1))
        per_word += self._collected_batches() * f.batch
        per_element, per_row = arithmetic(f, k)
        per_element = per_element * (1 - f.remembered)
        per_vector = (
            f.lanes * (per_element + k.per_half_conversion * f.has_halves * (f.stages + 1))
            + k.per_access * f.accesses
            + f.sums * (k.per_shuffle * (np.log2(WARP_SIZE) - in_warp) + 2 * k.per_access)
        )
        return (
            k.per_thread * self._launches
            + f.lanes * (per_row + f.words * per_word * (1 + k.online * f.is_online))
            + per_vector * self._vectors
            + k.per_unused_vector * np.maximum(0, f.held_vectors - self._vectors) * (f.stages + 2)
        )

    def _collected_batches(self) -> Column:
        f = self.features
        return (f.split > 1) * np.ceil(f.split / self._team / f.batch)

    def _waiting_cycles(self) -> Column:
        f, k, profile = self.features, self._k, self._profile
        batches, collections = np.ceil(self._vectors / f.batch), (f.split > 1) * f.stages
        staging = np.where(f.held_vectors + f.is_copied > 0, 1, np.ceil(batches / 2) * (f.kept_bytes > 0))
        from_memory = np.where(
            f.kept_bytes > 0, staging, batches * (1 + (f.loading_passes - 1) * self._misses)
        )
        from_l2 = np.maximum(0, staging + batches * f.loading_passes - from_memory)
        exchange = k.block_barrier + k.exchange * self._clusters.exchanging(f.two_barriers, 1, 1)
        return (
            k.block_start * self._launches
            + k.memory_latency * profile.memory_latency_cycles * from_memory
            + k.l2_latency * profile.l2_latency_cycles * from_l2
            + k.collect * collections * self._collected_batches()
            + k.block_barrier * (f.stages + collections) * (self._layers > 1)
            + (f.cluster > 1) * (f.stages + 1) * exchange
            + k.per_gathered_word * (f.cluster - 1) * f.strip * f.words
        )
