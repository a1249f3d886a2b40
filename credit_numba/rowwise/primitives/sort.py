"""Sorting. It is lazy: one element of a sorted row is a selection, and either end of it is a top-k."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from credit_numba.collectives.smallest import MOST_SMALLEST
from credit_numba.collectives.sort import Entries, Sorters, bitonic_sort
from credit_numba.intrinsics.bits import from_key, to_key
from credit_numba.intrinsics.convert import INT32, INT64
from credit_numba.rowwise.frontend.tracer import Tracer, bind
from credit_numba.rowwise.ir.core import Changed
from credit_numba.rowwise.ir.primitive import Primitive, Reach
from credit_numba.rowwise.ir.steps import Collector, Cost, Room, Site, Step
from credit_numba.rowwise.ir.types import Level, Type, elements, require_elements
from credit_numba.rowwise.primitives.index import take
from credit_numba.rowwise.primitives.keys import FromKey, ToKey, tying_keys
from credit_numba.rowwise.primitives.scan import scan
from credit_numba.rowwise.primitives.scatter import scatter
from credit_numba.rowwise.primitives.select import check_length, column_at_rank, select
from credit_numba.rowwise.primitives.smallest import first_columns
from credit_numba.rowwise.primitives.window import Layout, view

# An end of the sorted row is found by selection if it is at most one part in so many.
_SMALL_END = 4


@dataclass(frozen=True)
class Sort(Primitive):
    reach = Reach.ROW

    def infer(self, *types: Type) -> Type:
        return elements(types[0].dtype, require_elements(*types))

    def reference(self, *arrays: np.ndarray) -> Any:
        return from_key(np.sort(to_key(arrays[0]), 1), arrays[0].dtype)

    def vjp(self, operand: int, g: Any, y: Any, *xs: Any) -> Any:
        return scatter("set", argsort(xs[0]), g, y.size)

    def picked(self, y: Any, column: Any) -> Any:
        return select(y.at(y.node.operands[0]), column)[0]

    def sliced(self, y: Any, start: int, step: int, count: int) -> Any:
        row = y.at(y.node.operands[0])
        columns = _from_an_end(tying_keys(row), start, step, count)
        return None if columns is None else take(row, columns, is_unique=True)

    def lower(self, rewrite: Any, *operands: int) -> int:
        keys = _sorted_tables(rewrite, [rewrite.graph.add(ToKey(), *operands)])
        return rewrite.graph.add(FromKey(rewrite.node.dtype), keys)


@dataclass(frozen=True)
class Argsort(Primitive):
    """The stable order of rows of keys, of which the later ones break ties."""

    reach = Reach.ROW

    def infer(self, *types: Type) -> Type:
        return elements(INT64, require_elements(*types))

    def reference(self, *arrays: np.ndarray) -> Any:
        return np.lexsort(arrays[::-1], 1).astype(INT64, copy=False)

    def picked(self, y: Any, column: Any) -> Any:
        keys, *others = y.node.operands
        return None if others else column_at_rank(y.at(keys), column)

    def sliced(self, y: Any, start: int, step: int, count: int) -> Any:
        keys, *others = y.node.operands
        return None if others else _from_an_end(y.at(keys), start, step, count)

    def lower(self, rewrite: Any, *operands: int) -> int:
        graph = rewrite.graph
        columns = graph.cast(graph.columns(rewrite.node.extent), INT32)
        return graph.cast(_sorted_tables(rewrite, [*operands, columns]), INT64)


def _sorted_tables(rewrite: Any, rows: list[int]) -> int:
    """The last of them."""
    tables = [rewrite.own_table(row, rewrite.position) for row in rows]
    return rewrite.graph.add(Changed(), tables[-1], rewrite.graph.add(SortTables(len(tables)), *tables))


def sort(row: Any) -> Any:
    check_length(row)
    return bind(Sort(), row) if row.size > 1 else row


def argsort(*rows: Any) -> Any:
    """By the first row, and then by the others."""
    check_length(rows[0])
    if rows[0].size < 2:
        return Tracer(rows[0].graph, rows[0].graph.columns(rows[0].size))
    return bind(Argsort(), *map(tying_keys, rows))


def _from_an_end(keys: Any, start: int, step: int, count: int) -> Any:
    """That slice of the keys' stable order, or None if it is too far from both ends."""
    extent, (first, last) = keys.size, sorted((start, start + step * (count - 1)))
    size = min(last + 1, extent - first)
    if size * _SMALL_END > extent:
        return None
    is_top = size < last + 1
    if keys.dtype == INT32 and size <= MOST_SMALLEST:
        layout = (
            Layout.of(extent - 1 - start, [count], [-step]) if is_top else Layout.of(start, [count], [step])
        )
        return view(first_columns(keys, size, is_top), layout)
    (bound,) = select(keys, extent - size if is_top else size - 1)
    is_beyond, is_tie = keys > bound if is_top else keys < bound, keys == bound
    wanted = size - is_beyond.sum()
    skipped = is_tie.sum() - wanted if is_top else 0
    # One scan counts both kinds, and places the chosen columns in their own order.
    counts = scan("add", is_beyond.astype(INT64) * 2**32 + is_tie)
    ties = (counts & 2**32 - 1) - skipped
    is_chosen = is_beyond | is_tie & (ties > 0) & (ties <= wanted)
    places = np.where(is_chosen, (counts >> 32) + np.clip(ties, 0, wanted) - 1, -1)
    columns = scatter("set", places, Tracer(keys.graph, keys.graph.columns(extent)), size)
    ordered = take(columns, argsort(scatter("set", places, keys, size)))
    return view(ordered, Layout.of(start - (extent - size) * is_top, [count], [step]))


@dataclass(frozen=True)
class SortTables(Step):
    """Sorts tables of signed integers together, in place."""

    tables: int

    @property
    def op(self) -> str:
        return "sort"

    def infer(self, *types: Type) -> Type:
        require_elements(*types)
        return Type(INT32, Level.ROW)

    @property
    def registers(self) -> int:  # type: ignore[override]
        return 96 if self.tables == 1 else 128

    def cost(self, room: Room) -> Cost:
        levels = (room.extent - 1).bit_length()
        rounds = 1 + sum(-(-level // 4) for level in range(5, levels + 1))
        remote = (room.blocks - 1).bit_length() if room.has_tables_on_chip else rounds
        # Threads with no group of 16 wait for the others.
        busy = max(1, 16 * room.blocks * room.threads / max(1, room.extent))
        return Cost(
            busy * (30 * rounds + 100 * remote) * self.tables**1.5,
            50 * rounds,
            rounds + remote,
            2 * remote + 1,
        )

    def collector(self, site: Site) -> Collector:
        return _Sorting(site)


class _Sorting(Collector):
    def __init__(self, site: Site) -> None:
        self._site = site

    def finish(self, state: Any) -> None:
        site, tables = self._site, self._site.operands

        def store(at: Any, entry: Any) -> None:
            for table, value in zip(tables, entry, strict=True):
                table.store(at, value)

        def load(at: Any) -> Any:
            return tuple([table.load(at) for table in tables])

        parts = None if tables[0].part is None else [table.part for table in tables]
        entries = Entries(tables[0].extent, [table.dtype for table in tables], parts, load, store)
        bitonic_sort(entries, Sorters(site.rank, site.room.blocks, site.thread, site.room.threads, site.sync))
