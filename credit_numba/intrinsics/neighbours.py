"""The elements that neighbouring rows have in one column."""

from collections.abc import Sequence
from typing import Any

from numba.cuda import types
from numba.cuda.cudadrv.nvvm import ADDRSPACE_GLOBAL

from credit_numba.intrinsics.definition import lowered_by
from credit_numba.intrinsics.emitter import I8, I32, I64, Emitter, Value
from credit_numba.intrinsics.machine import Array
from credit_numba.intrinsics.views import new_array

# The assembler makes this one IMAD.WIDE. It would split `mad.wide` into a product and two additions.
_MULTIPLY_ADD = """{ .reg .s32 low, high; mov.b64 {low, high}, $3;
    mad.lo.cc.s32 low, $1, $2, low; madc.hi.s32 high, $1, $2, high; mov.b64 $0, {low, high}; }"""


def _moved(code: Emitter, data: Any, offset: Any, stride: Any) -> Any:
    """By one 32-bit instruction, where LLVM would take two or more."""
    builder, pointer = code.builder, I8.as_pointer(ADDRSPACE_GLOBAL)
    address = builder.ptrtoint(builder.addrspacecast(data, pointer), I64)
    operands = [builder.trunc(stride, I32), code.u32(offset), address]
    moved = code.asm(_MULTIPLY_ADD, operands, [types.int64], pure=True)
    return builder.addrspacecast(builder.inttoptr(moved.llvm, pointer), I8.as_pointer())


def _emit_neighbours(
    code: Emitter, array: Value, indices: Sequence[Any], offsets: Sequence[Any], count: int, is_short: bool
) -> Value:
    builder, fields = code.builder, code.array(array)
    # Numba's own indexing of a strided array goes through integers, which hides that it is in global memory.
    data, last = builder.bitcast(fields.data, I8.as_pointer()), len(indices)
    for axis, index in (*enumerate(indices), *[(last, offset) for offset in offsets]):
        stride = builder.extract_value(fields.strides, axis)
        if isinstance(index, int) and index == 0:
            continue
        if is_short and axis == last:
            data = _moved(code, data, index, stride)
        else:
            data = builder.gep(data, [builder.mul(code.value(index, types.int64).llvm, stride)])
    return new_array(code, array.type.dtype, data, (count,))


@lowered_by(_emit_neighbours)
def neighbours(
    array: Array, indices: Sequence[Any], offsets: Sequence[Any], count: int, is_short: bool
) -> Array:
    """`count` rows of a global `[..., rows, columns]` from `indices`, in one column, as a 1-D array.

    Several rows must be contiguous. The column is the sum of `offsets`, and calls that differ only in the
    last share most of their arithmetic. `is_short` says that each, and the columns' stride, fit in int32.
    """
    *outer, row = map(int, indices)
    return array[(*outer, slice(row, row + count), sum(map(int, offsets)))]


def _emit_prefetch(code: Emitter, array: Value) -> None:
    ptx = "{ .reg .u64 from; cvta.to.global.u64 from, $0; prefetch.global.L2 [from]; }"
    code.asm(ptx, [code.address(array)])


@lowered_by(_emit_prefetch)
def prefetch_start(array: Array) -> None:
    """Start fetching the sector of a global array's first element into L2. It reads nothing."""
