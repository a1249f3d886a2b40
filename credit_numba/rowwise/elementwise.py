"""NumPy's elementwise functions, on tracers."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import BOOL, FLOAT8, FLOAT64, INT64
from credit_numba.rowwise import refusals, samples
from credit_numba.rowwise.graph import Level, Slope
from credit_numba.rowwise.promotion import (
    as_bool,
    float_dtype,
    is_float,
    positions_as,
    promoted,
    result_dtype,
    working_dtype,
)
from credit_numba.rowwise.tracer import Tracer, call, is_supported, lift_all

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


def _arithmetic(op: str, *values: Any) -> Tracer:
    operands = lift_all(*values)
    if any(operand.dtype != BOOL for operand in operands):
        return _keeping_kind(op, *operands)
    if all(samples.is_python_number(operand.sample) for operand in operands):
        return _keeping_kind(op, *[astype(operand, INT64) for operand in operands])
    if op in ("negative", "subtract"):
        raise refusals.refusal("NumPy cannot negate or subtract bools; use ~ or ^, or astype(int) first")
    return _keeping_kind(op, *(operands if op in ("add", "multiply") else map(_as_number, operands)))


def _as_number(value: Tracer) -> Tracer:
    """Where NumPy has no operation on bools, it takes the one on int8."""
    return (
        Tracer(value.graph, value.graph.cast(value.position, np.dtype(np.int8)))
        if value.dtype == BOOL
        else value
    )


def _as_compared(value: Tracer, other: Tracer) -> Tracer:
    """NumPy rounds a Python number to a float array's dtype, so `x == 0.1` can hold in float16."""
    if other.level == Level.CALL:
        return value
    graph = value.graph
    if value.node.op == "long_integer":
        return Tracer(graph, graph.cast(value.position, FLOAT64))
    if is_float(other) and samples.is_python_number(value.sample):
        dtype = (np.zeros(1, other.dtype) + value.sample).dtype
        return Tracer(graph, graph.cast(value.position, dtype))
    return value


def _compare(op: str, *values: Any) -> Tracer:
    left, right = lift_all(*values)
    operands = [_as_compared(left, right), _as_compared(right, left)]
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
    except (TypeError, ValueError, SyntaxError):
        return np.dtype(object)


def astype(value: Tracer, dtype: Any, *, copy: bool = True) -> Tracer:
    target = as_dtype(dtype)
    if target == FLOAT8:
        value = astype(value, np.float32)
    elif not is_supported(target):
        raise refusals.refusal(
            f"a row function cannot cast to {dtype}; use a float, bool or integer type below uint64"
        )
    return Tracer(value.graph, value.graph.cast(value.position, target), was_cast=True)


