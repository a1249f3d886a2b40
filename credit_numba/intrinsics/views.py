"""Arrays made from other arrays or from dynamic shared memory, with no checks and no copies."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.cuda import types
from numba.cuda.cudadrv.nvvm import ADDRSPACE_SHARED

from credit_numba.intrinsics.definition import lowered_by
from credit_numba.intrinsics.emitter import I8, I64, Emitter, Value, dtype_of, numba_type
from credit_numba.intrinsics.machine import Array, thread

_DYNAMIC_SYMBOL = "dynamic_shared"


def new_array(code: Emitter, dtype: Any, data: Any, shape: tuple[Any, ...], stride: Any = None) -> Value:
    """A dense array, or a 1-D one with the given byte stride."""
    array_type = types.Array(dtype, len(shape), "C" if stride is None else "A")
    fields = code.context.make_array(array_type)(code.context, code.builder)
    sizes = [code.value(length, types.int64).llvm for length in shape]
    itemsize = I64(code.bits(dtype) // 8)
    strides = [itemsize if stride is None else stride]
    for length in sizes[:0:-1]:
        strides.insert(0, code.builder.mul(strides[0], length))
    data = code.builder.bitcast(data, fields.data.type)
    code.context.populate_array(
        fields, data=data, shape=sizes, strides=strides, itemsize=itemsize, meminfo=None
    )
    return Value(code, array_type, fields._getvalue())


def _emit_window(code: Emitter, array: Value, start: Any, count: Any, dense: bool = False) -> Value:
    strided = array.type.layout == "A" and not dense
    stride = code.builder.extract_value(code.array(array).strides, 0) if strided else None
    return new_array(code, array.type.dtype, code.pointer(array, start, wraparound=False), (count,), stride)


@lowered_by(_emit_window)
def window(array: Array, start: int, count: int, dense: bool = False) -> Array:
    """Part of a 1-D array. `dense` promises a stride of one element, where the type does not."""
    return array[start : start + count]


def _emit_rows_from(code: Emitter, array: Value, row: Any, count: Any) -> Value:
    return new_array(code, array.type.dtype, code.pointer(array, (row, 0), wraparound=False), (count,))


@lowered_by(_emit_rows_from)
def rows_from(array: Array, row: int, count: int) -> Array:
    """`count` elements of a 2-D array from the start of `row`. The rows must have no gaps between them."""
    return array[row:].reshape(-1)[:count]


@lowered_by(lambda code, array: Value(code, types.int64, code.address(array)))
def address(array: Array) -> int:
    return thread().address(array)


@lowered_by(lambda code, array: Value(code, types.int64, code.array(array).itemsize))
def itemsize(array: Array) -> int:
    return array.dtype.itemsize


@lowered_by(lambda code, array: code.call(len, array))
def length(array: Array) -> int:
    return len(array)


@lowered_by(lambda code, array: dtype_of(array.type.dtype))
def element_dtype(array: Array) -> np.dtype:
    """For macros, at compile time."""
    return array.dtype


def _emit_dynamic_shared(code: Emitter, offset: int, shape: tuple[int, ...], dtype: Any, name: str) -> Value:
    module = code.builder.module
    if _DYNAMIC_SYMBOL not in module.globals:
        ir.GlobalVariable(module, ir.ArrayType(I8, 0), _DYNAMIC_SYMBOL, ADDRSPACE_SHARED).align = 128
    base = code.builder.addrspacecast(module.globals[_DYNAMIC_SYMBOL], I8.as_pointer())
    return new_array(code, numba_type(dtype), code.builder.gep(base, [code.value(offset).llvm]), shape)


@lowered_by(_emit_dynamic_shared)
def dynamic_shared(offset: int, shape: tuple[int, ...], dtype: np.dtype, name: str) -> Array:
    """A dense array at byte `offset` of dynamic shared memory. The simulator's reports call it `name`."""
    return thread().dynamic_shared(offset, int(np.prod(shape)), dtype, name).reshape(shape)
