"""Waiting on a counter, and stopping the GPU with a report if the wait cannot end. This is Python-CUDA."""

from typing import Any, NamedTuple

from numba import cuda

from credit_numba.intrinsics import fence
from credit_numba.intrinsics.clock import nanoseconds
from credit_numba.intrinsics.control import loop, trap
from credit_numba.intrinsics.definition import macro
from credit_numba.intrinsics.device_function import inlined
from credit_numba.intrinsics.machine import Array
from credit_numba.intrinsics.ordered import load_acquire, store_release

# A call's counters are this flag, two for each stage, the semaphores, and then the stages' own.
HAS_FAILED, FIRST_OF_STAGES, PER_STAGE = 0, 1, 2
TICKETS, EXITS = FIRST_OF_STAGES, FIRST_OF_STAGES + 1  # of stage 0
# A stage's blocks add up to this as they exit, so that a consumer need not know how many there are.
ALL_EXITED = 2**30
NO_LIMIT = 2**62
NO_FAULT, NEVER_POSTED, OUT_OF_TIME, NO_SUCH_TILE, NOT_STARTED, BAND_INCOMPLETE, BAND_OVERPOSTED = range(7)
# More posts than any copy waits for. Its comparison wraps around at 2**31.
_RELEASED = 2**30
# What a fault names in place of a dependency, if it is a post's.
OWN_TILES = -1
# Each check is a trip to L2, during which the wait cannot end.
_POLLS_PER_CHECK = 32


class Fault(NamedTuple):
    """The layout of a report, which lies in host memory."""

    kind: int
    is_claimed: int
    label: int  # of the stage
    own_row: int
    own_column: int
    source: int  # among the stage's dependencies
    row: int
    column: int  # for a copy's band, these two are its first and last rows of tiles


@inlined
def await_count(counters: Array, index: int, target: int, producer: int, limit: int) -> int:
    """Acquire the counter once it is at `target`, or return the kind of fault that prevents it.

    `producer` is the number of the stage that adds to it, and `limit` is in nanoseconds.
    """
    if load_acquire(counters, index) >= target:
        return NO_FAULT
    deadline, polls = nanoseconds() + limit, 0
    while load_acquire(counters, index) < target:
        polls = (polls + 1) & (_POLLS_PER_CHECK - 1)
        if polls == 0:
            if load_acquire(counters, EXITS + PER_STAGE * producer) == ALL_EXITED:
                # The last post may have come since the last poll.
                return NEVER_POSTED if load_acquire(counters, index) < target else NO_FAULT
            if limit != NO_LIMIT and nanoseconds() > deadline:
                return OUT_OF_TIME
    return NO_FAULT


@macro
def _release_copies(counters: Array, copied: Any) -> None:
    """A copy's stream waits outside any kernel, where a trap need not reach it."""
    if copied:
        loop(*copied, 1, lambda at, _: store_release(counters, at, _RELEASED, "system"))


@inlined
def stop(counters: Array, report: Array, kind: int, details: Any, copied: Any) -> None:
    """Report a fault and end all the GPU's work. It never returns. `copied` is as in a `Context`.

    One thread of each call tries to claim the report, which all calls share. The rest wait for its trap,
    since one of their own could cut the report short.
    """
    if cuda.atomic.exch(counters, HAS_FAILED, 1) == 0 and cuda.atomic.exch(report, 1, 1) == 0:
        for position in range(len(details)):
            report[2 + position] = details[position]
        store_release(report, 0, kind, "system")
        _release_copies(counters, copied)
        fence.system()
        trap()
    while load_acquire(counters, HAS_FAILED):
        pass
