"""A row with one value in nearly all its columns. A kernel that returns it fills it, and writes the rest."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from credit_numba.rowwise.frontend.tracer import Tracer, bind
from credit_numba.rowwise.ir.primitive import Primitive, Reach
from credit_numba.rowwise.ir.types import Type, require, require_elements


@dataclass(frozen=True)
class Sparse(Primitive):
    """Its first operand. That equals its second, but for the distinct columns and values of the other two."""

    reach = Reach.WINDOW

    def infer(self, *types: Type) -> Type:
        row, fill, columns, values = types
        require(row.extent == fill.extent and require_elements(columns, values) > 0, "bad extents")
        return row

    def reference(self, *arrays: np.ndarray) -> Any:
        return arrays[0]

    def vjp(self, operand: int, g: Any, y: Any, *xs: Any) -> Any:
        return None if operand else g

    def simplify(self, rewrite: Any, *operands: int) -> int:
        return rewrite.graph.add(self, *operands) if rewrite.position in rewrite.roots else operands[0]

    def lower(self, rewrite: Any, *operands: int) -> int:
        return operands[0]


def sparse(row: Any, fill: Any, columns: Any, values: Any) -> Any:
    """`row`, which the caller knows to be `values` at `columns`, and the one value `fill` elsewhere."""
    filled = Tracer(row.graph, row.graph.spread(row.graph.cast(fill.position, row.dtype), row.size))
    return bind(Sparse(), row, filled, columns, values)
