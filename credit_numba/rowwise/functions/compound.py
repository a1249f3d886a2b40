"""Elementwise functions that take several operations: powers, division with a remainder, and rounding."""

import functools
import math
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import BOOL, FLOAT64
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.promotion import adapted, float_dtype, is_float, promoted, result_dtype
from credit_numba.rowwise.frontend.tracer import FUNCTIONS, Tracer, call, lift_all
from credit_numba.rowwise.functions.elementwise import (
    arithmetic,
    as_number,
    astype,
    by_kind,
    in_floats,
    keeping_kind,
    stop_gradient,
    unchanged,
    where,
)
from credit_numba.rowwise.ir.types import Level

_MAX_UNROLLED_POWER = 8


def _power(base: Any, exponent: Any) -> Tracer:
    number = exponent.item() if isinstance(exponent, np.number) else exponent
    if not isinstance(number, Tracer) and isinstance(number, int | float) and not isinstance(number, bool):
        if 1 <= abs(number) <= _MAX_UNROLLED_POWER and float(number).is_integer():
            if not is_float(base) and (isinstance(number, float) or number < 0):
                base = promoted(base)
            elif not is_float(base):
                base = _integer_base(base, exponent)
            product = functools.reduce(lambda a, b: a * b, [base] * abs(int(number)))
            return unchanged(product) if number > 0 else 1 / product
        if number == 0.5 and (base.is_array or not base.graph.is_users):
            return in_floats("sqrt", base)  # as NumPy does for arrays
        if abs(number) == 0.5:
            # Unlike a square root, a power ignores the sign of -0 and of -inf.
            base = promoted(base)
            root = in_floats("sqrt", where(base == -math.inf, math.inf, base + 0.0))
            return root if number > 0 else 1 / root
        if number < 0:
            return in_floats("power", base, number)
    base, exponent = adapted(lift_all(base, exponent))
    is_scalar = base.level == exponent.level == Level.CALL
    if is_float(base) or is_scalar or exponent.dtype.kind != "i" or exponent.literal is not None:
        return arithmetic("power", base, exponent)
    return _integer_power(base, exponent)


def _integer_base(base: Tracer, exponent: Any) -> Tracer:
    """In the dtype of its power."""
    dtype = result_dtype(lift_all(as_number(base) if exponent == 2 else base, exponent))
    return Tracer(base.graph, base.graph.cast(base.position, dtype))


def _integer_power(base: Tracer, exponent: Tracer) -> Tracer:
    """A negative exponent is an error, as in NumPy."""
    base.graph.require((call("min", exponent) >= 0).position, refusals.INDEX_OUTSIDE)
    return keeping_kind("power", base, np.maximum(exponent, 0))


def _float_quotient(dividend: Tracer, divisor: Tracer) -> Tracer:
    rest, ratio = in_floats("fmod", dividend, divisor), dividend / divisor
    whole = in_floats("rint", (dividend - rest) / divisor) - _has_other_sign(rest, divisor)
    return where(divisor == 0, ratio, where(whole == 0, np.copysign(whole, stop_gradient(ratio)), whole))


def _float_remainder(dividend: Tracer, divisor: Tracer) -> Tracer:
    """It takes the divisor's sign, even when it is zero."""
    rest = in_floats("fmod", dividend, divisor)
    rest, sign = where(_has_other_sign(rest, divisor), rest + divisor, rest), np.copysign(1.0, divisor)
    # Adding 0 turns -0 into 0, and unlike `copysign` it keeps the slope there.
    return (rest * stop_gradient(sign) + 0.0) * stop_gradient(sign)


def _has_other_sign(rest: Tracer, divisor: Tracer) -> Tracer:
    return (rest != 0) & ((rest < 0) != (divisor < 0))


def _integer_fmod(dividend: Tracer, divisor: Tracer) -> Tracer:
    """It takes the dividend's sign. Not by `abs`, which leaves the least integer negative."""
    rest = dividend % divisor
    divisor = astype(divisor, rest.dtype) if divisor.dtype == BOOL else divisor
    return where((rest != 0) & ((dividend < 0) != (divisor < 0)), rest - divisor, rest)


def _logaddexp(left: Any, right: Any) -> Tracer:
    left, right = map(promoted, lift_all(left, right))
    # Not `maximum` and `abs`, whose kinks would spoil the second derivative at a tie.
    high, low = where(left > right, left, right), where(left > right, right, left)
    # Two infinities have no difference.
    return high + np.log1p(np.exp(where((low == high) & np.isinf(high), 0, low - high)))


def _round(value: Tracer, decimals: int = 0) -> Tracer:
    refusals.require_constant("decimals", decimals)
    if not isinstance(decimals, int | np.integer):
        raise refusals.refusal(f"decimals is {decimals!r}; pass an integer")
    if value.dtype.kind in "iu" and decimals >= 0:
        return unchanged(value)
    if decimals == 0:
        return in_floats("rint", value)
    wide = value if is_float(value) else astype(value, FLOAT64)
    if abs(decimals) > (most := int(math.log10(np.finfo(dtype := float_dtype([wide])).max))):
        raise refusals.refusal(f"decimals is {decimals}, past the range of {dtype}; use {-most} to {most}")
    scale = 10.0 ** abs(int(decimals))
    rounded = (
        in_floats("rint", wide * scale) / scale if decimals > 0 else in_floats("rint", wide / scale) * scale
    )
    return astype(rounded, value.dtype) if value.dtype.kind in "iu" else rounded


FUNCTIONS.update(
    {
        "floor_divide": by_kind(_float_quotient, functools.partial(arithmetic, "floor_divide")),
        "remainder": by_kind(_float_remainder, functools.partial(arithmetic, "remainder")),
        "fmod": by_kind(functools.partial(in_floats, "fmod"), _integer_fmod),
        "power": _power,
        "logaddexp": _logaddexp,
        "round": _round,
        "around": _round,
    }
)
