"""Memory that the driver knows: which bytes have been written, and which operations may still use them."""

import bisect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from credit_numba.check.streams import Clock, Operation
from credit_numba.errors import ArgumentError, RaceError
from credit_numba.kernel.buffer import Buffer, aligned_empty
from credit_numba.sim.memory.storage import POISON

CAPACITY = 4 << 30
BYTE = np.dtype(np.uint8)


def bytes_at(address: int, size: int) -> np.ndarray:
    return Buffer(address, (size,), (1,), BYTE).as_numpy()


class Use(NamedTuple):
    """The bytes of one allocation that a copy, or one line of a kernel, has touched."""

    operation: Operation
    verb: str  # "read", "write" or "atomic"
    span: slice
    mask: np.ndarray  # which bytes of the span
    where: str = ""  # in a kernel: the array and the line

    @classmethod
    def whole(cls, operation: Operation, verb: str, span: slice) -> "Use":
        return cls(operation, verb, span, np.broadcast_to(True, span.stop - span.start))

    def conflicts_with(self, other: "Use") -> bool:
        """For spans that overlap."""
        if self.verb == other.verb != "write":
            return False
        low, high = max(self.span.start, other.span.start), min(self.span.stop, other.span.stop)
        ours, theirs = (use.mask[low - use.span.start : high - use.span.start] for use in (self, other))
        return bool((ours & theirs).any())

    def __str__(self) -> str:
        return f"  {self.verb} {self.where}by {self.operation}"


class Allocation:
    """Device memory."""

    def __init__(self, data: np.ndarray) -> None:
        self.data = data
        self.address = data.ctypes.data
        self.is_mapped = True  # kernels can reach it
        self.written: np.ndarray | None = np.zeros(data.size, bool)  # None if not tracked
        self.uses: dict[Any, Use] = {}  # those that a later operation might not follow

    def span(self, address: int, size: int) -> slice:
        return slice(address - self.address, address - self.address + size)

    def is_written(self, span: slice) -> bool:
        return self.written is None or bool(self.written[span].all())

    @contextmanager
    def on_device(self, span: slice) -> Iterator[None]:
        """Inside, these bytes are as the device sees them."""
        yield

    def add(self, use: Use) -> None:
        operation = use.operation
        for earlier in self._overlapping(use.span):
            if not earlier.operation.is_in(operation.clock) and earlier.conflicts_with(use):
                raise RaceError(
                    f"data race between streams: nothing orders these two accesses\n{earlier}\n{use}\n"
                    "Likely fix: put both on one stream; or record an event after the first and make the "
                    "second's stream wait for it; or give each stream its own memory."
                )
        # A loop's latest turn stands for its earlier ones.
        mask = hash(use.mask.tobytes()) if any(use.mask.strides) else None
        self.uses[operation.stream, use.verb, use.span.start, use.span.stop, mask] = use

    def retire(self, host: Clock, settled: Clock) -> None:
        self.uses = {key: use for key, use in self.uses.items() if not use.operation.is_in(settled)}

    def _overlapping(self, span: slice) -> list[Use]:
        start, stop = span.start, span.stop
        return [use for use in self.uses.values() if use.span.start < stop and start < use.span.stop]


class HostAllocation(Allocation):
    """Pinned, mapped or managed memory. The host sees what the device wrote only once it has waited."""

    def __init__(self, data: np.ndarray, is_mapped: bool) -> None:
        super().__init__(data)
        self.is_mapped = is_mapped
        self.written = None  # the host's writes cannot be seen
        self._hosts, self._devices = np.empty_like(data), np.empty_like(data)
        self._withheld = np.zeros(data.size, bool)

    @contextmanager
    def on_device(self, span: slice) -> Iterator[None]:
        self._check_untouched(self._overlapping(span))
        self._hosts[span] = self.data[span]
        np.copyto(self.data[span], self._devices[span], where=self._withheld[span])
        try:
            yield
        finally:
            self._devices[span] = self.data[span]
            self.data[span] = self._hosts[span]

    def add(self, use: Use) -> None:
        super().add(use)
        if use.verb != "read":
            self._withheld[use.span] |= use.mask

    def retire(self, host: Clock, settled: Clock) -> None:
        over = [use for use in self.uses.values() if use.operation.is_in(host)]
        super().retire(host, host)
        self._check_untouched(over)
        for use in over:
            if use.verb != "read":
                for copy in (self.data, self._hosts):
                    np.copyto(copy[use.span], self._devices[use.span], where=use.mask)
                self._withheld[use.span] &= ~use.mask

    def check_awaited(self) -> None:
        for use in self.uses.values():
            if use.verb != "read":
                raise RaceError(
                    f"the program never waits for this write to host memory\n{use}\n"
                    "Likely fix: call the stream's synchronize(), or cuda.synchronize(), before the host "
                    "reads the array."
                )

    def _check_untouched(self, uses: list[Use]) -> None:
        for use in uses:
            if ((self.data[use.span] != self._hosts[use.span]) & use.mask).any():
                self.uses = {}  # or every later call would report it again
                self._withheld[:] = False
                raise RaceError(
                    f"data race: the host changed memory that the device may still be using\n{use}\n"
                    "Likely fix: wait for the stream, or an event on it, before the host writes the array."
                )


class Heap:
    def __init__(self) -> None:
        self._addresses: list[int] = []
        self._allocations: dict[int, Allocation] = {}
        self.free_bytes = CAPACITY

    def allocate(self, size: int) -> np.ndarray:
        if size > self.free_bytes:
            raise ArgumentError(
                f"an array of {size:,} bytes does not fit in the simulated device's {CAPACITY >> 30} GiB, "
                f"of which {self.free_bytes:,} bytes are free; use a smaller case"
            )
        data = aligned_empty((max(size, 1),), BYTE)
        data.fill(POISON)
        return data

    def add(self, allocation: Allocation) -> int:
        if allocation.address not in self._allocations:
            self._allocations[allocation.address] = allocation
            bisect.insort(self._addresses, allocation.address)
            self.free_bytes -= allocation.data.size
        return allocation.address

    def remove(self, address: int) -> None:
        if (allocation := self._allocations.pop(address, None)) is not None:
            del self._addresses[bisect.bisect_left(self._addresses, address)]
            self.free_bytes += allocation.data.size

    def find(self, address: int, size: int) -> Allocation | None:
        """None for pageable host memory."""
        if not (place := bisect.bisect_right(self._addresses, address)):
            return None
        allocation = self._allocations[self._addresses[place - 1]]
        return allocation if address + size <= allocation.address + allocation.data.size else None
