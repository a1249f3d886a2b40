"""The value of an `if` on a per-row condition."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import BOOL
from credit_numba.rowwise.ir.primitive import Primitive, Reach
from credit_numba.rowwise.ir.types import Level, Type, broadcast, require
from credit_numba.rowwise.primitives.elementwise import Operation


@dataclass(frozen=True)
class Branch(Primitive):
    """A `where` whose unchosen side takes no part in a gradient: see `autodiff.liveness`."""

    reach = Reach.OWN

    def infer(self, *types: Type) -> Type:
        condition, chosen, other = types
        require(condition.dtype == BOOL and condition.level == Level.ROW, "it needs one bool per row")
        require(chosen.dtype == other.dtype, "its sides differ in dtype")
        return broadcast(chosen.dtype, types)

    def reference(self, *arrays: np.ndarray) -> Any:
        return np.where(*arrays)

    def vjp(self, operand: int, g: Any, y: Any, *xs: Any) -> Any:
        return g

    def simplify(self, rewrite: Any, *operands: int) -> int:
        return rewrite.graph.add(Operation("where"), *operands)
