"""Cache keys for arrays. A key holds all that a call can depend on, except the contents and the address."""

import functools
import operator
import sys
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from credit_numba.dispatch import torch_private
from credit_numba.dispatch.libraries import loaded_type, owner_library
from credit_numba.dispatch.tensor_memory import fits_storage
from credit_numba.gpu import driver
from credit_numba.gpu.numba_streams import is_borrowed
from credit_numba.kernel.buffer import Buffer

ALIGNMENT_BITS = 63  # no plan depends on more of an address


class Kind(NamedTuple):
    """How the cache reads and allocates one library's arrays. Its functions keep no array alive."""

    key_and_address: Callable[[Any], tuple[Any, int]]
    address: Callable[[Any], int]
    # Functions of no arguments, for a new array like it and for its stream. Its device is the current one.
    allocator: Callable[[Buffer], Callable[[], Any]]
    stream: Callable[[Buffer], Callable[[], int]]
    is_watched: Callable[[], bool] = bool  # by something that must see the call
    needs_autograd: Callable[[Any], bool] = lambda array: False
    keeps_scratch: bool = False  # for a graph that is being captured
    # Where `allocator` puts an array, if the driver's current context does not decide that.
    current_device: Callable[[], int] | None = None
    mark_written: Callable[[tuple[Any, ...]], None] | None = None  # for autograd
    has_memory: Callable[[Any], bool] | None = None  # if an array can lose it and keep its layout
    can_allocate: Callable[[Buffer], bool] = lambda like: True
    # A quicker test than comparing each key, that distinct arrays are like these in all but their alignment.
    matcher: Callable[[list[Any]], Callable[..., bool]] | None = None

    def must_miss(self, like: Buffer) -> Callable[[], bool]:
        is_watched, current_device, device = self.is_watched, self.current_device, like.device
        if current_device is None or driver.device_count() == 1:
            return is_watched
        return lambda: is_watched() or current_device() != device


def _torch_kind() -> Kind | None:
    """None if a private name is gone, and then every call takes the full path."""
    if torch_private.missing():
        return None
    torch, find = sys.modules["torch"], torch_private.find
    forward, is_grad_enabled = vars(torch.autograd.forward_ad), torch.is_grad_enabled
    count_modes, is_excluded = find("len_torch_dispatch_stack"), find("dispatch_tls_is_dispatch_key_excluded")
    lazy_negation, tensor_guards, empty = find("Negative"), find("TensorGuards"), find("empty_strided_cuda")

    def key_and_address(tensor: Any) -> tuple[Any, Any]:
        if not tensor.is_cuda:
            raise LookupError
        return (
            tensor.shape,
            tensor.stride(),
            tensor.dtype,
            tensor.get_device(),
            (pointer := tensor.data_ptr()) & ALIGNMENT_BITS,
            tensor.requires_grad and is_grad_enabled(),
        ), pointer

    def matcher(tensors: list[Any]) -> Callable[..., bool]:
        # Dynamo's own. It compares types, dispatch keys, dtypes, devices, layouts and `requires_grad`.
        matches = tensor_guards(
            *tensors,
            dynamic_dims_sizes=[list(tensor.shape) for tensor in tensors],
            dynamic_dims_strides=[list(tensor.stride()) for tensor in tensors],
        ).check
        if not any(tensor.requires_grad for tensor in tensors):
            return matches
        grad_mode = is_grad_enabled()
        return lambda *others: is_grad_enabled() is grad_mode and matches(*others)

    def allocator(like: Buffer) -> Callable[[], Any]:
        # Inductor's own, which skips the dispatcher and so half of the time.
        return functools.partial(empty, like.shape, like.owner.stride(), like.owner.dtype)

    def is_watched() -> bool:
        """The matcher sees tracing and `torch.func`, but no lazy view inside `__torch_dispatch__`."""
        return count_modes() or is_excluded(lazy_negation) or forward.get("_current_level", 0) >= 0

    return Kind(
        key_and_address,
        torch.Tensor.data_ptr,
        allocator,
        lambda like: functools.partial(find("cuda_getCurrentRawStream"), like.device),
        is_watched,
        lambda tensor: tensor.requires_grad and is_grad_enabled(),
        keeps_scratch=True,
        current_device=torch.cuda.current_device,
        mark_written=find("increment_version"),
        has_memory=fits_storage,
        matcher=matcher,
    )


