"""The orders in which a stage's blocks take its tiles.

An order is a function of `(position, rows, columns)` that returns `(row, column)`. It runs on the host.
Those here also take an array of positions.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from credit_numba.errors import ArgumentError
from credit_numba.kernel.integers import as_count

Order = Callable[[int, int, int], tuple[int, int]]


def row_major(position: int, rows: int, columns: int) -> tuple[int, int]:
    """Tiles start row by row."""
    return divmod(position, columns)


def column_major(position: int, rows: int, columns: int) -> tuple[int, int]:
    """Tiles start column by column."""
    return position % rows, position // rows


def strided(slices: int) -> Order:
    """Row by row, with the tiles that share a `Strided(slices)` semaphore next to each other."""
    return _Strided(as_count("slices", slices))


def grouped(height: int) -> Order:
    """Column by column within each band of `height` rows, so that a band shares each column's operand."""
    return _Grouped(as_count("height", height))


@dataclass(frozen=True)
class _Strided:
    slices: int

    def __call__(self, position: int, rows: int, columns: int) -> tuple[int, int]:
        row, along = divmod(position, columns)
        return row, slice_width(self.slices, columns) * (along % self.slices) + along // self.slices


@dataclass(frozen=True)
class _Grouped:
    height: int

    def __call__(self, position: int, rows: int, columns: int) -> tuple[int, int]:
        height = min(self.height, rows)
        band, within = divmod(position, height * columns)
        row, column = column_major(within, np.minimum(height, rows - band * height), columns)
        return band * height + row, column


def is_built_in(order: Any) -> bool:
    return order is row_major or order is column_major or type(order) in (_Strided, _Grouped)


def slice_width(slices: int, columns: int) -> int:
    if columns % slices:
        raise ArgumentError(f"slices is {slices}; use a divisor of the stage's {columns} columns of tiles")
    return columns // slices
