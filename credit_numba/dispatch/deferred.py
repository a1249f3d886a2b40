"""A call on arrays that have no memory yet. It is planned once, and then launched at any addresses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from credit_numba.errors import DeviceError
from credit_numba.intrinsics.vector import VECTOR_BYTES
from credit_numba.kernel.backend import BoundKernel
from credit_numba.kernel.buffer import Buffer, blank

# Placeholders lie so far apart that none overlaps another.
_SPACING = 2**48


@dataclass(eq=False)
class Placeholder:
    """The owner of a deferred call's buffer."""

    call: "Deferred"
    number: int
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def pointer(self) -> int:
        return (self.number + 1) * _SPACING


class Deferred:
    """The array library of its placeholders. It notes the allocations and launches that are made on them."""

    def __init__(self, device: int) -> None:
        self.device = device
        self.allocations: list[Placeholder] = []
        self._inputs = 0
        # Each kernel with its values, and for each array among those: its position, number and offset.
        self._launches: list[tuple[BoundKernel, list[Any], list[tuple[int, int, int]]]] = []

    @property
    def types(self) -> list[tuple[tuple[int, ...], np.dtype]]:
        """Of the results and the scratch."""
        return [(each.shape, each.dtype) for each in self.allocations]

    def input(self, shape: tuple[int, ...], dtype: np.dtype) -> Buffer:
        """The next dense argument. All come before the first allocation."""
        self._inputs += 1
        return self.describe("", Placeholder(self, self._inputs - 1, shape, dtype))

    def like(self, layout: Buffer) -> Buffer:
        """The same, with the axes in the layout's order in memory."""
        return self.input(layout.shape, layout.dtype)._replace(strides=layout.strides)

    def describe(self, name: str, array: Placeholder) -> Buffer:
        layout = blank(array.shape, array.dtype)
        return layout._replace(pointer=array.pointer, device=self.device, writable=False, owner=array)

    def empty(self, like: Buffer, shape: tuple[int, ...], dtype: np.dtype) -> tuple[Any, int]:
        self.allocations.append(made := Placeholder(self, self._inputs + len(self.allocations), shape, dtype))
        return made, made.pointer

    def stream(self, buffer: Buffer) -> int:
        return 0

    def add_launch(self, kernel: BoundKernel, arguments: Sequence[Any]) -> None:
        arrays = [
            (position, each.owner.number, each.pointer - each.owner.pointer)
            for position, each in enumerate(arguments)
            if isinstance(each, Buffer)
        ]
        self._launches.append((kernel, list(arguments), arrays))

    def launch(self, addresses: Sequence[int], stream: int) -> None:
        """`addresses` are those of the inputs, and then of the allocations."""
        if math.gcd(*addresses) % VECTOR_BYTES:
            raise DeviceError(
                f"an array of a compiled call is not aligned to {VECTOR_BYTES} bytes; pass a copy"
            )
        for kernel, template, arrays in self._launches:
            values = template.copy()
            for position, number, offset in arrays:
                values[position] = addresses[number] + offset
            kernel(values, stream)
