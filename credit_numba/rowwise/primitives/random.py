"""Counter-based random bits. They depend only on their operands, so every schedule and pass has the same."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from credit_numba.intrinsics.arithmetic import OPERATIONS, not_equal, where
from credit_numba.intrinsics.bits import philox
from credit_numba.intrinsics.convert import INT64
from credit_numba.rowwise.ir.steps import Instruction
from credit_numba.rowwise.ir.types import Level, Type, broadcast, require


def _of_integers(types: tuple[Type, ...]) -> Type:
    require(all(each.dtype == INT64 for each in types), "it needs int64 operands")
    require(types[0].level > Level.CALL, "the host makes no random numbers")
    return broadcast(INT64, types)


@dataclass(frozen=True)
class RandomKey(Instruction):
    """One of the two keys of a draw, from the seed, the offset and the draw's number."""

    half: int
    instructions = 30

    def infer(self, *types: Type) -> Type:
        return _of_integers(types)

    def compute(self, *values: Any) -> Any:
        return philox(*values)[self.half]


@dataclass(frozen=True)
class RandomBits(Instruction):
    """32 bits, from a key, a column and a row. Four neighbouring columns share one call of Philox."""

    instructions = 16

    def infer(self, *types: Type) -> Type:
        return _of_integers(types)

    def compute(self, *values: Any) -> Any:
        (key, column, row), both, shift = values, OPERATIONS["bitwise_and"], OPERATIONS["right_shift"]
        low, high = philox(key, shift(column, np.int64(2)), row)
        pair = where(not_equal(both(column, np.int64(2)), np.int64(0)), high, low)
        word = where(not_equal(both(column, np.int64(1)), np.int64(0)), shift(pair, np.int64(32)), pair)
        return both(word, np.int64(2**32 - 1))
