"""NumPy's elementwise functions, on tracers."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import BOOL, FLOAT8, FLOAT64
from credit_numba.rowwise import refusals
from credit_numba.rowwise.graph import Level, Slope
from credit_numba.rowwise.promotion import (
    as_bool,
    as_float,
    float_dtype,
    is_float,
    positions_as,
    result_dtype,
    working_dtype,
)
from credit_numba.rowwise.tracer import Tracer, is_supported, lift_all

_MAX_UNROLLED_POWER = 8


def _in_floats(op: str, *values: Any) -> Tracer:
    operands = lift_all(*values)
    graph, positions = operands[0].graph, positions_as(operands, float_dtype(operands))
    return Tracer(graph, graph.apply(op, *positions, dtype=BOOL if op == "signbit" else None))


def _keeping_kind(op: str, *values: Any, slope: Slope | None = None) -> Tracer:
    operands = lift_all(*values)
    graph, result = operands[0].graph, result_dtype(operands)
    position = graph.apply(op, *positions_as(operands, working_dtype(result)), detail=slope)
    return Tracer(graph, graph.cast(position, result))


def _compare(op: str, *values: Any) -> Tracer:
    operands = lift_all(*values)
    positions = positions_as(operands, working_dtype(result_dtype(operands)))
    return Tracer(operands[0].graph, operands[0].graph.apply(op, *positions, dtype=BOOL))


def _bitwise(op: str, *values: Any) -> Tracer:
    operands = lift_all(*values)
    if any(map(is_float, operands)):
        raise refusals.refusal(
            "& | ^ and ~ take bools and integers; put comparisons in brackets: (a > 0) & (b > 0)"
        )
    if result_dtype(operands) == BOOL:
        return Tracer(operands[0].graph, operands[0].graph.apply(op, *positions_as(operands, BOOL)))
    return _keeping_kind(op, *operands)


def _logical(op: str, *values: Any) -> Tracer:
    return _bitwise(op, *map(as_bool, lift_all(*values)))


def _by_kind(floats: Callable[..., Any], integers: Callable[..., Any]) -> Callable[..., Tracer]:
    def function(*values: Any) -> Tracer:
        operands = lift_all(*values)
        return (floats if any(map(is_float, operands)) else integers)(*operands)

    return function


def _unchanged(value: Tracer) -> Tracer:
    return Tracer(value.graph, value.position, value.was_cast)


def stop_gradient(value: Any) -> Any:
    """The same value, which gradients treat as a constant."""
    return with_slope(value, Slope.NONE)


def masked_product(masked: Any, factor: Any) -> Tracer:
    return _keeping_kind("multiply", masked, factor, slope=Slope.MASKED)


def with_slope(value: Any, slope: Slope) -> Any:
    if not isinstance(value, Tracer):
        return value
    return Tracer(value.graph, value.graph.apply("same", value.position, detail=slope), value.was_cast)


def where(condition: Any, x: Any, y: Any) -> Tracer:
    condition, *choices = lift_all(condition, x, y)
    graph, result = condition.graph, result_dtype(choices)
    if result == FLOAT64 and condition.level > Level.CALL == max(choice.level for choice in choices):
        result = graph.arithmetic
    chosen = graph.apply("where", as_bool(condition).position, *positions_as(choices, working_dtype(result)))
    return Tracer(graph, graph.cast(chosen, result))


def as_dtype(dtype: Any) -> np.dtype:
    """It takes PyTorch's dtypes too, and gives the object dtype for what is none."""
    try:
        return np.dtype(str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else dtype)
    except TypeError:
        return np.dtype(object)


def astype(value: Tracer, dtype: Any, copy: bool = True) -> Tracer:
    target = as_dtype(dtype)
    if target == FLOAT8:
        value = astype(value, np.float32)
    elif not is_supported(target):
        raise refusals.refusal(
            f"a row function cannot cast to {dtype}; use a float, bool or integer type below uint64"
        )
    return Tracer(value.graph, value.graph.cast(value.position, target), was_cast=True)


