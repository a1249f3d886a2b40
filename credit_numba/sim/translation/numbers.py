"""The arithmetic that translated kernels call, where one Python operator would not do."""

import math
from typing import Any

import numpy as np

LARGEST_EXPONENT = 1 << 16  # past it, Numba's integer powers go through floats
LARGEST_EXACT_POWER_OF_TEN = 22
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


def integer_power(base: int, exponent: int, lowest: int, highest: int) -> int:
    if exponent < 0 and abs(base) != 1:
        return 0 if base else wrap(highest // 2 + 1 if lowest == 0 else lowest, lowest, highest)
    if abs(exponent) > LARGEST_EXPONENT:
        return truncate(np.float64(base) ** exponent, lowest, highest)
    # Numba's result passes through float64, so even a square keeps only 53 bits.
    return truncate(wrap(pow(base, abs(exponent), 1 << 64), lowest, highest), lowest, highest)


def real_power(base: Any, exponent: int) -> Any:
    """By repeated squaring, each step rounded to the base's type."""
    kind = type(base)
    if abs(exponent) > LARGEST_EXPONENT:
        return kind(np.float64(base) ** exponent)
    result = kind(1)
    for bit in reversed(f"{abs(exponent):b}"):
        if bit == "1":
            result *= base
        base *= base
    return kind(np.divide(1, result)) if exponent < 0 else result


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


def round_to_digits(value: float, digits: int) -> float:
    """Numba scales in float64, rounds to even and scales back, so it is not Python's `round`."""
    if digits < 0:
        scale = np.float64(10) ** -digits
        return truncate(np.rint(value / scale), *INT64) * scale if math.isfinite(value) else value
    second = 10.0**LARGEST_EXACT_POWER_OF_TEN if digits > LARGEST_EXACT_POWER_OF_TEN else 1.0
    first = np.float64(10) ** (digits if second == 1 else digits - LARGEST_EXACT_POWER_OF_TEN)
    if not math.isfinite(scaled := value * first * second):
        return value
    return truncate(np.rint(scaled), *INT64) / second / first
