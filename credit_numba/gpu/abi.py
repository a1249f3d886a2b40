"""How Numba types a kernel's arguments, and lays them out as parameters."""

import ctypes
import enum
import functools
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numba.cuda import types
from numba.cuda.descriptor import cuda_target
from numba.cuda.np.numpy_support import from_dtype
from numba.cuda.typing.typeof import typeof

from credit_numba.errors import ArgumentTypeError
from credit_numba.intrinsics.emitter import dtype_of
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.nested import is_branch
from credit_numba.kernel.typed_arguments import PointerArgument, RecordArgument, Typed

SCALARS = (types.Number, types.Boolean, types.NPDatetime, types.NPTimedelta)
POINTERS = (types.CPointer, types.RawPointer)
_SLOT = 8
_PACKED_BY_STRUCT = {"b1": "?", "f4": "f", "f8": "d"}
_PACKED_BY_STRUCT |= dict(zip(["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"], "bhiqBHIQ", strict=True))


def type_of(argument: Any) -> types.Type:
    if isinstance(argument, Typed):
        return argument.numba_type
    if is_branch(argument):
        return types.BaseTuple.from_types([type_of(member) for member in argument], type(argument))
    if isinstance(argument, Buffer):
        element = from_dtype(argument.dtype)
        return types.Array(element, len(argument.shape), argument.order, readonly=not argument.writable)
    if isinstance(argument, types.Type):
        return argument
    return types.none if argument is None else from_dtype(argument.dtype)


@functools.lru_cache
def has_type(dtype: np.dtype) -> bool:
    try:
        from_dtype(dtype)
    except Exception:  # its class differs between Numba and Numba-CUDA
        return False
    return True


def numbas_type_of(value: Any) -> types.Type | None:
    """What Numba's `typeof` makes of a Python value, with the rules that extensions have registered."""
    try:
        return typeof(value)
    except Exception:  # any library's array may raise its own
        return None


def enum_type(name: str, member: enum.Enum) -> types.Type:
    if (kind := numbas_type_of(member)) is None:
        raise ArgumentTypeError(
            f"{name} is a member of {type(member).__name__}, whose values Numba cannot give one type; "
            "make them all integers, or pass the member's value"
        )
    return kind


def record_type(dtype: np.dtype) -> types.Type:
    return from_dtype(dtype)


def is_tuple_type(kind: types.Type) -> bool:
    return isinstance(kind, types.BaseTuple)


def pointee_of(pointer: types.Type) -> np.dtype:
    """Bytes for a `void *`, and addresses for a pointer to pointers."""
    element = getattr(pointer, "dtype", types.uint8)
    return dtype_of(types.uintp if isinstance(element, POINTERS) else element)


def fields_of(kind: types.Type) -> dict[str, types.Type]:
    """The members of a type that an extension has given a struct model. Other types have none."""
    if isinstance(kind, (*SCALARS, types.Array, types.BaseTuple)):
        return {}
    model = cuda_target.target_context.data_model_manager[kind]
    return dict(zip(getattr(model, "_fields", ()), getattr(model, "_members", ()), strict=True))


def as_passed(argument: Any) -> Iterator[Any]:
    """Its leaves, with an address in place of each buffer that is passed as no more than that."""
    if isinstance(argument, PointerArgument | RecordArgument):
        yield np.uint64(0)
    elif is_branch(argument):
        for member in argument:
            yield from as_passed(member)
    else:
        yield argument


class Parameters:
    """The driver takes a pointer to each parameter, so those that vary sit together and are set at once."""

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        flat = list(as_passed(arguments))
        formats = [_format(leaf) for leaf in flat]
        self._as_bytes = [position for position, code in enumerate(formats) if code.endswith("s")]
        # Two slots a leaf, for complex128.
        self._layout = struct.Struct(
            "<" + "".join(f"{code}{2 * _SLOT - struct.calcsize(code)}x" for code in formats)
        )
        self._varying = (ctypes.c_int64 * (2 * len(flat)))()
        # With no value that needs converting, a caller can give addresses and Python numbers directly.
        self.set_words = (
            None if self._as_bytes else functools.partial(self._layout.pack_into, self._varying, 0)
        )
        self._fixed: list[ctypes.c_int64] = []
        addresses = [
            address
            for position, leaf in enumerate(flat)
            for address in self._addresses(leaf, ctypes.addressof(self._varying) + 2 * _SLOT * position)
        ]
        self._table = (ctypes.c_void_p * len(addresses))(*addresses)
        self.address = ctypes.addressof(self._table) if addresses else 0

    def _addresses(self, leaf: Any, value_address: int) -> list[int]:
        if isinstance(leaf, Buffer):
            meminfo = parent = 0
            head = self._keep(meminfo, parent, leaf.size, leaf.dtype.itemsize)
            return [*head, value_address, *self._keep(*leaf.shape, *leaf.strides)]
        if isinstance(leaf, np.complexfloating):
            return [value_address, value_address + leaf.itemsize // 2]
        return [value_address]

    def _keep(self, *numbers: int) -> list[int]:
        cells = [ctypes.c_int64(number) for number in numbers]
        self._fixed += cells
        return [ctypes.addressof(cell) for cell in cells]

    def set(self, flat: Sequence[Any]) -> None:
        values: list[Any] = [leaf.pointer if type(leaf) is Buffer else leaf for leaf in flat]
        for position in self._as_bytes:
            values[position] = values[position].tobytes()
        self._layout.pack_into(self._varying, 0, *values)


def _format(leaf: Any) -> str:
    if isinstance(leaf, Buffer):
        return "Q"
    return "?" if leaf is None else _PACKED_BY_STRUCT.get(leaf.dtype.str[1:], f"{leaf.itemsize}s")