def _clip(value: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Tracer:
    for op, bounds in (("maximum", (a_min, min)), ("minimum", (a_max, max))):
        for bound in bounds:
            value = value if bound is None else _keeping_kind(op, value, bound, slope=Slope.BOUND)
    return value


def _power(base: Any, exponent: Any) -> Tracer:
    if isinstance(exponent, np.number):
        exponent = exponent.item()
    if isinstance(exponent, int | float):
        if float(exponent).is_integer() and 1 <= abs(exponent) <= _MAX_UNROLLED_POWER:
            keeps_kind = is_float(base) or (isinstance(exponent, int) and exponent > 0)
            factor = base if keeps_kind else as_float(base)
            product = functools.reduce(lambda a, b: a * b, [factor] * abs(int(exponent)))
            return _unchanged(product) if exponent > 0 else 1 / product
        if abs(exponent) == 0.5:
            return _in_floats("sqrt", base) if exponent > 0 else 1 / _in_floats("sqrt", base)
        if exponent < 0:
            return _in_floats("power", base, exponent)
    return _keeping_kind("power", base, exponent)


def _float_divmod(dividend: Tracer, divisor: Tracer) -> tuple[Tracer, Tracer]:
    """The remainder takes the divisor's sign."""
    rest = _in_floats("fmod", dividend, divisor)
    wrong_sign = (rest != 0) & ((rest < 0) != (divisor < 0))
    whole = _in_floats("rint", (dividend - rest) / divisor) - wrong_sign
    return where(divisor == 0, dividend / divisor, whole), where(wrong_sign, rest + divisor, rest)


def _integer_fmod(dividend: Tracer, divisor: Tracer) -> Tracer:
    """It takes the dividend's sign. Not by `abs`, which leaves the least integer negative."""
    rest = dividend % divisor
    return where((rest != 0) & ((dividend < 0) != (divisor < 0)), rest - divisor, rest)


def _logaddexp(left: Any, right: Any) -> Tracer:
    left, right = map(as_float, lift_all(left, right))
    # Not `maximum` and `abs`, whose kinks would spoil the second derivative at a tie.
    high, low = where(left > right, left, right), where(left > right, right, left)
    # Two infinities have no difference.
    return high + np.log1p(np.exp(where((low == high) & np.isinf(high), 0, low - high)))


def _round(value: Tracer, decimals: int = 0) -> Tracer:
    refusals.require_constant("decimals", decimals)
    if decimals == 0 or (decimals > 0 and not is_float(value)):
        return FUNCTIONS["rint"](value)
    wide = value if is_float(value) else astype(value, FLOAT64)
    rounded = _in_floats("rint", wide * 10.0**decimals) / 10.0**decimals
    return rounded if is_float(value) else astype(_in_floats("rint", rounded), value.dtype)


def _broadcast_arrays(*values: Any) -> tuple[Tracer, ...]:
    operands = lift_all(*values)
    if not any(operand.shape for operand in operands):
        return tuple(operands)

    def spread(operand: Tracer) -> Tracer:
        is_scalar = operand.level == Level.CALL and is_float(operand)
        position = operand.graph.cast(operand.position, float_dtype(operands) if is_scalar else operand.dtype)
        return Tracer(operand.graph, operand.graph.spread(position))

    return tuple(operand if operand.shape else spread(operand) for operand in operands)


def _full_like(row: Tracer, fill_value: Any, dtype: Any = None) -> Tracer:
    row, fill = lift_all(row, fill_value)
    position = astype(fill, result_dtype([row]) if dtype is None else dtype).position
    return Tracer(row.graph, row.graph.spread(position) if row.shape else position, dtype is not None)


def _named(rule: Callable[..., Tracer], names: str) -> dict[str, Callable[..., Tracer]]:
    return {name: functools.partial(rule, name) for name in names.split()}


_FLOAT_FUNCTIONS = """divide sqrt cbrt exp exp2 expm1 log log2 log10 log1p erf sin cos tan sinh cosh tanh
    hypot arcsin arccos arctan arctan2 arcsinh arccosh arctanh copysign signbit expit
    quick_exp quick_exp2 quick_expit quick_log2"""
_floats, _integers = (functools.partial(functools.partial, rule) for rule in (_in_floats, _keeping_kind))

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **_named(_in_floats, _FLOAT_FUNCTIONS),
    **_named(_keeping_kind, "add subtract multiply negative maximum minimum"),
    **_named(_compare, "less less_equal greater greater_equal equal not_equal"),
    **_named(_bitwise, "bitwise_and bitwise_or bitwise_xor invert"),
    **{f"logical_{name}": functools.partial(_logical, f"bitwise_{name}") for name in ("and", "or", "xor")},
    **{name: _by_kind(_floats(name), _unchanged) for name in ("floor", "ceil", "trunc", "rint")},
    "logical_not": functools.partial(_logical, "invert"),
    "absolute": _by_kind(_floats("absolute"), lambda x: where(x < 0, -x, x)),
    "fabs": _floats("absolute"),
    "fmax": _by_kind(_floats("fmax"), _integers("maximum")),
    "fmin": _by_kind(_floats("fmin"), _integers("minimum")),
    "floor_divide": _by_kind(lambda a, b: _float_divmod(a, b)[0], _integers("floor_divide")),
    "remainder": _by_kind(lambda a, b: _float_divmod(a, b)[1], _integers("remainder")),
    "fmod": _by_kind(_floats("fmod"), _integer_fmod),
    "power": _power,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "sign": lambda x: stop_gradient(where(x > 0, 1, x if x.dtype.kind == "u" else where(x < 0, -1, x))),
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "logaddexp": _logaddexp,
    "positive": _unchanged,
    "copy": _unchanged,
    "where": where,
    "clip": _clip,
    "round": _round,
    "around": _round,
    "astype": astype,
    "broadcast_arrays": _broadcast_arrays,
    "full_like": _full_like,
    "zeros_like": lambda row, dtype=None: _full_like(row, 0, dtype),
    "ones_like": lambda row, dtype=None: _full_like(row, 1, dtype),
}
