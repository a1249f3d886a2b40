"""The extreme of several numbers that one thread holds, and its place among them."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.cuda import types

from credit_numba.intrinsics.arithmetic import OPERATIONS
from credit_numba.intrinsics.convert import FLOAT32, PTX_HALF_TYPES, cast
from credit_numba.intrinsics.definition import lowered_by
from credit_numba.intrinsics.emitter import I16, I32, Emitter, Value, dtype_of
from credit_numba.intrinsics.machine import Scalar


def _one_by_one(operation: str, halves: Sequence[Scalar]) -> Scalar:
    return functools.reduce(OPERATIONS[operation], [cast(each, FLOAT32) for each in halves])


def _emit_extreme_of_halves(code: Emitter, operation: str, halves: Sequence[Value]) -> Value:
    builder, kind = code.builder, halves[0].type
    ptx = f"{operation[:3]}.NaN.{PTX_HALF_TYPES[dtype_of(kind)]}x2 $0, $1, $2;"

    def in_pairs() -> Value:
        # Where two came from one word of a vector, the compiler takes that word as it is.
        best, *words = [
            builder.or_(builder.zext(low.llvm, I32), builder.shl(builder.zext(high.llvm, I32), I32(16)))
            for low, high in zip(halves[::2], halves[1::2], strict=False)
        ]
        for word in words:
            best = code.asm(ptx, [best, word], [types.uint32], pure=True).llvm
        last = [Value(code, kind, builder.trunc(builder.lshr(best, I32(shift)), I16)) for shift in (0, 16)]
        return _one_by_one(operation, [*last, *halves[len(halves) // 2 * 2 :]])

    if len(halves) < 4:
        return _one_by_one(operation, halves)
    return code.from_arch(80, in_pairs, lambda: _one_by_one(operation, halves))


@lowered_by(_emit_extreme_of_halves)
def extreme_of_halves(operation: str, halves: Sequence[Scalar]) -> Scalar:
    """The "maximum" or "minimum" of float16 or bfloat16 numbers as a float32, found two at a time."""
    return _one_by_one(operation, halves)


def _emit_first_place(code: Emitter, extreme: Value, values: Sequence[Value], places: Sequence[Any]) -> Value:
    test = "setp.eq.s32 hit, $1, $2;"
    if extreme.type == types.float32:
        test = "setp.nan.f32 hit, $1, $1; setp.eq.or.f32 hit, $1, $2, hit;"
    ptx = f"{{ .reg .pred hit; .reg .s32 least; {test} mov.s32 least, $4; "
    ptx += "@hit min.s32 least, least, $3; mov.s32 $0, least; }"
    # As a rule the places are a constant apart, and so their offsets need no instructions.
    origin, least = code.u32(places[0]), I32(2**31 - 1)
    for value, place in zip(values, places, strict=True):
        operands = [value.llvm, extreme.llvm, code.builder.sub(code.u32(place), origin), least]
        least = code.asm(ptx, operands, [types.int32], pure=True).llvm
    return Value(code, types.int32, code.builder.add(origin, least))


@lowered_by(_emit_first_place)
def first_place(extreme: Scalar, values: Sequence[Scalar], places: Sequence[Scalar]) -> Scalar:
    """The least place, as an int32, of the float32 or int32 values that are NaN or equal their extreme."""
    pairs = zip(values, places, strict=True)
    return np.int64(min([place for value, place in pairs if value == extreme or value != value])).astype(
        np.int32
    )
