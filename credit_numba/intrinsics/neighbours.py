"""The elements that neighbouring rows have in one column."""

from typing import Any

from numba.cuda import types

from credit_numba.intrinsics.definition import lowered_by
from credit_numba.intrinsics.emitter import I8, Emitter, Value
from credit_numba.intrinsics.machine import Array
from credit_numba.intrinsics.views import new_array


def _emit_neighbours(code: Emitter, array: Value, indices: tuple[Any, ...], offset: Any, count: int) -> Value:
    builder, fields = code.builder, code.array(array)
    # Numba's own indexing of a strided array goes through integers, which hides that it is in global memory.
    data = builder.bitcast(fields.data, I8.as_pointer())
    for axis, index in (*enumerate(indices), (len(indices) - 1, offset)):
        stride = builder.extract_value(fields.strides, axis)
        data = builder.gep(data, [builder.mul(code.value(index, types.int64).llvm, stride)])
    return new_array(code, array.type.dtype, data, (count,))


@lowered_by(_emit_neighbours)
def neighbours(array: Array, indices: tuple[Any, ...], offset: int, count: int) -> Array:
    """`count` rows of `[..., rows, columns]` from `indices`, and `offset` columns further on, as a 1-D array.

    Several rows must be contiguous. Calls that differ only in `offset` share most of their arithmetic.
    """
    *outer, row, column = map(int, indices)
    return array[(*outer, slice(row, row + count), column + int(offset))]


def _emit_prefetch(code: Emitter, array: Value) -> None:
    ptx = "{ .reg .u64 from; cvta.to.global.u64 from, $0; prefetch.global.L2 [from]; }"
    code.asm(ptx, [code.address(array)])


@lowered_by(_emit_prefetch)
def prefetch_start(array: Array) -> None:
    """Start fetching the sector of a global array's first element into L2. It reads nothing."""
