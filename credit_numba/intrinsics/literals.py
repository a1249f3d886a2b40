"""Arrays that are compiled into a kernel."""

import hashlib
from typing import Any

import numpy as np
from llvmlite import ir
from numba.cuda.cudadrv.nvvm import ADDRSPACE_GLOBAL

from credit_numba.intrinsics.definition import lowered_by
from credit_numba.intrinsics.emitter import I8, Emitter, Value, numba_type
from credit_numba.intrinsics.machine import Scalar


def _emit_element(code: Emitter, data: bytes, dtype: np.dtype, index: Any) -> Value:
    builder, name = code.builder, f"literal_{hashlib.sha256(data).hexdigest()[:32]}"
    if name not in builder.module.globals:
        kind = ir.ArrayType(I8, len(data))
        variable = ir.GlobalVariable(builder.module, kind, name, ADDRSPACE_GLOBAL)
        variable.initializer, variable.align = ir.Constant(kind, bytearray(data)), 16
        variable.linkage, variable.global_constant = "internal", True
    element = numba_type(dtype)
    start = builder.addrspacecast(
        builder.module.globals[name], code.context.get_data_type(element).as_pointer()
    )
    loaded = builder.load(builder.gep(start, [code.value(index, np.int64).llvm]))
    return Value(code, element, code.context.data_model_manager[element].from_data(builder, loaded))


@lowered_by(_emit_element)
def literal_element(data: bytes, dtype: np.dtype, index: int) -> Scalar:
    """For macros: one element of the array with these bytes."""
    return np.frombuffer(data, dtype)[int(index)]
