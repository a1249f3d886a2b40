"""Scalars, and tuples of mixed scalars, as the int32 words that shuffles and `st.async` move.

Numba gives `x[i] if i < n else 0` one type in all threads, and Python gives each thread its own. So in the
simulator a word is a ticket for the value itself, and types are reconciled when two values meet.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.cuda import types
from numba.cuda.core.errors import TypingError

from credit_numba.errors import ArgumentTypeError
from credit_numba.intrinsics.definition import lowered_by
from credit_numba.intrinsics.emitter import I32, Emitter, Value
from credit_numba.intrinsics.machine import thread

_REFUSAL = "a reduction takes bools, integers, float32 and float64, or a flat tuple of them, not {}"


def members(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def shaped_like(model: Any, items: Any) -> Any:
    return tuple(items) if isinstance(model, tuple) else next(iter(items))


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
    parcels, first = thread().parcels, len(thread().parcels)
    for member in members(value):
        if not isinstance(member, int | float | np.integer | np.bool_ | np.float32):
            raise ArgumentTypeError(_REFUSAL.format(type(member).__name__))
        parcels.append(member)
    return tuple(range(first, len(parcels)))


@lowered_by(lambda code, value: len(to_words(value)))
def word_count(value: Any) -> int:
    return len(members(value))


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
    parcels = thread().parcels
    # A shuffle from a lane that does not exist gives a word that means nothing.
    return shaped_like(model, [parcels[int(word) % len(parcels)] for word in words])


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


@lowered_by(_emit_cast_like)
def reconciled(value: Any, other: Any) -> Any:
    """`value` in the types that Numba would give a variable that holds either."""
    pairs = zip(members(value), members(other), strict=True)
    return shaped_like(value, [a if type(a) is type(b) else _common_type(a, b)(a) for a, b in pairs])


def _common_type(left: Any, right: Any) -> Any:
    return np.result_type(np.asarray(left), np.asarray(right)).type


def _emit_summable(code: Emitter, value: Any) -> Any:
    def widened(member: Value) -> Value:
        is_narrow = _carrier(member)[0] == types.int32
        return code.value(member, types.int64) if is_narrow else member

    return shaped_like(value, [widened(code.value(member)) for member in members(value)])


@lowered_by(_emit_summable)
def summable(value: Any) -> Any:
    """Bools and narrow integers as int64, so that their sum neither wraps nor stays a bool."""
    unchanged = float | np.floating | np.uint64
    return shaped_like(value, [m if isinstance(m, unchanged) else np.int64(m) for m in members(value)])
