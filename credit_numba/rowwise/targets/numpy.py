"""Evaluates a program with NumPy, for host arrays on a machine with no GPU."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from credit_numba.errors import ArgumentError, warn
from credit_numba.intrinsics.convert import FLOAT64, cast
from credit_numba.kernel.buffer import Buffer
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.staging.program import INDEX_OUTSIDE, Program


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
    arrays = [buffer.as_numpy() for buffer in buffers]
    if program.may_exit and arrays[program.skip].any():
        return
    with np.errstate(all="ignore"):
        terms = _outputs(program, shape, arrays, parameters)
        # All are made before any is written, since one may replace an input.
        results = [
            _fold(each, "add", shape, tuple(range(len(shape) - 1)))
            if output.role is Role.SHARED
            else cast(each, output.dtype)
            for each, output in zip(terms, program.outputs, strict=True)
        ]
        for result, array in zip(results, arrays[len(program.inputs) :], strict=True):
            array[..., : shape[-1]] = result


def _fold(terms: Any, operation: str, shape: tuple[int, ...], axis: int | tuple[int, ...]) -> Any:
    # NumPy sums pairwise only along a contiguous axis.
    dtype = FLOAT64 if terms.dtype.kind == "f" else terms.dtype
    total = getattr(np, operation).reduce(np.broadcast_to(terms, shape), axis, dtype, keepdims=True)
    return total.astype(terms.dtype)


def _outputs(
    program: Program, shape: tuple[int, ...], arrays: Sequence[np.ndarray], parameters: Sequence[Any]
) -> list[Any]:
    """Each output for every row, before it is rounded or summed."""
    width, values = shape[-1], dict(zip(program.parameters, parameters, strict=True))
    for operand, array in zip(program.inputs, arrays, strict=False):
        is_segments = operand.role is Role.SEGMENTS
        values[operand.node] = np.repeat(array, width // array.shape[-1], -1) if is_segments else array
    if program.columns is not None:
        values[program.columns] = np.arange(width)

    def gather(node: int, column: Any) -> Any:
        return np.take_along_axis(values[node], np.broadcast_to(column, (*shape[:-1], 1)), -1)

    for each in program.passes:
        each.prologue.run(values, gather)
        values |= {at: np.arange(width) == values[column] for at, column in each.body.column_marks}
        each.body.run(values)
        for at in each.reductions:
            values[at] = _fold(values[program.nodes[at].operands[0]], program.nodes[at].detail, shape, -1)
    is_usual = np.True_ if program.fallback is None else values[program.is_usual]
    if any((is_usual & ~values[check]).any() for check in program.index_checks):
        raise ArgumentError(INDEX_OUTSIDE)
    results = [values[output.node] for output in program.outputs]
    if program.fallback is None or is_usual.all():
        return results
    pairs = zip(results, _outputs(program.fallback, shape, arrays, parameters), strict=True)
    return [np.where(is_usual, usual, other) for usual, other in pairs]
