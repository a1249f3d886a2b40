"""Scalars, and tuples of mixed scalars, as the int32 words that shuffles and `st.async` move."""

import struct
from typing import Any

import numpy as np
from llvmlite import ir
from numba.cuda import types
from numba.cuda.core.errors import TypingError

from credit_numba.errors import ArgumentTypeError
from credit_numba.intrinsics.definition import lowered_by
from credit_numba.intrinsics.emitter import I32, Emitter, Value

_REFUSAL = "a reduction takes bools, integers, float32 and float64, or a flat tuple of them, not {}"
# Narrow integers and bools fill one word.
_FORMATS: dict[type, str] = {
    np.float32: "f",
    np.float64: "d",
    float: "d",
    np.int64: "q",
    int: "q",
    np.uint64: "Q",
    np.uint32: "I",
}
_FORMATS |= {np.dtype(code).type: "i" for code in "?bBhHi"} | {bool: "i"}


def members(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def shaped_like(model: Any, items: Any) -> Any:
    return tuple(items) if isinstance(model, tuple) else next(iter(items))


def _format(value: Any) -> str:
    try:
        return "<" + "".join([_FORMATS[type(member)] for member in members(value)])
    except KeyError as error:
        raise ArgumentTypeError(_REFUSAL.format(error.args[0].__name__)) from None


def _carrier(member: Value) -> tuple[types.Type, ir.VectorType]:
    """The type that a member travels as, and that type as words."""
    if member.type in (types.float32, types.float64, types.int64, types.uint64):
        return member.type, ir.VectorType(I32, member.type.bitwidth // 32)
    if isinstance(member.type, types.Integer | types.Boolean):
        return types.int32, ir.VectorType(I32, 1)
    raise TypingError(_REFUSAL.format(member.type))


def _emit_to_words(code: Emitter, value: Any) -> tuple[Value, ...]:
    words = []
    for member in map(code.value, members(value)):
        carrier, vector = _carrier(member)
        bits = code.builder.bitcast(code.value(member, carrier).llvm, vector)
        words += [code.builder.extract_element(bits, I32(position)) for position in range(vector.count)]
    return tuple(Value(code, types.int32, word) for word in words)


@lowered_by(_emit_to_words)
def to_words(value: Any) -> tuple[Any, ...]:
    packed = struct.pack(_format(value), *[int(m) if type(m) is np.bool_ else m for m in members(value)])
    return struct.unpack(f"<{len(packed) // 4}i", packed)


def _emit_from_words(code: Emitter, words: Any, model: Any) -> Any:
    remaining, rebuilt = iter(words), []
    for member in map(code.value, members(model)):
        carrier, vector = _carrier(member)
        bits = vector(ir.Undefined)
        for position in range(vector.count):
            bits = code.builder.insert_element(
                bits, code.value(next(remaining), types.int32).llvm, I32(position)
            )
        carried = Value(code, carrier, code.builder.bitcast(bits, code.llvm_type(carrier)))
        rebuilt.append(code.value(carried, member.type))
    return shaped_like(model, rebuilt)


@lowered_by(_emit_from_words)
def from_words(words: tuple[Any, ...], model: Any) -> Any:
    """The reverse of `to_words`, with the types of `model`."""
    return cast_like(
        shaped_like(model, struct.unpack(_format(model), struct.pack(f"<{len(words)}i", *words))), model
    )


def _emit_cast_like(code: Emitter, value: Any, model: Any) -> Any:
    pairs = zip(members(value), members(model), strict=True)
    return shaped_like(model, [code.value(member, code.value(like).type) for member, like in pairs])


@lowered_by(_emit_cast_like)
def cast_like(value: Any, model: Any) -> Any:
    """Undo Numba's widening, so that combining two float32 or int32 values gives one."""
    pairs = zip(members(value), members(model), strict=True)
    return shaped_like(
        model, [member if type(member) is type(like) else _cast(member, like) for member, like in pairs]
    )


def _cast(member: Any, like: Any) -> Any:
    return np.asarray(member).astype(type(like))[()] if isinstance(like, np.generic) else type(like)(member)
