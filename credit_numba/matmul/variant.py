"""What one compiled matrix product is specialised on."""

from typing import Any, Literal, NamedTuple

import numpy as np

from credit_numba.intrinsics.convert import FLOAT32

# Kernels see half-precision arrays as words of two elements.
WORD = np.dtype(np.uint32)
VECTOR_WORDS = 4
STEP_WORDS = 8  # of each row, in one mma.sync
# A k tile is one swizzled row long.
K_TILE, K_TILE_WORDS = 64, 32
# A thread's accumulators are a run of strips. A warp holds each, as 8 `mma.sync` results side by side.
STRIP_ROWS, STRIP_COLUMNS, STRIP_VALUES = 16, 64, 32
# With this much between rows of 32 words, 8 rows of 16 bytes fall in different banks.
PADDED_ROW_WORDS = 36
FILTER_SIDE = 3

# What a stage's input waits for: nothing, the whole of the previous kernel, or the tiles that it reads.
Awaits = Literal["kernel", "tiles"] | None


class Tiling(NamedTuple):
    """A block takes `rows` × `columns` of the result, and one of `splits` runs of k tiles.

    With warpgroups both are multiples of 64, up to 256. Without, both are 64 or 128.
    """

    rows: int = 128
    columns: int = 128
    splits: int = 1
    stages: int = 4  # k tiles in Hopper's ring, at least 2
    # A convolution on Hopper may keep so many patches of its input, each of three bands of so many pixels.
    patches: int = 0
    band: int = 0
    is_clustered: bool = False  # a tile's splits are a cluster, and add up their sums in shared memory

    @property
    def cluster(self) -> int:
        return self.splits if self.is_clustered else 1

    def tiles(self, m: int, n: int) -> tuple[int, int]:
        return -(-m // self.rows), -(-n // self.columns)


class Epilogue(NamedTuple):
    """What follows a product, in this order. A batch norm's statistics come with its bias."""

    has_bias: bool = False
    norm_eps: float | None = None
    has_residual: bool = False
    activation: str | None = None


class Variant(NamedTuple):
    dtype: np.dtype
    rows: int
    columns: int
    stages: int
    is_split: bool
    is_convolution: bool
    activation: str | None
    awaits: Awaits
    loads_weights_first: bool
    uses_warpgroups: bool
    has_dependent_launch: bool
    is_gated: bool = False  # half of a tile's columns are the gate's, and half the up product's
    has_bias: bool = False
    has_norm: bool = False
    has_residual: bool = False
    has_patches: bool = False
    is_clustered: bool = False
    streams_weights: bool = False  # L2 evicts them first, and so keeps the last stage's result

    @property
    def result_columns(self) -> int:
        return self.columns // 2 if self.is_gated else self.columns

    @property
    def strip_columns(self) -> int:
        """Of the result. A gated strip has the gate's sums for these, and then the up product's."""
        return STRIP_COLUMNS // 2 if self.is_gated else STRIP_COLUMNS

    @property
    def writer_warps(self) -> int:
        """The block's first warps, which hold the accumulators."""
        return self.rows // STRIP_ROWS

    @property
    def values_per_thread(self) -> int:
        return self.columns // STRIP_COLUMNS * STRIP_VALUES

    @property
    def loads_only_real_rows(self) -> bool:
        """Of `a` and `w`. The copy engine fills rows past an edge so slowly that it holds up other loads."""
        return self.uses_warpgroups and not self.is_convolution

    @property
    def sums_bytes(self) -> int:
        """Of the splits' sums that a block of a cluster receives."""
        return self.is_clustered * self.rows * self.columns * FLOAT32.itemsize

    @property
    def taps(self) -> int:
        return FILTER_SIDE**2 if self.is_convolution else 1


class Sizes(NamedTuple):
    """A kernel's run-time sizes, in elements. `a` is `[m, channels]`, and `w` is `[n, taps * channels]`."""

    m: Any
    n: Any
    channels: Any
    splits: Any
    height: Any  # of a convolution's images
    width: Any
    source_rows: Any  # in a tile of the stage that makes `a`
    source_columns: Any
    band: Any  # pixels in each third of a patch


class Work(NamedTuple):
    """One thread's place and task, as run-time values."""

    stage: Any
    sizes: Sizes
    warp: Any
    lane: Any
    top: Any  # the first row and column of the result that its block computes
    left: Any
    first_written_row: Any
    first_written_column: Any
    first_k_tile: Any
    end_k_tile: Any
