"""How the NumPy route cuts a batch into blocks. Only shapes and strides decide it, and never the cores."""

import math
from collections.abc import Collection, Iterator
from typing import Literal

from credit_numba.dispatch import threads
from credit_numba.kernel.buffer import Buffer
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.frontend.batch import Batch
from credit_numba.rowwise.frontend.chunks import Chunk, Chunks

# Of one temporary. Smaller blocks are no quicker, and their threads would queue for the interpreter's lock.
BLOCK_BYTES = 2**20
# With rows this short, NumPy's loops should run down the columns. They need so many rows to pay.
_NARROW, _ROWS_DOWN_A_COLUMN = 16, 256
_ROWS_IN_A_PAGE = 1024  # such a block then reads whole pages of a column-major array
# A task keeps its own float64 sums over rows, which must be small beside those rows.
_ROWS_IN_A_SUM = 32
_LEAST_TASKS = 16
_USUAL_ITEMSIZE = 4


class Blocks:
    """A task is a run of blocks, which one thread takes.

    `names` are the inputs that are read, and `row_bytes` is the size of the largest temporary's row.
    """

    def __init__(
        self, batch: Batch, names: Collection[str], row_bytes: int, has_sums: bool, batch_invariant: bool
    ) -> None:
        self.varying = {name for name in names if any(batch.buffers[name].strides[:-1]) or batch.rows == 1}
        # An input with several axes in each row may have gaps, and is read only through views.
        rows = {
            name: buffer
            for name, buffer in batch.buffers.items()
            if name in self.varying and batch.roles[name] is Role.ROW and name not in batch.blocks
        }
        # A sum along the row adds in another order then, so a row's bits would depend on its batch.
        by_columns = (
            not batch_invariant
            and batch.rows >= _ROWS_DOWN_A_COLUMN
            and (batch.width <= _NARROW or (bool(rows) and all(map(_is_column_major, rows.values()))))
        )
        self.order: Literal["C", "F"] = "F" if by_columns else "C"  # of the temporaries
        # NumPy's loops over these would skip elements, so each block is first copied.
        self.scattered = {
            name
            for name, buffer in rows.items()
            if (_row_stride(buffer) if by_columns else buffer.strides[-1]) not in (0, buffer.dtype.itemsize)
        }
        least = min(_ROWS_IN_A_PAGE, 2 * batch.rows // _LEAST_TASKS) if by_columns else 1
        most = max(BLOCK_BYTES // max(row_bytes, 1), least)
        for name, (shape, _) in batch.blocks.items():
            # To join leading axes that do not merge, NumPy would copy all the gaps.
            if batch.buffers[name].shape[-1] > 2 * math.prod(shape):
                most = min(most, _rows_at_one_stride(batch.buffers[name]))
        self.chunks = Chunks(batch.leading, max(most, 1))
        # Wide rows are taken a tile of columns at a time.
        tile_rows = math.prod(self.chunks[0].shape) if by_columns else 1
        is_large = tile_rows * row_bytes > 2 * BLOCK_BYTES
        self.tile = max(BLOCK_BYTES // (tile_rows * _USUAL_ITEMSIZE), 1) if is_large else None
        self._run = 1
        if has_sums and len(self.chunks) > 1:
            wanted = math.ceil(_ROWS_IN_A_SUM / math.prod(self.chunks[0].shape))
            self._run = min(wanted, math.ceil(len(self.chunks) / _LEAST_TASKS))
        self.task_count = math.ceil(len(self.chunks) / self._run)
        # A wide block's temporaries are large, so few are in work at once, and the other cores take tiles.
        self.most_at_once = max(self.task_count // _LEAST_TASKS, 2) if self.tile else self.task_count

    def __str__(self) -> str:
        if len(self.chunks) <= 1 and not self.tile:
            return "in one block of rows"
        rows, cores = math.prod(self.chunks[0].shape), threads.core_count()
        if self.tile:
            return f"in tiles of {_counted(self.tile, 'column')}, on up to {_counted(cores, 'thread')}"
        on = _counted(min(cores, self.task_count), "thread")
        return f"in {len(self.chunks):,} blocks of up to {_counted(rows, 'row')}, on {on}"

    def of_task(self, task: int) -> Iterator[Chunk]:
        numbers = range(task * self._run, min((task + 1) * self._run, len(self.chunks)))
        return map(self.chunks.__getitem__, numbers)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _row_stride(rows: Buffer) -> int:
    axes = zip(rows.shape[-2::-1], rows.strides[-2::-1], strict=True)
    return next((stride for length, stride in axes if length > 1), 0)


def _is_column_major(rows: Buffer) -> bool:
    return 0 < abs(_row_stride(rows)) < abs(rows.strides[-1])


def _rows_at_one_stride(rows: Buffer) -> int:
    count, step = 1, _row_stride(rows)
    for length, stride in zip(rows.shape[-2::-1], rows.strides[-2::-1], strict=True):
        if length > 1 and stride != count * step:
            break
        count *= length
    return count
