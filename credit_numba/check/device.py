"""The simulated device. Each operation runs as it is issued, and clocks say which ones could overlap."""

import math
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from credit_numba import sim
from credit_numba.check.allocations import Allocation, Heap, HostAllocation, Use, bytes_at
from credit_numba.check.callbacks import Callbacks
from credit_numba.check.footprint import Footprint
from credit_numba.check.journal import Entry, Journal, calling_line
from credit_numba.check.streams import DEFAULT, Clock, Operation, Streams, join
from credit_numba.dispatch.placement import stream_handle
from credit_numba.errors import CreditError
from credit_numba.intrinsics.machine import running_thread
from credit_numba.kernel.launch import Launch
from credit_numba.sim.memory.storage import Memory
from credit_numba.sim.options import Options
from credit_numba.sim.scheduling.hierarchy import Request
from credit_numba.sim.scheduling.scheduler import Scheduler

PROGRESS_SECONDS = 5.0


class Device(sim.Simulation):
    def __init__(self, options: Options, journal: Journal, heap: Heap) -> None:
        super().__init__(options)
        self.journal = journal
        self.heap = heap
        self.streams = Streams()
        self.lock = threading.RLock()
        self._callbacks = Callbacks(self.lock, self._advance_host)
        self._in_use: dict[Allocation, None] = {}
        self._stream = DEFAULT  # of the launch that is being made
        self._launches = 0
        self._last_progress = time.monotonic()

    def launch(
        self,
        function: Callable[..., Any],
        launch: Launch,
        arguments: Sequence[Any],
        stream: Hashable | None = None,
        *rest: Any,
    ) -> None:
        with self.lock, self.journal.reporting(f"the launch of {function.__name__}"):
            self._stream = DEFAULT if isinstance(stream, sim.Stream | None) else stream_handle(stream)
            try:
                super().launch(function, launch, arguments, stream, *rest)
            finally:
                self._stream = DEFAULT

    def copy(self, destination: int, source: int, size: int, stream: int) -> None:
        with self._issued("a copy", stream) as operation:
            origin, target = self.heap.find(source, size), self.heap.find(destination, size)
            with self._used(origin, operation, "read", source, size):
                values = bytes_at(source, size).copy()
            with self._used(target, operation, "write", destination, size):
                bytes_at(destination, size)[:] = values
            if target is None:  # a copy to pageable memory returns only when it is over
                self.wait(operation.clock)
            elif target.written is not None:
                known = None if origin is None else origin.written
                flags = True if origin is None or known is None else known[origin.span(source, size)]
                target.written[target.span(destination, size)] = flags

    def assign(self, destination: np.ndarray, source: np.ndarray, stream: int) -> None:
        """`destination[...] = source`, for a view of an allocation."""
        with self._issued("an assignment", stream) as operation:
            low, high = byte_bounds(source)
            origin = self.heap.find(low, high - low)
            with self._used(origin, operation, "read", low, high - low, source):
                values = source.copy()
            low, high = byte_bounds(destination)
            target = self.heap.find(low, high - low)
            with self._used(target, operation, "write", low, high - low, destination):
                destination[...] = values
            if target is not None and target.written is not None:
                flags = np.ones(destination.shape, bool)
                if origin is not None and origin.written is not None:
                    flags[...] = _by_element(origin.written, origin.address, source).all(-1)
                _by_element(target.written, target.address, destination)[...] = flags[..., None]

    def add_callback(self, stream: int, callback: Callable[[], None]) -> None:
        with self.lock:
            self._callbacks.add(self.streams.issue("a callback", calling_line(), stream), callback)

    def wait(self, clock: Clock) -> None:
        """The host waits for these operations."""
        self._callbacks.run(clock)
        self._advance_host(clock)

    def seems_over(self, clock: Clock) -> bool:
        """What a first query of these operations says. Under odd seeds, only a wait can have ended them."""
        return self._options.seed % 2 == 0 or join(self.streams.host, clock) == self.streams.host

    def _advance_host(self, clock: Clock) -> None:
        with self.lock, self.journal.reporting():
            self.streams.host = join(self.streams.host, clock)
            self._retire()

    def finish(self) -> None:
        if self.journal.has_faults:  # one may have kept the program from reaching its wait
            return
        with self.lock, self.journal.reporting():
            for allocation in list(self._in_use):
                if isinstance(allocation, HostAllocation):
                    allocation.check_awaited()
        self._callbacks.run(self.streams.tail(DEFAULT))

    def _run(self, requests: list[Request]) -> None:
        name = " and ".join(request.function.__name__ for request in requests)
        footprints: list[Footprint] = []
        with self._issued(f"the launch of {name}", self._stream) as operation, ExitStack() as stack:

            def new_memory(size: int, address: int, checked: bool) -> Memory:
                allocation = self.heap.find(address, size)
                if allocation is None or not _needs_footprint(allocation, address, size, operation):
                    return Memory(size, address, checked)
                footprints.append(footprint := Footprint(allocation, size, address))
                stack.enter_context(allocation.on_device(footprint.span))
                return footprint

            with self.journal.reporting(operation.name):
                for request in requests:
                    stack.enter_context(request.watcher())
                    code = request.function.__code__
                    self.journal.write(Entry("launch", f"{code.co_filename}:{code.co_firstlineno}"))
                self._launches += len(requests)
                _Scheduler(self._options, requests, new_memory, self._show_progress).run()
            for _ in requests:
                self.journal.write(Entry("end"))
            for footprint in footprints:
                for use in footprint.uses(operation):
                    self._add(footprint.allocation, use)

    def _show_progress(self, scheduler: Scheduler) -> None:
        if (now := time.monotonic()) - self._last_progress >= PROGRESS_SECONDS:
            self._last_progress = now
            kernel = scheduler.kernels[-1]
            blocks = math.prod(kernel.launch.grid)
            done = blocks - kernel.unfinished_clusters * kernel.launch.cluster_size
            text = f"launch {self._launches:,}, {kernel.name}, {done:,} of {blocks:,} blocks done"
            self.journal.write(Entry("progress", text))

    @contextmanager
    def _issued(self, name: str, stream: int) -> Iterator[Operation]:
        if running_thread.get(None) is not None:
            raise CreditError(
                "the simulator cannot check a device array that a kernel takes from a global or a closure; "
                "pass it as an argument"
            )
        with self.lock, self.journal.reporting():
            self._callbacks.run(self.streams.tail(stream))
            operation = self.streams.issue(name, calling_line(), stream)
            yield operation
            if operation.stream == DEFAULT:
                self._retire()

    @contextmanager
    def _used(
        self,
        allocation: Allocation | None,
        operation: Operation,
        verb: str,
        address: int,
        size: int,
        view: np.ndarray | None = None,
    ) -> Iterator[None]:
        if allocation is None:
            yield
            return
        span = allocation.span(address, size)
        with allocation.on_device(span):
            yield
        use = Use.whole(operation, verb, span)
        self._add(allocation, use if view is None else use._replace(mask=_mask_of(view)))

    def _add(self, allocation: Allocation, use: Use) -> None:
        self._in_use[allocation] = None
        allocation.add(use)

    def _retire(self) -> None:
        settled = self.streams.settled
        for allocation in list(self._in_use):
            allocation.retire(self.streams.host, settled)
            if not allocation.uses:
                self._in_use.pop(allocation, None)