def _cupy_kind() -> Kind:
    cupy = sys.modules["cupy"]

    def key_and_address(array: Any) -> tuple[Any, Any]:
        data = array.data
        return (array.shape, array.strides, array.dtype, data.device_id, data.ptr & ALIGNMENT_BITS), data.ptr

    def allocator(like: Buffer) -> Callable[[], Any]:
        shape, strides = like.shape, like.strides
        dense = functools.partial(cupy.ndarray, shape, dtype := like.dtype)
        return dense if like.order == "C" else lambda: cupy.ndarray(shape, dtype, dense().data, strides)

    return Kind(
        key_and_address,
        operator.attrgetter("data.ptr"),
        allocator,
        lambda like: lambda: cupy.cuda.get_current_stream().ptr,
    )


# Numba takes a microsecond to tell an address, and the driver another to tell its device.
_numba_places: weakref.WeakKeyDictionary[Any, tuple[int, int]] = weakref.WeakKeyDictionary()


def _numba_key_and_address(array: Any) -> tuple[Any, Any]:
    if (place := _numba_places.get(memory := array.gpu_data)) is None:
        place = _numba_places[memory] = (
            (pointer := _numba_address(array)),
            driver.device_of(pointer),
        )
    stream = (int(own), getattr(own, "external", False)) if (own := array.stream) else 0
    return (array.shape, array.strides, array.dtype, place[1], place[0] & ALIGNMENT_BITS, stream), place[0]


def _numba_address(array: Any) -> int:
    return array.gpu_data.device_pointer_value or 0


def _numba_allocator(like: Buffer) -> Callable[[], Any]:
    return functools.partial(
        cuda.device_array, like.shape, like.dtype, like.strides, stream=like.owner.stream
    )


def _numba_stream(like: Buffer) -> Callable[[], int]:
    return functools.partial(int, owner_library(like).stream(like))  # it is part of the key


def array_kind(kind: type) -> Kind | None:
    """The `Kind` for exactly this type, or None. A subclass may behave differently, so it has none."""
    if kind is loaded_type("torch", "Tensor") or kind is loaded_type("torch.nn", "Parameter"):
        return _kinds["torch"] if "torch" in _kinds else _kinds.setdefault("torch", _torch_kind())
    if kind is loaded_type("cupy", "ndarray"):
        return _kinds.get("cupy") or _kinds.setdefault("cupy", _cupy_kind())
    return _kinds["numba"] if kind is cuda.devicearray.DeviceNDArray else None


def _numba_can_allocate(like: Buffer) -> bool:
    """False on a borrowed stream, where a result must keep its own call's argument alive."""
    return not is_borrowed(like.owner.stream)


_kinds: dict[str, Kind | None] = {
    "numba": Kind(
        _numba_key_and_address,
        _numba_address,
        _numba_allocator,
        _numba_stream,
        can_allocate=_numba_can_allocate,
    )
}


def is_number(kind: type) -> bool:
    return kind in (int, float) or (issubclass(kind, np.integer | np.floating) and kind is not np.longdouble)


def exactly(value: Any) -> Any:
    """A form of the value that compares -0.0 as different from 0.0."""
    return value or (repr(value),)


def at_call(site: Hashable, values: Sequence[Any]) -> tuple[Kind | None, Hashable]:
    """The kind of a call's arrays and the call's key, or two Nones if it cannot be cached."""
    found = None
    key: list[Any] = [site]
    for value in values:
        if (kind := array_kind(of_value := type(value))) is not None:
            if found not in (None, kind):
                return None, None
            try:
                key.append((found := kind).key_and_address(value)[0])
            except (LookupError, RuntimeError):  # such as a tensor on the host, or a sparse one
                return None, None
        elif is_number(of_value):
            key.append(of_value)
        elif (
            of_value in (bool, str, type(None)) or isinstance(value, np.dtype) or of_value.__name__ == "dtype"
        ):
            key.append((of_value, value))
        elif of_value is tuple and all([type(each) is int for each in value]):
            key.append(value)
        else:
            return None, None
    return found, tuple(key)
