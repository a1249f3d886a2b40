"""A kernel's arguments, as the buffers and NumPy scalars that a backend binds."""

import enum
from typing import Any

import numpy as np
from numba import cuda

from credit_numba.dispatch.libraries import ANY_ARRAY, describe
from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.gpu.abi import has_type
from credit_numba.intrinsics.convert import BFLOAT16
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.nested import check_nesting, is_branch, map_leaves


def signature_of(taken: tuple[Any, ...]) -> tuple[Any, ...]:
    """All that a bound kernel fixes of its arguments."""
    return map_leaves(_without_value, taken), _tuple_types(taken)


def _without_value(leaf: Any) -> Any:
    return (leaf.shape, leaf.strides, leaf.dtype, leaf.writable) if isinstance(leaf, Buffer) else type(leaf)


def _tuple_types(argument: tuple[Any, ...]) -> tuple[Any, ...]:
    """Named tuples of different classes compare equal, yet compile differently."""
    return (type(argument), *[_tuple_types(member) for member in argument if is_branch(member)])


def take_argument(name: str, value: Any, buffers: dict[str, Buffer]) -> Any:
    check_nesting(name, value)
    return _taken(name, value, buffers)


def _taken(name: str, value: Any, buffers: dict[str, Buffer]) -> Any:
    if is_branch(value):
        members = [_taken(f"{name}[{position}]", member, buffers) for position, member in enumerate(value)]
        return value._make(members) if hasattr(value, "_make") else tuple(members)
    if isinstance(value, cuda.In) and type(value.value) is np.ndarray:
        value = value.value.copy(order="A")  # Numba does not copy it back
    if isinstance(value, cuda.In | cuda.Out | cuda.InOut | enum.IntEnum):
        value = value.value
    if (buffer := value if isinstance(value, Buffer) else describe(name, value)) is not None:
        if not has_type(buffer.dtype):
            raise ArgumentTypeError(
                f"{name} has dtype {buffer.dtype}, which Numba lacks; pass a uint8 view of it, or convert it"
            )
        buffers[name] = buffer
        return buffer
    if value is None or isinstance(value, np.number | np.bool_ | BFLOAT16.type):
        return value
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise ArgumentError(f"{name} is {value}, which does not fit in 64 bits; pass a float")
    if isinstance(value, int | float | complex):
        return np.asarray(value)[()]
    raise ArgumentTypeError(
        f"{name} is a {type(value).__name__}; pass {ANY_ARRAY}, a number, or a tuple of them"
    )
