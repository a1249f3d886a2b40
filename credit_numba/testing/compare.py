"""Whether a result equals its reference, within the tolerance of its dtype."""

import math
from typing import Any

import ml_dtypes
import numpy as np

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.intrinsics.convert import BFLOAT16, FLOAT16, FLOAT32, FLOAT64

# Relative error in norm. The half types add one rounding of the result to float32's.
TOLERANCES = {FLOAT32: 1e-5, FLOAT16: 1e-5 + 2**-11, BFLOAT16: 1e-5 + 2**-8, FLOAT64: 1e-12}


def assert_close(actual: Any, expected: Any, *, tolerance: float | None = None, floor: float = 0.0) -> None:
    """Floats agree in norm, with NaN and infinities in the same places. Integers and bools are equal.

    tolerance: the relative error in norm. By default it follows `actual`'s dtype.
    floor: stands in for the norm of a result that cancels to nearly nothing.
    """
    __tracebackhide__ = True
    check_tolerance(tolerance)
    if not 0 <= floor < math.inf:
        raise ArgumentError(f"floor is {floor}; it must be finite, and 0 or more")
    if (problem := mismatch(np.asarray(actual), np.asarray(expected), tolerance, floor)) is not None:
        raise AssertionError(f"the result {problem}")


def check_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not (isinstance(tolerance, int | float) and 0 <= tolerance < 1):
        raise ArgumentError(
            f"tolerance is {tolerance!r}; give a relative error from 0 to below 1, which zeros would meet"
        )


def norm(values: np.ndarray) -> float:
    """Scaled first, so that the squares of float64 values neither overflow nor vanish."""
    largest = float(np.abs(values).max(initial=0))
    return largest * float(np.linalg.norm(values / largest)) if 0 < largest < math.inf else largest


def mismatch(
    actual: np.ndarray, expected: np.ndarray, tolerance: float | None, floor: float = 0.0, slack: float = 0.0
) -> str | None:
    """What is wrong with `actual`, or None. `slack` is an absolute error in norm, allowed on top."""
    for name, array in (("the result", actual), ("the reference", expected)):
        if array.dtype not in TOLERANCES and array.dtype.kind not in "biuf":
            raise ArgumentTypeError(f"{name} has dtype {array.dtype}; compare floats, integers or bools")
    if actual.shape != expected.shape:
        return f"has shape {actual.shape}, and the reference has {expected.shape}"
    if actual.dtype not in TOLERANCES:
        return _differences(actual, expected, actual != expected)
    with np.errstate(all="ignore"):
        wide, expected = actual.astype(FLOAT64), expected.astype(FLOAT64)
        rounded = expected.astype(actual.dtype).astype(FLOAT64)
        finite = np.isfinite(rounded)  # a value too large for the dtype is rightly infinite
        same = (wide == rounded) | (np.isnan(wide) & np.isnan(rounded))
        if problem := _differences(wide, expected, ~same & ~(finite & np.isfinite(wide))):
            return problem
        errors = np.where(finite, np.abs(wide - expected), 0)
    tolerance = TOLERANCES[actual.dtype] if tolerance is None else tolerance
    underflow = float(ml_dtypes.finfo(actual.dtype).smallest_subnormal) * (math.sqrt(actual.size) / 2)
    error, size = norm(errors), max(norm(expected[finite]), floor)
    if error <= tolerance * size + underflow + slack:
        return None
    return (
        f"is off by {error / size if size else math.inf:.2g} in norm, over the tolerance of {tolerance:.2g}; "
        f"the worst is {_element(wide, expected, int(errors.argmax()))}"
    )


def _differences(actual: np.ndarray, expected: np.ndarray, wrong: np.ndarray) -> str | None:
    if not wrong.any():
        return None
    first = _element(actual, expected, int(wrong.argmax()))
    return f"is wrong in {wrong.sum()} of {wrong.size} elements; the first is {first}"


def _element(actual: np.ndarray, expected: np.ndarray, position: int) -> str:
    index = tuple(map(int, np.unravel_index(position, actual.shape)))
    return f"at {list(index)}: {actual[index]}, where the reference has {expected[index]}"
