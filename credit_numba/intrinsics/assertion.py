"""A device-side assertion's failure, which unlike a trap prints its reason."""

from llvmlite import ir
from numba.cuda import cgutils

from credit_numba.errors import ArgumentError
from credit_numba.intrinsics.definition import lowered_by
from credit_numba.intrinsics.emitter import I32, I64, Emitter


def _emit_fail(code: Emitter, message: str) -> None:
    text, package, function = (
        code.context.insert_string_const_addrspace(code.builder, each)
        for each in (message, "credit_numba", "kernel")
    )
    operands = [text, package, I32(0), function, I64(1)]
    kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
    code.builder.call(cgutils.get_or_insert_function(code.builder.module, kind, "__assertfail"), operands)


@lowered_by(_emit_fail)
def fail(message: str) -> None:
    """Stop all the GPU's work, and print the constant `message`. The simulator raises it."""
    raise ArgumentError(message)
