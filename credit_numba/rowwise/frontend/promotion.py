"""Which type an operation computes in, and which its result has.

Floats compute in the call's arithmetic dtype, or in float64 where NumPy would promote an integer array to it.
Integers compute in 64 bits and wrap to the dtype that NumPy would give. Float scalars and integer literals
adapt to what they meet, as Python numbers do. Among themselves, scalars are float64 and Python's ints.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import BOOL, FLOAT32, FLOAT64, FLOAT_DTYPES, INT64
from credit_numba.rowwise.frontend.tracer import Tracer
from credit_numba.rowwise.ir.types import Level


def is_float(value: Any) -> bool:
    return value.dtype in FLOAT_DTYPES


def float_dtype(operands: Sequence[Tracer]) -> np.dtype:
    arrays = [operand.dtype for operand in operands if operand.level != Level.CALL]
    graph = operands[0].graph
    if not arrays or FLOAT64 in arrays:
        return FLOAT64
    has_float_array = any(dtype in FLOAT_DTYPES for dtype in arrays)
    integers = [operand.dtype for operand in operands if graph.is_integer_data(operand.position)]
    if any(dtype.itemsize > 2 or (graph.is_users and not has_float_array) for dtype in integers):
        return FLOAT64
    return FLOAT32 if has_float_array and not graph.has_floats else graph.arithmetic


def result_dtype(operands: Sequence[Tracer]) -> np.dtype:
    if any(map(is_float, operands)):
        return float_dtype(operands)
    literals = [operand.literal for operand in operands if operand.literal is not None]
    dtype = np.result_type(*(operand.dtype if operand.literal is None else 0 for operand in operands))
    # NumPy would raise for a number that the array's type cannot hold.
    return dtype if all(np.iinfo(dtype).min <= each <= np.iinfo(dtype).max for each in literals) else INT64


def adapted(operands: Sequence[Tracer], op: str | None = None) -> list[Tracer]:
    """A user's run-time int takes the dtype that NumPy gives it beside narrower integers, and must fit it."""
    graph, numbers = operands[0].graph, [each for each in operands if each.level == Level.CALL]
    if len(numbers) != 1 or len(operands) != 2 or any(map(is_float, operands)):
        return list(operands)
    (number,), (array,) = numbers, [each for each in operands if each.level > Level.CALL]
    if (
        number.node.op == "constant"
        or number.dtype != INT64
        or not isinstance(number.sample, int | np.integer)
    ):
        return list(operands)
    dtype = np.result_type(array.dtype, number.sample)
    if dtype.itemsize == 8:
        return list(operands)
    least, most = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    value: Any = Tracer(graph, number.position)
    # A bound that no element can pass does nothing, as in `np.clip`.
    value = (
        np.minimum(value, most) if op == "minimum" else np.maximum(value, least) if op == "maximum" else value
    )
    graph.require(
        ((value >= least) & (value <= most)).position,
        f"{number.argument or 'an int computed from the arguments'} does not fit the {dtype} array that it "
        f"meets; keep it from {least} to {most}, or widen the array with astype(np.int64)",
    )
    return [Tracer(graph, graph.cast(value.position, dtype)) if each is number else each for each in operands]


def working_dtype(result: np.dtype) -> np.dtype:
    return result if result in FLOAT_DTYPES else INT64


def positions_as(operands: Sequence[Tracer], dtype: np.dtype) -> list[int]:
    return [operand.graph.cast(operand.position, dtype) for operand in operands]


def converted(value: Any, dtype: np.dtype) -> Tracer:
    """In the same shape. Unlike `astype`, it does not fix the dtype of a result."""
    return Tracer(value.graph, value.graph.cast(value.position, dtype), axes=value.axes)


def as_float(value: Any) -> Any:
    """Ops start with this, so that integers cannot wrap. Inside a row function, they may get a literal."""
    if not isinstance(value, Tracer):
        return float(value) if isinstance(value, int) else value
    is_narrow_integer = value.level > Level.CALL and value.dtype.kind in "iu" and value.dtype.itemsize <= 2
    return converted(value, value.graph.arithmetic) if is_narrow_integer else promoted(value)


def promoted(value: Tracer) -> Tracer:
    """As NumPy has it in a mean or a quotient."""
    return converted(value, float_dtype([value]))


def as_bool(value: Tracer) -> Tracer:
    return converted(value, BOOL)


def as_working(value: Any) -> Tracer:
    """In int64, float32 or float64, which the primitives compute in."""
    return converted(value, working_dtype(result_dtype([value])))


def row_dtype(operands: Sequence[Tracer]) -> np.dtype:
    """Of a row that is made from these. Scalars alone do not widen it."""
    dtype = result_dtype(operands)
    is_of_scalars = dtype == FLOAT64 and all(operand.level == Level.CALL for operand in operands)
    return operands[0].graph.arithmetic if is_of_scalars else dtype


def at_least_as_wide(value: Any, first_row: Any, state: Any) -> Any:
    """For a result that replaces `state`, which may be more precise than the first row."""
    is_wider = (
        isinstance(state, Tracer)
        and state.is_row
        and state.dtype in FLOAT_DTYPES
        and state.dtype.itemsize > first_row.dtype.itemsize
    )
    return value.astype(state.dtype) if is_wider else value
