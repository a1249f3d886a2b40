"""NumPy's elementwise operations, on operands of one type: bool, int64, float32 or float64.

Unlike Numba's operators, these never widen, never drop a NaN and never fuse a multiplication with an
addition. Unfused, a value has the same bits in every pass that recomputes it, so `z - z.max()` is exactly
zero at the maximum. The meanings work on whole NumPy arrays as well as on scalars.
"""

import functools
import importlib.util
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.cuda import types

from credit_numba.intrinsics.definition import Intrinsic, lowered_by
from credit_numba.intrinsics.emitter import Emitter, Value
from credit_numba.intrinsics.logarithm import COARSE, PRECISE, logarithm
from credit_numba.intrinsics.machine import Scalar

Emit = Callable[..., Value]
_LOG2_E, _HALF_LOG2_E = "0f3FB8AA3B", "0f3F38AA3B"
_SMALLEST_NORMAL = 2.0**-126


def _by_kind(
    meaning: Callable[..., Any], floats: Emit | None = None, integers: Emit | None = None
) -> Intrinsic:
    def emit(code: Emitter, *operands: Any) -> Value:
        values = [code.value(operand) for operand in operands]
        rule = floats if isinstance(values[0].type, types.Float) else integers
        assert rule is not None, f"the tracer chose a type that {meaning} lacks"
        return rule(code, *values)

    return Intrinsic(meaning, emit)


def _llvm(instruction: str) -> Emit:
    return lambda code, *values: Value(
        code, values[0].type, getattr(code.builder, instruction)(*(value.llvm for value in values))
    )


def _ptx(instruction: str) -> Emit:
    def emit(code: Emitter, *values: Value) -> Value:
        registers = ", ".join(f"${position}" for position in range(len(values) + 1))
        ptx = f"{instruction}.f{values[0].type.bitwidth} {registers};"
        return code.asm(ptx, [value.llvm for value in values], [values[0].type], pure=True)

    return emit


def _libdevice(name: str) -> Emit:
    def emit(code: Emitter, *values: Value) -> Value:
        suffix = "f" if values[0].type == types.float32 else ""
        return code.external(f"__nv_{name}{suffix}", values[0].type, *(value.llvm for value in values))

    return emit


def _numba(function: Callable[..., Any]) -> Emit:
    return lambda code, *values: code.value(code.call(function, *values), values[0].type)


def _comparison(meaning: Callable[..., Any], symbol: str) -> Intrinsic:
    def emit(code: Emitter, left: Value, right: Value) -> Value:
        if isinstance(left.type, types.Float):
            compare = code.builder.fcmp_unordered if symbol == "!=" else code.builder.fcmp_ordered
        else:
            compare = (
                code.builder.icmp_signed
                if getattr(left.type, "signed", False)
                else code.builder.icmp_unsigned
            )
        return Value(code, types.boolean, compare(symbol, left.llvm, right.llvm))

    return _by_kind(meaning, emit, emit)


def _emit_where(code: Emitter, condition: Any, chosen: Any, other: Any) -> Value:
    first = code.value(chosen)
    selected = code.builder.select(code.value(condition).llvm, first.llvm, code.value(other, first.type).llvm)
    return Value(code, first.type, selected)


@lowered_by(_emit_where)
def where(condition: Scalar, chosen: Scalar, other: Scalar) -> Scalar:
    if isinstance(condition, np.ndarray):
        return np.where(condition, chosen, other)
    return chosen if condition else other


less, greater = _comparison(operator.lt, "<"), _comparison(operator.gt, ">")
not_equal = _comparison(operator.ne, "!=")
add = _by_kind(operator.add, _llvm("fadd"), _llvm("add"))
multiply = _by_kind(operator.mul, _ptx("mul.rn"), _llvm("mul"))


def _extreme(meaning: np.ufunc, instruction: str, beats: Intrinsic) -> Intrinsic:
    def by_comparison(code: Emitter, left: Value, right: Value) -> Value:
        return where(beats(left, right), left, right)

    def keeping_nan(code: Emitter, left: Value, right: Value) -> Value:
        def portable() -> Value:
            return where(not_equal(left, left), left, by_comparison(code, left, right))

        if left.type != types.float32:
            return portable()
        return code.from_arch(80, lambda: _ptx(f"{instruction}.NaN")(code, left, right), portable)

    return _by_kind(meaning, keeping_nan, by_comparison)


maximum, minimum = _extreme(np.maximum, "max", greater), _extreme(np.minimum, "min", less)


def _emit_floor_divide(code: Emitter, dividend: Value, divisor: Value) -> Value:
    """The least int64 over -1 wraps in NumPy, but is 0 in Numba."""
    ordinary = _numba(operator.floordiv)(code, dividend, divisor)
    return where(not_equal(divisor, code.value(-1, divisor.type)), ordinary, _llvm("neg")(code, dividend))


