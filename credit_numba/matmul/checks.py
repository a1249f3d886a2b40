"""What a matrix product asks of its arrays."""

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.intrinsics.convert import HALF_DTYPES
from credit_numba.intrinsics.vector import VECTOR_BYTES
from credit_numba.kernel.buffer import Buffer

_VECTOR_ELEMENTS = 8
# The copy engine takes 32-bit coordinates.
_MAX_LENGTH = 2**31 - 1


def check_layouts(a: Buffer, w: Buffer, c: Buffer) -> None:
    for name, matrix in (("a", a), ("w", w), ("c", c)):
        if matrix.dtype not in HALF_DTYPES or matrix.dtype != a.dtype:
            raise ArgumentTypeError(f"{name} holds {matrix.dtype}; use float16 or bfloat16 for all three")
        if len(matrix.shape) != 2 or max(matrix.shape) > _MAX_LENGTH:
            raise ArgumentError(f"{name} has shape {matrix.shape}; it needs two axes, each under 2**31")
    (m, k), n = a.shape, w.shape[0]
    if w.shape != (n, k) or c.shape != (m, n):
        raise ArgumentError(f"a, w and c are {a.shape}, {w.shape} and {c.shape}, not [M, K], [N, K], [M, N]")
    if n % _VECTOR_ELEMENTS or k % _VECTOR_ELEMENTS or not k:
        raise ArgumentError(f"N is {n} and K is {k}; both must be multiples of 8, and K at least 8")
    for name, matrix in (("a", a), ("w", w), ("c", c)):
        (rows, columns), (pitch, step) = matrix.shape, matrix.strides
        are_rows_apart = rows == 1 or (pitch % VECTOR_BYTES == 0 and pitch >= columns * step)
        if matrix.size and not (step == matrix.dtype.itemsize and are_rows_apart):
            raise ArgumentError(
                f"{name} has strides {matrix.strides}; it needs dense rows, a multiple of 16 bytes apart"
            )


def check_addresses(a: Buffer, w: Buffer, c: Buffer) -> None:
    if not c.writable:
        raise ArgumentError("c is read-only")
    for name, matrix in (("a", a), ("w", w), ("c", c)):
        if matrix.pointer % VECTOR_BYTES:
            raise ArgumentError(f"{name} does not start at a multiple of 16 bytes; copy it")
    low, high = c.extent
    for name, (start, end) in (("a", a.extent), ("w", w.extent)):
        if start < high and low < end:
            raise ArgumentError(f"c overlaps {name}; give it memory of its own")
