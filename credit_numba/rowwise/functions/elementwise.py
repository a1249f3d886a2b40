"""NumPy's elementwise functions, on tracers."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import BOOL, FLOAT8, FLOAT64, INT64
from credit_numba.rowwise.frontend import refusals, samples
from credit_numba.rowwise.frontend.promotion import (
    adapted,
    as_bool,
    float_dtype,
    is_float,
    positions_as,
    result_dtype,
    row_dtype,
    working_dtype,
)
from credit_numba.rowwise.frontend.tracer import ELEMENTWISE, FUNCTIONS, Tracer, is_supported, lift_all
from credit_numba.rowwise.functions.logarithms import rounded_log2
from credit_numba.rowwise.ir.types import Level
from credit_numba.rowwise.primitives.derivatives import Slope
from credit_numba.rowwise.primitives.elementwise import apply


def in_floats(op: str, *values: Any) -> Tracer:
    operands = lift_all(*values)
    graph, positions = operands[0].graph, positions_as(operands, float_dtype(operands))
    return Tracer(graph, apply(graph, op, *positions))


def keeping_kind(op: str, *values: Any, slope: Slope | None = None) -> Tracer:
    operands = adapted(lift_all(*values), op)
    graph, result = operands[0].graph, result_dtype(operands)
    position = apply(graph, op, *positions_as(operands, working_dtype(result)), slope=slope)
    return Tracer(graph, graph.cast(position, result))


def arithmetic(op: str, *values: Any) -> Tracer:
    operands = lift_all(*values)
    if any(operand.dtype != BOOL for operand in operands):
        return keeping_kind(op, *operands)
    if all(samples.is_python_number(operand.sample) for operand in operands):
        return keeping_kind(op, *[astype(operand, INT64) for operand in operands])
    if op in ("negative", "subtract"):
        raise refusals.refusal("NumPy cannot negate or subtract bools; use ~ or ^, or astype(int) first")
    return keeping_kind(op, *(operands if op in ("add", "multiply") else map(as_number, operands)))


def as_number(value: Tracer) -> Tracer:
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
    if value.node.op == "constant" and abs(value.node.primitive.value) >= 2**63 and value.dtype == INT64:
        return Tracer(graph, graph.cast(value.position, FLOAT64))
    if is_float(other) and samples.is_python_number(value.sample):
        dtype = (np.zeros(1, other.dtype) + value.sample).dtype
        return Tracer(graph, graph.cast(value.position, dtype))
    return value


def _compare(op: str, *values: Any) -> Tracer:
    left, right = lift_all(*values)
    operands = [_as_compared(left, right), _as_compared(right, left)]
    positions = positions_as(operands, working_dtype(result_dtype(operands)))
    return Tracer(operands[0].graph, apply(operands[0].graph, op, *positions))


def _bitwise(op: str, *values: Any) -> Tracer:
    operands = lift_all(*values)
    if any(map(is_float, operands)):
        raise refusals.refusal(
            "& | ^ and ~ take bools and integers; put comparisons in brackets: (a > 0) & (b > 0)"
        )
    if result_dtype(operands) == BOOL:
        return Tracer(operands[0].graph, apply(operands[0].graph, op, *positions_as(operands, BOOL)))
    return keeping_kind(op, *operands)


def _logical(op: str, *values: Any) -> Tracer:
    return _bitwise(op, *map(as_bool, lift_all(*values)))


def by_kind(floats: Callable[..., Any], integers: Callable[..., Any]) -> Callable[..., Tracer]:
    def function(*values: Any) -> Tracer:
        operands = lift_all(*values)
        return (floats if any(map(is_float, operands)) else integers)(*operands)

    return function


def unchanged(value: Tracer) -> Tracer:
    return Tracer(value.graph, value.position, value.was_cast, axes=value.axes)


def stop_gradient(value: Any) -> Any:
    """The same value, which gradients treat as a constant."""
    return with_slope(value, Slope.NONE)


def masked_product(masked: Any, factor: Any) -> Tracer:
    return keeping_kind("multiply", masked, factor, slope=Slope.MASKED)


def multiply_add(left: Any, right: Any, addend: Any) -> Tracer:
    """`left * right + addend`, which for a row is one instruction."""
    return keeping_kind("add", left * right, addend, slope=Slope.FUSIBLE)


def with_slope(value: Any, slope: Slope) -> Any:
    if not isinstance(value, Tracer):
        return value
    if value.is_masked:
        return value.like(with_slope(value.values, slope))
    position = apply(value.graph, "same", value.position, slope=slope)
    return Tracer(value.graph, position, value.was_cast, sample=value.sample, axes=value.axes)


def where(condition: Any, x: Any, y: Any) -> Tracer:
    condition, *choices = lift_all(condition, x, y)
    choices = adapted(choices)
    graph, result = condition.graph, result_dtype(choices)
    if result == FLOAT64 and condition.level > Level.CALL == max(choice.level for choice in choices):
        result = graph.arithmetic
    chosen = apply(graph, "where", as_bool(condition).position, *positions_as(choices, working_dtype(result)))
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
    return Tracer(value.graph, value.graph.cast(value.position, target), was_cast=True, axes=value.axes)


def _clip(value: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Tracer:
    value = lift_all(value, *[bound for bound in (a_min, a_max, min, max) if bound is not None])[0]
    for op, bounds in (("maximum", (a_min, min)), ("minimum", (a_max, max))):
        for bound in bounds:
            value = value if bound is None else keeping_kind(op, value, bound, slope=Slope.BOUND)
    return value


def _full_like(row: Tracer, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Tracer:
    row, fill = lift_all(row, fill_value)
    dtype = row.dtype if dtype is None and row.was_cast else dtype
    if shape is not None:
        kind = row_dtype([row]) if dtype is None else dtype
        spread: Any = np.broadcast_to(astype(fill, kind), shape)
        full = spread.renewed()
        full.was_cast = dtype is not None
        return full
    position = astype(fill, result_dtype([row]) if dtype is None else dtype).position
    return Tracer(
        row.graph, row.graph.spread(position, row.size) if row.is_row else position, dtype is not None
    )


def _filled_like(value: int) -> Callable[..., Tracer]:
    return lambda row, dtype=None, *, shape=None: _full_like(row, value, dtype, shape=shape)


def _shift(op: str, *values: Any) -> Tracer:
    operands = lift_all(*values)
    if any(map(is_float, operands)):
        raise refusals.refusal("<< and >> take integers; use astype(int) first")
    return keeping_kind(op, *operands)


def _rounded(op: str, x: Tracer) -> Tracer:
    exact = rounded_log2(x.graph, x.position, is_up=op == "ceil")
    return in_floats(op, x) if exact is None else Tracer(x.graph, exact)


def _sign(x: Any) -> Any:
    return stop_gradient(where(x > 0, 1, x if x.dtype.kind in "ub" else where(x < 0, -1, abs(x))))


def _named(rule: Callable[..., Tracer], names: str) -> dict[str, Callable[..., Tracer]]:
    return {name: functools.partial(rule, name) for name in names.split()}


_FLOAT_FUNCTIONS = """divide sqrt cbrt exp exp2 expm1 log log2 log10 log1p erf sin cos tan sinh cosh tanh
    hypot arcsin arccos arctan arctan2 arcsinh arccosh arctanh copysign signbit expit rint
    quick_exp quick_exp2 quick_expit quick_log2"""
# On floats, each of these is just the operation of its name.
PLAIN_ON_FLOATS = frozenset(
    f"{_FLOAT_FUNCTIONS} add subtract multiply negative maximum minimum absolute".split()
)
_floats, _integers = (functools.partial(functools.partial, rule) for rule in (in_floats, keeping_kind))

FUNCTIONS.update(
    {
        **_named(in_floats, _FLOAT_FUNCTIONS),
        **_named(keeping_kind, "maximum minimum"),
        **_named(arithmetic, "add subtract multiply negative"),
        **_named(_shift, "left_shift right_shift"),
        **_named(_compare, "less less_equal greater greater_equal equal not_equal"),
        **_named(_bitwise, "bitwise_and bitwise_or bitwise_xor invert"),
        **{
            f"logical_{name}": functools.partial(_logical, f"bitwise_{name}") for name in ("and", "or", "xor")
        },
        **{name: by_kind(functools.partial(_rounded, name), unchanged) for name in ("floor", "ceil")},
        "trunc": by_kind(_floats("trunc"), unchanged),
        "logical_not": functools.partial(_logical, "invert"),
        "absolute": by_kind(
            _floats("absolute"), lambda x: where(x < 0, -x, x) if x.dtype != BOOL else unchanged(x)
        ),
        "fabs": _floats("absolute"),
        "fmax": by_kind(_floats("fmax"), _integers("maximum")),
        "fmin": by_kind(_floats("fmin"), _integers("minimum")),
        "square": lambda x: as_number(x) * as_number(x),
        "reciprocal": lambda x: 1 / x,
        "sign": _sign,
        "isnan": lambda x: x != x,
        "isinf": lambda x: abs(x) == math.inf,
        "isfinite": lambda x: abs(x) < math.inf,
        "positive": unchanged,
        "copy": unchanged,
        "where": where,
        "clip": _clip,
        "astype": astype,
        "full_like": _full_like,
        "zeros_like": _filled_like(0),
        "empty_like": _filled_like(0),
        "ones_like": _filled_like(1),
    }
)
ELEMENTWISE.update(["copy", "where", "clip", "astype", "round", "around"])
ELEMENTWISE.update(f"{name}_like" for name in ("full", "zeros", "empty", "ones"))
