"""The array libraries: how each describes an array, makes a new one, and names its current stream."""

import contextlib
import functools
import math
import sys
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from numba import cuda

from credit_numba.dispatch import dlpack, tensor_memory, torch_private
from credit_numba.dispatch.deferred import Placeholder
from credit_numba.errors import ArgumentError, ArgumentTypeError, DeviceError
from credit_numba.gpu import driver
from credit_numba.gpu.numba_streams import LEGACY_DEFAULT_STREAM, stream_beside
from credit_numba.intrinsics.convert import BFLOAT16, FLOAT8
from credit_numba.intrinsics.vector import VECTOR_BYTES
from credit_numba.kernel.buffer import Buffer, aligned_empty, dense_strides
from credit_numba.kernel.dlpack_lifetime import DLPackOwner

_MOST_AXES = 64  # as in NumPy
# For messages.
ANY_ARRAY = "a NumPy, CuPy, PyTorch, Numba, JAX or other DLPack array"


class Library(Protocol):
    def describe(self, name: str, array: Any) -> Buffer: ...

    def empty(self, like: Buffer, shape: tuple[int, ...], dtype: np.dtype) -> tuple[Any, int]:
        """A dense array beside `like`, and its pointer. Most libraries also take permuted `strides`."""

    def stream(self, buffer: Buffer) -> int:
        """The stream on which the owner expects its device array to be used."""


class NumPy:
    def describe(self, name: str, array: Any) -> Buffer:
        # Naming `np.ma` imports it, which would double a first call's time.
        is_masked = type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray)
        if array.dtype.hasobject or array.dtype.kind in "SUT" or is_masked:
            what = "a masked array" if is_masked else f"an array of {array.dtype}"
            raise ArgumentTypeError(
                f"{name} is {what}, which a kernel cannot read; pass a plain numeric array"
            )
        if not array.dtype.isnative:
            raise ArgumentTypeError(
                f"{name} has the other byte order; pass {name}.astype({name}.dtype.newbyteorder('='))"
            )
        return Buffer(
            array.ctypes.data, array.shape, array.strides, array.dtype, None, array.flags.writeable, array
        )

    def empty(
        self, like: Buffer, shape: tuple[int, ...], dtype: np.dtype, strides: Any = None
    ) -> tuple[Any, int]:
        array = aligned_empty(shape, dtype, strides)
        return array, array.ctypes.data

    def stream(self, buffer: Buffer) -> int:
        return 0


