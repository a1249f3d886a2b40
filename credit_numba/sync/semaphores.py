"""Waiting on a counter with a time limit, and telling the host when that runs out. This is Python-CUDA."""

from typing import Any, NamedTuple

from numba import cuda

from credit_numba.intrinsics.clock import nanoseconds
from credit_numba.intrinsics.device_function import inlined
from credit_numba.intrinsics.machine import Array
from credit_numba.intrinsics.ordered import load_acquire, store_release

# A call's counters are this flag, each stage's tickets, the semaphores, and then the stages' own.
GAVE_UP, FIRST_TICKETS = 0, 1
NO_FAULT, TILE_NEVER_CAME, NO_SUCH_TILE, STAGE_NEVER_STARTED = range(4)
# What a fault names in place of a dependency, if it is a post's.
OWN_TILES = -1


class Fault(NamedTuple):
    """The layout of a pipeline's report, which lies in host memory."""

    kind: int
    stage: int
    own_row: int
    own_column: int
    source: int  # among the stage's dependencies
    row: int
    column: int


@inlined
def reaches(counters: Array, index: int, target: int, limit: int) -> bool:
    """Acquire the counter once it is at `target`. Once any wait has given up, later ones do not linger."""
    if load_acquire(counters, index) >= target:
        return True
    if load_acquire(counters, GAVE_UP):
        return False
    deadline = nanoseconds() + limit
    while load_acquire(counters, index) < target:
        if nanoseconds() > deadline:
            return False
    return True


@inlined
def give_up(counters: Array, report: Array, kind: int, details: Any) -> None:
    """Only the first fault is reported, since it may have caused the rest."""
    if cuda.atomic.exch(counters, GAVE_UP, 1) == 0:
        for position in range(len(details)):
            report[1 + position] = details[position]
        store_release(report, 0, kind, "system")
