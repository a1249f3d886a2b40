"""A flag in device memory that tells a kernel not to write its rows.

The PyTorch layer uses it to skip a gradient that is already in place, with no wait for the device. The flag
is no argument of the body, so it is added after compilation, as a condition on the kernel's writes.
"""

from dataclasses import replace
from typing import Any

from credit_numba.rowwise.compile import Compilation
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.ir.core import Input
from credit_numba.rowwise.ir.node import Node
from credit_numba.rowwise.ir.types import Level
from credit_numba.rowwise.staging.program import Operand, Program

# Among a row function's flat arguments: a 0-d array. If it is true, results that are rows may stay unwritten.
SKIP_WRITES = "skip writes"


def with_flag(compilation: Compilation, arguments: dict[str, Any]) -> Compilation:
    """The compilation, with the flag as one more input if it is among the arguments."""
    if (flag := arguments.get(SKIP_WRITES)) is None:
        return compilation
    names, reader = compilation.input_names, Input(SKIP_WRITES, flag.dtype, Level.ROW)
    at = len([name for name in names if name not in compilation.earlier])

    def conditional(program: Program) -> Program:
        operand = Operand(len(program.nodes), flag.dtype, Role.PER_ROW)
        return replace(
            program,
            nodes=(*program.nodes, Node(reader, (), reader.infer())),
            inputs=(*program.inputs[:at], operand, *program.inputs[at:]),
            skip_flag=at,
            fallback=program.fallback and conditional(program.fallback),
        )

    return compilation._replace(
        program=conditional(compilation.program),
        batch=compilation.batch.with_passive(SKIP_WRITES, flag),
        input_names=(*names[:at], SKIP_WRITES, *names[at:]),
    )
