"""The memory of a row that the kernel stores. This is macro code."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from credit_numba.collectives.sort import swizzled
from credit_numba.intrinsics import cluster
from credit_numba.intrinsics.control import when
from credit_numba.intrinsics.convert import cast
from credit_numba.intrinsics.indices import as_index, short
from credit_numba.intrinsics.machine import Array
from credit_numba.intrinsics.vector import load_vector, store_vector
from credit_numba.intrinsics.views import length
from credit_numba.rowwise.targets.cuda.emit.row_slice import Piece, RowSlice

# Dividing by multiplying is exact with so many bits, for any table that fits on chip.
_RECIPROCAL_BITS = 40


class InMemory:
    """A row of scratch."""

    part: Array = None

    def __init__(self, array: Array, extent: Any, dtype: np.dtype) -> None:
        self._array, self.extent, self.dtype = array, extent, dtype

    def _locate(self, index: Any) -> tuple[Array, Any]:
        return self._array, index

    def load(self, index: Any) -> Any:
        return cast(load_vector(*self._locate(as_index(index)), 1)[0], self.dtype)

    def store(self, index: Any, value: Any) -> None:
        store_vector(*self._locate(as_index(index)), (value,))

    def update(self, atomic: Callable[[Any, Any, Any], None], index: Any, value: Any) -> None:
        atomic(*self._locate(as_index(index)), value)

    def load_own(self, piece: Piece) -> tuple[Any, ...]:
        return tuple([self.load(piece.column + lane) for lane in range(piece.length)])

    def store_own(self, piece: Piece, values: Sequence[Any], every: int = 1) -> None:
        store_each(self.store, piece, values, every)


def store_each(store: Callable[[Any, Any], None], piece: Piece, values: Sequence[Any], every: int) -> None:
    """The first of each `every` elements, which is a power of two."""
    if every > piece.length:
        return when(piece.column & every - 1 < 1, lambda: store(piece.column // every, values[0]))
    for lane in range(0, piece.length, every):
        store((piece.column + lane) // every, values[lane])


class Distributed(InMemory):
    """Each block of the cluster holds one part, which its peers reach through distributed shared memory."""

    def __init__(self, array: Array, extent: Any, dtype: np.dtype, blocks: int) -> None:
        super().__init__(array, extent, dtype)
        self.part, self._length = array, length(array) if blocks > 1 else None
        if self._length is not None:
            self._reciprocal = (self._length + (2**_RECIPROCAL_BITS - 1)) // self._length

    def _locate(self, index: Any) -> tuple[Array, Any]:
        array = self._array
        if self._length is not None:
            owner = index * self._reciprocal >> _RECIPROCAL_BITS
            array, index = cluster.map_shared(array, owner), index - owner * self._length
        return array, swizzled(index)


class Replicated(InMemory):
    """A view for writing a table of which each block of the cluster has its own copy."""

    def __init__(self, array: Array, extent: Any, dtype: np.dtype, blocks: int) -> None:
        super().__init__(array, extent, dtype)
        self._blocks = blocks

    def _send(self, peer: Any, index: Any, value: Any) -> None:
        store_vector(cluster.map_shared(self._array, peer), swizzled(short(index)), (value,))

    def store(self, index: Any, value: Any) -> None:
        for peer in range(self._blocks):
            self._send(peer, index, value)

    def store_own(self, piece: Piece, values: Sequence[Any], every: int = 1) -> None:
        """The threads of a group all have its value, so they share out the peers."""
        if every <= piece.length:
            return super().store_own(piece, values, every)
        team = every // piece.length
        for first in range(0, self._blocks, team):
            peer = short(piece.column // piece.length & team - 1) + first
            when(peer < self._blocks, functools.partial(self._send, peer, piece.column // every, values[0]))


class Private(InMemory):
    """Each thread keeps its own vectors in its block's shared memory."""

    def __init__(self, array: Array, extent: Any, dtype: np.dtype, row_slice: RowSlice) -> None:
        super().__init__(array, extent, dtype)
        self._slice = row_slice

    def load_own(self, piece: Piece) -> tuple[Any, ...]:
        values = load_vector(self._array, self._slice.place_of(piece), piece.length)
        return tuple([cast(value, self.dtype) for value in values])

    def store_own(self, piece: Piece, values: Sequence[Any], every: int = 1) -> None:
        store_vector(self._array, self._slice.place_of(piece), values)
