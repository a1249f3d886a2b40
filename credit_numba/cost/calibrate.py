"""Measures a GPU's profile."""

import datetime
import functools
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numba import cuda

from credit_numba.cost import devices
from credit_numba.cost import microbenchmarks as kernels
from credit_numba.cost.microbenchmarks import BATCH, THREADS
from credit_numba.cost.profile import Cluster, Control, Profile, SharedMemory
from credit_numba.gpu.device import Device
from credit_numba.gpu.timing import Stopwatch, stopwatch
from credit_numba.intrinsics.vector import VECTOR_BYTES
from credit_numba.kernel.limits import KIB, MAX_STATIC_SHARED_BYTES, MAX_THREADS, cluster_sizes

_RUNS = 15  # as in the CREDIT paper, the median of this many counts
_STEPS = 2048
_STREAMED_BYTES = 512 * KIB * KIB
_CONTROL_ROWS = 4096
_CONTROL_SHARED_BYTES = tuple(KIB * size for size in (0, 16, 48, 96, 200))
_CONTROL_BARRIERS = (0, 2, 6)
# A description, and a measurement that returns some of a profile's fields.
Step = tuple[str, Callable[[], dict[str, Any]]]


def calibrate(device: Device, track: Callable[[Sequence[Step]], Iterable[Step]] = iter) -> Profile:
    """`track` passes the steps through, and can show the progress."""
    fields: dict[str, Any] = devices.attributes(device) | {"remote": None, "store_visibility_cycles": None}
    with cuda.gpus[device.device], stopwatch(device) as watch:
        for _, measure in track(Bench(device, watch).steps()):
            for name, value in measure().items():
                # Each cluster size adds to the lists.
                fields[name] = fields.get(name, ()) + value if isinstance(value, tuple) else value
    return Profile(**fields, measured=datetime.date.today().isoformat())


class Bench:
    def __init__(self, device: Device, watch: Stopwatch) -> None:
        self._device, self._watch = device, watch
        self._cycles = cuda.device_array(2, np.int64)
        # Over half of a multiprocessor's shared memory, so that each block has one to itself.
        self._exclusive_bytes = device.limits.shared_bytes - MAX_STATIC_SHARED_BYTES

    def steps(self) -> list[Step]:
        limits = self._device.limits
        sizes = cluster_sizes(limits)
        remote: list[Step] = [
            ("remote shared memory", lambda: {"remote": self._shared_memory(remote=True)}),
            ("store visibility", self._store_visibility),
        ]
        return [
            ("bandwidth", self._bandwidths),
            ("memory latency", self._memory_latencies),
            ("shared memory", lambda: {"local": self._shared_memory(remote=False)}),
            *(remote if limits.has_clusters else []),
            *((f"clusters of {size}", functools.partial(self._clusters, size)) for size in sizes),
        ]

    def _cycles_per_step(self, launch: Callable[..., None], runs: Iterable[tuple[Any, ...]] = ()) -> float:
        """`runs` has each run's own leading arguments, if it takes any."""

        def run(*arguments: Any) -> int:
            launch(*arguments, _STEPS, self._cycles)
            return int(self._cycles.copy_to_host()[0])

        return statistics.median(run(*arguments) for arguments in runs or [()] * _RUNS) / _STEPS

    def _seconds(self, kernel: Any, shape: tuple[int, int, int], *arguments: Any, calls: int = 4) -> float:
        """`shape` is the grid, the block and the shared bytes."""
        grid, block, shared_bytes = shape

        def enqueue(stream: int, count: int = calls) -> None:
            for _ in range(count):
                kernel[grid, block, stream, shared_bytes](*arguments)

        enqueue(self._watch.stream, 1)
        return self._watch.median_seconds([self._watch.record(enqueue)], _RUNS)[0] / calls

    def control_seconds(self, rows: int, cluster: int, shared_bytes: int, barriers: int) -> float:
        shape = rows * cluster, THREADS, shared_bytes
        return self._seconds(kernels.barriers(cluster), shape, barriers, self._cycles)

    def _bandwidths(self) -> dict[str, Any]:
        source, target = (cuda.device_array(_STREAMED_BYTES // 4, np.float32) for _ in range(2))
        streaming = _STREAMED_BYTES // (THREADS * VECTOR_BYTES), THREADS, 0

        def read(blocks: int, threads: int, steps: int, wrap_bytes: int) -> float:
            arguments = source, wrap_bytes // 4 - 1, steps, self._cycles
            nbytes = blocks * threads * steps * BATCH * VECTOR_BYTES
            return nbytes / self._seconds(kernels.read_memory, (blocks, threads, 0), *arguments)

        cached_bytes = 2 ** (self._device.attribute("L2_CACHE_SIZE").bit_length() - 3)
        blocks = streaming[0] // (2 * BATCH)
        return {
            "write_bandwidth": _STREAMED_BYTES / self._seconds(kernels.write_memory, streaming, source),
            "copy_bandwidth": 2
            * _STREAMED_BYTES
            / self._seconds(kernels.copy_memory, streaming, source, target),
            "read_bandwidth": read(blocks, THREADS, 2, _STREAMED_BYTES),
            "l2_bandwidth": read(blocks, THREADS, 2, cached_bytes),
            "multiprocessor_bandwidth": read(1, MAX_THREADS, 512, cached_bytes),
            "launch_seconds": self._seconds(kernels.barriers(1), (1, THREADS, 0), 0, self._cycles, calls=100),
        }

    def _memory_latencies(self) -> dict[str, Any]:
        """Each hop is to a new line. L1 is emptied between kernels, and L2 is not."""
        hop, length = 9 * 32, _STREAMED_BYTES // 8
        table = cuda.to_device(np.arange(hop, length + hop, dtype=np.uint32))
        launch = kernels.memory_latency[1, 1]
        return {
            "memory_latency_cycles": self._cycles_per_step(
                launch, [(table, run * _STEPS * hop) for run in range(_RUNS)]
            ),
            "l2_latency_cycles": self._cycles_per_step(launch, [(table, 0)] * _RUNS),
        }

    def _shared_memory(self, remote: bool) -> SharedMemory:
        latency, read, store = (
            self._cycles_per_step(kernel[1 + remote, THREADS, 0, self._exclusive_bytes])
            for kernel in kernels.shared_memory(remote)
        )
        step_bytes = THREADS * BATCH * VECTOR_BYTES
        return SharedMemory(latency, step_bytes / read, step_bytes / store)

    def _store_visibility(self) -> dict[str, Any]:
        launch = kernels.store_visibility[2, 1, 0, self._exclusive_bytes]
        return {"store_visibility_cycles": self._cycles_per_step(launch)}

    def _clusters(self, size: int) -> dict[str, Any]:
        """A lone block's exchange is just its own barrier."""
        barrier, exchange = (
            self._cycles_per_step(kernel(size)[size, THREADS, 0, self._exclusive_bytes])
            for kernel in (kernels.barriers, kernels.exchanges if size > 1 else kernels.barriers)
        )
        controls = tuple(
            Control(
                size, nbytes, count, self.control_seconds(_CONTROL_ROWS, size, nbytes, count) / _CONTROL_ROWS
            )
            for nbytes in _CONTROL_SHARED_BYTES
            for count in _CONTROL_BARRIERS
            if nbytes <= self._device.limits.shared_bytes
        )
        usable = devices.usable_multiprocessors(self._device, size)
        return {"clusters": (Cluster(size, usable, barrier, exchange),), "controls": controls}
