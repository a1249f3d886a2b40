"""A copy's destination off the pipeline's GPU: checked, ordered with its own stream, and kept alive."""

import collections
import contextlib
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

from cuda.bindings import driver as cu

from credit_numba.dispatch.libraries import DLPack, owner_library
from credit_numba.errors import ArgumentError, DeviceError
from credit_numba.gpu import driver
from credit_numba.gpu.pinned import is_pinned
from credit_numba.kernel.buffer import Buffer

_SECONDS_BETWEEN_LOOKS = 0.05
_lock = threading.Lock()
# (device, event, arrays), oldest first. A thread empties it, and runs only while it is not empty.
_held: collections.deque[tuple[int, Any, Sequence[Buffer]]] = collections.deque()


def check_pinned(name: str, array: Buffer, device: int) -> None:
    """A copy to pageable memory would make the host wait for the kernels."""
    if array.device is None and array.size:
        with driver.on_device(device):
            if not is_pinned(*array.extent):
                raise ArgumentError(
                    f"{name} is in pageable host memory, and the copy engine needs it pinned; make it with "
                    "torch.empty(..., pin_memory=True), numba.cuda.pinned_array or cupyx.empty_pinned"
                )


@contextlib.contextmanager
def ordered_with(on_other_gpus: dict[str, Buffer], device: int, main: int) -> Iterator[None]:
    """The block's work on `main` follows the work so far on each array's stream, which then follows it."""
    with driver.on_device(device):
        if on_other_gpus and main and driver.is_capturing(main):
            raise ArgumentError(
                f"a CUDA graph is being captured, and its replays could not be ordered with the GPU that "
                f"{next(iter(on_other_gpus))} is on; call the pipeline outside the graph"
            )
    libraries = [(owner_library(each), each) for each in on_other_gpus.values()]
    theirs = {(each.device, library.stream(each)) for library, each in libraries}
    for other in theirs:
        _order_across(other, then=(device, main))
    yield
    for other in theirs:
        _order_across((device, main), then=other)
    if any(isinstance(library, DLPack) for library, _ in libraries):  # its lender has no stream to order
        with driver.on_device(device):
            driver.synchronize(main)


def _order_across(first: tuple[Any, int], then: tuple[Any, int]) -> None:
    """Each is (device, stream). An event is recorded in its own context, and may be awaited in any."""
    with driver.on_device(first[0]):
        event = _recorded(first[1])
        try:
            with driver.on_device(then[0]):
                driver.checked(cu.cuStreamWaitEvent(then[1], event, 0))
        finally:
            cu.cuEventDestroy(event)


def _recorded(stream: int) -> Any:
    event = driver.checked(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
    driver.checked(cu.cuEventRecord(event, stream))
    return event


def hold(arrays: Sequence[Buffer], device: int, stream: int) -> None:
    """Keeps host arrays until the stream's work so far has ended.

    Their allocators know nothing of our copies, and would give a dropped array's memory to another.
    """
    with driver.on_device(device):
        if stream and driver.is_capturing(stream):
            return
        event = _recorded(stream)
    with _lock:
        _held.append((device, event, arrays))
        if len(_held) == 1:
            threading.Thread(target=_watch, name="credit_numba copy destinations", daemon=True).start()


def _watch() -> None:
    time.sleep(_SECONDS_BETWEEN_LOOKS)
    while let_go():
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def let_go() -> bool:
    """Drops the arrays whose copies have ended or failed. Returns whether any are left."""
    while True:
        device, event = _held[0][:2]
        # The arrays are dropped inside it too, since freeing one may call the driver.
        with contextlib.ExitStack() as setting:
            with contextlib.suppress(DeviceError):  # a GPU that has stopped copies nothing more
                setting.enter_context(driver.on_device(device))
                setting.enter_context(driver.relaxed_capture())
                if cu.cuEventQuery(event)[0] == cu.CUresult.CUDA_ERROR_NOT_READY:
                    return True
                cu.cuEventDestroy(event)
            with _lock:
                _held.popleft()
                if not _held:
                    return False
