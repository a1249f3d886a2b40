"""Launches a pipeline's stages so that no consumer can take the place of a producer that it waits for."""

import contextlib
import math
import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from cuda.bindings import driver as cu

from credit_numba import sim
from credit_numba.gpu import driver
from credit_numba.kernel.backend import Backend, BoundKernel
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.launch import Launch
from credit_numba.kernel.nested import leaves
from credit_numba.sync import kernels
from credit_numba.sync.reports import Report
from credit_numba.sync.stage import KernelCall
from credit_numba.sync.transfers import Copier, Transfer, can_wait_for_bands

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
    copies: list[Transfer]

    def values(self) -> list[list[Any]]:
        """What a `Launcher` takes: the leaves of the reset, each stage, each wait kernel and each copy."""
        of_each = [(self.counters,), *[stage.arguments for stage in self.stages], *self.waits]
        of_copies = [part for copy in self.copies for part in (copy.check, copy.copy)]
        return [list(leaves(arguments)) for arguments in [*of_each, *of_copies]]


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
            sides = self._streams[:count]
            for side in sides:
                driver.order_streams(main, then=side)
            try:
                yield sides
            finally:
                for side in sides:
                    driver.order_streams(side, then=main)


@dataclass(frozen=True)
class Station:
    """What a pipeline keeps on one backend, for all its sizes."""

    backend: Backend
    mode: Mode
    report: Report | None
    stage_streams: SideStreams = field(default_factory=SideStreams)
    copy_streams: SideStreams = field(default_factory=SideStreams)


class Launcher:
    """Launches a pipeline's kernels and copies, on arrays laid out as in `like`.

    It loads every kernel before it launches any, since a load may wait for those that are running.
    Its caller keeps `tables` alive, so that the launch cache, which keeps launchers, does not.
    """

    def __init__(self, station: Station, like: Launches, tables: Any) -> None:
        backend = station.backend
        self._station, self._device, self._mode = station, backend.device, like.mode
        self._tables = weakref.ref(tables)
        self._reset: BoundKernel | None = None
        self._wait: BoundKernel | None = None
        is_modern = backend.limits.has_clusters
        if count := like.counters.size:
            launch = Launch((-(-count // _RESET_THREADS), 1, 1), (_RESET_THREADS, 1, 1))
            self._reset = backend.bind(kernels.reset_source(is_modern), launch, (like.counters,))
        self.stages = [backend.bind(*stage) for stage in like.stages]
        # Each simulation has its own number of places, so there that is decided at the launch.
        if like.mode == "streams" and (backend.device is None or not _fit_in_one_wave(backend, like.stages)):
            self._wait = backend.bind(kernels.WAIT_FOR_START, _ONE_THREAD, like.waits[0])
        self._copiers = [Copier(backend, each) for each in like.copies]
        self._simulated = [each._replace(arguments=()) for each in like.stages if backend.device is None]

    def __call__(self, values: Sequence[Sequence[Any]], stream: Any) -> None:
        if self._device is None:
            return self._simulate(values)
        is_captured = bool(stream) and driver.is_capturing(stream)
        if is_captured:
            _IN_GRAPHS[id(self._tables())] = self._tables()
        if self._reset is not None:
            self._reset(values[0], stream)
        if self._copiers:
            self._launch_and_copy(values, stream, is_captured)
        else:
            self._launch(values, stream, is_captured)

    def _launch(self, values: Sequence[Sequence[Any]], main: int, is_captured: bool) -> None:
        # A graph may run its branches in any order, and so a wait kernel before what it waits for.
        if is_captured or self._mode != "streams":
            for kernel, own in zip(self.stages, values[1:], strict=False):
                kernel(own, main)
            return
        assert self._device is not None
        with (
            driver.on_device(self._device),
            self._station.stage_streams.beside(main, len(self.stages) - 1) as sides,
        ):
            self._spread(values, [main, *sides], self._wait)

    def _spread(self, values: Sequence[Sequence[Any]], streams: Sequence[Any], wait: Any) -> None:
        for at, (kernel, on) in enumerate(zip(self.stages, streams, strict=True)):
            if wait is not None and on != streams[0]:
                wait(values[len(self.stages) + at], on)
                # One wait kernel at a time, or they could fill the device themselves.
                for following in streams[at + 1 : at + 2]:
                    _order(on, then=following)
            kernel(values[1 + at], on)

    def _of_copies(self, values: Sequence[Sequence[Any]]) -> list[tuple[Copier, Any, Any]]:
        """Each copier, with the values of its check and of its copy."""
        first = 1 + 2 * len(self.stages)
        return list(zip(self._copiers, values[first::2], values[first + 1 :: 2], strict=True))

    def _launch_and_copy(self, values: Sequence[Sequence[Any]], main: int, is_captured: bool) -> None:
        """Submits every kernel before any copy's wait.

        The driver cannot see what a copy waits for. If it put both streams in one queue, an earlier wait
        would block its own producer. A graph promises no order of submission, so it gets no waits.
        """
        assert self._device is not None
        copies = self._of_copies(values)
        may_overlap = not is_captured and self._station.mode != "stream"
        with driver.on_device(self._device):
            count = len(copies) if may_overlap and can_wait_for_bands(copies[0][2]) else 0
            with self._station.copy_streams.beside(main, count) as sides:
                self._launch(values, main, is_captured)
                for copier, of_check, _ in copies:
                    copier.check(of_check, main)
                for at, (copier, _, of_copy) in enumerate(copies):
                    if sides:
                        copier.in_bands(of_copy, sides[at])
                    else:
                        copier.whole(of_copy, main)

    def _simulate(self, values: Sequence[Sequence[Any]]) -> None:
        with contextlib.nullcontext(sim.active()) if sim.active() else sim.simulate() as simulation:
            assert simulation is not None
            # A wait kernel would take a lone place from the stage that it waits for.
            is_spread = self._mode == "streams" and simulation._resident_blocks != 1
            first = simulation.stream()
            if self._reset is not None:
                self._reset(values[0], None if is_spread or self._copiers else first)
            streams = [simulation.stream() if at and is_spread else first for at in range(len(self.stages))]
            fits = _fit_in_one_wave(self._station.backend, self._simulated)
            try:
                self._spread(values, streams, None if fits else self._wait)
                for copier, of_check, of_copy in self._of_copies(values):
                    for kernel, own in ((copier.check, of_check), (copier.simulated, of_copy)):
                        on = first if self._station.mode == "stream" else simulation.stream()
                        for earlier in set(streams) - {on}:
                            _order(earlier, then=on)
                        streams.append(on)
                        kernel(own, on)
            except BaseException:  # a stage was refused, so those before it must not run
                simulation._discard(streams)
                raise
            simulation.synchronize()


def _order(first: Any, then: Any) -> None:
    if isinstance(then, sim.Stream):
        then._follow(first)
    else:
        driver.order_streams(first, then)


def simulated_places() -> int | None:
    """The active simulation's `resident_blocks`, if there is one and it was given."""
    return getattr(sim.active(), "_resident_blocks", None)


def _fit_in_one_wave(backend: Backend, stages: Sequence[KernelCall]) -> bool:
    """All count as the largest block, since small ones spread out could leave a large one no room."""
    blocks = sum(math.prod(stage.launch.grid) for stage in stages)
    if backend.device is None:
        return blocks <= (simulated_places() or 0)
    is_clustered = any(stage.launch.cluster_size > 1 for stage in stages)
    return not is_clustered and blocks <= min(backend.resident(*stage) for stage in stages)
