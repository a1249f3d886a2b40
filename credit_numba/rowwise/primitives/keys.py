"""Integers that sort as floats do. Only their order matters, so they have no gradient."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from credit_numba.intrinsics.arithmetic import OPERATIONS
from credit_numba.intrinsics.bits import from_key, joined_words, key_dtype, scalar_dtype, to_key
from credit_numba.intrinsics.convert import FLOAT32, INT32, INT64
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
class Ranked(Instruction):
    """A float32 or int32 value's key above its place, which is under 2**31.

    The least of them has the first place of the extreme. NumPy finds a NaN first in either direction.
    """

    extreme: str  # "maximum" or "minimum"
    instructions = 4  # in a reduction, which ranks only the extreme of each vector

    def infer(self, *types: Type) -> Type:
        return broadcast(INT64, types)

    def compute(self, *values: Any) -> Any:
        (value, place), is_highest = values, self.extreme == "maximum"
        if scalar_dtype(value) != FLOAT32:
            return joined_words(OPERATIONS["invert"](value) if is_highest else value, place)
        # Either way -0.0 becomes 0.0, with which it ties.
        signed = OPERATIONS["add" if is_highest else "subtract"](np.float32(0), value)
        return joined_words(OPERATIONS["invert"](to_key(signed)), place)


def tying_keys(row: Any) -> Any:
    """Equal exactly where NumPy's sorts see a tie: among NaNs, and between -0.0 and 0.0."""
    if is_float(row):
        row = Tracer(row.graph, row.graph.cast((row + 0.0).position, row.dtype))
    return bind(ToKey(), row)


def ranked(extreme: str, values: Any, places: Any) -> Any:
    """Of values that have int32 keys."""
    position = values.graph.cast(values.position, FLOAT32 if is_float(values) else INT32)
    return bind(Ranked(extreme), Tracer(values.graph, position), places)


def column_of(packed: Any) -> Any:
    return packed & 2**32 - 1
