"""Loads and stores of several neighbouring elements in one instruction."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.cuda import types
from numba.cuda.core.errors import TypingError

from credit_numba.errors import ArgumentError
from credit_numba.intrinsics.definition import lowered_by
from credit_numba.intrinsics.emitter import I32, Emitter, Value
from credit_numba.intrinsics.machine import Array, Scalar, thread

VECTOR_BYTES = 16


def require_dense(name: str, array: Any) -> None:
    array_type = getattr(array, "type", None)
    if not isinstance(array_type, types.Array) or array_type.ndim != 1 or array_type.layout == "A":
        raise TypingError(f"{name} must be a contiguous 1-D array, not {array_type}")


class _Access:
    """Narrow elements travel in 32-bit words, since NVVM splits vectors of 8- and 16-bit elements."""

    def __init__(self, code: Emitter, array: Value, index: Any, count: int) -> None:
        if count > 1:
            require_dense("array", array)
        self.element = code.context.get_data_type(array.type.dtype)
        self.element_bits = code.bits(array.type.dtype)
        word_bits = max(self.element_bits, min(32, count * self.element_bits))
        self.per_word = word_bits // self.element_bits
        self.word = self.element if self.per_word == 1 else ir.IntType(word_bits)
        self.vector = ir.VectorType(self.word, count // self.per_word)
        self.pointer = code.builder.bitcast(
            code.pointer(array, index, wraparound=False), self.vector.as_pointer()
        )
        self.alignment = min(VECTOR_BYTES, count * self.element_bits // 8)

    def shift(self, position: int) -> ir.Constant:
        return self.word(position % self.per_word * self.element_bits)


def _emit_load(code: Emitter, array: Value, index: Any, count: int) -> tuple[Value, ...]:
    builder, access = code.builder, _Access(code, array, index, count)
    model = code.context.data_model_manager[array.type.dtype]
    words = builder.load(access.pointer, align=access.alignment)

    def element(position: int) -> Value:
        data = builder.extract_element(words, I32(position // access.per_word))
        if access.per_word > 1:
            data = builder.trunc(builder.lshr(data, access.shift(position)), access.element)
        return Value(code, array.type.dtype, model.from_data(builder, data))

    return tuple(map(element, range(count)))


def _emit_store(code: Emitter, array: Value, index: Any, values: Sequence[Any]) -> None:
    builder, access = code.builder, _Access(code, array, index, len(values))
    model = code.context.data_model_manager[array.type.dtype]
    words = access.vector(ir.Undefined)
    for first in range(0, len(values), access.per_word):
        word = None
        for position in range(first, first + access.per_word):
            data = model.as_data(builder, code.value(values[position], array.type.dtype).llvm)
            if access.per_word > 1:
                data = builder.shl(builder.zext(data, access.word), access.shift(position))
            word = data if word is None else builder.or_(word, data)
        words = builder.insert_element(words, word, I32(first // access.per_word))
    builder.store(words, access.pointer, align=access.alignment)


@lowered_by(_emit_load)
def load_vector(array: Array, index: int, count: int) -> tuple[Scalar, ...]:
    """`count` is a power of two. The access is aligned to its own size, or to 16 bytes if larger."""
    return thread().load_vector(array, index, count)


@lowered_by(_emit_store)
def store_vector(array: Array, index: int, values: Sequence[Scalar]) -> None:
    thread().store_vector(array, index, values)


def _lanes(code: Emitter, array: Value) -> int:
    require_dense("array", array)
    return 8 * VECTOR_BYTES // code.bits(array.type.dtype)


def _check_length(values: Any, lanes: int, error: Any) -> None:
    if not isinstance(values, tuple) or len(values) != lanes:
        raise error(f"values must be a tuple of {lanes} elements, which fill 16 bytes of this array")


def _emit_store16(code: Emitter, array: Value, index: Any, values: Any) -> None:
    _check_length(values, _lanes(code, array), TypingError)
    store_vector(array, index, values)


@lowered_by(lambda code, array, index: load_vector(array, index, _lanes(code, array)))
def load16(array: Array, index: int) -> tuple[Scalar, ...]:
    """The 16 bytes of a contiguous 1-D array from element `index`, whose address is a multiple of 16."""
    return load_vector(array, index, VECTOR_BYTES // array.dtype.itemsize)


@lowered_by(_emit_store16)
def store16(array: Array, index: int, values: tuple[Scalar, ...]) -> None:
    """The reverse of `load16`."""
    _check_length(values, VECTOR_BYTES // array.dtype.itemsize, ArgumentError)
    store_vector(array, index, values)
