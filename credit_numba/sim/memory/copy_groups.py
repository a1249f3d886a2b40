"""One thread's `cp.async` copies. Each is checked when it starts, and lands when it is waited for."""

import collections
from typing import TYPE_CHECKING, Any

import numpy as np

from credit_numba.errors import ArgumentTypeError, MemoryAccessError
from credit_numba.sim import reports
from credit_numba.sim.memory.arrays import SimArray
from credit_numba.sim.synchronisation.clocks import Clock

if TYPE_CHECKING:
    from credit_numba.sim.scheduling.thread import SimThread

_Copy = tuple[np.ndarray, np.ndarray | None]  # the destination, and the source of its first elements


class CopyGroups:
    """Its time in the clocks is the number of groups known to have landed."""

    def __init__(self, thread: "SimThread") -> None:
        self._thread = thread
        self._uncommitted: list[_Copy] = []
        self._in_flight: collections.deque[list[_Copy]] = collections.deque()
        self._committed = 0

    def start(
        self, shared: SimArray, index: Any, source: SimArray, source_index: Any, size: int, read: int
    ) -> None:
        if shared.memory.owner is None or source.memory.owner is not None or source.is_private:
            raise ArgumentTypeError(f"{reports.COPY_ASYNC} copies from global to shared memory")
        access = self._thread.order.asynchronous_access(reports.COPY_ASYNC, (self, self._committed + 1))
        values = None
        if read:  # with nothing to read, the source's index may be past its edge
            values, address = _elements(source, source_index, read, size)
            if source.memory.checked:
                source.memory.read(access, source, address, read)
        destination, address = _elements(shared, index, size, size)
        if shared.memory.checked:
            shared.memory.write(access, shared, address, size)
        self._uncommitted.append((destination, values))

    def commit(self) -> None:
        self._in_flight.append(self._uncommitted)
        self._uncommitted = []
        self._committed += 1

    def wait(self, pending: int) -> None:
        if len(self._in_flight) <= pending:
            return
        while len(self._in_flight) > pending:
            for destination, values in self._in_flight.popleft():
                destination[:] = 0
                if values is not None:
                    destination[: len(values)] = values
        self._thread.order.learn(Clock({self: self._committed - pending}))


def _elements(array: SimArray, index: Any, nbytes: int, alignment: int) -> tuple[np.ndarray, int]:
    """A view of these bytes from an element on, along the last axis, and their address."""
    *outer, first = indices = tuple(map(int, index if isinstance(index, tuple) else (index,)))
    count = nbytes // array.itemsize
    address = array.element(indices if outer else first)[1]
    if min(indices) < 0 or first + count > array.shape[-1]:
        raise array.out_of_bounds(
            (*outer, f"{first}:{first + count}") if outer else f"{first}:{first + count}"
        )
    if count > 1 and array.strides[-1] != array.itemsize:
        headline = f"{reports.COPY_ASYNC} of {array.declaration.name}, with strides {array.strides}"
        raise MemoryAccessError(array.fault(headline, "use a dense array, or copy one element at a time"))
    array.check_aligned(address, alignment)
    return array.data[tuple(outer)][first : first + count], address