class Torch:
    def __init__(self) -> None:
        self._torch = torch = sys.modules["torch"]
        names = """bool uint8 uint16 uint32 uint64 int8 int16 int32 int64
            float16 float32 float64 complex64 complex128"""
        self._from_numpy = {np.dtype(name): getattr(torch, name) for name in names.split()}
        self._from_numpy |= {BFLOAT16: torch.bfloat16, FLOAT8: torch.float8_e4m3fn}
        self._to_numpy = {theirs: ours for ours, theirs in self._from_numpy.items()}

    def describe(self, name: str, array: Any) -> Buffer:
        tensor_memory.refuse_nested(name, array)
        if array.is_cuda and self._torch.version.hip:
            raise tensor_memory.amd_refusal(name)
        dtype = self._to_numpy.get(array.dtype)
        if dtype is None or array.layout is not self._torch.strided or not (array.is_cuda or array.is_cpu):
            raise ArgumentTypeError(
                f"{name} is a {array.layout} tensor of {array.dtype} on {array.device}; "
                "pass a dense CPU or CUDA tensor of bools, integers or floats of 16 bits or more"
            )
        if is_copy := tensor_memory.is_lazy(array):
            array = tensor_memory.resolved(name, array)
        tensor_memory.check_memory(name, array)
        strides = tuple([stride * dtype.itemsize for stride in array.stride()])
        device = array.get_device() if array.is_cuda else None
        return Buffer(array.data_ptr(), tuple(array.shape), strides, dtype, device, not is_copy, array)

    def empty(
        self, like: Buffer, shape: tuple[int, ...], dtype: np.dtype, strides: Any = None
    ) -> tuple[Any, int]:
        steps = [stride // dtype.itemsize for stride in strides or ()]
        make = functools.partial(self._torch.empty_strided, stride=steps) if strides else self._torch.empty
        tensor = make(shape, dtype=self._from_numpy[dtype], device=like.owner.device)
        if type(tensor) is not self._torch.Tensor and not tensor_memory.has_storage(tensor):
            raise ArgumentTypeError(
                f"a PyTorch mode makes each new tensor a {type(tensor).__name__}, which has no memory "
                "for this call's result; make the call outside that mode"
            )
        return tensor, tensor.data_ptr()

    def stream(self, buffer: Buffer) -> int:
        # The public `current_stream` builds an object and costs microseconds.
        return torch_private.find("cuda_getCurrentRawStream")(buffer.device)


class CuPy:
    def __init__(self) -> None:
        self._cupy = sys.modules["cupy"]

    def describe(self, name: str, array: Any) -> Buffer:
        if self._cupy.cuda.runtime.is_hip:
            raise tensor_memory.amd_refusal(name)
        return Buffer(array.data.ptr, array.shape, array.strides, array.dtype, array.device.id, True, array)

    def empty(
        self, like: Buffer, shape: tuple[int, ...], dtype: np.dtype, strides: Any = None
    ) -> tuple[Any, int]:
        if dtype == FLOAT8:
            raise ArgumentTypeError(
                f"the result is {FLOAT8}, which CuPy lacks; pass numba.cuda.as_cuda_array(x) instead"
            )
        with like.owner.device:
            array = self._cupy.empty(shape, dtype)
            array = self._cupy.ndarray(shape, dtype, array.data, strides) if strides else array
        return array, array.data.ptr

    def stream(self, buffer: Buffer) -> int:
        return self._cupy.cuda.get_current_stream(buffer.device).ptr


class Numba:
    """Numba's device arrays, and any other with `__cuda_array_interface__`."""

    def describe(self, name: str, array: Any) -> Buffer:
        interface = array.__cuda_array_interface__
        if interface.get("mask") is not None:
            raise ArgumentTypeError(
                f"{name} is a masked array, which a kernel cannot read; pass a plain array"
            )
        # The interface cannot name bfloat16.
        dtype = (
            array.dtype
            if isinstance(getattr(array, "dtype", None), np.dtype)
            else np.dtype(interface["typestr"])
        )
        (pointer, read_only), shape = interface["data"], tuple(interface["shape"])
        strides = tuple(interface.get("strides") or dense_strides(shape, dtype.itemsize))
        return Buffer(pointer or 0, shape, strides, dtype, driver.device_of(pointer), not read_only, array)

    def empty(
        self, like: Buffer, shape: tuple[int, ...], dtype: np.dtype, strides: Any = None
    ) -> tuple[Any, int]:
        with cuda.gpus[like.device]:
            array = cuda.device_array(shape, dtype, strides, stream=stream_beside(like.owner))
        return array, array.__cuda_array_interface__["data"][0] or 0

    def stream(self, buffer: Buffer) -> int:
        stream = int(buffer.owner.__cuda_array_interface__.get("stream") or 0)
        return 0 if stream == LEGACY_DEFAULT_STREAM else stream


class DLPack:
    """Any other array with `__dlpack__`."""

    def describe(self, name: str, array: Any) -> Buffer:
        return dlpack.borrow(name, array)

    def empty(self, like: Buffer, shape: tuple[int, ...], dtype: np.dtype) -> tuple[Any, int]:
        """Of NumPy or Numba, if the array's own library cannot make one that a kernel can fill."""
        model = like.owner.array if type(like.owner) is DLPackOwner else like.owner
        if (array := self._new(model, shape, dtype)) is not None:
            made = dlpack.borrow("the result", array)
            is_as_asked = (made.shape, made.dtype, made.device, made.order) == (
                shape,
                dtype,
                like.device,
                "C",
            )
            if is_as_asked and self._may_fill(made) and not made.pointer % VECTOR_BYTES:
                return array, made.pointer
        if like.device is None:
            return NumPy().empty(like, shape, dtype)
        with cuda.gpus[like.device]:
            array = cuda.device_array(shape, dtype)
        return array, array.__cuda_array_interface__["data"][0] or 0

    def _new(self, model: Any, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        namespace = model.__array_namespace__() if hasattr(model, "__array_namespace__") else None
        if namespace is None or not hasattr(namespace, dtype.name):
            return None
        return namespace.empty(shape, dtype=getattr(namespace, dtype.name), device=model.device)

    def _may_fill(self, new: Buffer) -> bool:
        return new.writable

    def stream(self, buffer: Buffer) -> int:
        assert buffer.device is not None
        return dlpack.stream_of(buffer.device)


class Jax(DLPack):
    """Its arrays are immutable, so only a result is ever written, and before anyone else has it."""

    def __init__(self) -> None:
        self._jax = sys.modules["jax"]

    def describe(self, name: str, array: Any) -> Buffer:
        if isinstance(array, self._jax.core.Tracer):
            raise ArgumentTypeError(
                f"{name} is being traced by JAX, so it has no elements yet; only calls of row ops and row "
                "functions can be traced, so make this one outside jax.jit, jax.grad and jax.vmap"
            )
        if array.is_deleted():
            raise ArgumentTypeError(f"{name} has been deleted or donated; pass the array that replaced it")
        return super().describe(name, array)._replace(writable=False)

    def _new(self, model: Any, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        jax = self._jax
        # By default JAX makes 32 bits where 64 are asked for.
        is_narrowed = jax.dtypes.canonicalize_dtype(dtype) != dtype
        with (
            jax.ensure_compile_time_eval(),
            jax.enable_x64(True) if is_narrowed else contextlib.nullcontext(),
        ):
            array = jax.numpy.empty(shape, dtype, device=model.device)
            # No computation makes a scalar, so it could be a constant that others share.
            return array if shape else array.copy()

    def _may_fill(self, new: Buffer) -> bool:
        return True


def loaded_type(module: str, name: str) -> Any:
    """It imports nothing. Until the module has the type, as while another thread imports it, none matches."""
    return getattr(sys.modules.get(module), name, ())


@functools.lru_cache(256)
def _library_of_type(kind: type) -> Library | None:
    # Numba's managed and mapped arrays are NumPy arrays too.
    if issubclass(kind, np.ndarray) and not hasattr(kind, "__cuda_array_interface__"):
        return NumPy()
    for module, array_type, library in (("torch", "Tensor", Torch), ("cupy", "ndarray", CuPy)):
        if issubclass(kind, loaded_type(module, array_type)):
            return library()
    # By module, because its tracers are no subclass of its arrays.
    if kind.__module__.partition(".")[0] in ("jax", "jaxlib") and hasattr(kind, "__dlpack__"):
        return Jax()
    return None


def library_of(value: Any) -> Library | None:
    """None if the value is no array."""
    kind: Any = type(value)
    if (library := _library_of_type(kind)) is not None:
        return library
    # A tracer's proxy has every attribute.
    if isinstance(getattr(value, "__cuda_array_interface__", None), Mapping):
        return Numba()
    return DLPack() if hasattr(kind, "__dlpack__") and not isinstance(value, np.generic) else None


def describe(name: str, value: Any, may_copy: bool = False) -> Buffer | None:
    library = library_of(value)
    if library is None:
        return None
    buffer = library.describe(name, value)
    if (axes := len(buffer.shape)) > _MOST_AXES:
        raise ArgumentError(f"{name} has {axes} axes, over the limit of {_MOST_AXES}; reshape it to fewer")
    if not buffer.pointer and buffer.size:
        raise ArgumentTypeError(f"{name} has elements, but a null pointer; pass an array that has memory")
    if buffer.pointer and buffer.device is not None and driver.is_in_other_context(buffer.device):
        raise DeviceError(
            f"{name} is on GPU {buffer.device}, where a green or other non-primary CUDA context is current; "
            "only the primary context is supported, so pop that context before the call"
        )
    if _is_misaligned(buffer.pointer, buffer.strides, buffer.dtype):
        if may_copy and type(library) is Torch and buffer.device is None:
            # A checkpoint that is mapped into memory may start its tensors at any byte.
            return library.describe(name, value.detach().clone())
        raise ArgumentTypeError(
            f"{name} has elements that are not aligned to {buffer.dtype.alignment} bytes; "
            "pass an aligned array, such as a copy of it"
        )
    return buffer


def _is_misaligned(pointer: int, strides: tuple[int, ...], dtype: np.dtype) -> bool:
    return bool(math.gcd(pointer, *strides) % dtype.alignment)


def _holds_a_masked_array(members: list[Any] | tuple[Any, ...]) -> bool:
    kinds = set(map(type, members))  # so that no Python runs for each number
    if any(issubclass(kind, loaded_type("numpy.ma", "MaskedArray")) for kind in kinds):
        return True
    is_nested = any(issubclass(kind, list | tuple) for kind in kinds)
    return is_nested and any(
        _holds_a_masked_array(each) for each in members if isinstance(each, list | tuple)
    )


def describe_input(name: str, value: Any) -> Buffer | None:
    """For an argument that is only read, so that a copy can stand in for a list or an awkward host array."""
    if isinstance(value, list | tuple):
        try:
            members, value = value, np.asarray(value)
        except (ValueError, TypeError, RuntimeError) as error:
            raise ArgumentTypeError(
                f"{name} is a {type(value).__name__} that makes no array ({error}); "
                "give it numbers in rows of equal length, or pass an array"
            ) from None
        if _holds_a_masked_array(members):
            raise ArgumentTypeError(
                f"{name} holds a masked array, whose mask would be lost; pass plain arrays"
            )
    if isinstance(value, np.ndarray) and (
        not value.dtype.isnative or _is_misaligned(value.ctypes.data, value.strides, value.dtype)
    ):
        value = value.astype(value.dtype.newbyteorder("="))
    return describe(name, value, may_copy=True)


def owner_library(buffer: Buffer) -> Library:
    if type(owner := buffer.owner) is Placeholder:
        return owner.call
    library = library_of(owner.array if type(owner) is DLPackOwner else owner)
    assert library is not None, "every described buffer has an owner"
    return library
