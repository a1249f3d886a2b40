"""The memory behind a pointer argument, which the simulator must know to check accesses through it."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from credit_numba.dispatch.libraries import describe, loaded_type
from credit_numba.errors import ArgumentError, CreditError
from credit_numba.gpu.abi import pointee_of
from credit_numba.kernel.buffer import Buffer, blank
from credit_numba.kernel.nested import is_branch
from credit_numba.kernel.typed_arguments import PointerArgument
from credit_numba.location import is_in_package


def with_memory(name: str, argument: Any, buffers: dict[str, Buffer]) -> Any:
    """The argument, with each bare address replaced by the rest of the array that it points into."""
    if not is_branch(argument):
        return argument
    if not isinstance(argument, PointerArgument) or isinstance(argument[0], Buffer):
        members = [with_memory(name, member, buffers) for member in argument]
        return argument._make(members) if hasattr(argument, "_make") else tuple(members)
    address, dtype = int(argument[0]), pointee_of(argument.numba_type)
    if not address:
        return argument._make([blank((0,), dtype)])
    around = [
        each for each in (*buffers.values(), *_callers_arrays()) if each.extent[0] <= address < each.extent[1]
    ]
    if not around:
        raise ArgumentError(
            f"{name} has the address {address:#x}, which is in no array among the arguments or the caller's "
            "variables, so the simulator cannot check it; pass the array in place of its address"
        )
    array = max(around, key=lambda each: each.extent[1])
    count = (array.extent[1] - address) // dtype.itemsize
    return argument._make(
        [array._replace(pointer=address, shape=(count,), strides=(dtype.itemsize,), dtype=dtype)]
    )


def _callers_arrays() -> Iterator[Buffer]:
    libraries = np.ndarray, loaded_type("torch", "Tensor")
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if is_in_package(frame.f_code):
            continue
        for name, value in (*frame.f_locals.items(), *frame.f_globals.items()):
            if issubclass(type(value), libraries) or hasattr(type(value), "__cuda_array_interface__"):
                with contextlib.suppress(CreditError):  # an array that no kernel could take
                    if buffer := describe(name, value):
                        yield buffer
