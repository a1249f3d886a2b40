"""NumPy's less common elementwise functions, on tracers: parts of a float, closeness, and choices."""

import functools
import math
from typing import Any

import ml_dtypes
import numpy as np

from credit_numba.intrinsics.convert import FLOAT64, HALF_DTYPES, INT32, INT64
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.promotion import converted, float_dtype, is_float, promoted
from credit_numba.rowwise.frontend.tracer import FUNCTIONS, Tracer, implements, lift_all
from credit_numba.rowwise.functions.elementwise import (
    as_number,
    astype,
    in_floats,
    keeping_kind,
    stop_gradient,
    unchanged,
)
from credit_numba.rowwise.functions.lines import floats, numpy_dtype
from credit_numba.rowwise.functions.shapes import by_numpy

FUNCTIONS.update(
    {
        **dict.fromkeys(["deg2rad", "radians"], lambda x: promoted(x) * (math.pi / 180)),
        **dict.fromkeys(["rad2deg", "degrees"], lambda x: promoted(x) * (180 / math.pi)),
        "conjugate": lambda x: unchanged(as_number(x)),
        "divmod": lambda x1, x2: (np.floor_divide(x1, x2), np.remainder(x1, x2)),
    }
)
implements("isposinf", elementwise=True)(lambda x: x == math.inf)
implements("isneginf", elementwise=True)(lambda x: x == -math.inf)
implements("fix", elementwise=True)(lambda x: np.trunc(x))

implements("real", aliases=True, masked=True)(lambda val: val)
implements("imag", masked=True)(lambda val: np.zeros_like(val))
implements("isreal", masked=True)(lambda x: np.ones_like(x, bool))
implements("iscomplex", masked=True)(lambda x: np.zeros_like(x, bool))
implements("isrealobj", masked=True)(lambda x: True)
implements("iscomplexobj", masked=True)(lambda x: False)


@implements("result_type", masked=True)
def _result_type(*arrays_and_dtypes: Any) -> np.dtype:
    samples = [each.in_numpy if isinstance(each, Tracer) else each for each in arrays_and_dtypes]
    return by_numpy(np.result_type, *samples)


@implements("nan_to_num", elementwise=True)
def _nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if not is_float(x):
        return unchanged(x)
    dtype = numpy_dtype(x)
    # A half-precision value is computed in float32, and may overflow only when it is stored.
    stored = converted(x, dtype if dtype in HALF_DTYPES else x.dtype)
    largest = min(float(ml_dtypes.finfo(each).max) for each in (dtype, x.dtype))
    result = np.where(stored == math.inf, largest if posinf is None else posinf, np.where(x != x, nan, x))
    return np.where(stored == -math.inf, -largest if neginf is None else neginf, result)


@implements("isclose", elementwise=True)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    refusals.require_constant("equal_nan", equal_nan)
    a, b, rtol, atol = lift_all(a, b, rtol, atol)
    is_close = (abs(promoted(a) - promoted(b)) <= atol + rtol * abs(promoted(b))) & np.isfinite(b) | (a == b)
    return is_close | np.isnan(a) & np.isnan(b) if equal_nan else is_close


@implements("allclose", masked=True)
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return np.all(np.isclose(a, b, rtol, atol, equal_nan))


@implements("array_equal")
def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    refusals.require_constant("equal_nan", equal_nan)
    a, b = lift_all(a1, a2)
    if a.shape != b.shape:
        return False
    return np.all((a == b) | np.isnan(a) & np.isnan(b) if equal_nan else a == b)


@implements("select", masked=True)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise refusals.refusal("np.select needs as many choices as conditions, and at least one")
    pairs = list(zip(condlist, choicelist, strict=True))
    return functools.reduce(lambda rest, pair: np.where(pair[0], pair[1], rest), reversed(pairs), default)


@implements("heaviside")
def _heaviside(x1: Any, x2: Any) -> Any:
    x, at_zero = floats(x1, x2)
    return np.where(x == 0, at_zero, np.maximum(np.sign(x), 0))


@implements("sinc", elementwise=True)
def _sinc(x: Any) -> Any:
    angle = promoted(x) * math.pi
    is_small = abs(angle) < 0.1  # where the quotient's derivative would cancel
    square, large, series = np.where(is_small, angle, 0) ** 2, np.where(is_small, 1, angle), 1
    for divisor in (72, 42, 20, 6):
        series = 1 - square * (1 / divisor) * series
    return np.where(is_small, series, np.sin(large) / large)


@implements("float_power")
def _float_power(x1: Any, x2: Any) -> Any:
    return astype(in_floats("power", *[converted(each, FLOAT64) for each in lift_all(x1, x2)]), FLOAT64)


@implements("logaddexp2")
def _logaddexp2(x1: Any, x2: Any) -> Any:
    left, right = floats(x1, x2)
    high, low = np.where(left > right, left, right), np.where(left > right, right, left)
    gap = np.where((low == high) & np.isinf(high), 0, low - high)  # two infinities have no difference
    return high + np.log1p(np.exp2(gap)) * math.log2(math.e)


@implements("modf")
def _modf(x: Any) -> Any:
    x = promoted(x)
    whole, sign = np.trunc(x), stop_gradient(np.copysign(1.0, x))
    # A zero takes the sign too. `copysign` would lose the slope there.
    return (np.where(np.isinf(x), 0, x - whole) * sign + 0.0) * sign, whole


@implements("frexp")
def _frexp(x: Any) -> Any:
    x = promoted(x)
    exponent = converted(np.where(np.isfinite(x) & (x != 0), in_floats("logb", x) + 1, 0), INT32)
    return _ldexp(x, -exponent), exponent


@implements("ldexp")
def _ldexp(x1: Any, x2: Any) -> Any:
    value, exponent = lift_all(x1, x2)
    if is_float(exponent):
        raise refusals.refusal(
            "np.ldexp takes an integer exponent; use astype(int), or x * np.exp2(exponent)"
        )
    dtype = float_dtype([value]) if value.level or not exponent.level else value.graph.arithmetic
    return in_floats("ldexp", converted(value, dtype), converted(exponent, dtype))


@implements("bitwise_count")
def _bitwise_count(x: Tracer) -> Any:
    if is_float(x):
        raise refusals.refusal("np.bitwise_count takes integers; use astype(int) first")
    return converted(keeping_kind("bitwise_count", converted(x, INT64)), np.dtype(np.uint8))
