"""Gives a function's CPU run the conversions that its Numba signature makes on the GPU."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from numba.cuda import types
from numba.cuda.core import sigutils
from numba.cuda.np.numpy_support import as_dtype


def _converter(declared: Any) -> Callable[[Any], Any]:
    """Chosen once, since `isinstance` is slow on Numba's types."""
    if isinstance(declared, types.BaseTuple):
        members = list(map(_converter, declared))
        return lambda value: tuple([convert(each) for convert, each in zip(members, value, strict=True)])
    if isinstance(declared, types.Integer):
        least, count = declared.minval, 2**declared.bitwidth
        # A Python int, because arithmetic on it should widen as Numba's does.
        return lambda value: (int(value) - least) % count + least
    return as_dtype(declared).type if isinstance(declared, types.Float) else lambda value: value


def with_declared_types(call: Callable[..., Any], signature: Any) -> Callable[..., Any]:
    argument_types, result_type = sigutils.normalize_signature(signature)
    if not argument_types and result_type == types.none:
        return call
    converters, convert_result = list(map(_converter, argument_types)), _converter(result_type)

    @functools.wraps(call)
    def typed(*arguments: Any) -> Any:
        converted = map(operator.call, converters, arguments)
        return convert_result(call(*converted, *arguments[len(converters) :]))

    return typed
