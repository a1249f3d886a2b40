"""Which type an operation computes in, and which its result has.

Floats compute in the call's arithmetic dtype. Integers compute in 64 bits and wrap to the dtype that NumPy
would give. Scalars adapt to what they meet, as Python numbers do, and among themselves stay in float64.
"""

from collections.abc import Sequence

import numpy as np

from credit_numba.intrinsics.convert import BOOL, FLOAT64, FLOAT_DTYPES, INT64
from credit_numba.rowwise.graph import Level
from credit_numba.rowwise.tracer import Tracer


def is_float(value: Tracer) -> bool:
    return value.dtype in FLOAT_DTYPES


def float_dtype(operands: Sequence[Tracer]) -> np.dtype:
    arrays = [operand.dtype for operand in operands if operand.level != Level.CALL]
    return FLOAT64 if not arrays or FLOAT64 in arrays else operands[0].graph.arithmetic


def result_dtype(operands: Sequence[Tracer]) -> np.dtype:
    if any(map(is_float, operands)):
        return float_dtype(operands)
    return np.result_type(
        *(
            0 if operand.level == Level.CALL and operand.dtype == INT64 else operand.dtype
            for operand in operands
        )
    )


def working_dtype(result: np.dtype) -> np.dtype:
    return result if result in FLOAT_DTYPES else INT64


def positions_as(operands: Sequence[Tracer], dtype: np.dtype) -> list[int]:
    return [operand.graph.cast(operand.position, dtype) for operand in operands]


def as_float(value: Tracer) -> Tracer:
    return Tracer(value.graph, value.graph.cast(value.position, float_dtype([value])))


def as_bool(value: Tracer) -> Tracer:
    return Tracer(value.graph, value.graph.cast(value.position, BOOL))
