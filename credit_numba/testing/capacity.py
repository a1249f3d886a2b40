"""What a row function makes of a schedule, and the widths at which a row stops fitting on chip."""

import functools
from collections.abc import Callable
from typing import Any

from credit_numba.errors import ArgumentError
from credit_numba.rowwise.schedule import Schedule

# A row function's `schedule` method, with its arguments already given.
Complete = Callable[..., Schedule]
_NARROWEST = 32


def completed(complete: Complete, schedule: Schedule | None) -> Schedule | None:
    """None if the schedule cannot run these arguments. An error in the arguments themselves is raised."""
    try:
        return complete(schedule=schedule)
    except ArgumentError:
        complete()
        return None


def threads_per_row(complete: Schedule) -> int:
    """What a row costs to simulate. Split rows count double, since each pass is a launch."""
    rows = complete.strip or complete.rows_per_block
    assert complete.cluster and complete.threads and complete.split and rows
    blocks = complete.cluster * complete.split * (2 if complete.split > 1 else 1)
    return -(-blocks * complete.threads // rows)


def capacity_edges(at_width: Callable[[int], Complete], schedule: Schedule | None, widest: int) -> list[int]:
    """Each width after which the schedule is refused, or is completed with another cluster or `keep`."""

    @functools.cache
    def placement(width: int) -> Any:
        chosen = completed(at_width(width), schedule)
        return chosen and (chosen.cluster, chosen.keep)

    def edges(low: int, high: int) -> list[int]:
        if low >= high or placement(low) == placement(high):
            return []
        middle = (low + high) // 2
        return [low] if middle == low else edges(low, middle) + edges(middle, high)

    return edges(_NARROWEST, widest)
