"""What a matrix product asks of its arrays."""

import numpy as np

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.intrinsics.convert import HALF_DTYPES
from credit_numba.intrinsics.vector import VECTOR_BYTES
from credit_numba.kernel.buffer import Buffer

_VECTOR_ELEMENTS = 8
# The copy engine takes 32-bit coordinates.
_MAX_LENGTH = 2**31 - 1


def check_matrix(name: str, matrix: Buffer, dtype: np.dtype) -> None:
    if matrix.dtype not in HALF_DTYPES or matrix.dtype != dtype:
        raise ArgumentTypeError(f"{name} holds {matrix.dtype}; use float16 or bfloat16 for all three")
    if len(matrix.shape) != 2 or max(matrix.shape) > _MAX_LENGTH:
        raise ArgumentError(f"{name} has shape {matrix.shape}; it needs two axes, each under 2**31")
    (rows, columns), (pitch, step) = matrix.shape, matrix.strides
    if columns % _VECTOR_ELEMENTS or not columns:
        raise ArgumentError(f"{name} has {columns} columns; pad them to a positive multiple of 8")
    are_rows_apart = rows == 1 or (pitch % VECTOR_BYTES == 0 and pitch >= columns * step)
    if matrix.size and not (step == matrix.dtype.itemsize and are_rows_apart):
        raise ArgumentError(
            f"{name} has strides {matrix.strides}; it needs dense rows, a multiple of 16 bytes apart"
        )


def check_start(name: str, matrix: Buffer) -> None:
    if matrix.pointer % VECTOR_BYTES:
        raise ArgumentError(f"{name} does not start at a multiple of 16 bytes; copy it")


def check_layouts(a: Buffer, w: Buffer, c: Buffer) -> None:
    for name, matrix in (("a", a), ("w", w), ("c", c)):
        check_matrix(name, matrix, a.dtype)
    (m, k), n = a.shape, w.shape[0]
    if w.shape != (n, k) or c.shape != (m, n):
        raise ArgumentError(f"a, w and c are {a.shape}, {w.shape} and {c.shape}, not [M, K], [N, K], [M, N]")


def check_addresses(a: Buffer, w: Buffer, c: Buffer) -> None:
    if not c.writable:
        raise ArgumentError("c is read-only")
    for name, matrix in (("a", a), ("w", w), ("c", c)):
        check_start(name, matrix)
    low, high = c.extent
    for name, (start, end) in (("a", a.extent), ("w", w.extent)):
        if start < high and low < end:
            raise ArgumentError(f"c overlaps {name}; give it memory of its own")
