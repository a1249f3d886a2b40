"""Acquire and release accesses to elements of 32 or 64 bits."""

from typing import Any

from numba.cuda import types
from numba.cuda.core.errors import TypingError

from credit_numba.intrinsics.definition import lowered_by
from credit_numba.intrinsics.emitter import Emitter, Value
from credit_numba.intrinsics.fence import checked_scope, ptx_scope
from credit_numba.intrinsics.machine import Array, Index, Scalar, Scope, thread

_PTX_TYPES = {
    types.int32: "u32",
    types.uint32: "u32",
    types.int64: "u64",
    types.uint64: "u64",
    types.float32: "f32",
    types.float64: "f64",
}


def ptx_type(array: Value) -> str:
    try:
        return _PTX_TYPES[array.type.dtype]
    except (KeyError, AttributeError):
        raise TypingError(f"array must hold integers or floats of 32 or 64 bits, not {array.type}") from None


def _emit_load(code: Emitter, array: Value, index: Any, scope: Any = "gpu") -> Value:
    ptx = f"ld.acquire.{ptx_scope(scope)}.{ptx_type(array)} $0, [$1];"
    return code.asm(ptx, [code.address(array, index)], [array.type.dtype])


def _releasing(instruction: str) -> Any:
    def emit(code: Emitter, array: Value, index: Any, value: Any, scope: Any = "gpu") -> None:
        ptx = f"{instruction.format(ptx_scope(scope))}.{ptx_type(array)} [$0], $1;"
        code.asm(ptx, [code.address(array, index), code.value(value, array.type.dtype).llvm])

    return lowered_by(emit)


@lowered_by(_emit_load)
def load_acquire(array: Array, index: Index, scope: Scope = "gpu") -> Scalar:
    """Read an element, and with it everything written before the release that stored it."""
    return thread().load_acquire(array, index, checked_scope(scope))


@_releasing("st.release.{}")
def store_release(array: Array, index: Index, value: Scalar, scope: Scope = "gpu") -> None:
    """Write an element, and publish this thread's earlier writes to whoever acquires it."""
    thread().store_release(array, index, value, checked_scope(scope))


@_releasing("red.release.{}.add")
def add_release(array: Array, index: Index, value: Scalar, scope: Scope = "gpu") -> None:
    """Add to an element atomically, and publish as `store_release` does."""
    thread().add_release(array, index, value, checked_scope(scope))
