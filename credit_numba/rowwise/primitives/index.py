"""Reading a row at other columns. Every slice, shift and broadcast comes down to `Take`.

A `Take` moves through elementwise code to the loads, so that it usually costs no pass and no memory.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from credit_numba.intrinsics.arithmetic import minimum
from credit_numba.intrinsics.convert import BOOL, FLOAT32, FLOAT64, FLOAT_DTYPES, INT64, cast
from credit_numba.rowwise.frontend.tracer import Tracer, bind, call
from credit_numba.rowwise.ir.builder import Builder
from credit_numba.rowwise.ir.core import Source, Spread
from credit_numba.rowwise.ir.node import Node, ancestors
from credit_numba.rowwise.ir.primitive import Primitive, Reach
from credit_numba.rowwise.ir.steps import Instruction
from credit_numba.rowwise.ir.types import Level, Type, broadcast, elements, require
from credit_numba.rowwise.primitives.elementwise import Operation
from credit_numba.rowwise.primitives.reduce import Reduce
from credit_numba.rowwise.primitives.table import Load, is_table

# A row with more operations than this is stored, and not computed again for each way that it is read.
_MOST_RECOMPUTED, _MOST_MOVED = 24, 256


@dataclass(frozen=True)
class Ramp(Source):
    """`start + step * column`."""

    start: int
    step: int
    extent: int

    def infer(self, *types: Type) -> Type:
        return elements(INT64, self.extent)

    def reference(self, *arrays: np.ndarray) -> Any:
        return self.start + self.step * np.arange(self.extent)[None]

    def is_inside(self, extent: int) -> bool:
        return all(0 <= end < extent for end in (self.start, self.start + self.step * (self.extent - 1)))

    def reindexed(self, graph: Builder, operands: tuple[int, ...], index: int) -> int:
        if (inner := as_ramp(graph.nodes[index])) is not None:
            return ramp(graph, self.start + self.step * inner.start, self.step * inner.step, inner.extent)
        return self._at(graph, index if graph.nodes[index].is_row else graph.add(Spread(Level.ROW), index))

    def lower(self, rewrite: Any, *operands: int) -> int:
        return self._at(rewrite.graph, rewrite.graph.columns(self.extent))

    def _at(self, graph: Builder, index: int) -> int:
        if abs(self.step) != 1:
            index = graph.add(Operation("multiply"), index, graph.constant(abs(self.step), INT64))
        return graph.add(
            Operation("add" if self.step >= 0 else "subtract"), graph.constant(self.start, INT64), index
        )


def ramp(graph: Builder, start: int, step: int, extent: int) -> int:
    return graph.columns(extent) if (start, step) == (0, 1) else graph.add(Ramp(start, step, extent))


def as_ramp(node: Node) -> Ramp | None:
    return Ramp(0, 1, node.extent) if node.op == "columns" else node.primitive if node.op == "ramp" else None


@dataclass(frozen=True)
class IsColumn(Primitive):
    """Whether this is the column that its operand names. A kernel tests that in 32 bits."""

    extent: int
    reach = Reach.NONE

    def infer(self, *types: Type) -> Type:
        return elements(BOOL, self.extent)

    def reference(self, *arrays: np.ndarray) -> Any:
        return np.arange(self.extent) == arrays[0]

    def reindexed(self, graph: Builder, operands: tuple[int, ...], index: int) -> int:
        equal = graph.add(Operation("equal"), *operands, index)
        return graph.add(Spread(Level.ROW), equal) if graph.nodes[equal].level == Level.CALL else equal


def is_column(graph: Builder, column: int, extent: int) -> int:
    if extent < 2**31:
        return graph.add(IsColumn(extent), column)
    return graph.add(Operation("equal"), graph.columns(extent), column)


@dataclass(frozen=True)
class Clamp(Instruction):
    """An index from 0 to its second operand. As an unsigned number, a negative one is too large."""

    dtype: np.dtype
    instructions = 1

    def infer(self, *types: Type) -> Type:
        return broadcast(INT64, types)

    def compute(self, *values: Any) -> Any:
        return cast(minimum(*[cast(value, self.dtype) for value in values]), INT64)


@dataclass(frozen=True)
class Take(Primitive):
    """`row[index]`, for one int64 or a row of them. An index outside the row gives any of its elements."""

    is_inside: bool = False  # the index is known to be
    is_unique: bool = False  # and to name no column twice
    reach = Reach.WINDOW

    def infer(self, *types: Type) -> Type:
        row, index = types
        require(row.level == Level.ELEMENT and index.dtype == INT64, "it needs a row, and an int64 index")
        return Type(row.dtype, max(index.level, Level.ROW), index.extent)

    def reference(self, *arrays: np.ndarray) -> Any:
        row, index = arrays
        return np.take_along_axis(row, np.clip(index, 0, row.shape[1] - 1), 1)

    def vjp(self, operand: int, g: Any, y: Any, *xs: Any) -> Any:
        row, index = xs
        if not index.is_row:
            marked: Any = Tracer(g.graph, is_column(g.graph, index.position, row.size))
            return np.where(marked, g, 0)
        return call("scatter", "set" if self.is_unique else "add", index, g, row.size)

    def simplify(self, rewrite: Any, *operands: int) -> int:
        graph, (row, index) = rewrite.graph, operands
        if graph.nodes[index].is_row:
            most = _MOST_RECOMPUTED if rewrite.uses[rewrite.node.operands[0]] > 1 else _MOST_MOVED
            if _has_more_operations(graph, row, most):
                return graph.add(self, row, index)
        return self.moved(graph, row, index, sees_all=True)

    def moved(self, graph: Builder, row: int, index: int, sees_all: bool = False) -> int:
        """From the same elements of the row's operands. Without `sees_all`, gradients must still work."""
        nodes, taken = graph.nodes, dict[int, int]()
        if as_ramp(nodes[index]) == Ramp(0, 1, nodes[row].extent):
            return row
        level = max(nodes[index].level, Level.ROW)
        for at in ancestors(nodes, [row], _is_elementwise):
            node = nodes[at]
            if not node.is_row:
                taken[at] = at
            elif node.op == "spread":
                taken[at] = graph.add(Spread(level, nodes[index].extent), *node.operands)
            elif _is_elementwise(node):
                taken[at] = graph.add(node.primitive, *[taken[operand] for operand in node.operands])
            else:
                found = (_reindexed if sees_all else _picked)(graph, at, index)
                taken[at] = graph.add(self, at, index) if found is None else found
        return taken[row]

    def reindexed(self, graph: Builder, operands: tuple[int, ...], index: int) -> int:
        row, inner = operands
        index = Take().moved(graph, inner, index, sees_all=True)
        if _is_elementwise(graph.nodes[row]):  # it was too long to compute again
            return graph.add(Take(), row, index)
        return Take().moved(graph, row, index, sees_all=True)

    def lower(self, rewrite: Any, *operands: int) -> int:
        graph, (row, index) = rewrite.graph, operands
        last = graph.nodes[row]
        if _is_elementwise(last) and len(last.operands) == 1 and is_table(graph.nodes[last.operands[0]]):
            return graph.add(last.primitive, self.lower(rewrite, *last.operands, index))
        source, columns = graph.nodes[row], as_ramp(rewrite.old.nodes[rewrite.node.operands[1]])
        is_input = source.op == "input" and source.primitive.name in rewrite.addressable
        is_inside = columns.is_inside(source.extent) if columns else self.is_inside
        if is_input and columns and is_inside and columns.step == 1 and source.primitive.start is None:
            return graph.add(replace(source.primitive, extent=columns.extent, start=columns.start))
        if rewrite.old.nodes[rewrite.node.operands[0]].op == "literal":
            row = source.operands[0]
        elif not (is_input or is_table(source)):
            if not graph.nodes[index].is_row:
                return _by_reduction(graph, row, index)
            row = rewrite.graph.stored(row)
        if not is_inside:
            kind = np.dtype(np.uint32 if source.extent <= 2**32 else np.uint64)
            index = graph.add(Clamp(kind), index, graph.constant(source.extent - 1, INT64))
        return graph.add(Load(), row, index)


