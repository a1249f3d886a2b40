"""The start of a row's order, usually in one read: see `collectives.smallest`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from credit_numba.collectives import smallest
from credit_numba.intrinsics.bits import joined_words
from credit_numba.intrinsics.convert import INT32, INT64
from credit_numba.rowwise.frontend.tracer import Tracer, bind
from credit_numba.rowwise.ir.steps import Arrays, Collector, Cost, Elements, Room, Site, Step
from credit_numba.rowwise.ir.types import Type, elements, require, require_elements
from credit_numba.rowwise.primitives.keys import column_of


@dataclass(frozen=True)
class Smallest(Step):
    """The `extent` smallest of int32 keys in order, each above its place, which breaks ties.

    A place is a column, or with `from_last` the distance from the last column.
    """

    extent: int
    most: int  # the extent, rounded up to a power of two. Unlike that, it stays fixed in a kernel.
    from_last: bool
    resweeps = replicates = True
    registers, fills_registers = 64, True
    slack_seconds = 1e-6
    most_in_a_pass = 1

    @property
    def description(self) -> str:
        return "top-k"

    def infer(self, *types: Type) -> Type:
        require_elements(*types)
        require(types[0].dtype == INT32, "it needs int32 keys")
        return elements(INT64, self.extent)

    def reference(self, *arrays: np.ndarray) -> Any:
        entries = joined_words(arrays[0], np.arange(arrays[0].shape[1])[:: -1 if self.from_last else 1])
        return np.sort(np.partition(entries, self.extent - 1, 1)[:, : self.extent], 1)

    def shape(self, room: Room) -> smallest.Shape:
        spread = room.longest_slice, room.blocks, room.threads, room.lanes
        return smallest.Shape(room.result_extent, self.most, room.extent, *spread)

    def cost(self, room: Room) -> Cost:
        shape = self.shape(room)
        # If most groups draw one of the k smallest, the sample gives no bound, and the row is swept again.
        drawn = shape.rounds * smallest.DRAWS * room.lanes * shape.team
        is_blind = room.extent > shape.room and shape.k * drawn > 1.2 * room.extent
        ranked = (1 + 2 * is_blind) * shape.room / room.threads
        return Cost(3 + 60 * is_blind, 700 + 110 * ranked, 14, 2)

    def shared(self, room: Room) -> Arrays:
        return self.shape(room).arrays()

    def collector(self, site: Site) -> Collector:
        return _Gathering(self, site)


class _Gathering(Collector):
    def __init__(self, step: Smallest, site: Site) -> None:
        self._from_last, self._site = step.from_last, site
        self._smallest = smallest.Smallest(step.shape(site.room), site.arrays, site.thread, site.rank)

    def _placed(self, vectors: Sequence[Elements]) -> list[smallest.Vector]:
        def placed(vector: Elements) -> smallest.Vector:
            keys, column = [key for (key,) in vector.values], vector.piece.column
            if self._from_last:
                return smallest.Vector(keys[::-1], self._site.room.extent - len(keys) - column)
            return smallest.Vector(keys, column)

        return list(map(placed, vectors))

    def begin(self) -> None:
        def sample(fractions: Sequence[Any], function: Any, otherwise: Any) -> Any:
            return self._site.sample(fractions, lambda vectors: function(self._placed(vectors)), otherwise)

        self._smallest.begin(sample)

    def visit(self, vectors: Sequence[Elements], state: Any) -> None:
        self._smallest.visit(self._placed(vectors))

    def finish(self, state: Any) -> None:
        def sweep(visit: smallest.Visit) -> None:
            self._site.sweep(lambda vectors: visit(self._placed(vectors)))

        self._smallest.finish(sweep, self._site.table.store)


def first_columns(keys: Tracer, count: int, from_last: bool = False) -> Any:
    """The first `count` of `np.argsort(keys, stable=True)` for int32 keys, or the last from the end back."""
    step = Smallest(count, 1 << (count - 1).bit_length(), from_last)
    first = column_of(bind(step, ~keys if from_last else keys))
    return keys.size - 1 - first if from_last else first
