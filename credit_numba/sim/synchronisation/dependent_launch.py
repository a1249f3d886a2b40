"""Checks a user's dependent launch against the launches before it.

On a simulated stream the two really overlap. On the default stream a launch has ended before the next one is
made, so one that lets the next start early leaves its history of accesses behind, for that one to race with.
"""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from credit_numba.errors import RaceError
from credit_numba.sim import reports
from credit_numba.sim.memory.storage import Memory
from credit_numba.sim.synchronisation.clocks import Clock

if TYPE_CHECKING:
    from credit_numba.sim.scheduling.hierarchy import Kernel
    from credit_numba.sim.scheduling.scheduler import Scheduler
    from credit_numba.sim.scheduling.thread import SimThread

# Launches that each let the next start before their own wait can all be running. This many are remembered.
REMEMBERED_LAUNCHES = 4


def check_has_waited(kernel: "Kernel", last_thread: "SimThread") -> None:
    if kernel.is_users and kernel.launch.starts_early and kernel.options.checks and not kernel.has_waited:
        headline = f"{kernel.name} is a dependent launch, and never waits for the kernel before it"
        raise RaceError(reports.report(headline, [kernel.definition()], reports.DEPENDENT_FIX, last_thread))


class _Ended(NamedTuple):
    kernel: "Kernel"
    memories: list[Memory]
    arguments: Any  # kept, so that no other array takes their addresses


class DefaultStream:
    """Its last launches, for as long as a dependent launch could overlap them."""

    def __init__(self) -> None:
        self._ended: list[_Ended] = []

    def drain(self) -> None:
        _free(self._take())

    def run(self, scheduler: "Scheduler", is_on_it: bool) -> None:
        kernel = scheduler.kernels[0]
        is_watched = is_on_it and kernel.is_users and kernel.options.checks
        if not (is_watched and kernel.launch.starts_early):
            self.drain()
        if not is_watched:
            return scheduler.run()
        if ended := self._take():
            kernel.previous = ended[-1].kernel
            kernel.whole_stream = Clock(kernel.whole_stream.times, (kernel.previous.whole_stream,))
            for earlier, memory in itertools.product(ended, scheduler.memory.memories):
                for each in earlier.memories:
                    _inherit(memory, each)
        ended.append(_Ended(kernel, scheduler.memory.keep(), kernel.arguments))
        try:
            scheduler.run()
            if kernel.has_let_next_start:
                ended, self._ended = ended[:-REMEMBERED_LAUNCHES], ended[-REMEMBERED_LAUNCHES:]
        finally:
            _free(ended)

    def _take(self) -> list[_Ended]:
        ended, self._ended = self._ended, []
        return ended


def _free(launches: list[_Ended]) -> None:
    for launch in launches:
        for memory in launch.memories:
            memory.free()


def _inherit(memory: Memory, earlier: Memory) -> None:
    """Copies the history of the bytes that the two share."""
    shift = earlier.address - memory.address
    if shift >= memory.size or shift + earlier.size <= 0:
        return
    memory.resolve(earlier.cell_bytes, shift)
    for name in ("writes", "reads", "locations"):
        cells = getattr(memory, name)
        for cell, entry in _entries(getattr(earlier, name)):
            start = cell * earlier.cell_bytes + shift
            low, high = max(start, 0), min(start + earlier.cell_bytes, memory.size)
            for own in range(low // memory.cell_bytes, high // memory.cell_bytes):
                cells[own] = entry
    if memory.locations:
        memory.plain_bytes = 0


def _entries(cells: Any) -> Iterator[tuple[int, Any]]:
    numbered = cells.items() if isinstance(cells, dict) else enumerate(cells)
    return ((cell, entry) for cell, entry in numbered if entry is not None)
