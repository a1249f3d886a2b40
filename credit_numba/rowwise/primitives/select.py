"""Order statistics with no sort. A row is usually read once: see `collectives.select`."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from credit_numba.collectives.histogram import Counters
from credit_numba.collectives.select import (
    Selection,
    bracket_share,
    candidate_dtype,
    counters_needed,
    scattered,
)
from credit_numba.intrinsics.arithmetic import add, maximum, minimum
from credit_numba.intrinsics.bits import from_key, key_dtype, to_key
from credit_numba.intrinsics.convert import INT32, INT64
from credit_numba.intrinsics.indices import as_index
from credit_numba.intrinsics.views import length
from credit_numba.kernel.limits import KIB
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.tracer import Tracer, bind, lift
from credit_numba.rowwise.ir.core import Item
from credit_numba.rowwise.ir.steps import Arrays, Collector, Cost, Elements, Room, Site, Step
from credit_numba.rowwise.ir.types import Level, Type, require
from credit_numba.rowwise.primitives.index import is_column
from credit_numba.rowwise.primitives.keys import tying_keys
from credit_numba.rowwise.primitives.scan import scan

LONGEST_ORDERED_ROW = 2**31 - 1
# A block sets aside all of a slice up to the first size. Past the second, it sweeps the row for each digit.
_UNSAMPLED_KEYS, _MOST_CANDIDATE_BYTES = 2048, 88 * KIB
_WANTED_SAMPLES = 3072


def _sampled_vectors(room: Room) -> int:
    """By each thread."""
    return min(4, -(-_WANTED_SAMPLES // (room.blocks * room.threads * room.lanes)))


def _keys_of(vectors: Sequence[Elements]) -> tuple[Any, ...]:
    return tuple([to_key(value) for vector in vectors for (value,) in vector.values])


def _samples(room: Room) -> int:
    return room.blocks * room.threads * room.lanes * _sampled_vectors(room)


@dataclass(frozen=True)
class Select(Step):
    """The elements at `count` ranks from its second operand on, each clipped to the row."""

    count: int
    resweeps = True
    registers = 64
    most_in_a_pass = 2

    @property
    def description(self) -> str:
        return "selection"

    def infer(self, *types: Type) -> Type:
        row, rank = types
        require(row.level == Level.ELEMENT > rank.level, "it needs a row, and one rank")
        return Type(row.dtype, Level.ROW)

    def reference(self, *arrays: np.ndarray) -> Any:
        row, rank = arrays
        ranks = np.clip(rank + np.arange(self.count), 0, row.shape[1] - 1)
        keys, distinct = to_key(row), np.unique(ranks)
        ordered = np.partition(keys, distinct, 1) if len(distinct) <= self.count else np.sort(keys, 1)
        found = from_key(np.take_along_axis(ordered, ranks, 1), row.dtype)
        return tuple(np.split(found, self.count, 1))

    def vjp(self, operand: int, g: Any, y: Any, *xs: Any) -> Any:
        row, rank = xs

        def share(number: int) -> Any:
            column = column_at_rank(row, rank + number)
            marked: Any = Tracer(row.graph, is_column(row.graph, column.position, row.size))
            return np.where(marked, g[number], 0)

        return functools.reduce(operator.add, map(share, g))

    def cost(self, room: Room) -> Cost:
        is_sampled = room.longest_slice > self.shared(room)["candidates"][0][0]
        share = bracket_share(_samples(room))
        overflows = room.longest_slice * share * key_dtype(room.dtype).itemsize > _MOST_CANDIDATE_BYTES
        rounds = key_dtype(room.dtype).itemsize + 3 * is_sampled
        return Cost(
            18 + 70 * (share if is_sampled and not overflows else 1), 120 * rounds, 5 * rounds, 2 * rounds + 2
        )

    def shared(self, room: Room) -> Arrays:
        dtype, keys = candidate_dtype(room.dtype), room.longest_slice
        expected = keys * int(1024 * bracket_share(_samples(room))) // 1024
        capacity = minimum(
            keys, maximum(minimum(expected, _MOST_CANDIDATE_BYTES // dtype.itemsize), _UNSAMPLED_KEYS)
        )
        return {
            "candidates": ((as_index(capacity),), dtype),
            "tallies": ((4,), INT32),
            "digits": ((counters_needed(2),), INT32),
        }

    def collector(self, site: Site) -> Collector:
        return _Selecting(self.count, site)


class _Selecting(Collector):
    start = Selection.start

    def __init__(self, count: int, site: Site) -> None:
        room, arrays, (_, first), self._site = site.room, site.arrays, site.operands, site
        ranks = [minimum(maximum(as_index(first) + number, 0), room.extent - 1) for number in range(count)]
        counters = Counters(arrays["digits"], site.thread, room.threads, room.blocks > 1)
        self._selection = Selection(ranks, arrays["candidates"], arrays["tallies"], counters)

    def begin(self) -> None:
        site, room = self._site, self._site.room
        highest = key_dtype(room.dtype).type(np.iinfo(key_dtype(room.dtype)).max)

        def sample() -> Sequence[Any]:
            draws = range(_sampled_vectors(room))
            fractions = [scattered(site.thread + draw * room.threads) for draw in draws]
            return site.sample(fractions, _keys_of, (highest,) * (room.lanes * len(draws)))

        is_needed = room.longest_slice > length(site.arrays["candidates"])
        self._selection.bracket(is_needed, sample, _samples(room), room.extent)

    def visit(self, vectors: Sequence[Elements], state: Any) -> Any:
        return self._selection.visit([value for vector in vectors for (value,) in vector.values], state)

    def merge(self, first: Any, second: Any) -> Any:
        return add(first, second)

    def finish(self, state: Any) -> None:
        def sweep(visit: Any) -> None:
            self._site.sweep(lambda vectors: visit(_keys_of(vectors)))

        self._keys = self._selection.finish(state, sweep)

    def result(self) -> Any:
        return tuple([from_key(key, self._site.room.dtype) for key in self._keys])


def check_length(row: Any) -> None:
    if row.size > LONGEST_ORDERED_ROW:
        raise refusals.refusal(
            f"this orders {row.size:,} elements, over the limit of {LONGEST_ORDERED_ROW:,}; use shorter rows"
        )


def select(row: Any, rank: Any, count: int = 1) -> tuple[Any, ...]:
    """`np.sort(row)[rank : rank + count]`, for a count of 1 or 2 and an int64 rank, which may be per-row."""
    check_length(row)
    found = bind(Select(count), row, lift(row.graph, rank))
    return tuple(bind(Item(number, row.dtype, Level.ROW), found) for number in range(count))


def column_at_rank(row: Any, rank: Any) -> Any:
    """`np.argsort(row, stable=True)[rank]`."""
    keys = tying_keys(row)
    rank = np.clip(lift(row.graph, rank), 0, row.size - 1)
    (key,) = select(keys, rank)
    return (scan("add", (keys == key).astype(INT64)) <= rank - (keys < key).sum()).sum()
