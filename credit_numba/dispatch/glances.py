"""The quickest look at an array: all that a call could depend on but its contents, and its address."""

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from credit_numba.dispatch.libraries import owner_library
from credit_numba.gpu import driver
from credit_numba.kernel.buffer import Buffer

_ALIGNMENT_BITS = 63  # no plan depends on more of an address

Glance = Callable[[Any], tuple[Any, Any]]


class Kind(NamedTuple):
    """How to treat arrays of one type. Nothing that it makes may keep an array alive."""

    glance: Glance
    # Functions of no arguments, for a new array like it and for its stream. Its device is the current one.
    allocator: Callable[[Buffer], Callable[[], tuple[Any, int]]]
    stream: Callable[[Buffer], Callable[[], int]]
    is_watched: Callable[[], bool] = bool  # by something that must see the call
    needs_autograd: Callable[[Any], bool] = lambda array: False
    keeps_scratch: bool = False  # for a graph that is being captured
    # Where `allocator` puts an array, if the driver's current context does not decide that.
    current_device: Callable[[], int] | None = None
    mark_written: Callable[[Any], None] = lambda array: None

    def must_miss(self, like: Buffer) -> Callable[[], bool]:
        is_watched, current_device, device = self.is_watched, self.current_device, like.device
        if current_device is None or driver.device_count() == 1:
            return is_watched
        return lambda: is_watched() or current_device() != device


def _torch_kind() -> Kind:
    torch = sys.modules["torch"]
    core, forward, is_grad_enabled = torch._C, torch.autograd.forward_ad, torch.is_grad_enabled

    def glance(tensor: Any) -> tuple[Any, Any]:
        if not tensor.is_cuda or tensor.is_neg():
            raise LookupError
        return (
            tensor.shape,
            tensor.stride(),
            tensor.dtype,
            tensor.get_device(),
            (pointer := tensor.data_ptr()) & _ALIGNMENT_BITS,
            tensor.requires_grad and is_grad_enabled(),
        ), pointer

    def allocator(like: Buffer) -> Callable[[], tuple[Any, int]]:
        # Inductor's own, which skips the dispatcher and so half of the time.
        empty = core._dynamo.guards._empty_strided_cuda
        shape, strides, dtype = like.shape, like.owner.stride(), like.owner.dtype
        return lambda: (tensor := empty(shape, strides, dtype), tensor.data_ptr())

    def is_watched() -> bool:
        return (
            core._len_torch_dispatch_stack()
            or core._are_functorch_transforms_active()
            or core._is_tracing()
            or forward._current_level >= 0
        )

    return Kind(
        glance,
        allocator,
        lambda like: functools.partial(core._cuda_getCurrentRawStream, like.device),
        is_watched,
        lambda tensor: tensor.requires_grad and is_grad_enabled(),
        keeps_scratch=True,
        current_device=torch.cuda.current_device,
        mark_written=torch.autograd.graph.increment_version,
    )


def _cupy_kind() -> Kind:
    cupy = sys.modules["cupy"]

    def glance(array: Any) -> tuple[Any, Any]:
        data = array.data
        return (array.shape, array.strides, array.dtype, data.device_id, data.ptr & _ALIGNMENT_BITS), data.ptr

    def allocator(like: Buffer) -> Callable[[], tuple[Any, int]]:
        layout = like.shape, like.dtype
        return lambda: (array := cupy.ndarray(*layout), array.data.ptr)

    return Kind(glance, allocator, lambda like: lambda: cupy.cuda.get_current_stream().ptr)


# Numba takes a microsecond to tell an address, and the driver another to tell its device.
_numba_places: weakref.WeakKeyDictionary[Any, tuple[int, int]] = weakref.WeakKeyDictionary()


def _glance_at_numba(array: Any) -> tuple[Any, Any]:
    if (place := _numba_places.get(memory := array.gpu_data)) is None:
        place = _numba_places[memory] = (
            (pointer := memory.device_pointer_value or 0),
            driver.device_of(pointer),
        )
    stream = array.stream and int(array.stream)
    return (array.shape, array.strides, array.dtype, place[1], place[0] & _ALIGNMENT_BITS, stream), place[0]


def _numba_allocator(like: Buffer) -> Callable[[], tuple[Any, int]]:
    layout, stream = (like.shape, like.dtype), like.owner.stream
    return lambda: (
        array := cuda.device_array(*layout, stream=stream),
        array.gpu_data.device_pointer_value or 0,
    )


def _numba_stream(like: Buffer) -> Callable[[], int]:
    return functools.partial(int, owner_library(like).stream(like))  # it is part of the glance


def array_kind(kind: type) -> Kind | None:
    """Exact types only: a subclass may behave differently."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and kind in (torch.Tensor, torch.nn.Parameter):
        return _kinds.get("torch") or _kinds.setdefault("torch", _torch_kind())
    if cupy and kind is cupy.ndarray:
        return _kinds.get("cupy") or _kinds.setdefault("cupy", _cupy_kind())
    return _kinds["numba"] if kind is cuda.devicearray.DeviceNDArray else None


_kinds = {"numba": Kind(_glance_at_numba, _numba_allocator, _numba_stream)}


def is_number(kind: type) -> bool:
    return kind in (int, float, bool) or (
        issubclass(kind, np.integer | np.floating) and kind is not np.longdouble
    )
