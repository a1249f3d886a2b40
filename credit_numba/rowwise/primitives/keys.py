"""Integers that sort as floats do. Only their order matters, so they have no gradient."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from credit_numba.intrinsics.bits import from_key, joined_words, key_dtype, to_key
from credit_numba.intrinsics.convert import INT64
from credit_numba.rowwise.frontend.promotion import is_float
from credit_numba.rowwise.frontend.tracer import Tracer, bind
from credit_numba.rowwise.ir.steps import Instruction
from credit_numba.rowwise.ir.types import Type, broadcast


@dataclass(frozen=True)
class ToKey(Instruction):
    instructions = 3

    def infer(self, *types: Type) -> Type:
        return types[0]._replace(dtype=key_dtype(types[0].dtype))

    def compute(self, *values: Any) -> Any:
        return to_key(values[0])


@dataclass(frozen=True)
class FromKey(Instruction):
    dtype: np.dtype
    instructions = 2

    def infer(self, *types: Type) -> Type:
        return types[0]._replace(dtype=self.dtype)

    def compute(self, *values: Any) -> Any:
        return from_key(values[0], self.dtype)


@dataclass(frozen=True)
class Pack(Instruction):
    instructions = 1

    def infer(self, *types: Type) -> Type:
        return broadcast(INT64, types)

    def compute(self, *values: Any) -> Any:
        return joined_words(*values)


def tying_keys(row: Any) -> Any:
    """Equal exactly where NumPy's sorts see a tie: among NaNs, and between -0.0 and 0.0."""
    if is_float(row):
        row = Tracer(row.graph, row.graph.cast((row + 0.0).position, row.dtype))
    return bind(ToKey(), row)


def packed(keys: Any, columns: Any) -> Any:
    """An int32 key above a column that is under 2**31."""
    return bind(Pack(), keys, columns)


def column_of(packed: Any) -> Any:
    return packed & 2**32 - 1
