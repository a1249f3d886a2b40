"""Conversions between float16, bfloat16, the wider floats, integers and bools.

The meanings work on whole NumPy arrays as well as on scalars.
"""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numba.cuda import types

from credit_numba.intrinsics.definition import lowered_by
from credit_numba.intrinsics.emitter import I16, I32, Emitter, Value, numba_type
from credit_numba.intrinsics.machine import Scalar

FLOAT16, BFLOAT16 = np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
BOOL, INT32, INT64 = np.dtype(np.bool_), np.dtype(np.int32), np.dtype(np.int64)
# Numba has no such type, so a kernel holds its bits as uint8, and can only store them.
FLOAT8 = np.dtype(ml_dtypes.float8_e4m3fn)
LARGEST_FLOAT8 = 448
HALF_DTYPES = (FLOAT16, BFLOAT16)
FLOAT_DTYPES = (*HALF_DTYPES, FLOAT32, FLOAT64)
PTX_HALF_TYPES = {FLOAT16: "f16", BFLOAT16: "bf16"}
_HALF_NAMES = {numba_type(dtype): name for dtype, name in PTX_HALF_TYPES.items()}


def _widen_half(code: Emitter, value: Value) -> Value:
    if value.type == types.float16:
        return code.asm("cvt.f32.f16 $0, $1;", [value.llvm], [types.float32], pure=True)
    high_half = code.builder.shl(code.builder.zext(value.llvm, I32), I32(16))
    return Value(code, types.float32, code.builder.bitcast(high_half, code.llvm_type(types.float32)))


def _narrow_to_half(code: Emitter, value: Value, target: types.Type) -> Value:
    if target == types.float16 and value.type == types.float64:
        return code.asm("cvt.rn.f16.f64 $0, $1;", [value.llvm], [target], pure=True)
    single = [code.value(value, types.float32).llvm]
    if target == types.float16:
        return code.asm("cvt.rn.f16.f32 $0, $1;", single, [target], pure=True)
    by_integers = """{ .reg .b32 bits, odd; .reg .pred nan; mov.b32 bits, $1; bfe.u32 odd, bits, 16, 1;
        add.u32 bits, bits, odd; add.u32 bits, bits, 0x7fff; shr.u32 bits, bits, 16;
        testp.notanumber.f32 nan, $1; selp.b32 bits, 0x7fff, bits, nan; cvt.u16.u32 $0, bits; }"""
    return code.from_arch(
        80,
        lambda: code.asm("cvt.rn.bf16.f32 $0, $1;", single, [target], pure=True),
        lambda: code.asm(by_integers, single, [target], pure=True),
    )


# Adding 2**14 rounds to a multiple of 2**-9, the step between subnormal float8 numbers.
_FLOAT8_BY_INTEGERS = """{ .reg .f32 size, shifted; .reg .b32 bits, part; .reg .pred small, nan;
    abs.f32 size, $1; testp.notanumber.f32 nan, $1; min.f32 size, size, 0f43E00000;
    mov.b32 bits, size; bfe.u32 part, bits, 20, 1; add.u32 bits, bits, part; add.u32 bits, bits, 0x7ffff;
    shr.u32 bits, bits, 20; sub.u32 bits, bits, 960;
    add.rn.f32 shifted, size, 0f46800000; mov.b32 part, shifted; and.b32 part, part, 15;
    setp.lt.f32 small, size, 0f3C800000; selp.b32 bits, part, bits, small;
    mov.b32 part, $1; shr.u32 part, part, 24; and.b32 part, part, 128; or.b32 bits, bits, part;
    selp.b32 $0, 127, bits, nan; }"""


