"""Borrows any library's array through DLPack, and orders launches with the library that lent it."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from credit_numba.errors import ArgumentError, ArgumentTypeError, DeviceError
from credit_numba.gpu import driver
from credit_numba.intrinsics.convert import BFLOAT16, FLOAT8
from credit_numba.kernel.backend import BoundKernel
from credit_numba.kernel.buffer import Buffer, dense_strides
from credit_numba.kernel.dlpack_lifetime import DLPackOwner

_VERSION = (1, 0)
_CPU, _CUDA, _PINNED, _MANAGED = 1, 2, 3, 13
_READ_ONLY, _IS_COPY = 1, 2
# By type code and bits.
_DTYPES = {(4, 16): BFLOAT16, (6, 8): np.dtype(bool), (10, 8): FLOAT8} | {
    (code, 8 * size): np.dtype(f"{kind}{size}")
    for code, kind, sizes in (
        (0, "i", (1, 2, 4, 8)),
        (1, "u", (1, 2, 4, 8)),
        (2, "f", (2, 4, 8)),
        (5, "c", (8, 16)),
    )
    for size in sizes
}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


# Prototypes of our own, since other packages set different ones on `pythonapi`'s shared functions.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def borrow(name: str, array: Any) -> Buffer:
    """Its owner is a `DLPackOwner`. On a GPU, its elements are ready for work on `stream_of(device)`."""
    try:
        device = _device(array)
        capsule = _export(array, None if device is None else stream_of(device))
        tensor, writable = _contents(capsule)
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentTypeError(
            f"{name} cannot be read through DLPack ({error}); pass a numeric array that is whole, "
            "on the host or on one CUDA GPU (ROCm is not supported)"
        ) from error
    if (dtype := _DTYPES.get((tensor.code, tensor.bits))) is None or tensor.lanes != 1:
        held = getattr(array, "dtype", f"DLPack's type {tensor.code} of {tensor.bits} bits")
        raise ArgumentTypeError(f"{name} holds {held}, which a kernel cannot read; convert it to float32")
    shape = tuple(tensor.shape[: tensor.ndim])
    if tensor.strides:
        strides = tuple([stride * dtype.itemsize for stride in tensor.strides[: tensor.ndim]])
    else:
        strides = dense_strides(shape, dtype.itemsize)
    pointer = (tensor.data or 0) + tensor.byte_offset
    return Buffer(pointer, shape, strides, dtype, device, writable, DLPackOwner(array, capsule))


def address(array: Any) -> int:
    """Of an array that its lender keeps alive, and has ready for the stream that will use it."""
    capsule = array.__dlpack__()
    tensor = _contents(capsule)[0]
    return (tensor.data or 0) + tensor.byte_offset


def _device(array: Any) -> int | None:
    kind, number = array.__dlpack_device__()
    if kind in (_CPU, _PINNED):
        return None
    if kind not in (_CUDA, _MANAGED):
        raise BufferError(f"its device is of type {int(kind)}")
    if not driver.device_count():
        raise DeviceError("it is on a CUDA device, but the driver finds no GPU")
    if kind == _MANAGED:  # DLPack gives all managed memory the number 0, and the driver knows its GPU
        capsule = _export(array, None)
        return driver.device_of(_contents(capsule)[0].data)
    return int(number)


def _export(array: Any, stream: int | None) -> Any:
    try:
        return array.__dlpack__(stream=stream, max_version=_VERSION)
    except TypeError:  # a library from before DLPack 1.0
        return array.__dlpack__(stream=stream)


def _contents(capsule: Any) -> tuple[_Tensor, bool]:
    """The tensor, and whether a write to it is allowed and would reach the array."""
    if _capsule_name(capsule) != b"dltensor_versioned":
        # Such a capsule cannot say that it is read-only, so it is taken to be, as NumPy takes it.
        return _Tensor.from_address(_capsule_pointer(capsule, b"dltensor")), False
    managed = _Versioned.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
    if managed.major != _VERSION[0]:
        raise BufferError(f"it has version {managed.major}.{managed.minor}")
    return managed.tensor, not managed.flags & (_READ_ONLY | _IS_COPY)


@functools.cache
def stream_of(device: int) -> int:
    """DLPack does not tell the lender's stream. The lender makes this one wait for the array instead."""
    with driver.on_device(device):
        return driver.new_stream()


def awaited(kernel: BoundKernel, device: int, streams: Sequence[int]) -> BoundKernel:
    """The kernel, for a launch on borrowed device arrays that involves `streams`.

    It ends before it returns. The lender cannot be told of it, and so would read a result too early, or
    give an argument's memory to another array.
    """
    with driver.on_device(device):
        if any([driver.is_capturing(stream) for stream in streams]):
            raise ArgumentError(
                "a CUDA graph is being captured, and a call on JAX or other DLPack arrays waits for the "
                "GPU; pass PyTorch tensors, or call it outside the graph"
            )

    def launch(values: Sequence[Any], stream: int) -> None:
        with driver.on_device(device):
            if stream != stream_of(device):
                driver.order_streams(stream_of(device), then=stream)
            try:
                kernel(values, stream)
            finally:
                driver.synchronize(stream)

    return launch
