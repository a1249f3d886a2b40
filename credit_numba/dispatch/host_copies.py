"""Temporary copies of host buffers on a GPU, or of GPU buffers on the host."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from credit_numba.gpu import driver
from credit_numba.kernel.buffer import ALLOCATION_ALIGNMENT, Buffer, aligned_empty


@dataclass
class _Region:
    low: int
    high: int
    members: list[int]


def _regions(buffers: Sequence[Buffer], moving: list[int]) -> list[_Region]:
    """Buffers that overlap are copied together, so that they still alias afterwards."""
    regions: list[_Region] = []
    for (low, high), position in sorted((buffers[position].extent, position) for position in moving):
        if regions and low < regions[-1].high:
            regions[-1].high = max(regions[-1].high, high)
            regions[-1].members.append(position)
        else:
            regions.append(_Region(low, high, [position]))
    return regions


def _copy_back(original: Buffer, shift: int, stream: int) -> None:
    low, high = original.extent
    if original.device is not None or original.order != "A":
        driver.copy(low, low + shift, high - low, stream)
        return
    # The gaps of a strided host array belong to someone else, who may have written there since.
    staging = np.empty(high - low, np.uint8)
    driver.copy(staging.ctypes.data, low + shift, high - low, stream)
    original.as_numpy()[...] = original._replace(
        pointer=staging.ctypes.data + original.pointer - low
    ).as_numpy()


@contextlib.contextmanager
def copied_to(buffers: Sequence[Buffer], device: int | None, stream: int) -> Iterator[list[Buffer]]:
    """Yields each buffer on `device`, or on the host for None. Writable buffers are copied back.

    A copy keeps its original's strides and alignment. The GPU involved must be the current one.
    """
    pointers = [buffer.pointer for buffer in buffers]
    moving = [position for position, buffer in enumerate(buffers) if buffer.device != device and buffer.size]
    with contextlib.ExitStack() as allocations:
        host_copies = []
        for region in _regions(buffers, moving):
            padding = region.low % ALLOCATION_ALIGNMENT
            nbytes = region.high - region.low
            if device is None:
                host_copies.append(aligned_empty((padding + nbytes,), np.dtype(np.uint8)))
                start = host_copies[-1].ctypes.data + padding
            else:
                start = allocations.enter_context(driver.allocation(padding + nbytes)) + padding
            driver.copy(start, region.low, nbytes, stream)
            for position in region.members:
                pointers[position] += start - region.low
        yield [buffer._replace(pointer=pointer) for buffer, pointer in zip(buffers, pointers, strict=True)]
        if moving:
            driver.synchronize(stream)
        for position in moving:
            if buffers[position].writable:
                _copy_back(buffers[position], pointers[position] - buffers[position].pointer, stream)
