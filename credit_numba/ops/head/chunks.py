"""The sizes of a head's chunks of rows."""

from collections.abc import Sequence

from credit_numba.rowwise.frontend.chunks import Chunk, Chunks

# Each chunk reads and writes the weight's float32 gradient, so small ones make the products wait for memory.
_DEFAULT_BYTES = 5 * 2**28
_TILE_ROWS = 256  # a multiple of the heights of cuBLAS's usual tiles


def default_size(width: int, classes: int, itemsize: int) -> int:
    """The rows of 1.25 GiB of logits, or of as many as take the weight's own room if that is more.

    The weight's gradient needs that room once the chunks are done, so less would not lower the peak.
    """
    rows = max(_DEFAULT_BYTES // max(classes * itemsize, 1), width, 1)
    return rows - rows % _TILE_ROWS or rows


def cut(leading: Sequence[int], most_rows: int) -> list[Chunk]:
    return list(Chunks(leading, most_rows, _TILE_ROWS))
