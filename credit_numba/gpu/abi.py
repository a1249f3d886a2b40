"""How Numba types a kernel's arguments, and lays them out as parameters."""

import ctypes
import functools
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.cuda import types
from numba.cuda.core import sigutils
from numba.cuda.descriptor import cuda_target
from numba.cuda.np.numpy_support import as_dtype, from_dtype

from credit_numba.errors import ArgumentTypeError
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.nested import is_branch, leaves

_SLOT = 8
_PACKED_BY_STRUCT = {"b1": "?", "f4": "f", "f8": "d"}
_PACKED_BY_STRUCT |= dict(zip(["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"], "bhiqBHIQ", strict=True))


def type_of(argument: Any) -> types.Type:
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


def parse_signatures(signatures: Any) -> list[tuple[types.Type, ...]]:
    listed = signatures if isinstance(signatures, list) else [signatures]
    try:
        return [sigutils.normalize_signature(signature)[0] for signature in listed]
    except (TypeError, NameError, SyntaxError) as error:
        raise ArgumentTypeError(f"{signatures!r} is neither a function nor a Numba signature") from error


def conform(arguments: dict[str, Any], signatures: list[tuple[types.Type, ...]]) -> tuple[Any, ...]:
    """Cast scalars to the types of the signature that Numba would pick."""
    given = {name: type_of(argument) for name, argument in arguments.items()}
    cases = [types.void(*signature) for signature in signatures]
    if (best := cuda_target.typing_context.resolve_overload("kernel", cases, (*given.values(),), {})) is None:
        nearest = min((_misfits(given, signature) for signature in signatures), key=len)
        raise ArgumentTypeError(f"the arguments fit none of the kernel's signatures: {'; '.join(nearest)}")
    return tuple(
        argument.astype(as_dtype(declared)) if isinstance(argument, np.generic) else argument
        for argument, declared in zip(arguments.values(), best.args, strict=True)
    )


def _misfits(given: dict[str, types.Type], signature: tuple[types.Type, ...]) -> list[str]:
    if len(signature) != len(given):
        return [f"one has {len(signature)} types, so give it one for each of {', '.join(given)}"]
    return [
        f"{name} is {_in_words(actual)}, so pass {_in_words(declared)} or change the signature"
        for (name, actual), declared in zip(given.items(), signature, strict=True)
        if cuda_target.typing_context.can_convert(actual, declared) is None
    ]


def _in_words(kind: types.Type) -> str:
    if not isinstance(kind, types.Array):
        return str(kind)
    order = {"C": "C-contiguous", "F": "Fortran-contiguous", "A": "strided"}[kind.layout]
    return f"a {'' if kind.mutable else 'read-only '}{order} {kind.ndim}-d array of {kind.dtype}"


class Parameters:
    """The driver takes a pointer to each parameter, so those that vary sit together and are set at once."""

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        flat = list(leaves(arguments))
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
