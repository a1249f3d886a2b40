"""Launches a pipeline's stages so that no consumer can take the place of a producer that it waits for."""

import contextlib
import math
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from cuda.bindings import driver as cu

from credit_numba import sim
from credit_numba.gpu import driver
from credit_numba.kernel.backend import Backend, BoundKernel
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.launch import Launch
from credit_numba.kernel.nested import leaves
from credit_numba.sync import kernels
from credit_numba.sync.stage import KernelCall

Mode = Literal["dependent", "streams", "stream"]
MODES: tuple[Mode, ...] = ("dependent", "streams", "stream")
_ONE_THREAD = Launch((1, 1, 1), (1, 1, 1))
_RESET_THREADS = 128
# Nothing tells when a graph ends, so the tables that one reads are never freed.
_IN_GRAPHS: dict[int, Any] = {}


class Launches(NamedTuple):
    """The arguments of each kernel. `waits[i]` is for the wait kernel that follows stage i's start."""

    mode: Mode
    counters: Buffer
    stages: list[KernelCall]
    waits: list[tuple[Any, ...]]

    def values(self) -> list[list[Any]]:
        """What a `Launcher` takes: the leaves of the reset, of each stage, and then of each wait kernel."""
        of_each = [(self.counters,), *[stage.arguments for stage in self.stages], *self.waits]
        return [list(leaves(arguments)) for arguments in of_each]


class SideStreams:
    """A pipeline's own streams on one GPU."""

    def __init__(self) -> None:
        self._streams: list[int] = []
        # Two calls that took turns on them could each wait for the other.
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def beside(self, main: int, count: int) -> Iterator[list[int]]:
        """Streams that follow the work so far on `main`, and that its later work follows."""
        with self._lock:
            while len(self._streams) < count:
                self._streams.append(driver.new_stream())
                weakref.finalize(self, cu.cuStreamDestroy, self._streams[-1])
            for side in self._streams:
                driver.order_streams(main, then=side)
            try:
                yield self._streams
            finally:
                for side in self._streams:
                    driver.order_streams(side, then=main)


class Launcher:
    """It loads every kernel before it launches any, since a load may wait for those that are running."""

    def __init__(self, backend: Backend, like: Launches, side_streams: SideStreams, tables: Any) -> None:
        self._backend, self._mode, self._side_streams, self._tables = backend, like.mode, side_streams, tables
        self._reset: BoundKernel | None = None
        self._wait: BoundKernel | None = None
        is_modern = backend.limits.has_clusters
        if count := like.counters.size:
            launch = Launch((-(-count // _RESET_THREADS), 1, 1), (_RESET_THREADS, 1, 1))
            self._reset = backend.bind(kernels.reset_source(is_modern), launch, (like.counters,))
        self._stages = [backend.bind(*stage) for stage in like.stages]
        # Each simulation has its own number of places, so there that is decided at the launch.
        if like.mode == "streams" and (backend.device is None or not _fit_in_one_wave(backend, like.stages)):
            self._wait = backend.bind(kernels.WAIT_FOR_START, _ONE_THREAD, like.waits[0])
        self._simulated = [each._replace(arguments=()) for each in like.stages if backend.device is None]

    def __call__(self, values: Sequence[Sequence[Any]], stream: Any) -> None:
        count = len(self._stages)
        is_captured = self._backend.device is not None and bool(stream) and driver.is_capturing(stream)
        if is_captured:
            _IN_GRAPHS[id(self._tables)] = self._tables
        # A graph may run its branches in any order, and so a wait kernel before what it waits for.
        if is_captured or (self._backend.device is not None and self._mode != "streams"):
            if self._reset is not None:
                self._reset(values[0], stream)
            for kernel, own in zip(self._stages, values[1:], strict=False):
                kernel(own, stream)
            return
        wait = None if self._simulated and _fit_in_one_wave(self._backend, self._simulated) else self._wait
        with self._streams(stream, values[0]) as streams:
            for at, (kernel, on) in enumerate(zip(self._stages, streams, strict=True)):
                if wait is not None and on != streams[0]:
                    wait(values[count + at], on)
                    # One wait kernel at a time, or they could fill the device themselves.
                    for following in streams[at + 1 : at + 2]:
                        _order(on, then=following)
                kernel(values[1 + at], on)

    @contextlib.contextmanager
    def _streams(self, main: Any, counters: Sequence[Any]) -> Iterator[list[Any]]:
        """One for each stage, which follows the reset."""
        count, device = len(self._stages), self._backend.device
        reset = self._reset or (lambda values, stream: None)
        if device is None:
            with contextlib.nullcontext(sim.active()) if sim.active() else sim.simulate() as simulation:
                assert simulation is not None
                # A wait kernel would take a lone place from the stage that it waits for.
                is_spread = self._mode == "streams" and simulation._resident_blocks != 1
                first = simulation.stream()
                reset(counters, None if is_spread else first)
                streams = [simulation.stream() if at and is_spread else first for at in range(count)]
                try:
                    yield streams
                except BaseException:  # a stage was refused, so those before it must not run
                    simulation._discard(streams)
                    raise
                simulation.synchronize()
            return
        with driver.on_device(device):
            reset(counters, main)
            with self._side_streams.beside(main, count - 1) as sides:
                yield [main, *sides]


def _order(first: Any, then: Any) -> None:
    if isinstance(then, sim.Stream):
        then._follow(first)
    else:
        driver.order_streams(first, then)


def _fit_in_one_wave(backend: Backend, stages: Sequence[KernelCall]) -> bool:
    """All count as the largest block, since small ones spread out could leave a large one no room."""
    blocks = sum(math.prod(stage.launch.grid) for stage in stages)
    if backend.device is None:
        return blocks <= (getattr(sim.active(), "_resident_blocks", None) or 0)
    is_clustered = any(stage.launch.cluster_size > 1 for stage in stages)
    return not is_clustered and blocks <= min(backend.resident(*stage) for stage in stages)
