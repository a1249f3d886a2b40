"""The arithmetic that translated kernels call, where one Python operator would not do."""

import math
from typing import Any

import numpy as np

from credit_numba.sim.language.mathematics import fma
from credit_numba.sim.scheduling.running import current_thread

EXACT_QUOTIENTS = 1 << 20  # below it, the GPU's `//` and `%` of floats equal NumPy's
FIRST_TO_TEST_FOR_INFINITY = (10, 0)  # code for earlier GPUs gives NaN for an infinite divisor
INT64 = -(1 << 63), (1 << 63) - 1


def wrap(value: int, lowest: int, highest: int) -> int:
    return (value - lowest) % (highest - lowest + 1) + lowest


def truncate(value: Any, lowest: int, highest: int) -> int:
    """A float as an integer. The GPU's conversion saturates, and has no form for 8 bits."""
    if lowest <= (value := float(value)) <= highest:
        return int(value)
    if value != value:
        return 0
    if highest < 1 << 8:
        return wrap(truncate(value, lowest << 8, highest << 8 | 0xFF), lowest, highest)
    return lowest if value < 0 else highest


def to_float32(value: int) -> np.float32:
    """NumPy would round a Python int twice."""
    if abs(value) <= 1 << 53:
        return np.float32(value)
    return np.float32(np.int64(value) if value < 0 else np.uint64(value))


def nonzero(divisor: Any) -> Any:
    if not divisor:
        raise ZeroDivisionError("division by zero")
    return divisor


def floor_divide(dividend: int, divisor: int, highest: int) -> int:
    """Numba gives 0 where the quotient does not exist or does not fit."""
    return quotient if divisor and (quotient := dividend // divisor) <= highest else 0


def real_divmod(dividend: Any, divisor: Any) -> tuple[Any, Any]:
    """The GPU finds a remainder from the rounded quotient. So it is off if that is large."""
    if not divisor or abs(dividend) < abs(divisor) * EXACT_QUOTIENTS < math.inf:
        return np.divmod(dividend, divisor)
    if math.isinf(divisor) and current_thread().scheduler.limits.capability >= FIRST_TO_TEST_FOR_INFINITY:
        return np.divmod(dividend, divisor)
    rest = fma(-np.floor(abs(dividend / divisor)), abs(divisor), abs(dividend))
    rest = -rest if dividend < 0 else rest
    quotient = (dividend - rest) / divisor
    if not rest:
        rest = np.copysign(rest, divisor)
    elif (rest < 0) != (divisor < 0):
        quotient, rest = quotient - 1, rest + divisor
    if not quotient:
        return np.copysign(quotient, dividend / divisor), rest
    whole = np.floor(quotient)
    return whole + 1 if quotient - whole > 0.5 else whole, rest


def larger(a: Any, b: Any) -> Any:
    """Of two floats, as on the GPU: NaN is dropped, and 0 is larger than -0."""
    return a if a > b or b != b or (a == b and math.copysign(1, a) > 0) else b


def smaller(a: Any, b: Any) -> Any:
    return a if a < b or b != b or (a == b and math.copysign(1, a) < 0) else b


def slice_member(span: slice, name: str) -> int:
    """Numba's slices hold numbers in place of None."""
    if (value := getattr(span, name)) is not None:
        return value
    start, stop = (INT64[1], INT64[0]) if (span.step or 1) < 0 else (0, INT64[1])
    return {"start": start, "stop": stop, "step": 1}[name]
