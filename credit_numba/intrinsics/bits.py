"""Numbers as bits: keys that sort as their values do, and counter-based random words.

The meanings work on whole NumPy arrays as well as on scalars.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.cuda import types

from credit_numba.intrinsics.arithmetic import not_equal, where
from credit_numba.intrinsics.convert import FLOAT32, FLOAT64, HALF_DTYPES, INT32, INT64, cast
from credit_numba.intrinsics.definition import lowered_by
from credit_numba.intrinsics.emitter import Emitter, Value, dtype_of, numba_type
from credit_numba.intrinsics.machine import Scalar


@lowered_by(lambda code, value: dtype_of(code.value(value).type))
def scalar_dtype(value: Scalar) -> np.dtype:
    """For macros: the type of a value, at compile time."""
    return np.asarray(value).dtype


def _emit_reinterpret(code: Emitter, value: Any, dtype: np.dtype) -> Value:
    return Value(code, numba_type(dtype), code.builder.bitcast(code.value(value).llvm, code.llvm_type(dtype)))


@lowered_by(_emit_reinterpret)
def reinterpret(value: Scalar, dtype: np.dtype) -> Scalar:
    """The same bits, as another type of the same size."""
    return np.asarray(value).view(dtype)[()]


def key_dtype(dtype: np.dtype) -> np.dtype:
    return INT32 if dtype in (*HALF_DTYPES, FLOAT32) or np.can_cast(dtype, INT32) else INT64


def _emit_mirrored(code: Emitter, bits: Value) -> Value:
    """In this form the assembler needs only two instructions."""
    width = bits.type.bitwidth
    ptx = f"""{{ .reg .b{width} flips; shr.s{width} flips, $1, {width - 1};
        and.b{width} flips, flips, {2 ** (width - 1) - 1}; xor.b{width} $0, $1, flips; }}"""
    return code.asm(ptx, [bits.llvm], [bits.type], pure=True)


@lowered_by(_emit_mirrored)
def _mirrored(bits: Scalar) -> Scalar:
    """Reverses the order of the negative integers."""
    bits = np.asarray(bits)
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)[()]


def _with_one_nan(value: Scalar) -> Scalar:
    key = key_dtype(scalar_dtype(value))
    return where(not_equal(value, value), key.type(np.iinfo(key).max), reinterpret(value, key))


def _emit_canonical_bits(code: Emitter, value: Value) -> Value:
    def by_maximum() -> Value:
        ptx = "{ .reg .f32 same; max.NaN.f32 same, $1, 0fFF800000; mov.b32 $0, same; }"
        return code.asm(ptx, [value.llvm], [types.int32], pure=True)

    if value.type != types.float32:
        return _with_one_nan(value)
    return code.from_arch(80, by_maximum, lambda: _with_one_nan(value))


@lowered_by(_emit_canonical_bits)
def _canonical_bits(value: Scalar) -> Scalar:
    """A float's bits, with the highest integer for every NaN."""
    return _with_one_nan(value)


def to_key(value: Scalar) -> Scalar:
    """For macros: a signed integer that sorts as `value` does. NaN is the highest, and -0.0 is below 0.0."""
    key = key_dtype(dtype := scalar_dtype(value))
    if dtype.kind in "biu":
        return cast(value, key)
    return _mirrored(_canonical_bits(cast(value, FLOAT32 if key == INT32 else FLOAT64)))


def from_key(key: Scalar, dtype: np.dtype) -> Scalar:
    """For macros: the reverse of `to_key`."""
    key = cast(key, kind := key_dtype(dtype))
    if dtype.kind in "biu":
        return cast(key, dtype)
    return cast(reinterpret(_mirrored(key), FLOAT32 if kind == INT32 else FLOAT64), dtype)


@lowered_by(
    lambda code, high, low: code.asm(
        "mov.b64 $0, {$2, $1};", [code.u32(high), code.u32(low)], [types.int64], pure=True
    )
)
def joined_words(high: Scalar, low: Scalar) -> Scalar:
    """The int64 whose halves are the low 32 bits of two integers."""
    return np.asarray(high).astype(INT32).astype(INT64) << 32 | np.asarray(low).astype(np.uint32)


