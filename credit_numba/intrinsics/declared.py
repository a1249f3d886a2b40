"""Gives a function's CPU run the conversions that its Numba signature makes on the GPU."""

import functools
from collections.abc import Callable
from typing import Any

from numba.cuda import types
from numba.cuda.core import sigutils
from numba.cuda.np.numpy_support import as_dtype


def _converted(value: Any, declared: Any) -> Any:
    if isinstance(declared, types.BaseTuple):
        return tuple(_converted(member, wanted) for member, wanted in zip(value, declared, strict=True))
    if isinstance(declared, types.Integer):
        # A Python int, because arithmetic on it should widen as Numba's does.
        return (int(value) - declared.minval) % 2**declared.bitwidth + declared.minval
    return as_dtype(declared).type(value) if isinstance(declared, types.Float) else value


def with_declared_types(call: Callable[..., Any], signature: Any) -> Callable[..., Any]:
    argument_types, result_type = sigutils.normalize_signature(signature)

    @functools.wraps(call)
    def typed(*arguments: Any) -> Any:
        converted = map(_converted, arguments, argument_types)
        return _converted(call(*converted, *arguments[len(argument_types) :]), result_type)

    return typed