def _reindexed(graph: Builder, row: int, index: int) -> int | None:
    return graph.nodes[row].primitive.reindexed(graph, graph.nodes[row].operands, index)


def _picked(graph: Any, row: int, column: int) -> int | None:
    node = graph.nodes[row]
    if (shorter := node.primitive.picked(Tracer(graph, row), Tracer(graph, column))) is not None:
        return shorter.position
    return None if node.dtype in FLOAT_DTYPES else _reindexed(graph, row, column)


def _is_elementwise(node: Node) -> bool:
    return node.is_row and node.primitive.reach is Reach.OWN


def _has_more_operations(graph: Builder, position: int, most: int) -> bool:
    found, pending = set[int](), [position]
    while pending and len(found) <= most:
        if (at := pending.pop()) not in found and graph.nodes[at].is_row:
            found.add(at)
            node = graph.nodes[at]
            pending += node.operands if _is_elementwise(node) else node.operands[1:] * (node.op == "take")
    return len(found) > most


def _by_reduction(graph: Builder, row: int, column: int) -> int:
    """One element of a row that is in no array."""
    source = graph.nodes[row]
    dtype = INT64 if source.dtype not in FLOAT_DTYPES else FLOAT64 if source.dtype == FLOAT64 else FLOAT32
    marked = is_column(graph, column, source.extent)
    masked = graph.add(Operation("where"), marked, graph.cast(row, dtype), graph.constant(0, dtype))
    return graph.cast(graph.add(Reduce("add"), masked), source.dtype)


def pick(row: Tracer, column: Tracer) -> Any:
    """One element, at an int64 that is inside the row."""
    return Tracer(row.graph, Take(is_inside=True).moved(row.graph, row.position, column.position))


def take(row: Tracer, index: Tracer, is_unique: bool = False) -> Any:
    """The elements at a row of int64. The caller has made any negative ones positive, and checks the rest."""
    return bind(Take(is_unique=is_unique), row, index)
