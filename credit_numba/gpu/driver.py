"""Checked calls to the CUDA driver, and the contexts that they run in."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from cuda.bindings import driver as cu

from credit_numba.errors import DeviceError, warn


def checked(result: tuple[Any, ...]) -> Any:
    """The value of a driver call, or its error."""
    if result[0]:
        name, text = (describe(result[0])[1] for describe in (cu.cuGetErrorName, cu.cuGetErrorString))
        raise DeviceError(f"the CUDA driver reports {name.decode()}: {text.decode()}")
    return result[1] if len(result) == 2 else result[1:]


@functools.cache
def has_library() -> bool:
    """Whether the driver is installed. It is not started, so a forked child can still use CUDA."""
    try:
        cu.cuCtxGetCurrent()
    except (RuntimeError, OSError):
        return False
    return True


@functools.cache
def device_count() -> int:
    if not has_library():
        return 0
    started = cu.cuInit(0)
    if started[0] in (cu.CUresult.CUDA_ERROR_NO_DEVICE, cu.CUresult.CUDA_ERROR_STUB_LIBRARY):
        return 0
    try:
        checked(started)
    except DeviceError as error:
        warn(f"credit_numba cannot use the GPU: {error}")
        return 0
    return checked(cu.cuDeviceGetCount())


def current_device() -> int:
    has_context = int(checked(cu.cuCtxGetCurrent()))
    return int(checked(cu.cuCtxGetDevice())) if has_context else 0


def total_bytes(device: int) -> int:
    return int(checked(cu.cuDeviceTotalMem(checked(cu.cuDeviceGet(device)))))


def device_of(pointer: int) -> int:
    if not device_count():
        raise DeviceError("an array is on a CUDA device, but the driver finds no GPU; ROCm is not supported")
    if not pointer:  # an empty array
        return current_device()
    ordinal = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return checked(cu.cuPointerGetAttribute(ordinal, pointer))


@functools.cache
def primary_context(device: int) -> Any:
    """The context that PyTorch, CuPy and Numba use too."""
    checked(cu.cuInit(0))
    return checked(cu.cuDevicePrimaryCtxRetain(checked(cu.cuDeviceGet(device))))


def give_thread_a_context(device: int) -> None:
    """If the thread has no context, it gets the primary one, as it would at PyTorch's first launch."""
    if not int(checked(cu.cuCtxGetCurrent())):
        checked(cu.cuCtxSetCurrent(primary_context(device)))


def is_in_other_context(device: int) -> bool:
    """Whether this thread has a context on the device that is not the primary one.

    Stream 0 then means that context's stream, and a launch in the primary context would not follow it.
    """
    if not (context := int(checked(cu.cuCtxGetCurrent()))) or context == int(primary_context(device)):
        return False
    return int(checked(cu.cuCtxGetDevice())) == device


@contextlib.contextmanager
def on_device(device: int) -> Iterator[None]:
    """It leaves the thread's current device as it was, even if there was none."""
    checked(cu.cuCtxPushCurrent(primary_context(device)))
    try:
        yield
    finally:
        cu.cuCtxPopCurrent()


def order_streams(first: int, then: int) -> None:
    """Make later work on `then` wait for what is already on `first`, with no host synchronisation."""
    event = checked(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
    try:
        checked(cu.cuEventRecord(event, first))
        checked(cu.cuStreamWaitEvent(then, event, 0))
    finally:
        cu.cuEventDestroy(event)


def new_stream() -> int:
    """One that does not wait for the default stream."""
    return int(checked(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)))


@contextlib.contextmanager
def own_stream() -> Iterator[int]:
    """A new stream, whose work has ended when the block has."""
    stream = new_stream()
    try:
        yield stream
    finally:
        cu.cuStreamSynchronize(stream)
        cu.cuStreamDestroy(stream)


def is_capturing(stream: int) -> bool:
    return bool(checked(cu.cuStreamIsCapturing(stream)))


@contextlib.contextmanager
def relaxed_capture() -> Iterator[None]:
    """Calls made inside it do not invalidate a graph that any thread is capturing."""
    mode = checked(
        cu.cuThreadExchangeStreamCaptureMode(cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    )
    try:
        yield
    finally:
        cu.cuThreadExchangeStreamCaptureMode(mode)


@contextlib.contextmanager
def sparing_captures() -> Iterator[None]:
    """For tracing and compiling, during which Python collects garbage, such as old device arrays and graphs.

    Freeing those would otherwise invalidate a graph that is being captured.
    """
    is_unusable, context = cu.cuCtxGetCurrent() if has_library() else (True, 0)  # an error until it starts
    with contextlib.ExitStack() as stack:
        if not is_unusable and int(context):
            with contextlib.suppress(DeviceError):  # the simulator must still run after a GPU's fault
                stack.enter_context(relaxed_capture())
        yield


@contextlib.contextmanager
def outside_any_graph() -> Iterator[int]:
    """A stream for setting up, on which work runs at once, even while a graph is being captured."""
    with relaxed_capture():
        stream = new_stream()
        try:
            yield stream
        finally:
            cu.cuStreamDestroy(stream)


@contextlib.contextmanager
def allocation(nbytes: int) -> Iterator[int]:
    pointer = checked(cu.cuMemAlloc(nbytes))
    try:
        yield int(pointer)
    finally:
        cu.cuMemFree(pointer)


def copy(destination: int, source: int, nbytes: int, stream: int) -> None:
    """Between host and device, in either direction, after the stream's earlier work. It waits for the end."""
    start_copy(destination, source, nbytes, stream)
    synchronize(stream)


def start_copy(destination: int, source: int, nbytes: int, stream: int) -> None:
    checked(cu.cuMemcpyAsync(destination, source, nbytes, stream))


def synchronize_device(device: int) -> None:
    with on_device(device):
        checked(cu.cuCtxSynchronize())


def synchronize(stream: int) -> None:
    checked(cu.cuStreamSynchronize(stream))
