"""The orders in which a stage's blocks take its tiles.

An order is a function of `(position, rows, columns)` that returns `(row, column)`. It runs on the host.
"""

from collections.abc import Callable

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
    slices = as_count("slices", slices)

    def order(position: int, rows: int, columns: int) -> tuple[int, int]:
        row, along = divmod(position, columns)
        return row, along % slices * slice_width(slices, columns) + along // slices

    return order


def grouped(height: int) -> Order:
    """Column by column within each band of `height` rows, so that a band shares each column's operand."""
    height = as_count("height", height)

    def order(position: int, rows: int, columns: int) -> tuple[int, int]:
        band, within = divmod(position, height * columns)
        row, column = column_major(within, min(height, rows - band * height), columns)
        return band * height + row, column

    return order


def slice_width(slices: int, columns: int) -> int:
    if columns % slices:
        raise ArgumentError(f"slices is {slices}; use a divisor of the stage's {columns} columns of tiles")
    return columns // slices
