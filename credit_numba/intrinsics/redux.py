"""`redux.sync`: a warp's reduction of 32-bit integers, in one instruction."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.cuda import types
from numba.cuda.core.errors import TypingError

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.intrinsics.definition import lowered_by
from credit_numba.intrinsics.emitter import Emitter, Value
from credit_numba.intrinsics.machine import Scalar, thread

_ARITHMETIC: dict[str, Callable[[int, int], int]] = {"add": operator.add, "min": min, "max": max}
_OPERATIONS = _ARITHMETIC | {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_ALL_LANES = 0xFFFFFFFF


def _check_operation(operation: Any, error: Any) -> None:
    if not isinstance(operation, str) or operation not in _OPERATIONS:
        raise error(f"operation must be one of the constants {', '.join(map(repr, _OPERATIONS))}")


def _wrong_type(kind: Any) -> str:
    return f"value is {kind}, and redux takes int32 or uint32; cast it, or use warp.sum, warp.min or warp.max"


def _emit(code: Emitter, value: Any, operation: Any, mask: Any = _ALL_LANES) -> Value:
    _check_operation(operation, TypingError)
    value = code.value(value)
    if value.type not in (types.int32, types.uint32):
        raise TypingError(_wrong_type(value.type))
    kind = "b" if operation not in _ARITHMETIC else "s" if value.type.signed else "u"
    ptx = f"redux.sync.{operation}.{kind}32 $0, $1, $2;"
    return code.asm(ptx, [value.llvm, code.u32(mask)], [value.type], convergent=True)


@lowered_by(_emit)
def redux(value: Scalar, operation: str, mask: int = _ALL_LANES) -> Scalar:
    """Reduce an int32 or a uint32 over the lanes in `mask`, which all make the call and get the result.

    `operation` is the constant "add", "min", "max", "and", "or" or "xor". A sum wraps.
    """
    _check_operation(operation, ArgumentError)

    def reduce(dtype: np.dtype, values: list[int]) -> int:
        if dtype not in (np.int32, np.uint32):
            raise ArgumentTypeError(_wrong_type(dtype))
        return functools.reduce(_OPERATIONS[operation], values)

    return thread().redux(f"redux {operation}", mask, value, reduce)
