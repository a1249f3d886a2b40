"""Reports the progress of `for` and `while` loops to the watchdog, which cannot see it in their frames."""

import itertools
import sys
from collections.abc import Iterator
from typing import Any

from credit_numba.sim.scheduling.running import current_thread
from credit_numba.sim.sites import kernel_frame

# A `while` loop that makes no access never calls the simulator, so it reports once in so many iterations.
ITERATIONS_PER_REPORT = 64
SAMPLES = itertools.cycle([False] * (ITERATIONS_PER_REPORT - 1) + [True])


class Range:
    """A `range` whose progress the watchdog can see, since a finite loop's variables may repeat."""

    __slots__ = ("_values",)

    def __init__(self, *bounds: Any) -> None:
        self._values = range(*bounds)

    def __iter__(self) -> Iterator[int]:
        iterator = iter(self._values)
        if (thread := current_thread(None)) is not None:
            frame = sys._getframe(1)
            if frame.f_back is not thread.base:
                frame = kernel_frame(frame)
            thread.loops[id(frame.f_code), frame.f_lasti] = iterator
        return iterator

    def __len__(self) -> int:
        return len(self._values)

    def __contains__(self, value: Any) -> bool:
        return value in self._values

    def __getitem__(self, index: Any) -> Any:
        return self._values[index]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._values, name)

    def __repr__(self) -> str:
        return repr(self._values)


def count_iterations() -> None:
    thread = current_thread()
    thread.scheduler.watchdog.count_iterations(thread, ITERATIONS_PER_REPORT)
