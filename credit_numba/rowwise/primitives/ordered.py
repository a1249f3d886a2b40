"""A row's first elements in a given order. As with a sort, only what is read of them gets computed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from credit_numba.rowwise.frontend.tracer import Tracer, bind
from credit_numba.rowwise.ir.primitive import Primitive, Reach
from credit_numba.rowwise.ir.types import Type, elements
from credit_numba.rowwise.primitives.index import pick, take
from credit_numba.rowwise.primitives.scatter import scatter
from credit_numba.rowwise.primitives.window import Layout, view


@dataclass(frozen=True)
class Ordered(Primitive):
    """`row[order[:count]]`, where `order` is an argsort."""

    count: int
    reach = Reach.ROW

    def infer(self, *types: Type) -> Type:
        return elements(types[0].dtype, self.count)

    def reference(self, *arrays: np.ndarray) -> Any:
        return np.take_along_axis(arrays[0], arrays[1][:, : self.count], 1)

    def vjp(self, operand: int, g: Any, y: Any, *xs: Any) -> Any:
        return scatter("set", view(xs[1], Layout.of(0, [self.count], [1])), g, xs[0].size)

    def expand(self, *xs: Any) -> Any:
        return take(xs[0], view(xs[1], Layout.of(0, [self.count], [1])), is_unique=True)

    def picked(self, y: Any, column: Any) -> Any:
        row, order = (Tracer(y.graph, at) for at in y.node.operands)
        return pick(row, pick(order, column))

    def sliced(self, y: Any, start: int, step: int, count: int) -> Any:
        row, order = (Tracer(y.graph, at) for at in y.node.operands)
        return take(row, view(order, Layout.of(start, [count], [step])), is_unique=True)


def ordered(row: Tracer, order: Tracer, count: int) -> Any:
    return bind(Ordered(count), row, order)
