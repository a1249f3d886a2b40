"""The six things that can limit a row kernel, each as a time, and the time that they make together."""

from typing import NamedTuple

import numpy as np

from credit_numba.cost.features import Column, Features
from credit_numba.cost.occupancy import WARP_SCHEDULERS, Occupancy
from credit_numba.cost.profile import Profile
from credit_numba.cost.terms import (
    arithmetic,
    bandwidth_of,
    by_cluster_size,
    charged_waves,
    soft_maximum,
    wave_signs,
)
from credit_numba.kernel.limits import KIB, LINE_BYTES, SECTOR_BYTES, WARP_SIZE

_SECTORS_IN_A_LINE = LINE_BYTES // SECTOR_BYTES


class Constants(NamedTuple):
    """Fitted, from these first guesses. They describe the kernels, and the profile describes the GPU."""

    # Instructions
    per_operation: float = 0.6
    per_function: float = 1
    per_double_function: float = 30
    per_step_operation: float = 0.7
    per_step_row_operation: float = 1.5
    per_half_conversion: float = 2
    per_scanned_tile_vector: float = 20
    per_wide_access: float = 10
    per_narrow_access: float = 20
    per_staged_access: float = 3
    per_staging_thread: float = 50
    per_unused_vector: float = 50
    per_spilled_register: float = 3
    per_shuffle: float = 1
    per_slot: float = 4
    per_row_operation: float = 2
    per_split_launch: float = 80
    per_thread: float = 10
    per_turn: float = 40  # of a loop over rows
    per_summed_byte: float = 3  # of column sums in memory
    issued_per_cycle: float = 1.4
    # Cycles
    per_instruction: float = 2.3
    block_start: float = 700
    late_start: float = 350  # when there was no room beside the previous kernel
    turn_start: float = 100
    block_barrier: float = 200
    exchange_per_warp: float = 17
    edge: float = 400
    bulk_copy: float = 100
    step_barrier: float = 200
    scanned_vector: float = 100
    staging: float = 300
    collect: float = 1300
    collect_per_part: float = 300
    meeting: float = 3000  # of a resident row's clusters
    # Multiples of a plain kernel's instructions
    online: float = 2
    rescaling: float = 0.3
    branchless: float = 0.8
    # Multiples of the profile's figures
    l2_hit: float = 1.5
    l2_miss: float = 1.3
    reread_latency: float = 1
    broadcast_latency: float = 0.7
    clustered_broadcast_latency: float = 0.3  # more, since an exchange empties L1
    sum_latency: float = 5
    partial_sums: float = 10
    summing_gap: float = 3
    cooperative_gap: float = 6
    exchange: float = 1.35
    barrier: float = 1.7
    launch_gap: float = 0.5
    relaunch_gap: float = 0.25
    l2_launch_gap: float = 1
    start_rate: float = 0.8
    l2_rate: float = 1
    l2_store: float = 0.3
    l2_partial_stores: float = 0.1
    port_store: float = 1.9
    port_narrow: float = 1.2
    port_partial_lines: float = 0.4
    port_partial_stores: float = 0.4
    port_partial_sectors: float = 1
    port_replay: float = 0.8
    l2_reach: float = 1.4  # how much of L2 the rows in flight may fill, and still be found there
    l2_store_pressure: float = 1.4
    l2_carried: float = 0.33  # how much of it one launch leaves for the next
    early_reach: float = 0.1  # how much of it an early prefetch fills in time
    ramp: float = 2.5
    # Shares
    partial_lines: float = 0.05
    no_lookahead: float = 0.02
    alone: float = 0.02
    in_a_cluster: float = 0.01
    with_barriers: float = 0.02
    many_registers: float = 0.35
    partial_wave: float = 0.7
    overlap_in_batch: float = 0.3
    own_turn: float = 0.55
    others_turns: float = 0.4
    room: float = 0.15
    own_memory: float = 1  # of the time that its data takes, a resident row waits for this much
    own_memory_ahead: float = 0.3
    # The exponent of the soft maximum
    sharpness: float = 1.9
    sharpness_per_wave: float = 0.2


