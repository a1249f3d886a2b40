"""Cuts a batch into chunks of consecutive rows, and adds up what the chunks give to a sum over rows.

A chunk is a slice of each leading axis, so an argument's part is a view, whatever its strides.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from credit_numba.intrinsics.convert import FLOAT64, cast
from credit_numba.rowwise.frontend.batch import Batch, Labels


class Chunk(NamedTuple):
    slices: tuple[slice, ...]
    shape: tuple[int, ...]
    rows: slice  # in the flattened batch

    def of(self, array: Any, labels: Labels) -> Any:
        """The chunk's part of an array whose axes have these labels."""
        return array[tuple([slice(None) if at is None or at < 0 else self.slices[at] for at in labels])]


class Chunks:
    """As few chunks as slices allow, of about one size. The first is the largest.

    Where it can, a chunk has a `multiple` of rows. Each is made when it is asked for.
    """

    def __init__(self, leading: Sequence[int], most_rows: int, multiple: int = 1) -> None:
        self._leading, rows = tuple(leading), math.prod(leading)
        self._whole = Chunk((slice(None),) * len(leading), self._leading, slice(0, rows))
        self._count = min(rows, 1)
        if rows > most_rows:
            self._axis = axis = next(
                at for at in range(len(leading)) if math.prod(leading[at + 1 :]) <= most_rows
            )
            self._inner = inner = math.prod(leading[axis + 1 :])
            self._step = _even_step(leading[axis], most_rows // inner, multiple // math.gcd(multiple, inner))
            self._along = math.ceil(leading[axis] / self._step)
            self._count = math.prod(leading[:axis]) * self._along

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Chunk]:
        return map(self.__getitem__, range(self._count))

    def __getitem__(self, number: int) -> Chunk:
        if not 0 <= number < self._count:
            raise IndexError(number)
        if self._count == 1:
            return self._whole
        leading, axis = self._leading, self._axis
        line, place = divmod(number, self._along)
        start = place * self._step
        length, first = min(self._step, leading[axis] - start), (line * leading[axis] + start) * self._inner
        outer: list[slice] = []
        for count in reversed(leading[:axis]):
            line, at = divmod(line, count)
            outer.insert(0, slice(at, at + 1))
        return Chunk(
            (*outer, slice(start, start + length), *self._whole.slices[axis + 1 :]),
            (*[1] * axis, length, *leading[axis + 1 :]),
            slice(first, first + length * self._inner),
        )

    @property
    def samples(self) -> list[Chunk]:
        """One of each shape."""
        numbers = range(self._count) if self._count <= 1 else (0, self._along - 1)
        return list({self[number].shape: self[number] for number in numbers}.values())


def _even_step(length: int, most: int, multiple: int) -> int:
    even = math.ceil(length / math.ceil(length / most))
    rounded = even + -even % multiple
    return rounded if rounded <= most else even


def leading_first(array: np.ndarray, labels: Labels, batch: Batch) -> np.ndarray:
    """A view with one axis for each of the batch's leading ones, and then those inside the row."""
    leading = range(len(batch.leading))
    if labels[: len(leading)] == tuple(leading):
        return array
    own = [labels.index(axis) for axis in leading if axis in labels]
    others = [at for at, label in enumerate(labels) if label is None or label < 0]
    absent = [axis for axis in leading if axis not in labels]
    return np.expand_dims(array.transpose(own + others), absent)


class RowSum:
    """A result that is summed over the leading axes that it lacks. Its total is float64."""

    def __init__(self, batch: Batch, labels: Labels, is_mean: bool) -> None:
        self._batch, self._labels, self._is_mean = batch, labels, is_mean
        self.axes = tuple([axis for axis in range(len(batch.leading)) if axis not in labels])
        self._total = np.zeros(batch.shape_of(labels), FLOAT64)
        self._by_rows = leading_first(self._total, labels, batch)
        self.size = self._total.size

    def place(self, chunk: Chunk) -> tuple[slice, ...]:
        """Chunks with equal places add to the same elements."""
        return tuple([slice(None) if axis in self.axes else each for axis, each in enumerate(chunk.slices)])

    def add(self, place: tuple[slice, ...], partial: np.ndarray) -> None:
        """`partial` has its elements in the order of `leading_first`."""
        index: Any = (*place, ...)
        total = self._by_rows[index]
        total += partial.reshape(total.shape)

    def write(self, result: np.ndarray) -> None:
        with np.errstate(all="ignore"):
            result[...] = cast(self._total / self._batch.rows if self._is_mean else self._total, result.dtype)
