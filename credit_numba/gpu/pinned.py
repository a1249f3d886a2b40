"""Pinned host memory, which the GPU's copy engines read and write while the host does other work."""

import contextlib
import threading
import weakref
from collections.abc import Iterator

import numpy as np
from cuda.bindings import driver as cu

from credit_numba.gpu.device import Device
from credit_numba.gpu.driver import checked
from credit_numba.kernel.buffer import Buffer, aligned_empty

# Pinning takes longer than copying, so a process keeps up to so much of it for each GPU.
MOST_KEPT_BYTES = 2**28
LARGEST_BYTES = MOST_KEPT_BYTES // 2
_GRAIN = 2**20  # so that calls of about one size share their buffers
_BYTE = np.dtype(np.uint8)

_kept: weakref.WeakKeyDictionary[Device, list[Buffer]] = weakref.WeakKeyDictionary()  # the oldest first
_lock = threading.Lock()


def is_pinned(low: int, high: int) -> bool:
    # Unlike the call for one attribute, this one takes pageable memory for no error, and gives 0.
    asked = [cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE]
    kinds = [checked(cu.cuPointerGetAttributes(1, asked, address))[0] for address in (low, high - 1)]
    return all(int(kind) == int(cu.CUmemorytype.CU_MEMORYTYPE_HOST) for kind in kinds)


@contextlib.contextmanager
def staging(device: Device, nbytes: int) -> Iterator[Buffer]:
    """At least so many bytes, for the current GPU. They are pageable if too many to pin, which is slower."""
    size = nbytes + -nbytes % _GRAIN
    buffer = _take(device, size) if 0 < size <= LARGEST_BYTES else None
    if buffer is None:
        array = aligned_empty((nbytes,), _BYTE)
        yield Buffer(array.ctypes.data, (nbytes,), (1,), _BYTE, owner=array)
        return
    try:
        yield buffer
    finally:
        _give_back(device, buffer)


def _take(device: Device, size: int) -> Buffer | None:
    with _lock:
        kept = _kept.setdefault(device, [])
        if fitting := [each for each in kept if each.size >= size]:
            kept.remove(smallest := min(fitting, key=lambda each: each.size))
            return smallest
    outcome = cu.cuMemHostAlloc(size, 0)
    if outcome[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        return None
    return Buffer(int(checked(outcome)), (size,), (1,), _BYTE)


def _give_back(device: Device, buffer: Buffer) -> None:
    with _lock:
        kept = _kept[device]
        kept.append(buffer)
        while sum(each.size for each in kept) > MOST_KEPT_BYTES:
            cu.cuMemFreeHost(kept.pop(0).pointer)
