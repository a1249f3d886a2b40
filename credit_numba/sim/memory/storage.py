"""Regions of simulated memory, each with the history of accesses that the race checks need."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from credit_numba.errors import MemoryAccessError, RaceError
from credit_numba.sim import reports
from credit_numba.sim.synchronisation.clocks import Clock
from credit_numba.sim.synchronisation.ordering import GPU, Access, Channels

if TYPE_CHECKING:
    from credit_numba.sim.memory.arrays import SimArray
    from credit_numba.sim.scheduling.hierarchy import Block

# A linked list, newest first, so that the cells of one wide access can share it.
History = tuple[Access, "History"] | None

# All ones is NaN in every float format, and -1 or the largest value as an integer.
POISON = 0xFF
MAX_DENSE_CELLS = 1 << 22


def poisoned(size: int) -> np.ndarray:
    return np.frombuffer(bytearray([POISON]) * size, np.uint8)


def entries(history: History) -> Iterator[Access]:
    while history is not None:
        access, history = history
        yield access


def extended(history: History, access: Access) -> History:
    """The history with this access added. It replaces the last one if the same thread made that."""
    if history is not None and history[0].agent is access.agent is not None:
        return access, history[1]
    return access, history


class SparseCells(dict[int, Any]):
    def __missing__(self, cell: int) -> None:
        return None


class Location:
    """An element that atomics have touched since its last plain write."""

    __slots__ = ("channels", "cleared", "only_block", "reads", "version", "weakest", "writer", "writes")

    def __init__(self, block: "Block") -> None:
        self.reads: History = None
        self.writes: History = None
        self.version = 0
        self.writer: Block | None = None
        self.channels: Channels = {}
        self.only_block: Block | None = block
        self.weakest = GPU
        # A history that a barrier's clock wholly follows: the barrier's other threads skip the walk.
        self.cleared: tuple[History, Clock | None] = (None, None)


class Memory:
    """Addresses are bytes from its start. Histories are kept per cell, the smallest element in use."""

    def __init__(self, size: int, address: int, checked: bool, owner: "Block | None" = None) -> None:
        self.size = size
        self.address = address
        self.checked = checked
        self.owner = owner  # of shared memory
        self.cell_bytes = 0
        self.plain_bytes = 0  # the same, but 0 once an atomic has touched any cell
        self.writes: Any = None  # by cell: the last plain write
        self.reads: Any = None  # by cell: the History of plain reads since then
        self.locations: dict[int, Location] = {}

    def resolve(self, *byte_counts: int) -> None:
        """Make cells small enough to divide each of these sizes, offsets and strides."""
        cell_bytes = math.gcd(self.cell_bytes, *byte_counts)
        if cell_bytes == self.cell_bytes or not self.checked:
            return
        parts = range(self.cell_bytes // cell_bytes)
        cells = -(-self.size // cell_bytes)

        def split(old: Any, new: Any) -> Any:
            for cell, value in old.items() if isinstance(old, dict) else enumerate(old or ()):
                if value is not None:
                    for part in parts:
                        new[cell * len(parts) + part] = value
            return new

        self.writes, self.reads = (
            split(old, [None] * cells if cells <= MAX_DENSE_CELLS else SparseCells())
            for old in (self.writes, self.reads)
        )
        self.locations = split(self.locations, {})
        self.cell_bytes = cell_bytes
        self.plain_bytes = 0 if self.locations else cell_bytes

    def free(self) -> None:
        """Drops the histories. They form cycles with threads, which the collector may be slow to free."""
        self.writes = self.reads = None
        self.locations = {}

    def cells(self, start: int, size: int) -> range:
        return range(start // self.cell_bytes, (start + size) // self.cell_bytes)

    def read(self, access: Access, array: "SimArray", start: int, size: int) -> None:
        thread, writes, reads, owner = access.thread, self.writes, self.reads, self.owner
        if owner is not None and owner is not thread.block:
            owner.admit_visitor(access, array, start)
        cell_bytes = self.cell_bytes
        cleared = before = after = access
        for cell in range(start // cell_bytes, (start + size) // cell_bytes):
            write = writes[cell]
            if write is None:
                if owner is not None:
                    self._check_initialised(access, array, cell)
            elif write is not cleared:
                if write.agent is not thread and not thread.order.knows(write.keys):
                    raise self._race(array, cell, write, access)
                cleared = write
            if self.locations and cell in self.locations:
                location = self.locations[cell]
                self._check_all(location, location.writes, access, array, cell)
            history = reads[cell]
            if history is not before:
                before = history
                after = (access, None) if history is None else extended(history, access)  # type: ignore[assignment]
            reads[cell] = after

    def write(self, access: Access, array: "SimArray", start: int, size: int) -> None:
        thread, writes, reads, owner = access.thread, self.writes, self.reads, self.owner
        if owner is not None and owner is not thread.block:
            owner.admit_visitor(access, array, start)
        cell_bytes = self.cell_bytes
        cleared_write = cleared_reads = None
        for cell in range(start // cell_bytes, (start + size) // cell_bytes):
            write = writes[cell]
            if write is not None and write is not cleared_write:
                if write.agent is not thread and not thread.order.knows(write.keys):
                    raise self._race(array, cell, write, access)
                cleared_write = write
            history = reads[cell]
            if history is not None:
                if history is not cleared_reads:
                    cleared_reads = history
                    while history is not None:
                        read, history = history
                        if read.agent is not thread and not thread.order.knows(read.keys):
                            raise self._race(array, cell, read, access)
                reads[cell] = None
            if self.locations and cell in self.locations:
                location = self.locations.pop(cell)
                self._check_all(location, location.writes, access, array, cell)
                self._check_all(location, location.reads, access, array, cell)
            writes[cell] = access

    def location(self, block: "Block", start: int, size: int) -> Location:
        self.plain_bytes = 0
        cells = self.cells(start, size)
        location = self.locations.get(cells[0]) or Location(block)
        for cell in cells:
            self.locations.setdefault(cell, location)
        return location

    def atomic(
        self, access: Access, array: "SimArray", start: int, location: Location, reads: bool, writes: bool
    ) -> None:
        """Checks an atomic. It races with plain accesses, and with other atomics outside its scope."""
        block = access.thread.block
        if self.owner is not None and self.owner is not block:
            self.owner.admit_visitor(access, array, start)
        cells = self.cells(start, array.itemsize)
        for cell in cells:
            write = self.writes[cell]
            if write is None:
                if reads and self.owner is not None:
                    self._check_initialised(access, array, cell)
            elif not access.thread.order.follows(write):
                raise self._race(array, cell, write, access)
            if writes:
                self._check_all(location, self.reads[cell], access, array, cell)
        if location.only_block is not block:
            location.only_block = None
        location.weakest = min(location.weakest, access.level)
        if location.only_block is None and location.weakest < (GPU if self.owner is None else GPU - 1):
            for history in (location.writes, location.reads if writes else None):
                self._check_scopes(history, access, array, cells[0])
        if writes:
            location.writes = extended(location.writes, access)
        else:
            location.reads = extended(location.reads, access)

    def check_proxy(self, copy: Access, array: "SimArray", start: int, size: int, writes: bool) -> None:
        """A bulk copy sees threads' accesses only through a proxy fence, however well they are ordered."""
        order = copy.thread.order
        visible = order.clock.proxied
        last_write = last_reads = None
        for cell in self.cells(start, size):
            write, reads = self.writes[cell], self.reads[cell] if writes else None
            location = self.locations.get(cell)
            if write is last_write and reads is last_reads and location is None:
                continue
            last_write, last_reads = write, reads
            for access in (write, *entries(reads), *entries(location.writes if location else None)):
                if access is None or not order.follows(access):
                    continue
                if access.agent is None and access.verb != reports.COPY_ASYNC:  # the copy engine's own
                    continue
                if visible is None or not visible.covers(access.keys):
                    place = array.place(cell * self.cell_bytes)
                    headline = f"data race on {place}: no proxy fence lies between these two accesses"
                    fix = "run the async proxy fence after the first access, then a barrier, then the copy"
                    raise RaceError(reports.fault(headline, [access, copy], fix))

    def _check_all(
        self, location: Location, history: History, access: Access, array: "SimArray", cell: int
    ) -> None:
        order = access.thread.order
        shared = order.barrier_clock
        if history is None or (location.cleared[0] is history and location.cleared[1] is shared):
            return
        rest = [earlier for earlier in entries(history) if not shared.covers(earlier.keys)]
        if not rest:
            location.cleared = (history, shared)
        for earlier in rest:
            if not order.follows(earlier):
                raise self._race(array, cell, earlier, access)

    def _check_scopes(self, history: History, access: Access, array: "SimArray", cell: int) -> None:
        domains = access.thread.block.domains
        for earlier in entries(history):
            level = min(earlier.level, access.level)
            if earlier.thread.block.domains[level] is domains[level] or access.thread.order.follows(earlier):
                continue
            place = array.place(cell * self.cell_bytes)
            headline = f"data race on {place}: the scope of one access does not include the other thread"
            fix = 'widen the scope on both sides: "cluster" between peers, "gpu" between other blocks'
            raise RaceError(reports.fault(headline, [earlier, access], fix))

    def _check_initialised(self, access: Access, array: "SimArray", cell: int) -> None:
        cluster = access.thread.block.cluster
        if cluster.suspicion is None and not (cell in self.locations and self.locations[cell].writes):
            headline = f"read of uninitialised shared memory, {array.place(cell * self.cell_bytes)}"
            fix = "write the element first: shared memory starts with whatever was left in it"
            # Raised when the cluster ends: a write still to come makes it a race, with two lines to name.
            cluster.suspicion = MemoryAccessError(reports.fault(headline, [access], fix))

    def _race(self, array: "SimArray", cell: int, earlier: Access, later: Access) -> RaceError:
        later.thread.scheduler.race = earlier, later, self.address + cell * self.cell_bytes
        return reports.race(array.place(cell * self.cell_bytes), earlier, later)