class Bounds:
    def __init__(self, features: Features, fill: Occupancy, profile: Profile, constants: Constants) -> None:
        self.features, self.occupancy, self._profile, self._k = features, fill, profile, constants
        self.blocks_per_multiprocessor, self.waves = fill.blocks_per_multiprocessor, fill.waves
        self.hit_rate = self._hit_rate()
        self.memory_bytes = (
            features.read_bytes + features.written_bytes + features.reread_bytes * (1 - self.hit_rate)
        )
        # How many other rows' lines a warp touches for each of its own, when teams are narrower than a line.
        self.partial_lines = np.maximum(0, LINE_BYTES / 4 / (fill.team * features.lanes) - 1) * (
            (fill.thread_vectors > 1) & ~fill.is_staged
        )
        self.room = np.clip((1 / fill.waves - 1) / constants.room, 0, 1)
        self.prefetched = self._prefetched()

        per_element, per_row = arithmetic(features, constants)
        per_element += constants.per_step_operation * features.step_instructions
        per_row += constants.per_step_row_operation * features.step_row_instructions
        fixed, per_vector = per_row + self._fixed_instructions(), self._vector_instructions(per_element)
        busy_vectors = np.where(
            features.rows_per_block > 1,
            fill.thread_vectors,
            np.ceil(fill.slice_vectors / WARP_SIZE) / fill.warps,
        )
        issue = (
            fill.warps * (fixed + per_vector * busy_vectors) / (WARP_SCHEDULERS * constants.issued_per_cycle)
        )
        issue, port = issue / profile.clock_hz, self._port_seconds()
        # One block's life: waiting on its own chain, and taking turns with its neighbours.
        waves = charged_waves(fill.waves, constants.partial_wave)
        self.waiting = self._chain_cycles(fixed, per_vector) / profile.clock_hz
        self.working = (issue + port) * (
            constants.own_turn + constants.others_turns * (fill.together - 1) / np.sqrt(waves)
        )
        start = np.where(fill.loops, constants.turn_start, constants.block_start)
        starts = start * (waves - 1) + constants.late_start * (1 - self.room)
        memory = self._memory_seconds()
        # While a resident row loads or stores, its blocks do nothing else.
        own_memory = np.where(features.loads_ahead > 0, constants.own_memory_ahead, constants.own_memory)
        own_memory = own_memory * fill.is_resident * memory / np.maximum(1, features.rows_at_once)
        gap = profile.launch_seconds * (constants.launch_gap + constants.relaunch_gap * (fill.launches - 1))
        self.limits = np.stack(
            [
                memory,
                self._l2_seconds() + profile.launch_seconds * constants.l2_launch_gap * fill.launches**0.5,
                fill.busiest * port,
                fill.busiest * issue,
                self._start_seconds() + gap / 2,
                gap
                + starts * fill.launches / profile.clock_hz
                + waves * (self.waiting + self.working)
                + own_memory,
            ]
        )
        # The limits overlap the better, the more waves there are.
        exponent = constants.sharpness + constants.sharpness_per_wave * np.log(waves)
        self.seconds = soft_maximum(self.limits, exponent) + self._seconds_apart()

    def signs(self) -> list[Column]:
        """What the correction sees."""
        features, fill = self.features, self.occupancy
        holds = features.held_vectors > 0
        logarithms = [
            self.seconds,
            fill.blocks_per_multiprocessor,
            fill.waves,
            fill.busiest,
            fill.together * features.threads,
            fill.thread_vectors,
            fill.round_trips,
            fill.team,
            1 + fill.block_elements * features.read_bytes,
            1 + self.partial_lines,
            features.cluster,
            features.threads,
            features.split,
            fill.registers,
        ]
        plain = [
            *self.limits / self.seconds,
            self.hit_rate,
            self.prefetched,
            self.room,
            self.working / (self.working + self.waiting),
            *wave_signs(fill.waves, fill.blocks_per_multiprocessor),
            fill.slice_vectors / (fill.thread_vectors * fill.team),
            holds * (1 - fill.thread_vectors / np.maximum(1, features.held_vectors)),
            fill.held_registers,
            holds,
            features.tile_bytes > 0,
            features.kept_arrays * features.loading_passes > 0,
            features.cluster > 1,
            features.rows_per_block > 1,
            fill.launches > 1,
            features.two_barriers,
            features.prefetches,
            features.is_online,
            features.step_stages > 0,
            features.is_ordered,
            features.summed_bytes > 0,
            fill.is_resident,
            fill.is_staged,
            features.has_edges,
            features.narrow_accesses > 0,
            # A selection gains little from more multiprocessors, unless it then writes the rows too.
            (features.step_stages > 0) * (1 - features.is_ordered) * np.minimum(1, features.written_bytes),
        ]
        return [*np.log(logarithms), *plain]

    def _hit_rate(self) -> Column:
        """Of rereads, in L2. It must hold the rows in flight, or for split rows everything."""
        features, fill, k = self.features, self.occupancy, self._k
        pressure = features.revisited_bytes + k.l2_store_pressure * features.written_bytes
        in_flight = fill.resident * fill.block_elements * pressure / (k.l2_reach * self._profile.l2_bytes)
        everything = (
            features.rows
            * features.width
            * features.revisited_bytes
            / (k.l2_carried * self._profile.l2_bytes)
        )
        rate = np.where(fill.relaunches, (1 + everything**3) ** (-1 / 3), 1 / (1 + in_flight**3.5))
        return np.where(features.reread_bytes > 0, rate, 1)

    def _prefetched(self) -> Column:
        """The share of first reads that find their data in L2."""
        features = self.features
        reach = (
            self._k.early_reach
            * self._profile.l2_bytes
            / np.maximum(1, features.rows * features.width * features.read_bytes)
        )
        early = features.prefetches * np.minimum(1, reach) * (1 + self.room) / 2
        return np.where((features.looks_ahead > 0) & (self.occupancy.waves > 1), 1, early)

    def _vector_instructions(self, per_element: Column) -> Column:
        features, k = self.features, self._k
        loaded = (
            features.read_bytes + features.reread_bytes + features.replayed_bytes + features.broadcast_bytes
        )
        converted = k.per_half_conversion * features.has_halves * loaded / 2
        return np.where(features.is_full > 0, k.branchless, 1) * (
            features.lanes * (per_element + converted + k.per_narrow_access * features.narrow_accesses)
            + k.per_staged_access * features.staged_accesses
            + k.per_scanned_tile_vector * features.is_ordered * (features.held_vectors == 0)
            + k.per_wide_access * features.wide_accesses
            + k.per_summed_byte * features.sums_in_memory * features.summed_bytes * features.lanes
        )

    def _fixed_instructions(self) -> Column:
        """Those of a thread that do not grow with its share of the row."""
        features, fill, k = self.features, self.occupancy, self._k
        is_split = features.split > 1
        slots = np.where(features.cluster > 1, fill.warps / 2 + features.cluster, fill.warps) * (
            features.rows_per_block == 1
        )
        per_word = k.per_shuffle * fill.shuffles + k.per_slot * slots
        return (
            np.where(fill.loops, k.per_turn, k.per_thread)
            + k.per_staging_thread * fill.is_staged
            + features.words * per_word * (1 + is_split) * (1 + k.online * features.is_online)
            + k.per_split_launch * fill.launches * is_split
            + k.per_spilled_register * fill.spilled_registers * (features.stages + 1)
            + k.per_unused_vector
            * np.maximum(0, features.held_vectors - fill.thread_vectors)
            * features.kept_arrays
        )

    def _chain_cycles(self, fixed: Column, per_vector: Column) -> Column:
        """What one block would take on an idle GPU."""
        features, fill, k, profile = self.features, self.occupancy, self._k, self._profile
        hit, miss = profile.l2_latency_cycles, profile.memory_latency_cycles
        first = self.prefetched * k.l2_hit * hit + (1 - self.prefetched) * k.l2_miss * miss
        first = first * (1 - features.loads_ahead)
        broadcast = k.broadcast_latency + k.clustered_broadcast_latency * (features.cluster > 1)
        reread = k.reread_latency * (self.hit_rate * hit + (1 - self.hit_rate) * miss)
        later = np.where(features.reread_bytes > 0, reread, broadcast * hit)
        loads = np.where(
            (features.kept_arrays > 0) | fill.is_staged,
            first
            + k.staging * fill.is_staged
            + k.bulk_copy * (features.tile_bytes > 0)
            + (features.loading_passes - (features.kept_arrays == 0)) * fill.round_trips * later,
            fill.round_trips * (first + (features.loading_passes - 1) * later),
        )
        serial_vectors = np.where(
            features.held_vectors > 0,
            fill.thread_vectors,
            k.overlap_in_batch * fill.thread_vectors + fill.round_trips,
        )
        barriers = np.maximum(0, 2 * features.stages - 1)
        exchanges = fill.cluster_costs.exchanging(
            features.two_barriers, k.barrier * barriers, k.exchange * features.stages
        )
        collections = fill.relaunches * features.stages * (features.stages + 1) / 2
        return (
            loads
            + k.edge * features.has_edges
            + k.per_instruction * (fixed + per_vector * serial_vectors)
            + (
                k.block_barrier * (features.stages - features.step_stages)
                + k.step_barrier * features.step_stages
            )
            * (features.rows_per_block == 1)
            + k.scanned_vector * features.is_ordered * fill.thread_vectors * (features.held_vectors == 0)
            + (features.cluster > 1) * (exchanges + k.exchange_per_warp * fill.warps * features.stages)
            + collections * (k.collect + k.collect_per_part * features.split / features.threads)
            + k.meeting * fill.is_resident * features.stages
            + k.sum_latency * miss * features.sums_in_memory * fill.thread_vectors
        )

    def _port_seconds(self) -> Column:
        """One block's use of its multiprocessor's path to memory, and of its shared memory."""
        features, k, profile = self.features, self._k, self._profile
        through_port = (
            k.port_store * features.written_bytes
            + k.port_narrow * features.narrow_accesses
            + k.port_partial_sectors * features.written_bytes * (self.partial_lines > _SECTORS_IN_A_LINE - 1)
            + self.partial_lines
            * (
                k.port_partial_lines * (features.read_bytes + features.reread_bytes)
                + k.port_partial_stores * features.written_bytes
            )
        )
        replayed = (
            k.port_replay * features.replayed_bytes * (features.tile_bytes > 0) * (features.held_vectors == 0)
        )
        return self.occupancy.block_elements * (
            through_port / profile.multiprocessor_bandwidth
            + replayed / (profile.local.read_bytes_per_cycle * profile.clock_hz)
        )

    def _memory_seconds(self) -> Column:
        features, fill, k, profile = self.features, self.occupancy, self._k, self._profile
        bandwidth = bandwidth_of(features.written_bytes, self.memory_bytes, profile)
        waste = (
            k.partial_lines * self.partial_lines
            + k.no_lookahead * (1 - features.looks_ahead)
            + k.alone * (fill.blocks_per_multiprocessor == 1)
            + (features.cluster > 1) * (k.in_a_cluster + k.with_barriers * features.two_barriers)
            + k.many_registers * np.maximum(0, fill.held_registers / 128 - 1)
        )
        streaming = features.rows * features.width * self.memory_bytes * (1 + waste) / bandwidth
        # Filling and draining the memory pipeline, which a short kernel overlaps with its neighbours.
        ramp = k.ramp * profile.launch_seconds
        return streaming + fill.launches * ramp * streaming / (streaming + 6 * ramp)

    def _l2_seconds(self) -> Column:
        """A cluster lies within one group of multiprocessors, which has its share of the bandwidth."""
        features, fill, k, profile = self.features, self.occupancy, self._k, self._profile
        largest = profile.by_cluster_size[-1]
        groups, clusters = largest.multiprocessors / largest.size, fill.blocks / features.cluster
        # Short slices of an array shared by all rows stay in L1, unless shared memory has taken it.
        slices_in_l1 = (
            4 * features.width / fill.slices * np.where(fill.slices > 1, fill.blocks_per_multiprocessor, 1)
        )
        in_l1 = (features.tile_bytes == 0) / (1 + (slices_in_l1 / (64 * KIB)) ** 2)
        nbytes = features.read_bytes + features.reread_bytes + features.broadcast_bytes * (1 - in_l1)
        nbytes = nbytes + features.sums_in_memory * features.summed_bytes
        nbytes = (
            features.rows
            * features.width
            * (nbytes + (k.l2_store + k.l2_partial_stores * self.partial_lines) * features.written_bytes)
        )
        return nbytes * np.ceil(clusters / groups) * groups / clusters / (k.l2_rate * profile.l2_bandwidth)

    def _start_seconds(self) -> Column:
        per_block = by_cluster_size(self.features.cluster, self._profile.block_start_seconds)
        return self._k.start_rate * per_block * self.occupancy.started * self.occupancy.launches

    def _seconds_apart(self) -> Column:
        """The other launch of a kernel that loops: it adds up the column sums, or clears the semaphores."""
        features, fill, k, profile = self.features, self.occupancy, self._k, self._profile
        partial_bytes = features.rows / fill.waves * features.width * features.summed_bytes
        gap = fill.loops * np.where(fill.is_resident, k.cooperative_gap, k.summing_gap)
        return gap * profile.launch_seconds + k.partial_sums * partial_bytes / profile.l2_bandwidth
