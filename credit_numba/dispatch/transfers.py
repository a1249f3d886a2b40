"""Carries a chunk of host arrays through a GPU: up, through its launches, and back, all on one stream."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from credit_numba.gpu import driver, pinned
from credit_numba.gpu.device import Device
from credit_numba.kernel.buffer import ALLOCATION_ALIGNMENT, Buffer, aligned_empty, dense_strides


class Transfer(NamedTuple):
    host: np.ndarray
    layout: Buffer  # of its dense copy on the GPU. The pointer is an offset in the lane's memory.
    is_pinned: bool = False

    @property
    def is_direct(self) -> bool:
        """Whether the copy engine can take the array as it is."""
        strides = zip(self.layout.shape, self.layout.strides, self.host.strides, strict=True)
        is_dense = all([length == 1 or ours == theirs for length, ours, theirs in strides])
        # What is too large for a pinned buffer is left to the driver, which has small ones of its own.
        return is_dense and (self.is_pinned or self.host.nbytes > pinned.LARGEST_BYTES)


def packed(array: Buffer | np.ndarray) -> Buffer:
    """A dense layout with its axes in the array's order in memory, so that a copy reads long runs."""
    axes = sorted(range(len(array.shape)), key=lambda axis: -abs(array.strides[axis]))
    strides = dense_strides(tuple([array.shape[axis] for axis in axes]), array.dtype.itemsize)
    return Buffer(0, array.shape, tuple([strides[axes.index(at)] for at in range(len(axes))]), array.dtype)


def packed_copy(array: np.ndarray) -> Buffer:
    layout, memory = packed(array), aligned_empty((array.size,), array.dtype)
    (copy := layout._replace(pointer=memory.ctypes.data, owner=memory)).as_numpy()[...] = array
    return copy


def distinct(buffer: Buffer) -> Buffer:
    """With length 1 on each axis that it is broadcast along."""
    axes = zip(buffer.shape, buffer.strides, strict=True)
    return buffer._replace(shape=tuple([length if stride else min(length, 1) for length, stride in axes]))


def padded_bytes(layout: Buffer) -> int:
    return -(-layout.size * layout.dtype.itemsize // ALLOCATION_ALIGNMENT) * ALLOCATION_ALIGNMENT


def staged_bytes(transfers: Sequence[Transfer]) -> int:
    return sum([padded_bytes(each.layout) for each in transfers if not each.is_direct])


class Lane:
    """A stream with its own device memory and staging buffer. It carries one chunk at a time."""

    def __init__(self, stream: int, memory: int, staging: Buffer) -> None:
        self._stream, self._memory, self._staging = stream, memory, staging
        self._arriving: list[tuple[np.ndarray, np.ndarray]] = []

    def start(
        self, inputs: Sequence[Transfer], launch: Callable[[int, int], None], results: Sequence[Transfer]
    ) -> None:
        """Queues it all. `launch` takes the address of the lane's memory, and its stream."""
        for transfer, address, staged in self._places(inputs):
            if staged is not None:
                staged[...] = transfer.host
            driver.start_copy(
                self._memory + transfer.layout.pointer, address, transfer.host.nbytes, self._stream
            )
        launch(self._memory, self._stream)
        # These reuse the inputs' staging, which the stream has read by then.
        for transfer, address, staged in self._places(results):
            driver.start_copy(
                address, self._memory + transfer.layout.pointer, transfer.host.nbytes, self._stream
            )
            if staged is not None:
                self._arriving.append((transfer.host, staged))

    def finish(self) -> None:
        """Waits for the chunk, and puts its results in their arrays."""
        driver.synchronize(self._stream)
        while self._arriving:
            host, staged = self._arriving.pop()
            host[...] = staged

    def _places(self, transfers: Sequence[Transfer]) -> Iterator[tuple[Transfer, int, np.ndarray | None]]:
        """Each with the host address that its copy uses, and the array there if that is the staging."""
        assert staged_bytes(transfers) <= self._staging.size
        address = self._staging.pointer
        for each in transfers:
            if each.host.size and each.is_direct:
                yield each, each.host.ctypes.data, None
            elif each.host.size:
                yield each, address, each.layout._replace(pointer=address).as_numpy()
                address += padded_bytes(each.layout)


@contextlib.contextmanager
def lanes(device: Device, count: int, device_bytes: int, staging_bytes: int) -> Iterator[list[Lane]]:
    """On the current GPU. However the block ends, their work is over before their memory is released."""
    with contextlib.ExitStack() as stack:
        memory = stack.enter_context(driver.allocation(count * device_bytes))
        made = []
        for number in range(count):
            staging = stack.enter_context(pinned.staging(device, staging_bytes))
            stream = stack.enter_context(driver.own_stream())
            made.append(Lane(stream, memory + number * device_bytes, staging))
        yield made
