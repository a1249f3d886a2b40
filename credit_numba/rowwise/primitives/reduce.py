"""Sums, products and extremes along the row, and sums over all rows."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import FLOAT64
from credit_numba.rowwise.frontend.promotion import as_float
from credit_numba.rowwise.frontend.tracer import Tracer, bind
from credit_numba.rowwise.ir.core import Spread
from credit_numba.rowwise.ir.node import Node
from credit_numba.rowwise.ir.primitive import Primitive, Reach
from credit_numba.rowwise.ir.steps import Fold
from credit_numba.rowwise.ir.types import Level, Type, require, require_elements


@functools.cache
def identity(operation: str, dtype: np.dtype) -> Any:
    lowest, highest = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return dtype.type({"add": 0, "multiply": 1, "maximum": lowest, "minimum": highest}[operation])


def folded(operation: str, terms: np.ndarray) -> np.ndarray:
    return widely_folded(operation, terms).astype(terms.dtype)


def widely_folded(operation: str, terms: np.ndarray) -> np.ndarray:
    """Sums and products are taken in float64, since NumPy sums pairwise only along a contiguous axis."""
    dtype = FLOAT64 if terms.dtype.kind == "f" and operation in ("add", "multiply") else terms.dtype
    initial = identity(operation, terms.dtype)
    return getattr(np, operation).reduce(terms, -1, dtype, keepdims=True, initial=initial)


def gradient_of_fold(operation: str, g: Any, y: Any, x: Any, total: Any) -> Any:
    """`total(operation, terms)` reduces as `y` was reduced, and broadcasts to `x` as `g` and `y` do."""
    if operation == "add":
        return g
    if operation != "multiply":
        # Ties share it. A NaN equals no element, but must not vanish from the gradient.
        share = g / total("add", (x == y).astype(x.dtype))
        return np.where(x == y, share, np.where(y != y, math.nan, 0.0))
    # The product of the others, which a division by a zero cannot give.
    nonzero, zero = np.where(x == 0, 1, x), np.where(x == 0, x, 0)
    other_zeros = total("add", (x == 0).astype(np.int64)) - (x == 0)
    rest = g * total("multiply", nonzero) / nonzero
    # A lone zero among the others stays a factor, because the second derivative needs its slope.
    return np.where(other_zeros == 0, rest, np.where(other_zeros == 1, rest * (total("add", zero) - zero), 0))


@dataclass(frozen=True)
class Reduce(Fold):
    operation: str

    @property
    def op(self) -> str:
        return f"reduce {self.operation}"

    def infer(self, *types: Type) -> Type:
        require_elements(*types)
        require(types[0].dtype.itemsize >= 4, "a reduction works on 32 or 64 bits")
        return Type(types[0].dtype, Level.ROW)

    def identity(self, dtype: np.dtype) -> Any:
        return identity(self.operation, dtype)

    def reference(self, *arrays: np.ndarray) -> Any:
        return folded(self.operation, arrays[0])

    def vjp(self, operand: int, g: Any, y: Any, *xs: Any) -> Any:
        return gradient_of_fold(self.operation, g, y, xs[0], reduce)

    def simplify(self, rewrite: Any, *operands: int) -> int:
        graph, row = rewrite.graph, rewrite.graph.nodes[operands[0]]
        if row.extent or not rewrite.old.width:
            return graph.add(self, *operands)
        return graph.add(Spread(Level.ROW), graph.constant(self.identity(row.dtype), row.dtype))


def reduce(operation: str, row: Tracer) -> Any:
    """Of int64, float32 or float64."""
    return bind(Reduce(operation), row)


@dataclass(frozen=True)
class OverRows(Primitive):
    """An earlier launch computes it, so a kernel has it as an input."""

    how: str
    reach = Reach.NONE

    def infer(self, *types: Type) -> Type:
        return Type(types[0].dtype, Level.ROW)

    def vjp(self, operand: int, g: Any, y: Any, *xs: Any) -> Any:
        return over_rows(g, self.how)


TOTAL = "total over rows"


def total_name(nodes: Sequence[Node], position: int) -> str:
    """The input that stands for an `OverRows` node. A function's gradients give it the same name."""
    return f"{TOTAL} {sum(node.op == 'over_rows' for node in nodes[:position])}"


def over_rows(value: Any, how: str) -> Tracer:
    """The "sum" or "mean" of a per-row value over the whole batch. Using it further costs two launches."""
    return bind(OverRows(how), as_float(value))