class _Scheduler(Scheduler):
    def __init__(
        self,
        options: Options,
        requests: list[Request],
        new_memory: Callable[[int, int, bool], Memory],
        on_round: Callable[[Scheduler], None],
    ) -> None:
        super().__init__(options, requests, new_memory)
        self._on_round = on_round

    def _round(self) -> None:
        self._on_round(self)
        super()._round()


def _needs_footprint(allocation: Allocation, address: int, size: int, operation: Operation) -> bool:
    """The default stream overlaps no other, so most launches on it keep the simulator's full speed."""
    if isinstance(allocation, HostAllocation):
        return allocation.is_mapped
    return operation.stream != DEFAULT or not allocation.is_written(allocation.span(address, size))


def _mask_of(view: np.ndarray) -> np.ndarray:
    """Which bytes within its bounds belong to its elements."""
    low, high = byte_bounds(view)
    _by_element(mask := np.zeros(high - low, bool), low, view)[...] = True
    return mask


def _by_element(flags: np.ndarray, address: int, view: np.ndarray) -> np.ndarray:
    """Of a flag for each byte from `address` on, those of the view's elements, with a last axis of bytes."""
    shape, strides = (*view.shape, view.itemsize), (*view.strides, 1)
    return np.ndarray(shape, bool, flags, view.ctypes.data - address, strides)