def _emit_shift(instruction: str, code: Emitter, value: Value, distance: Value) -> Value:
    """As in NumPy, a distance that is negative or too long shifts all the bits out."""
    bounded = code.u32(minimum(code.value(distance, types.uint64), np.uint64(64)))
    return code.asm(f"{instruction} $0, $1, $2;", [value.llvm, bounded], [types.int64], pure=True)


def _emit_exp(code: Emitter, value: Value) -> Value:
    if value.type != types.float32:
        return _libdevice("exp")(code, value)
    # Half of libdevice's instructions, for a relative error of at most about 1e-7 * (2 + |x|).
    ptx = f"{{ .reg .f32 power; mul.f32 power, $1, {_LOG2_E}; ex2.approx.f32 $0, power; }}"
    return code.asm(ptx, [value.llvm], [types.float32], pure=True)


def _emit_coarse_exp(code: Emitter, value: Value) -> Value:
    """A square has subnormal results with no test for them, at twice the hardware's error."""
    ptx = f"""{{ .reg .f32 root; mul.f32 root, $1, {_HALF_LOG2_E}; ex2.approx.ftz.f32 root, root;
        mul.rn.f32 $0, root, root; }}"""
    return code.asm(ptx, [value.llvm], [types.float32], pure=True)


def _quick(ptx: str, meaning: Callable[..., Any]) -> Intrinsic:
    """For float32. It takes one to three instructions, by treating subnormal numbers as zero."""

    def flushed(value: Any) -> Any:
        return value * (abs(value) >= _SMALLEST_NORMAL)

    def emit(code: Emitter, value: Any) -> Value:
        return code.asm(f"{{ .reg .f32 step; {ptx} }}", [code.value(value).llvm], [types.float32], pure=True)

    return Intrinsic(lambda value: flushed(meaning(flushed(value))), emit)


@lowered_by(lambda code, *operands: _ptx("fma.rn")(code, *map(code.value, operands)))
def multiply_add(left: Scalar, right: Scalar, addend: Scalar) -> Scalar:
    """Rounded once on the GPU. Here a float64 product is rounded first."""
    if any([isinstance(each, np.ndarray) for each in (left, right, addend)]):
        return (np.multiply(left, right, dtype=np.float64) + addend).astype(addend.dtype)
    return type(addend)(float(left) * float(right) + float(addend))


_QUOTIENT = """{ .reg .f32 estimate, excess, size, minus; .reg .pred finite;
    mul.rn.f32 estimate, $1, $3; neg.f32 minus, $1; fma.rn.f32 excess, estimate, $2, minus;
    abs.f32 size, excess; setp.lt.f32 finite, size, 0f7F800000; neg.f32 excess, excess;
    @finite fma.rn.f32 estimate, excess, $3, estimate; mov.f32 $0, estimate; }"""


def _emit_quotient(code: Emitter, *values: Any) -> Value:
    return code.asm(_QUOTIENT, [code.value(each).llvm for each in values], [types.float32], pure=True)


@lowered_by(_emit_quotient)
def quotient(dividend: Scalar, divisor: Scalar, reciprocal: Scalar) -> Scalar:
    """Markstein's division by a non-negative divisor with a known reciprocal.

    It is within one unit in the last place, and nearly always correctly rounded.
    """
    estimate = dividend * reciprocal
    excess = np.float32(np.float64(estimate) * divisor - dividend)
    return where(np.isfinite(excess), np.float32(-np.float64(excess) * reciprocal + estimate), estimate)


def _erf(value: Any) -> Any:
    """SciPy's is many times quicker, and whoever has it installed gets it for arrays."""
    if isinstance(value, np.ndarray) and _has_scipy():
        return importlib.import_module("scipy.special").erf(value)
    return np.vectorize(math.erf, otypes=[value.dtype])(value)[()]


@functools.cache
def _has_scipy() -> bool:
    return importlib.util.find_spec("scipy") is not None


def _scipy(name: str, known: str) -> Intrinsic:
    """Only a body that calls SciPy's function or PyTorch's gets here. The `torch` extra installs SciPy."""
    return _by_kind(
        lambda value: getattr(importlib.import_module("scipy.special"), name)(value), _libdevice(known)
    )


def exp2(value: Any, out: Any = None) -> Any:
    """Exact at integers, which NumPy's float32 form is not with AVX-512."""
    power = np.exp2(value, out=out, dtype=np.float64)
    return power.astype(np.result_type(value), copy=False) if out is None else out


def _logb(value: Any) -> Any:
    """`floor(log2(abs(value)))`, exactly."""
    is_ordinary = np.isfinite(value) & (value != 0)
    return np.where(is_ordinary, np.frexp(value)[1] - 1, np.log2(abs(value))).astype(value.dtype)[()]


def _ldexp(value: Any, exponent: Any) -> Any:
    """The exponent is a float too, with an integer's value."""
    return np.ldexp(value, np.clip(exponent, -4096, 4096).astype(np.int32))


