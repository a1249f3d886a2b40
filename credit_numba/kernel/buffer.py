"""Where an array's elements are, whichever library owns them."""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from credit_numba.kernel.dlpack_lifetime import DLPackOwner

# Device allocators give at least this. Host copies and outputs get it too, so one plan serves both.
ALLOCATION_ALIGNMENT = 256
_NOT_YET_ALLOCATED = 1 << 62  # an aligned address that no memory has


class Buffer(NamedTuple):
    pointer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    dtype: np.dtype
    device: int | None = None  # None is the host
    writable: bool = True
    owner: Any = None  # keeps the memory alive

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def extent(self) -> tuple[int, int]:
        """The lowest address, and the one after the highest."""
        if self.size == 0:
            return self.pointer, self.pointer
        reaches = [(length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True)]
        low = self.pointer + sum(reach for reach in reaches if reach < 0)
        return low, self.pointer + sum(reach for reach in reaches if reach > 0) + self.dtype.itemsize

    def extent_overlaps(self, other: "Buffer") -> bool:
        """Interleaved arrays do, though they share no element."""
        (low, high), (other_low, other_high) = self.extent, other.extent
        return low < other_high and other_low < high

    @property
    def order(self) -> str:
        """ "C", "F", or "A" for anything else, as Numba names layouts."""
        for order, step in (("C", 1), ("F", -1)):
            shape, strides = self.shape[::step], self.strides[::step]
            dense = dense_strides(shape, self.dtype.itemsize)
            if self.size == 0 or all(n == 1 or a == b for n, a, b in zip(shape, strides, dense, strict=True)):
                return order
        return "A"

    def broadcasts_to(self, shape: tuple[int, ...]) -> bool:
        lengths = zip(self.shape[::-1], shape[::-1], strict=False)
        return len(self.shape) <= len(shape) and all(length in (1, full) for length, full in lengths)

    def broadcast(self, shape: tuple[int, ...]) -> "Buffer":
        kept = [0 if length == 1 else stride for length, stride in zip(self.shape, self.strides, strict=True)]
        return self._replace(shape=shape, strides=(*[0] * (len(shape) - len(kept)), *kept))

    def with_axes(self, axes: Sequence[int]) -> "Buffer":
        """These axes, in this order. Of any others it keeps the first index."""
        shape, strides = [tuple([each[axis] for axis in axes]) for each in (self.shape, self.strides)]
        return self._replace(shape=shape, strides=strides)

    def as_numpy(self) -> np.ndarray:
        """A view of host memory, which keeps the owner alive."""
        if self.size == 0:
            return np.empty(self.shape, self.dtype)
        interface = {
            "version": 3,
            "data": (self.pointer, not self.writable),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": f"|V{self.dtype.itemsize}",  # the interface cannot name bfloat16
        }
        # A queued simulation or a traceback can keep the view after the loan has dropped its capsule.
        owner = (self.owner.array, self.owner.capsule) if type(self.owner) is DLPackOwner else self.owner
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(self.dtype)


def dense_strides(shape: tuple[int, ...], itemsize: int, axes: Sequence[int] = ()) -> tuple[int, ...]:
    """`axes` go from the outermost in memory to the innermost. The default is C order."""
    if axes:
        strides = dense_strides(tuple([shape[axis] for axis in axes]), itemsize)
        return tuple([strides[axes.index(axis)] for axis in range(len(shape))])
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def blank(shape: tuple[int, ...], dtype: np.dtype, axes: Sequence[int] = ()) -> Buffer:
    """A dense layout, with no memory behind it."""
    return Buffer(0, shape, dense_strides(shape, dtype.itemsize, axes), dtype)


def planned_copy(array: Buffer, shape: tuple[int, ...]) -> Buffer:
    """The layout of a dense copy that a call will make beside `array`."""
    layout = blank(shape, array.dtype)._replace(device=array.device)
    return layout if is_only_layout(array) else layout._replace(pointer=_NOT_YET_ALLOCATED)


def is_only_layout(array: Buffer) -> bool:
    """True for a blank or a meta tensor, and false for a real array or a planned copy of one."""
    return array.owner is None and array.pointer != _NOT_YET_ALLOCATED


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype, strides: Any = None) -> np.ndarray:
    nbytes = math.prod(shape) * dtype.itemsize
    memory = np.empty(nbytes + ALLOCATION_ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % ALLOCATION_ALIGNMENT, strides)