def _clip(value: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Tracer:
    value = lift_all(value, *[bound for bound in (a_min, a_max, min, max) if bound is not None])[0]
    for op, bounds in (("maximum", (a_min, min)), ("minimum", (a_max, max))):
        for bound in bounds:
            value = value if bound is None else _keeping_kind(op, value, bound, slope=Slope.BOUND)
    return value


def _power(base: Any, exponent: Any) -> Tracer:
    number = exponent.item() if isinstance(exponent, np.number) else exponent
    if not isinstance(number, Tracer) and isinstance(number, int | float) and not isinstance(number, bool):
        if 1 <= abs(number) <= _MAX_UNROLLED_POWER and float(number).is_integer():
            if not is_float(base) and (isinstance(number, float) or number < 0):
                base = promoted(base)
            elif not is_float(base):
                base = _integer_base(base, exponent)
            product = functools.reduce(lambda a, b: a * b, [base] * abs(int(number)))
            return _unchanged(product) if number > 0 else 1 / product
        if number == 0.5 and (base.is_array or not base.graph.is_users):
            return _in_floats("sqrt", base)  # as NumPy does for arrays
        if abs(number) == 0.5:
            # Unlike a square root, a power ignores the sign of -0 and of -inf.
            base = promoted(base)
            root = _in_floats("sqrt", where(base == -math.inf, math.inf, base + 0.0))
            return root if number > 0 else 1 / root
        if number < 0:
            return _in_floats("power", base, number)
    base, exponent = lift_all(base, exponent)
    is_scalar = base.level == exponent.level == Level.CALL
    if is_float(base) or is_scalar or exponent.dtype.kind != "i" or exponent.literal is not None:
        return _arithmetic("power", base, exponent)
    return _integer_power(base, exponent)


def _integer_base(base: Tracer, exponent: Any) -> Tracer:
    """In the dtype of its power."""
    dtype = result_dtype(lift_all(_as_number(base) if exponent == 2 else base, exponent))
    return Tracer(base.graph, base.graph.cast(base.position, dtype))


def _integer_power(base: Tracer, exponent: Tracer) -> Tracer:
    """A negative exponent is an error in NumPy. Here it fails the check that an index outside a row fails."""
    graph, result = base.graph, _keeping_kind("power", base, np.maximum(exponent, 0))
    is_valid = call("min", exponent) >= 0
    # At least per-row, because the kernel makes the check.
    valid = graph.add("cast", (is_valid.position,), BOOL, Level.ROW)
    operands = valid, graph.cast(result.position, INT64), graph.constant(0, INT64)
    return Tracer(graph, graph.cast(graph.apply("where", *operands, detail=Slope.INDEXED), result.dtype))


def _float_quotient(dividend: Tracer, divisor: Tracer) -> Tracer:
    rest, ratio = _in_floats("fmod", dividend, divisor), dividend / divisor
    whole = _in_floats("rint", (dividend - rest) / divisor) - _has_other_sign(rest, divisor)
    return where(divisor == 0, ratio, where(whole == 0, np.copysign(whole, stop_gradient(ratio)), whole))


def _float_remainder(dividend: Tracer, divisor: Tracer) -> Tracer:
    """It takes the divisor's sign, even when it is zero."""
    rest = _in_floats("fmod", dividend, divisor)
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
        return _unchanged(value)
    if decimals == 0:
        return _in_floats("rint", value)
    wide = value if is_float(value) else astype(value, FLOAT64)
    if abs(decimals) > (most := int(math.log10(np.finfo(dtype := float_dtype([wide])).max))):
        raise refusals.refusal(f"decimals is {decimals}, past the range of {dtype}; use {-most} to {most}")
    scale = 10.0 ** abs(int(decimals))
    rounded = (
        _in_floats("rint", wide * scale) / scale if decimals > 0 else _in_floats("rint", wide / scale) * scale
    )
    return astype(rounded, value.dtype) if value.dtype.kind in "iu" else rounded


def _broadcast_arrays(*values: Any) -> tuple[Tracer, ...]:
    operands = lift_all(*values)
    graph, has_row = operands[0].graph, any(operand.is_row for operand in operands)
    shape = max(np.shape(operand.in_numpy) for operand in operands) if graph.is_users else ()

    def broadcast(operand: Tracer) -> Tracer:
        sample = np.zeros(shape, np.asarray(operand.in_numpy).dtype) if graph.is_users else None
        if operand.is_row or (not has_row and operand.is_array and operand.sample.shape == shape):
            return operand
        position, operand.is_broadcast = operand.position, operand.is_array
        if has_row:
            is_scalar = operand.level == Level.CALL and is_float(operand)
            position = graph.spread(
                graph.cast(position, float_dtype(operands) if is_scalar else operand.dtype)
            )
        return Tracer(graph, position, sample=sample, is_broadcast=has_row or operand.is_array)

    return tuple(map(broadcast, operands))


def _full_like(row: Tracer, fill_value: Any, dtype: Any = None) -> Tracer:
    row, fill = lift_all(row, fill_value)
    dtype = row.dtype if dtype is None and row.was_cast else dtype
    position = astype(fill, result_dtype([row]) if dtype is None else dtype).position
    return Tracer(row.graph, row.graph.spread(position) if row.shape else position, dtype is not None)


def _sign(x: Any) -> Any:
    return stop_gradient(where(x > 0, 1, x if x.dtype.kind in "ub" else where(x < 0, -1, abs(x))))


def _named(rule: Callable[..., Tracer], names: str) -> dict[str, Callable[..., Tracer]]:
    return {name: functools.partial(rule, name) for name in names.split()}


_FLOAT_FUNCTIONS = """divide sqrt cbrt exp exp2 expm1 log log2 log10 log1p erf sin cos tan sinh cosh tanh
    hypot arcsin arccos arctan arctan2 arcsinh arccosh arctanh copysign signbit expit rint
    quick_exp quick_exp2 quick_expit quick_log2"""
_floats, _integers = (functools.partial(functools.partial, rule) for rule in (_in_floats, _keeping_kind))

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **_named(_in_floats, _FLOAT_FUNCTIONS),
    **_named(_keeping_kind, "maximum minimum"),
    **_named(_arithmetic, "add subtract multiply negative"),
    **_named(_compare, "less less_equal greater greater_equal equal not_equal"),
    **_named(_bitwise, "bitwise_and bitwise_or bitwise_xor invert"),
    **{f"logical_{name}": functools.partial(_logical, f"bitwise_{name}") for name in ("and", "or", "xor")},
    **{name: _by_kind(_floats(name), _unchanged) for name in ("floor", "ceil", "trunc")},
    "logical_not": functools.partial(_logical, "invert"),
    "absolute": _by_kind(
        _floats("absolute"), lambda x: where(x < 0, -x, x) if x.dtype != BOOL else _unchanged(x)
    ),
    "fabs": _floats("absolute"),
    "fmax": _by_kind(_floats("fmax"), _integers("maximum")),
    "fmin": _by_kind(_floats("fmin"), _integers("minimum")),
    "floor_divide": _by_kind(_float_quotient, functools.partial(_arithmetic, "floor_divide")),
    "remainder": _by_kind(_float_remainder, functools.partial(_arithmetic, "remainder")),
    "fmod": _by_kind(_floats("fmod"), _integer_fmod),
    "power": _power,
    "square": lambda x: _as_number(x) * _as_number(x),
    "reciprocal": lambda x: 1 / x,
    "sign": _sign,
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
