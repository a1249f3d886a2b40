"""Evaluates a program with NumPy, for host arrays on a machine with no GPU."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from credit_numba.errors import warn
from credit_numba.intrinsics.convert import FLOAT64, cast
from credit_numba.kernel.buffer import Buffer
from credit_numba.rowwise.arguments import Role
from credit_numba.rowwise.program import Program


@functools.cache
def give_notice() -> None:
    warn(
        "credit_numba found no CUDA GPU, so NumPy evaluates row ops; "
        "inside `with credit.simulate():` their kernels run on the CPU instead"
    )


def evaluate(
    program: Program, shape: tuple[int, ...], buffers: Sequence[Buffer], parameters: Sequence[Any]
) -> None:
    """`buffers` has the inputs and then the outputs, with the leading lengths of the batch's `shape`."""
    give_notice()
    arrays, width = [buffer.as_numpy() for buffer in buffers], shape[-1]
    if program.may_exit and arrays[program.skip].any():
        return
    values = dict(zip(program.parameters, parameters, strict=True))
    for operand, array in zip(program.inputs, arrays, strict=False):
        is_segments = operand.role is Role.SEGMENTS
        values[operand.node] = np.repeat(array, width // array.shape[-1], -1) if is_segments else array
    if program.columns is not None:
        values[program.columns] = np.arange(width)

    def gather(node: int, column: Any) -> Any:
        return np.take_along_axis(values[node], np.broadcast_to(column, (*shape[:-1], 1)), -1)

    def fold(node: int, operation: str, axis: int | tuple[int, ...]) -> Any:
        dtype = program.nodes[node].dtype
        terms = np.broadcast_to(values[node], shape)
        # NumPy sums pairwise only along a contiguous axis.
        total = getattr(np, operation).reduce(
            terms, axis, FLOAT64 if dtype.kind == "f" else dtype, keepdims=True
        )
        return total.astype(dtype)

    with np.errstate(all="ignore"):
        for each in program.passes:
            each.prologue.run(values, gather)
            values |= {at: np.arange(width) == values[column] for at, column in each.body.column_marks}
            each.body.run(values)
            for at in each.reductions:
                values[at] = fold(program.nodes[at].operands[0], program.nodes[at].detail, -1)
        # All are made before any is written, since one may replace an input.
        results = [
            fold(output.node, "add", tuple(range(len(shape) - 1)))
            if output.role is Role.SHARED
            else cast(values[output.node], output.dtype)
            for output in program.outputs
        ]
        for result, array in zip(results, arrays[len(program.inputs) :], strict=True):
            array[..., :width] = result