def _emit_count_between(code: Emitter, *operands: Any) -> tuple[Value, ...]:
    values = [code.value(operand) for operand in operands]
    kind = f"{'f' if isinstance(values[0].type, types.Float) else 's'}{values[0].type.bitwidth}"
    ptx = f"""{{ .reg .pred below, inside; mov.b32 $0, $5; mov.b32 $1, $6; setp.lt.{kind} below, $2, $3;
        setp.le.and.{kind} inside, $2, $4, !below; @below add.s32 $0, $0, 1; @inside add.s32 $1, $1, 1; }}"""
    return code.asm(ptx, [value.llvm for value in values], [types.int32] * 2, pure=True)


@lowered_by(_emit_count_between)
def count_between(value: Scalar, low: Scalar, high: Scalar, below: int, inside: int) -> tuple[Scalar, Scalar]:
    """Two int32 counts, with `value` added to one or neither.

    As one instruction it keeps no comparison, of which a batch has more than there are predicate registers.
    """
    return np.int32(below + int(value < low)), np.int32(inside + int(low <= value <= high))


def _emit_bit_length(code: Emitter, value: Any) -> Value:
    return 64 - code.asm("clz.b64 $0, $1;", [code.value(value, types.int64).llvm], [types.int32], pure=True)


@lowered_by(_emit_bit_length)
def bit_length(value: int) -> int:
    """Of an int64, in which a negative number has all 64."""
    return (int(value) % 2**64).bit_length()


# Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).
_MULTIPLIERS, _KEY_STEPS, _ROUNDS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85), 10
_PHILOX_ROUND = f"""mul.wide.u32 p, a, {_MULTIPLIERS[0]}; mul.wide.u32 q, c, {_MULTIPLIERS[1]};
    mov.b64 {{low, a}}, q; xor.b32 a, a, b; xor.b32 a, a, k; mov.b32 b, low;
    mov.b64 {{low, c}}, p; xor.b32 c, c, d; xor.b32 c, c, l; mov.b32 d, low;
    add.u32 k, k, {_KEY_STEPS[0]}; add.u32 l, l, {_KEY_STEPS[1]};"""
_PHILOX = f"""{{ .reg .b32 a, b, c, d, k, l, low; .reg .b64 p, q;
    mov.b64 {{k, l}}, $2; mov.b64 {{a, b}}, $3; mov.b64 {{c, d}}, $4;
    {_PHILOX_ROUND * _ROUNDS} mov.b64 $0, {{a, b}}; mov.b64 $1, {{c, d}}; }}"""


def _emit_philox(code: Emitter, *operands: Any) -> tuple[Value, ...]:
    words: list[ir.Value] = [code.value(operand, types.int64).llvm for operand in operands]
    return code.asm(_PHILOX, words, [types.int64] * 2, pure=True)


@lowered_by(_emit_philox)
def philox(key: Scalar, low: Scalar, high: Scalar) -> tuple[Scalar, Scalar]:
    """128 random bits as two int64, from an int64 key and the two halves of a counter."""
    mask, half = np.uint64(2**32 - 1), np.uint64(32)
    wide = [np.asarray(each, np.int64).view(np.uint64) for each in (key, low, high)]
    first, second, a, b, c, d = (part for each in wide for part in (each & mask, each >> half))
    for _ in range(_ROUNDS):
        p, q = a * np.uint64(_MULTIPLIERS[0]), c * np.uint64(_MULTIPLIERS[1])
        a, b, c, d = (q >> half) ^ b ^ first, q & mask, (p >> half) ^ d ^ second, p & mask
        first, second = first + np.uint64(_KEY_STEPS[0]) & mask, second + np.uint64(_KEY_STEPS[1]) & mask
    return reinterpret(a | b << half, INT64), reinterpret(c | d << half, INT64)
