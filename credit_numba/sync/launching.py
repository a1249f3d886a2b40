"""Launches a pipeline's stages so that no consumer can take the place of a producer that it waits for."""

import contextlib
import dataclasses
import math
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from cuda.bindings import driver as cu

from credit_numba import sim
from credit_numba.dispatch.zeroing import bind_zeroing
from credit_numba.gpu import driver
from credit_numba.kernel.backend import Backend, BoundKernel, leaves
from credit_numba.kernel.launch import Launch
from credit_numba.sync import kernels
from credit_numba.sync.stage import KernelCall

Mode = Literal["dependent", "streams", "stream"]
MODES: tuple[Mode, ...] = ("dependent", "streams", "stream")
_ONE_THREAD = Launch((1, 1, 1), (1, 1, 1))


class Launches(NamedTuple):
    """The arguments of each kernel. `waits[i]` is for the wait kernel that follows stage i's start."""

    reset: tuple[Any, ...]
    stages: list[KernelCall]
    waits: list[tuple[Any, ...]]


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

    def __init__(
        self,
        backend: Backend,
        mode: Mode,
        like: Launches,
        side_streams: SideStreams,
    ) -> None:
        self._backend, self._mode, self._side_streams = backend, mode, side_streams
        self._reset = bind_zeroing(backend, *like.reset)
        self._stages = [
            backend.bind(
                source, dataclasses.replace(launch, starts_early=mode == "dependent" and at > 0), arguments
            )
            for at, (source, launch, arguments) in enumerate(like.stages)
        ]
        self._wait: BoundKernel | None = None
        if mode == "streams" and not _fit_in_one_wave(backend, like.stages):
            self._wait = backend.bind(kernels.WAIT_FOR_START, _ONE_THREAD, like.waits[0])

    def __call__(self, launches: Launches, stream: Any) -> None:
        def run(kernel: BoundKernel, arguments: tuple[Any, ...], on: Any) -> None:
            kernel(list(leaves(arguments)), on)

        run(self._reset, launches.reset, stream)
        with self._streams(stream) as streams:
            for at, (kernel, on) in enumerate(zip(self._stages, streams, strict=True)):
                if self._wait is not None and on != streams[0]:
                    run(self._wait, launches.waits[at - 1], on)
                    # One wait kernel at a time, or they could fill the device themselves.
                    for following in streams[at + 1 : at + 2]:
                        _order(on, then=following)
                run(kernel, launches.stages[at].arguments, on)

    @contextlib.contextmanager
    def _streams(self, main: Any) -> Iterator[list[Any]]:
        count, device = len(self._stages), self._backend.device
        if device is None:
            with contextlib.nullcontext(sim.active()) if sim.active() else sim.simulate() as simulation:
                assert simulation is not None
                first = simulation.stream()
                yield [
                    simulation.stream() if at and self._mode == "streams" else first for at in range(count)
                ]
                simulation.synchronize()
            return
        with driver.on_device(device):
            # A graph may run its branches in any order, and so a wait kernel before what it waits for.
            if self._mode != "streams" or driver.is_capturing(main):
                yield [main] * count
            else:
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
