"""What one compiled matrix product is specialised on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from credit_numba.errors import ArgumentError
from credit_numba.intrinsics.arithmetic import where
from credit_numba.intrinsics.indices import divide

# Kernels see half-precision arrays as words of two elements.
WORD = np.dtype(np.uint32)
VECTOR_WORDS = 4
# A k tile is one swizzled row long.
K_TILE, K_TILE_WORDS = 64, 32
# A thread's accumulators are a run of strips. A warp holds each, as 8 `mma.sync` results side by side.
STRIP_ROWS, STRIP_COLUMNS, STRIP_VALUES = 16, 64, 32
# With this much between rows of 32 words, 8 rows of 16 bytes fall in different banks.
PADDED_ROW_WORDS = 36


@dataclass(frozen=True)
class Tiling:
    """A block takes `rows` × `columns` of the result, and one of `splits` runs of k tiles."""

    rows: int = 128
    columns: int = 256
    splits: int = 1
    stages: int = 4  # k tiles in Hopper's ring

    def __post_init__(self) -> None:
        if self.rows not in (64, 128) or self.columns not in (64, 128, 256):
            raise ArgumentError(
                f"a tile is {self.rows} × {self.columns}; use 64 or 128 rows, and 64, 128 or 256 columns"
            )
        if self.splits < 1 or self.stages < 2:
            raise ArgumentError(f"{self} needs at least 1 split and 2 stages")

    def tiles(self, m: int, n: int) -> tuple[int, int]:
        return -(-m // self.rows), -(-n // self.columns)


@dataclass(frozen=True)
class Hooks:
    """Device functions or macros. Each first takes the call's `context`: a tuple of arrays and scalars.

    They must compile to no call, so they divide with `indices.divide`, or by constants.
    """

    # () -> (row_tile, column_tile, split). Every thread calls it, once and together, and gets the same.
    tile: Callable[..., Any] | None = None
    # (row_tile, k_tile). One thread calls it before that part of `a` is read, with the weights on their way.
    before_reading_a: Callable[..., Any] | None = None
    # (row_tile, column_tile). One thread calls it after a barrier of the writers: once, whatever the splits.
    after_writing: Callable[..., Any] | None = None
    # `before_reading_a` is called for a block's first k tile, and then for multiples of this, if any.
    # Each acquire holds the loader up for a trip to L2.
    k_tiles_per_wait: int | None = 1

    def __post_init__(self) -> None:
        if self.k_tiles_per_wait is not None and self.k_tiles_per_wait < 1:
            raise ArgumentError(f"k_tiles_per_wait is {self.k_tiles_per_wait}; use 1 or more, or None")

    def waits_at(self, k_tile: Any, first_k_tile: Any) -> Any:
        is_first = k_tile < first_k_tile + 1
        if self.k_tiles_per_wait is None:
            return is_first
        return where(is_first, True, divide(k_tile, self.k_tiles_per_wait)[1] < 1)


class Variant(NamedTuple):
    dtype: np.dtype
    rows: int
    columns: int
    stages: int
    is_split: bool
    activation: str | None
    uses_warpgroups: bool
    hooks: Hooks

    @property
    def writer_warps(self) -> int:
        """The block's first warps, which hold the accumulators."""
        return self.rows // STRIP_ROWS

    @property
    def values_per_thread(self) -> int:
        return self.columns // STRIP_COLUMNS * STRIP_VALUES


class Work(NamedTuple):
    """One thread's place and task, as run-time values."""

    warp: Any
    lane: Any
    row_tile: Any
    column_tile: Any
    first_k_tile: Any
    end_k_tile: Any
    context: Any
