"""Cuts a batch into chunks of consecutive rows.

A chunk is a slice of each leading axis, so an argument's part is a view, whatever its strides.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from credit_numba.rowwise.frontend.batch import Labels

# Each chunk reads and writes the weight's float32 gradient, so small ones make the products wait for memory.
_DEFAULT_BYTES = 5 * 2**28
_TILE_ROWS = 256  # a multiple of the heights of cuBLAS's usual tiles


class Chunk(NamedTuple):
    slices: tuple[slice, ...]
    shape: tuple[int, ...]
    rows: slice  # in the flattened batch

    def of(self, array: Any, labels: Labels) -> Any:
        """The chunk's part of an array whose axes have these labels."""
        return array[tuple([slice(None) if at is None or at < 0 else self.slices[at] for at in labels])]


def default_size(width: int, classes: int, itemsize: int) -> int:
    """The rows of 1.25 GiB of logits, or of as many as take the weight's own room if that is more.

    The weight's gradient needs that room once the chunks are done, so less would not lower the peak.
    """
    rows = max(_DEFAULT_BYTES // max(classes * itemsize, 1), width, 1)
    return rows - rows % _TILE_ROWS or rows


def cut(leading: Sequence[int], most_rows: int) -> list[Chunk]:
    """As few chunks as slices allow, of about one size. The first is the largest."""
    if (count := math.prod(leading)) <= most_rows:
        return [Chunk((slice(None),) * len(leading), tuple(leading), slice(0, count))] if count else []
    axis = next(at for at in range(len(leading)) if math.prod(leading[at + 1 :]) <= most_rows)
    length, inner = leading[axis], tuple(leading[axis + 1 :])
    step = _even_step(
        length, most_rows // math.prod(inner), _TILE_ROWS // math.gcd(_TILE_ROWS, math.prod(inner))
    )
    chunks, first = [], 0
    for *outer, start in itertools.product(*map(range, leading[:axis]), range(0, length, step)):
        slices = *[slice(at, at + 1) for at in outer], slice(start, start + step), *[slice(None)] * len(inner)
        shape = *[1] * axis, min(step, length - start), *inner
        chunks.append(Chunk(slices, shape, slice(first, first := first + math.prod(shape))))
    return chunks


def _even_step(length: int, most: int, multiple: int) -> int:
    even = math.ceil(length / math.ceil(length / most))
    rounded = even + -even % multiple
    return rounded if rounded <= most else even
