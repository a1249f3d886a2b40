"""The lengths at which a launch's blocks, clusters and grid fill up."""

import bisect
import math
from collections.abc import Callable, Sequence

from credit_numba.kernel.launch import Launch

# The launch of each kernel at a length. There are none if the length is refused, or is too costly.
LaunchesAt = Callable[[int], Sequence[Launch]]

_PROBES = [2**power for power in range(25)]
_VECTOR = 4  # elements that a thread often takes in one turn


def telling_lengths(launches_at: LaunchesAt, others: Sequence[Sequence[Launch]]) -> list[int]:
    """For one size, in rising order. `others` has the launches of cases that differ in the other sizes."""
    probes: dict[int, Sequence[Launch]] = {}
    for length in _PROBES:
        if launches := launches_at(length):
            probes[length] = launches
        elif probes:
            break
    lengths: set[int] = set()
    for stage in range(min(map(len, probes.values()), default=0)):
        grids = {length: launches[stage].grid for length, launches in probes.items()}
        if len(set(grids.values())) > 1:
            lengths.update(_for_a_growing_grid(launches_at, stage, grids))
        else:
            last = probes[max(probes)][stage]
            is_fixed = all(each[stage].grid == last.grid for each in others if stage < len(each))
            lengths.update(_for_a_loop(last, is_fixed))
    return sorted(lengths - {0})


def _around(span: int) -> list[int]:
    """Nearly full, full, one over, and a ragged third turn."""
    return [span - 1, span, span + 1, 2 * span + 5]


def _for_a_loop(launch: Launch, is_fixed: bool) -> list[int]:
    """A grid that the size leaves alone has to step through it: by blocks, by clusters, or as a whole."""
    block = max(launch.block)
    cluster = block * launch.cluster_size
    lengths = [*_around(block), *_around(cluster), _VECTOR * cluster + 3]
    if is_fixed:
        lengths += _around(max(map(math.prod, zip(launch.grid, launch.block, strict=True))))
    return lengths


def _for_a_growing_grid(
    launches_at: LaunchesAt, stage: int, grids: dict[int, tuple[int, int, int]]
) -> list[int]:
    first, *_, last = grids.values()

    def has_grown(length: int) -> bool:
        return not (launches := launches_at(length)[stage:]) or launches[0].grid != first

    grown = min(length for length, grid in grids.items() if grid != first)
    tile = bisect.bisect_left(range(grown), True, lo=grown // 2, key=has_grown) - 1
    if list(grids.values()).count(last) == 1:
        return _around(tile)
    # The grid has a cap, beyond which blocks take further tiles.
    return _around(tile) + _around(tile * math.prod(last) // math.prod(first))
