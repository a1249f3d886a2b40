"""How the NumPy route cuts a batch into blocks. The number of cores never changes that."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

from credit_numba.dispatch import threads
from credit_numba.kernel.buffer import Buffer
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.frontend.batch import Batch
from credit_numba.rowwise.frontend.chunks import Chunk, Chunks
from credit_numba.rowwise.targets.numpy.tiles import Tile

# Of one temporary. Smaller blocks are no quicker, and their threads would queue for the interpreter's lock.
BLOCK_BYTES = 2**20
# With more temporaries alive at once, each is smaller.
MOST_TEMPORARIES = 128
# With rows this short, NumPy's loops should run down the columns. They need so many rows to pay.
_NARROW, _ROWS_DOWN_A_COLUMN = 16, 256
# A block of a column-major array reads long runs of memory only if it has many rows. With fewer than the
# least, it is quicker to transpose it.
_LEAST_COLUMN_MAJOR_ROWS, _MOST_COLUMN_MAJOR_ROWS = 32, 4096
# All the temporaries of such a block stay under so many blocks' bytes, and under that share of an array.
_MOST_HELD_BLOCKS, _MOST_HELD_SHARE = 128, 1 / 4
# A task keeps its own float64 sums over rows, which must be small beside those rows.
_ROWS_IN_A_SUM = 32
_LEAST_TASKS = 16
_USUAL_ITEMSIZE = 4


@dataclass(eq=False)
class Blocks:
    """A task is a run of blocks, which one thread takes."""

    batch: Batch
    names: Collection[str]  # of the inputs that are read
    row_bytes: int  # of the largest temporary
    has_sums: bool
    batch_invariant: bool
    held_bytes: int = 0  # for each row of a block, in all the temporaries that are larger than a tile
    temporaries: int = 0  # how many are alive at once, if that is over `MOST_TEMPORARIES`

    def __post_init__(self) -> None:
        batch = self.batch
        self.varying = {
            name for name in self.names if any(batch.buffers[name].strides[:-1]) or batch.rows == 1
        }
        # An input with several axes in each row may have gaps, and is read only through views.
        rows = {
            name: buffer
            for name, buffer in batch.buffers.items()
            if name in self.varying and batch.roles[name] is Role.ROW and name not in batch.blocks
        }
        # Down the columns, a row's sum adds in another order, so its bits would depend on its batch.
        self.is_column_major = (
            not self.batch_invariant and bool(rows) and all(map(_is_column_major, rows.values()))
        )
        is_narrow = not self.batch_invariant and batch.width <= _NARROW and batch.rows >= _ROWS_DOWN_A_COLUMN
        self.chunks = Chunks(batch.leading, self._most_rows(rows.values()))
        height = math.prod(self.chunks[0].shape) if self.chunks else 1
        by_columns = is_narrow or (self.is_column_major and height >= _LEAST_COLUMN_MAJOR_ROWS)
        self.order: Literal["C", "F"] = "F" if by_columns else "C"  # of the temporaries
        self.inner_loop = height if by_columns else batch.width
        # NumPy's loops over these would skip elements, so each block is first copied.
        self.scattered = {
            name
            for name, buffer in rows.items()
            if (_row_stride(buffer) if by_columns else buffer.strides[-1]) not in (0, buffer.dtype.itemsize)
        }
        self.tile: Tile | None = None
        # Tiles set the order of a row's sums, and the number of temporaries can depend on its batch.
        tile_bytes = BLOCK_BYTES if self.batch_invariant else self._block_bytes
        if height * self.row_bytes > 2 * tile_bytes:
            self.tile = Tile(max(tile_bytes // (height * _USUAL_ITEMSIZE), 1), self.order)
        self._run = 1
        if self.has_sums and len(self.chunks) > 1:
            self._run = min(math.ceil(_ROWS_IN_A_SUM / height), math.ceil(len(self.chunks) / _LEAST_TASKS))
        self.task_count = math.ceil(len(self.chunks) / self._run)
        # A tiled block's temporaries are large, so few are in work at once, and the other cores take tiles.
        self.most_at_once = max(self.task_count // _LEAST_TASKS, 2) if self.tile else self.task_count

    @property
    def _block_bytes(self) -> int:
        return BLOCK_BYTES * MOST_TEMPORARIES // max(self.temporaries, MOST_TEMPORARIES)

    def _most_rows(self, inputs: Collection[Buffer]) -> int:
        batch, most = self.batch, self._block_bytes // max(self.row_bytes, 1)
        if self.is_column_major:
            share = int(_MOST_HELD_SHARE * batch.rows * self.row_bytes)
            fitting = min(_MOST_HELD_BLOCKS * BLOCK_BYTES, share) // max(self.held_bytes, 1)
            most = max(most, min(_MOST_COLUMN_MAJOR_ROWS, fitting, *map(_rows_at_one_stride, inputs)))
        for name, (shape, _) in batch.blocks.items():
            # To join leading axes that do not merge, NumPy would copy all the gaps.
            if batch.buffers[name].shape[-1] > 2 * math.prod(shape):
                most = min(most, _rows_at_one_stride(batch.buffers[name]))
        return max(most, 1)

    def __str__(self) -> str:
        if len(self.chunks) <= 1 and not self.tile:
            return "in one block of rows"
        rows, cores = math.prod(self.chunks[0].shape), threads.core_count()
        if self.tile:
            return f"in tiles of rows and columns, on up to {_counted(cores, 'thread')}"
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
