"""Chooses the tiles of two dependent products, and whether to overlap them, by counting waves.

A multiprocessor runs one block at a time. The constants are estimates, and have not been fitted.
"""

import heapq
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from credit_numba.cost.profile import Profile
from credit_numba.kernel.limits import KIB, Limits
from credit_numba.matmul.product import has_warpgroups
from credit_numba.matmul.variant import K_TILE, Tiling
from credit_numba.sync.orders import grouped

_PRODUCTS_PER_CYCLE = 2048  # on one of an H100's multiprocessors, from NVIDIA's 989 TFLOPS
_BLOCK_CYCLES = 4000  # to fill the ring and write the result
_ELEMENT_BYTES, _SUM_BYTES = 2, 4
_SPLITS = (1, 2, 3, 4, 6, 8)
_MOST_STAGES, _BYTES_BESIDE_RING = 8, 20 * KIB
_MOST_ROWS_IN_GROUP = 8
# A last wave with few blocks runs quicker than a full one, so the count overstates the gain.
_GAIN_THAT_PAYS = 1.1


class Shape(NamedTuple):
    m: int
    n: int
    k: int


class Choice(NamedTuple):
    first: Tiling
    second: Tiling
    group: int  # rows of tiles


def _block_seconds(shape: Shape, tiling: Tiling, profile: Profile) -> float:
    area, depth = tiling.rows * tiling.columns, K_TILE * -(-shape.k // (K_TILE * tiling.splits))
    bandwidth = profile.l2_bandwidth / profile.multiprocessors
    multiplying = area * depth / (_PRODUCTS_PER_CYCLE * profile.clock_hz)
    loading = (min(tiling.rows, shape.m) + tiling.columns) * depth * _ELEMENT_BYTES / bandwidth
    # Each split writes its sums, and the last reads them all.
    adding = (1 + tiling.splits) * area * _SUM_BYTES / bandwidth if tiling.splits > 1 else 0
    return max(multiplying, loading) + adding + _BLOCK_CYCLES / profile.clock_hz


def seconds_alone(shape: Shape, tiling: Tiling, profile: Profile) -> float:
    blocks = math.prod(tiling.tiles(shape.m, shape.n)) * tiling.splits
    return -(-blocks // profile.multiprocessors) * _block_seconds(shape, tiling, profile)


def seconds_overlapped(first: Shape, second: Shape, choice: Choice, profile: Profile) -> float:
    """Each block takes the first multiprocessor to come free, and holds it while it waits for its row."""
    free, ready = [0.0] * profile.multiprocessors, dict[int, float]()
    for shape, tiling in ((first, choice.first), (second, choice.second)):
        tiles, seconds = tiling.tiles(shape.m, shape.n), _block_seconds(shape, tiling, profile)
        order, finished = grouped(choice.group), {}
        for ticket in range(math.prod(tiles) * tiling.splits):
            row, _ = order(ticket // tiling.splits, *tiles)
            finished[row] = max(free[0], ready.get(row, 0)) + seconds
            heapq.heapreplace(free, finished[row])
        ready = finished
    return max(free)


def _tilings(shape: Shape, rows: int, limits: Limits) -> Iterator[Tiling]:
    # Without warpgroups, a thread's share of 256 columns would leave no registers for the next k tile.
    for columns, splits in itertools.product((256, 128, 64)[not has_warpgroups(limits) :], _SPLITS):
        stages = (limits.shared_bytes - _BYTES_BESIDE_RING) // ((rows + columns) * K_TILE * _ELEMENT_BYTES)
        if splits <= -(-shape.k // K_TILE):
            yield Tiling(rows, columns, splits, min(stages, _MOST_STAGES))


def choose(first: Shape, second: Shape, limits: Limits, profile: Profile) -> Choice:
    """The best tiles in stream order. Both have one height, so that their rows match."""

    def best(shape: Shape, rows: int) -> tuple[float, Tiling]:
        timed = [(seconds_alone(shape, each, profile), each) for each in _tilings(shape, rows, limits)]
        return min(timed, key=lambda pair: pair[0])

    pairs = [(best(first, rows), best(second, rows)) for rows in (128, 64)]
    (_, one), (_, other) = min(pairs, key=lambda pair: pair[0][0] + pair[1][0])
    # Each group reads all the weights, and there must be two for one to be ready early.
    return Choice(one, other, min(-(-first.m // (2 * one.rows)), _MOST_ROWS_IN_GROUP))


def does_overlap_pay(first: Shape, second: Shape, choice: Choice, profile: Profile) -> bool:
    in_order = seconds_alone(first, choice.first, profile) + seconds_alone(second, choice.second, profile)
    return in_order >= _GAIN_THAT_PAYS * seconds_overlapped(first, second, choice, profile)
