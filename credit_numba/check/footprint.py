"""A launch's view of an allocation. It notes the bytes that each line touches, and finds unwritten ones."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from credit_numba.check.allocations import Allocation, Use
from credit_numba.check.streams import Operation
from credit_numba.errors import MemoryAccessError
from credit_numba.sim import reports
from credit_numba.sim.memory.arrays import SimArray
from credit_numba.sim.memory.storage import Location, Memory
from credit_numba.sim.synchronisation.ordering import Access


class Footprint(Memory):
    def __init__(self, allocation: Allocation, size: int, address: int) -> None:
        super().__init__(size, address, checked=True)
        self.allocation = allocation
        self.span = allocation.span(address, size)
        written = allocation.written
        self._written = None if written is None or written[self.span].all() else written[self.span].data
        self._lines: dict[Any, tuple[str, set[int]]] = {}

    def resolve(self, *byte_counts: int) -> None:
        super().resolve(*byte_counts)
        self.plain_bytes = 0  # so that arrays take no shortcut past the methods below

    def read(self, access: Access, array: SimArray, start: int, size: int) -> None:
        super().read(access, array, start, size)
        self._check_written(access, array, start, size)
        self._note("read", access, array, start, size)

    def write(self, access: Access, array: SimArray, start: int, size: int) -> None:
        super().write(access, array, start, size)
        self._note("write", access, array, start, size)
        self._mark_written(start, size)

    def atomic(
        self, access: Access, array: SimArray, start: int, location: Location, reads: bool, writes: bool
    ) -> None:
        super().atomic(access, array, start, location, reads, writes)
        if reads:
            self._check_written(access, array, start, array.itemsize)
        self._note("atomic" if writes else "read", access, array, start, array.itemsize)
        if writes:
            self._mark_written(start, array.itemsize)

    def uses(self, operation: Operation) -> Iterator[Use]:
        for (verb, _, _, size), (where, starts) in self._lines.items():
            offsets = np.fromiter(starts, np.int64, len(starts))
            low, high = int(offsets.min()), int(offsets.max()) + size
            mask = np.zeros(high - low, bool)
            mask[(offsets - low)[:, None] + np.arange(size)] = True
            yield Use(operation, verb, slice(self.span.start + low, self.span.start + high), mask, where)

    def _note(self, verb: str, access: Access, array: SimArray, start: int, size: int) -> None:
        key = (verb, id(access.code), access.instruction, size)
        if (line := self._lines.get(key)) is None:
            line = self._lines[key] = (f"of {array.declaration.name}\n{access.site}\n  ", set())
        line[1].add(start)

    def _mark_written(self, start: int, size: int) -> None:
        if self._written is not None:
            self._written.cast("B")[start : start + size] = b"\1" * size

    def _check_written(self, access: Access, array: SimArray, start: int, size: int) -> None:
        if self._written is None or all(self._written[start : start + size]):
            return
        cluster = access.thread.block.cluster
        if cluster.suspicion is None:  # raised later, since a write still to come would make it a race
            headline = f"read of uninitialised device memory, {array.place(start)}"
            fix = "write the element first: cuda.device_array does not clear it, so copy zeros to the device"
            cluster.suspicion = MemoryAccessError(reports.fault(headline, [access], fix))
