"""Reductions inside each run of neighbouring columns, as for heads and block-wise quantisation.

A group of up to 128, a power of two, lies within one warp's vectors, and is reduced by shuffles in the middle
of a pass. Other sizes are padded to that, or reduced in two levels.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from credit_numba.collectives.fold import fold_team
from credit_numba.intrinsics.arithmetic import OPERATIONS
from credit_numba.rowwise.frontend.tracer import Tracer, bind, implements
from credit_numba.rowwise.ir.primitive import Primitive, Reach
from credit_numba.rowwise.ir.steps import Elements, Lanes, LaneStep
from credit_numba.rowwise.ir.types import Type, elements, require, require_elements
from credit_numba.rowwise.primitives.reduce import folded, gradient_of_fold, identity, reduce
from credit_numba.rowwise.primitives.table import Store
from credit_numba.rowwise.primitives.window import Layout, Quotient, covered, embed, view

_LARGEST_IN_A_WARP = 128
_FEW = 6  # so many elements in a group, or groups in a row, are written out one by one


@dataclass(frozen=True)
class GroupReduce(Primitive):
    operation: str
    size: int
    reach = Reach.GROUP

    def infer(self, *types: Type) -> Type:
        require(require_elements(*types) % self.size == 0, "the groups do not fill the row")
        return elements(types[0].dtype, types[0].extent // self.size)

    def reference(self, *arrays: np.ndarray) -> Any:
        rows, extent = arrays[0].shape
        return folded(self.operation, arrays[0].reshape(rows, extent // self.size, self.size))[..., 0]

    def vjp(self, operand: int, g: Any, y: Any, *xs: Any) -> Any:
        def total(operation: str, terms: Any) -> Any:
            return repeat(reduce_groups(operation, terms, self.size), self.size)

        return gradient_of_fold(self.operation, repeat(g, self.size), repeat(y, self.size), xs[0], total)

    def expand(self, *xs: Any) -> Any:
        (row,), size, groups = xs, self.size, xs[0].size // self.size
        if size.bit_count() == 1 and size <= _LARGEST_IN_A_WARP:
            return bind(PerGroup(size), bind(GroupTotal(self.operation, size), row))
        if size <= _FEW:
            members = [view(row, Layout.of(at, [groups], [size])) for at in range(size)]
            return functools.reduce(getattr(np, self.operation), members)
        if groups <= _FEW:
            numbers = Tracer(row.graph, row.graph.columns(groups))
            result: Any = 0
            for at in range(groups):
                total = reduce(self.operation, view(row, Layout.of(at * size, [size], [1])))
                result = np.where(numbers == at, total, result)
            return result
        part = min(_LARGEST_IN_A_WARP, 1 << size.bit_length())
        if padding := -size % part:
            layout, extent = Layout.of(0, [groups, size], [size + padding, 1]), groups * (size + padding)
            row = np.where(
                covered(row.graph, layout, extent),
                embed(row, layout, extent),
                identity(self.operation, row.dtype),
            )
        return reduce_groups(
            self.operation, reduce_groups(self.operation, row, part), (size + padding) // part
        )


@implements("reduce_groups")
def reduce_groups(operation: str, row: Any, size: int) -> Any:
    """One value for each `size` elements of int64, float32 or float64."""
    if size == 1 or row.size == 0:
        return row
    if size == row.size:
        return Tracer(row.graph, row.graph.spread(reduce(operation, row).position, 1))
    return bind(GroupReduce(operation, size), row)


def repeat(row: Any, times: int) -> Any:
    return view(row, Layout.of(0, [row.size, times], [1, 0]))


@dataclass(frozen=True)
class PerGroup(Primitive):
    """The first of each `size` elements, which are all equal. Simplifying moves it towards the results."""

    size: int
    reach = Reach.GROUP

    def infer(self, *types: Type) -> Type:
        return elements(types[0].dtype, require_elements(*types) // self.size)

    def reindexed(self, graph: Any, operands: tuple[int, ...], index: int) -> int | None:
        node, columns = graph.nodes[index], graph.columns(graph.nodes[operands[0]].extent)
        return operands[0] if (node.primitive, node.operands) == (Quotient(self.size), (columns,)) else None

    def lower(self, rewrite: Any, *operands: int) -> int:
        return rewrite.graph.add(Store(rewrite.node.extent, self.size), *operands)


@dataclass(frozen=True)
class GroupTotal(LaneStep):
    """Each element gets its group's total."""

    operation: str
    group: int
    reach = Reach.GROUP
    instructions = 3

    @property
    def description(self) -> str:
        return f"reduction in groups of {self.group}"

    def infer(self, *types: Type) -> Type:
        return elements(types[0].dtype, require_elements(*types))

    def across_lanes(self, lanes: Lanes, elements: Elements, state: Any) -> tuple[Sequence[Any], Any]:
        combine, values = OPERATIONS[self.operation], [value for (value,) in elements.values]
        run = min(self.group, len(values))
        totals = [
            functools.reduce(combine, values[first : first + run]) for first in range(0, len(values), run)
        ]
        # A group is all inside the row or all past its end, so those past it need no masking.
        totals = [fold_team(total, combine, self.group // run, lanes.mask) for total in totals]
        return [total for total in totals for _ in range(run)], state
