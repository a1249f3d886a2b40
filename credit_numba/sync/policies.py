"""Which of a producer's tiles share a semaphore.

A policy is a function of `(row, column, rows, columns)` that returns a tile's semaphore, as any integer, and
how many tiles post to it. It runs on the host. Those here also take arrays of rows and columns.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from credit_numba.errors import ArgumentError
from credit_numba.kernel.integers import as_count
from credit_numba.sync.orders import slice_width

Policy = Callable[[int, int, int, int], tuple[int, int]]
IMAGE_SIZES = "height", "width"
_CONV2D_LIMITS = {"pixels": 2**20, "filter_height": 255, "filter_width": 255}


@dataclass(frozen=True)
class Tile:
    """The policy with a semaphore for each tile: the most overlap, and the most waits."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not (field.name in IMAGE_SIZES and callable(value)):
                # Python's own integers, since NumPy's could overflow.
                object.__setattr__(self, field.name, as_count(field.name, value))

    def __call__(self, row: int, column: int, rows: int, columns: int) -> tuple[int, int]:
        return row * columns + column, 1


@dataclass(frozen=True)
class Row:
    """The policy with a semaphore for each row of tiles."""

    def __call__(self, row: int, column: int, rows: int, columns: int) -> tuple[int, int]:
        return row, columns


@dataclass(frozen=True)
class Strided(Tile):
    """The policy with one semaphore for a place in all of a row's equal `slices`, such as Q, K and V."""

    slices: int

    def __call__(self, row: int, column: int, rows: int, columns: int) -> tuple[int, int]:
        width = slice_width(self.slices, columns)
        return row * width + column % width, self.slices


@dataclass(frozen=True)
class Conv2D(Tile):
    """The policy for a filter: as `Tile`, and a wait also covers every row of tiles that the filter reaches.

    The rows are the pixels of `height` by `width` images, in order, with `pixels` of them to a tile.
    `height` and `width` may be functions of the pipeline's arguments, as a stage's `tiles` may.
    """

    height: Any
    width: Any
    pixels: int
    filter_height: int = 3
    filter_width: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, limit in _CONV2D_LIMITS.items():
            if getattr(self, name) > limit:
                raise ArgumentError(
                    f"{name} is {getattr(self, name):,}, over the limit of {limit:,}; "
                    "use a smaller one, or a wait for each tile that is read"
                )
        for name in ("filter_height", "filter_width"):
            if getattr(self, name) % 2 == 0:
                raise ArgumentError(f"{name} is {getattr(self, name)}; a centred filter needs an odd size")

    def halo(self, row: int, rows: int) -> set[int]:
        down, across = self.filter_height // 2, self.filter_width // 2
        touched: set[int] = set()
        start, end = row * self.pixels, (row + 1) * self.pixels - 1
        lines = range(start // self.width, end // self.width + 1)
        for line in {*lines[: down + 1], *lines[-down - 1 :]}:  # those between reach only this tile
            y, origin = line % self.height, line * self.width
            left = max(0, start - origin - across)
            right = min(self.width - 1, end - origin + across)
            for other in range(line - min(y, down), line + min(self.height - 1 - y, down) + 1):
                first, last = ((other * self.width + x) // self.pixels for x in (left, right))
                touched.update(range(first, min(last + 1, rows)))
        return touched


@dataclass(frozen=True)
class Bands:
    """A semaphore for each band of `height` rows of tiles, which one copy moves."""

    height: int

    def __call__(self, row: int, column: int, rows: int, columns: int) -> tuple[int, int]:
        band = row // self.height
        return band, np.minimum(self.height, rows - band * self.height) * columns


def is_built_in(policy: Policy) -> bool:
    return type(policy) in (Tile, Row, Strided, Conv2D, Bands)


def longest_halo(policy: Policy) -> int:
    """An upper bound on the rows of tiles that one wait covers, found without making the halos."""
    if not isinstance(policy, Conv2D):
        return 1
    down, across = min(policy.filter_height // 2, policy.height - 1), policy.filter_width // 2
    # Each line of the filter reaches one run of tiles, and all the runs lie within its farthest reach.
    in_runs = (2 * down + 1) * (2 + -(-2 * across // policy.pixels))
    return min(in_runs, 1 + 2 * -(-(down * policy.width + across) // policy.pixels))
