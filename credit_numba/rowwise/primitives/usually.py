"""A value that ordinary rows may take for a constant. A kernel redoes other rows on a rare branch."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from credit_numba.rowwise.ir.primitive import Primitive, Reach
from credit_numba.rowwise.ir.types import Type, broadcast


@dataclass(frozen=True)
class Usually(Primitive):
    """Its second operand, a constant, in rows where its first is true. Its third is right for every row."""

    reach = Reach.NONE

    def infer(self, *types: Type) -> Type:
        return broadcast(types[-1].dtype, types)

    def reference(self, *arrays: np.ndarray) -> Any:
        return np.where(*arrays)

    def vjp(self, operand: int, g: Any, y: Any, *xs: Any) -> Any:
        return None

    def simplify(self, rewrite: Any, *operands: int) -> int:
        condition, usual, otherwise = operands
        return rewrite.assuming(condition, usual) if rewrite.is_usual else otherwise