def _emit_ldexp(code: Emitter, value: Value, exponent: Value) -> Value:
    ptx = f"cvt.rzi.s32.f{value.type.bitwidth} $0, $1; max.s32 $0, $0, -4096; min.s32 $0, $0, 4096;"
    whole = code.asm(ptx, [exponent.llvm], [types.int32], pure=True)
    return code.external(
        "__nv_ldexp" + "f" * (value.type == types.float32), value.type, value.llvm, whole.llvm
    )


def _bitwise_count(value: Any) -> Any:
    return np.bitwise_count(value).astype(np.int64)


def _emit_bitwise_count(code: Emitter, value: Value) -> Value:
    ptx = (
        "{ .reg .b64 size; .reg .b32 count; abs.s64 size, $1; popc.b64 count, size; cvt.u64.u32 $0, count; }"
    )
    return code.asm(ptx, [value.llvm], [types.int64], pure=True)


def _emit_signbit(code: Emitter, value: Value) -> Value:
    name = "__nv_signbitf" if value.type == types.float32 else "__nv_signbitd"
    return code.value(code.external(name, types.int32, value.llvm), types.boolean)


_SAME_NAME = "sqrt cbrt expm1 log log2 log10 log1p sin cos tan sinh cosh tanh floor ceil trunc rint"
_LIBDEVICE_NAMES = {name: name for name in [*_SAME_NAME.split(), "hypot", "copysign", "fmod", "fmax", "fmin"]}
_LIBDEVICE_NAMES |= {
    f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
}
_LIBDEVICE_NAMES |= {"absolute": "fabs"}
_SCIPY_NAMES = {name: name for name in ("erfc", "erfcx", "erfinv", "erfcinv")}
_SCIPY_NAMES |= {"gammaln": "lgamma", "gamma": "tgamma", "ndtr": "normcdf", "ndtri": "normcdfinv"}

OPERATIONS: dict[str, Intrinsic] = {
    **{name: _by_kind(getattr(np, name), _libdevice(known)) for name, known in _LIBDEVICE_NAMES.items()},
    **{name: _scipy(name, known) for name, known in _SCIPY_NAMES.items()},
    "exp2": _by_kind(exp2, _libdevice("exp2")),
    "logb": _by_kind(_logb, _libdevice("logb")),
    "ldexp": _by_kind(_ldexp, _emit_ldexp),
    "bitwise_count": _by_kind(_bitwise_count, integers=_emit_bitwise_count),
    "add": add,
    "subtract": _by_kind(operator.sub, _llvm("fsub"), _llvm("sub")),
    "multiply": multiply,
    "multiply_add": multiply_add,
    "divide": _by_kind(operator.truediv, _llvm("fdiv")),
    "quotient": quotient,
    "negative": _by_kind(operator.neg, _ptx("neg"), _llvm("neg")),
    "floor_divide": _by_kind(np.floor_divide, integers=_emit_floor_divide),
    "remainder": _by_kind(np.remainder, integers=_numba(operator.mod)),
    "power": _by_kind(operator.pow, _libdevice("pow"), _numba(operator.pow)),
    "exp": _by_kind(np.exp, _emit_exp),
    "coarse_exp": _by_kind(np.exp, _emit_coarse_exp),
    "short_log": logarithm(PRECISE, takes_subnormals=True),
    "short_log_of_normal": logarithm(PRECISE, takes_subnormals=False),
    "coarse_log": logarithm(COARSE, takes_subnormals=True),
    "coarse_log_of_normal": logarithm(COARSE, takes_subnormals=False),
    "quick_exp": _quick(f"mul.f32 step, $1, {_LOG2_E}; ex2.approx.ftz.f32 $0, step;", np.exp),
    "quick_exp2": _quick("ex2.approx.ftz.f32 $0, $1;", np.exp2),
    # Near 1 its error is about 2e-7, however small the result.
    "quick_log2": _quick("lg2.approx.ftz.f32 $0, $1;", np.log2),
    "quick_reciprocal": _quick("rcp.approx.ftz.f32 $0, $1;", np.reciprocal),
    "erf": _by_kind(_erf, _libdevice("erf")),
    "signbit": _by_kind(np.signbit, _emit_signbit),
    "maximum": maximum,
    "minimum": minimum,
    "where": where,
    "less": less,
    "less_equal": _comparison(operator.le, "<="),
    "greater": greater,
    "greater_equal": _comparison(operator.ge, ">="),
    "equal": _comparison(operator.eq, "=="),
    "not_equal": not_equal,
    "bitwise_and": _by_kind(operator.and_, integers=_llvm("and_")),
    "bitwise_or": _by_kind(operator.or_, integers=_llvm("or_")),
    "bitwise_xor": _by_kind(operator.xor, integers=_llvm("xor")),
    "left_shift": _by_kind(np.left_shift, integers=functools.partial(_emit_shift, "shl.b64")),
    "right_shift": _by_kind(np.right_shift, integers=functools.partial(_emit_shift, "shr.s64")),
    "invert": _by_kind(operator.invert, integers=_llvm("not_")),
}
