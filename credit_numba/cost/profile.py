"""What the cost model knows of a GPU."""

import functools
from dataclasses import dataclass
from typing import Annotated

from credit_numba.kernel.limits import CLUSTER_SIZES, KIB, MAX_THREADS, Limits

# Each number has a least and a most. They are far from any GPU's, but catch a slip such as GB/s for bytes.
_Cycles = Annotated[float, 1, 1e6]
_BytesPerCycle = Annotated[float, 0.1, 1e5]
_Bandwidth = Annotated[float, 1e8, 1e15]
_Units = Annotated[int, 1, 10_000]
_SharedBytes = Annotated[int, KIB, 16 * KIB * KIB]


@dataclass(frozen=True)
class SharedMemory:
    """As one block of 256 threads sees it, with 16-byte accesses."""

    latency_cycles: _Cycles
    read_bytes_per_cycle: _BytesPerCycle
    store_bytes_per_cycle: _BytesPerCycle


@dataclass(frozen=True)
class Cluster:
    size: _Units
    multiprocessors: _Units  # that such clusters can fill: none spans two groups of them
    barrier_cycles: _Cycles
    exchange_cycles: _Cycles  # a block barrier, then an all-gather by `st.async`


@dataclass(frozen=True)
class Control:
    """A kernel that does nothing but start its clusters and pass their barriers."""

    cluster: _Units
    shared_bytes: Annotated[int, 0, 16 * KIB * KIB]
    barriers: Annotated[int, 0, 1000]
    seconds_per_row: Annotated[float, 1e-12, 1e-3]


@dataclass(frozen=True)
class Profile:
    name: str
    measured: str | None  # the date, or None for an estimate
    compute_major: Annotated[int, 5, 99]
    compute_minor: Annotated[int, 0, 9]
    multiprocessors: _Units
    clock_hz: Annotated[float, 1e7, 1e11]
    l2_bytes: Annotated[int, 64 * KIB, 16 * KIB**3]
    shared_bytes_per_block: _SharedBytes
    shared_bytes_per_multiprocessor: _SharedBytes
    threads_per_multiprocessor: Annotated[int, MAX_THREADS, 64 * MAX_THREADS]
    blocks_per_multiprocessor: _Units
    # Bytes a second. A copy counts what it reads and what it writes.
    copy_bandwidth: _Bandwidth
    read_bandwidth: _Bandwidth
    write_bandwidth: _Bandwidth
    l2_bandwidth: _Bandwidth
    multiprocessor_bandwidth: _Bandwidth
    memory_latency_cycles: _Cycles
    l2_latency_cycles: _Cycles
    launch_seconds: Annotated[float, 1e-9, 1e-2]
    local: SharedMemory
    remote: SharedMemory | None  # these two are None on a GPU without clusters
    store_visibility_cycles: _Cycles | None
    clusters: tuple[Cluster, ...]
    controls: tuple[Control, ...]

    @property
    def limits(self) -> Limits:
        largest = max(cluster.size for cluster in self.clusters)
        return Limits((self.compute_major, self.compute_minor), self.shared_bytes_per_block, largest)

    @functools.cached_property
    def by_cluster_size(self) -> list[Cluster]:
        """For each of `CLUSTER_SIZES`, the costs of the nearest size that was measured."""
        return [min(self.clusters, key=lambda each: abs(each.size - size)) for size in CLUSTER_SIZES]

    @functools.cached_property
    def block_start_seconds(self) -> list[float]:
        """For each of `CLUSTER_SIZES`, the time that the GPU takes to start one more block."""
        return [self.control_seconds(size, 0, 0) / size for size in CLUSTER_SIZES]

    def control_seconds(self, cluster: int, shared_bytes: int, barriers: int) -> float:
        """Per row: the nearest measured size and shared memory, and a line through their barrier counts."""

        def distance(control: Control) -> tuple[int, int, int]:
            return (
                abs(control.cluster - cluster),
                abs(control.shared_bytes - shared_bytes),
                abs(control.barriers - barriers),
            )

        first, second, *_ = sorted(self.controls, key=distance) * 2
        if distance(first)[:2] != distance(second)[:2] or first.barriers == second.barriers:
            return first.seconds_per_row
        slope = (second.seconds_per_row - first.seconds_per_row) / (second.barriers - first.barriers)
        return max(0.0, first.seconds_per_row + slope * (barriers - first.barriers))