def _narrow_to_float8(code: Emitter, low: Value, high: Value) -> tuple[Value, ...]:
    def together() -> tuple[Value, ...]:
        pair = code.asm(
            "cvt.rn.satfinite.e4m3x2.f32 $0, $1, $2;", [high.llvm, low.llvm], [types.uint16], pure=True
        )
        return code.value(pair, types.uint8), code.value(pair // 256, types.uint8)

    def by_integers() -> tuple[Value, ...]:
        words = [
            code.asm(_FLOAT8_BY_INTEGERS, [each.llvm], [types.uint32], pure=True) for each in (low, high)
        ]
        return tuple(code.value(word, types.uint8) for word in words)

    return code.from_arch(89, together, by_integers)


def _float8_bits(source: np.ndarray) -> Any:
    bits = np.asarray(np.clip(source, -LARGEST_FLOAT8, LARGEST_FLOAT8)).astype(FLOAT8).view(np.uint8)
    return np.where(np.isnan(source), np.uint8(127), bits)[()]


def _integer_carrier(dtype: Any) -> np.dtype:
    """A float goes to a narrow integer through int32, which is faster than through int64."""
    return np.dtype(np.int32 if np.can_cast(str(dtype), np.int32) else np.int64)


def _emit_to_integer(code: Emitter, value: Value, target: types.Type, rounding: str) -> Value:
    carrier = _integer_carrier(target)
    ptx = f"cvt.{rounding}.s{8 * carrier.itemsize}.f{value.type.bitwidth} $0, $1;"
    return code.value(code.asm(ptx, [value.llvm], [carrier], pure=True), target)


def _saturate(whole: Any, dtype: np.dtype) -> Any:
    limits = np.iinfo(_integer_carrier(dtype))
    # PTX turns NaN into 0 from float32 to int32, and into the lowest value when either side has 64 bits.
    for_nan = 0 if limits.bits == 32 and whole.dtype == FLOAT32 else limits.min
    inside = np.where(np.isnan(whole), for_nan, np.maximum(whole, limits.min)).astype(limits.dtype)
    return np.where(whole >= -float(limits.min), limits.max, inside).astype(dtype)[()]


def _emit_cast(code: Emitter, item: Any, dtype: Any) -> Value:
    if isinstance(dtype, np.dtype) and dtype == FLOAT8:
        return _narrow_to_float8(code, item, item)[0]
    value, target = code.value(item), numba_type(dtype)
    if value.type == target:
        return value
    if value.type in _HALF_NAMES:
        return _emit_cast(code, _widen_half(code, value), target)
    if target in _HALF_NAMES:
        return _narrow_to_half(code, value, target)
    if isinstance(value.type, types.Float) and isinstance(target, types.Integer):
        return _emit_to_integer(code, value, target, "rzi")
    return code.value(value, target)


@lowered_by(_emit_cast)
def cast(value: Scalar, dtype: np.dtype) -> Scalar:
    """Floats round to nearest even, and towards zero when they become integers. Integers wrap.

    float8 is made from float32, and saturates.
    """
    if type(value) is dtype.type:
        return value
    source = np.asarray(value)
    if dtype == FLOAT8:
        return _float8_bits(source)
    if source.dtype in HALF_DTYPES or dtype == BFLOAT16:
        source = source.astype(FLOAT32)
    if source.dtype.kind == "f" and dtype.kind in "iu":
        return _saturate(np.trunc(source), dtype)
    return source.astype(dtype)[()]


@lowered_by(lambda code, value, dtype: _emit_to_integer(code, value, numba_type(dtype), "rni"))
def round_to_integer(value: Scalar, dtype: np.dtype) -> Scalar:
    """`rint` and `cast` in one instruction."""
    return _saturate(np.rint(value), dtype)


def _emit_pair(code: Emitter, low: Value, high: Value, target: types.Type) -> tuple[Value, ...]:
    def together() -> tuple[Value, ...]:
        ptx = f"cvt.rn.{_HALF_NAMES[target]}x2.f32 $0, $1, $2;"
        word = code.asm(ptx, [high.llvm, low.llvm], [types.uint32], pure=True).llvm
        halves = (code.builder.trunc(code.builder.lshr(word, I32(shift)), I16) for shift in (0, 16))
        return tuple(Value(code, target, half) for half in halves)

    return code.from_arch(80, together, lambda: (cast(low, target), cast(high, target)))


def _emit_cast_all(code: Emitter, items: Sequence[Any], dtype: np.dtype) -> tuple[Value, ...]:
    values = [code.value(item) for item in items]
    if dtype not in (*HALF_DTYPES, FLOAT8) or values[0].type != types.float32 or len(values) % 2:
        return tuple(cast(value, dtype) for value in values)
    pairs = zip(values[::2], values[1::2], strict=True)
    if dtype == FLOAT8:
        return tuple(bits for pair in pairs for bits in _narrow_to_float8(code, *pair))
    return tuple(half for pair in pairs for half in _emit_pair(code, *pair, numba_type(dtype)))


@lowered_by(_emit_cast_all)
def cast_all(values: Sequence[Scalar], dtype: np.dtype) -> tuple[Scalar, ...]:
    """`cast` each value, narrowing float32 two at a time."""
    return tuple([cast(value, dtype) for value in values])


@lowered_by(lambda code, value: cast(value, FLOAT32))
def to_float32(value: Scalar) -> Scalar:
    """Widen a float16 or bfloat16, exactly."""
    return cast(value, FLOAT32)


@lowered_by(lambda code, value: cast(value, FLOAT16))
def to_float16(value: Scalar) -> Scalar:
    """Round to the nearest float16, ties to even."""
    return cast(value, FLOAT16)


@lowered_by(lambda code, value: cast(value, BFLOAT16))
def to_bfloat16(value: Scalar) -> Scalar:
    """Round to float32 and then to the nearest bfloat16, ties to even."""
    return cast(value, BFLOAT16)
