"""A kernel's arguments, as the buffers and NumPy scalars that a backend binds."""

import ctypes
import enum
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from cuda.bindings.driver import CUdeviceptr
from numba import cuda

from credit_numba.dispatch.libraries import ANY_ARRAY, describe
from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.gpu.abi import enum_type, has_type, record_type
from credit_numba.gpu.signatures import converted
from credit_numba.intrinsics.convert import BFLOAT16
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.nested import check_nesting, is_branch, map_leaves
from credit_numba.kernel.typed_arguments import EnumArgument, RecordArgument, Typed

_SCALARS = (np.number, np.bool_, np.datetime64, BFLOAT16.type)


def signature_of(taken: tuple[Any, ...]) -> tuple[Any, ...]:
    """All that a bound kernel fixes of its arguments."""
    return map_leaves(_without_value, taken), _tuple_types(taken)


def _without_value(leaf: Any) -> Any:
    if isinstance(leaf, Buffer):
        return leaf.shape, leaf.strides, leaf.dtype, leaf.writable
    return None if leaf is None else leaf.dtype.str if leaf.dtype.kind in "mM" else type(leaf)


def _tuple_types(argument: tuple[Any, ...]) -> tuple[Any, ...]:
    """Named tuples of different classes compare equal, yet compile differently."""
    kind = argument.numba_type if isinstance(argument, Typed) else type(argument)
    return (kind, *[_tuple_types(member) for member in argument if is_branch(member)])


def realign(values: dict[str, Any], afterwards: list[Callable[[], Any]]) -> None:
    """Replaces each misaligned NumPy array that overlaps no other argument with a copy, as Numba does."""
    on_host = {name: value for name, value in values.items() if type(value) is np.ndarray}
    for name, array in on_host.items():
        others = (other for each, other in on_host.items() if each != name)
        if not (array.flags.aligned or any(np.may_share_memory(array, other) for other in others)):
            values[name] = copy = array.copy(order="A")
            if array.flags.writeable:
                afterwards.append(functools.partial(np.copyto, array, copy))
            copy.flags.writeable = array.flags.writeable


def take_argument(name: str, value: Any, buffers: dict[str, Buffer]) -> Any:
    check_nesting(name, value)
    return _taken(name, value, buffers)


def _taken(name: str, value: Any, buffers: dict[str, Buffer]) -> Any:
    if isinstance(value, enum.Enum):
        kind = enum_type(name, value)
        return EnumArgument(
            [converted(name, _taken(f"{name}.value", value.value, buffers), kind.dtype)], kind
        )
    if is_branch(value):
        members = [_taken(f"{name}[{position}]", member, buffers) for position, member in enumerate(value)]
        return value._make(members) if hasattr(value, "_make") else tuple(members)
    if isinstance(value, cuda.In) and _is_on_host(value.value):
        value = value.value.copy(order="A")  # Numba does not copy it back
    elif isinstance(value, cuda.args.ArgHint):
        value = value.value
    if isinstance(value, np.void | cuda.devicearray.DeviceRecord) and value.dtype.names:
        # NumPy's 0-d array of a record shares its memory, so the kernel's writes reach the record.
        buffer = _leaf(name, np.asarray(value) if isinstance(value, np.void) else value, buffers)
        return RecordArgument([buffer], record_type(value.dtype))
    return _leaf(name, value, buffers)


def _leaf(name: str, value: Any, buffers: dict[str, Buffer]) -> Any:
    if (buffer := _buffer_of(name, value)) is not None:
        if not has_type(buffer.dtype):
            raise ArgumentTypeError(
                f"{name} has dtype {buffer.dtype}, which Numba lacks; pass a uint8 view of it, or convert it"
            )
        buffers[name] = buffer
        return buffer
    if value is None or (isinstance(value, _SCALARS) and has_type(value.dtype)):
        return value
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise ArgumentError(f"{name} is {value}, which does not fit in 64 bits; pass a float")
    if isinstance(value, int | float | complex):
        return np.asarray(value)[()]
    if isinstance(value, ctypes.c_void_p | CUdeviceptr):
        return np.uint64((value.value or 0) if isinstance(value, ctypes.c_void_p) else int(value))
    raise ArgumentTypeError(
        f"{name} is a {type(value).__name__}; pass {ANY_ARRAY}, a number, a record, an Enum or a tuple of "
        "them, or give the kernel an extension that converts it"
    )


def _is_on_host(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.void) and not hasattr(value, "__cuda_array_interface__")


def _buffer_of(name: str, value: Any) -> Buffer | None:
    if isinstance(value, Buffer):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "SU":  # `describe` refuses text, for the ops
        buffer = describe(name, value.view(f"V{value.itemsize}"))
        return buffer and buffer._replace(dtype=value.dtype)
    return describe(name, value)
