"""Evaluates a program with NumPy, for host arrays on a machine with no GPU."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import FLOAT64, cast
from credit_numba.kernel.buffer import Buffer
from credit_numba.rowwise.program import Program


@functools.cache
def _give_notice() -> None:
    warnings.warn(
        "credit_numba found no CUDA GPU, so NumPy evaluates row ops; "
        "inside `with credit.simulate():` their kernels run on the CPU instead",
        RuntimeWarning,
        stacklevel=5,
    )


def evaluate(program: Program, width: int, buffers: Sequence[Buffer], parameters: Sequence[Any]) -> None:
    """`buffers` has the inputs and then the outputs, each `[..., N]` or `[..., 1]`."""
    _give_notice()
    arrays = [buffer.as_numpy() for buffer in buffers]
    values = dict(zip(program.parameters, parameters, strict=True))
    values.update(zip((operand.node for operand in program.inputs), arrays, strict=False))
    if program.columns is not None:
        values[program.columns] = np.arange(width)
    with np.errstate(all="ignore"):
        for each in program.passes:
            each.body.run(each.prologue.run(values))
            for position in each.reductions:
                node = program.nodes[position]
                terms = np.broadcast_to(values[node.operands[0]], (*arrays[-1].shape[:-1], width))
                # NumPy sums pairwise only along a contiguous axis.
                dtype = FLOAT64 if node.dtype.kind == "f" else node.dtype
                total = getattr(np, node.detail).reduce(terms, axis=-1, dtype=dtype, keepdims=True)
                values[position] = total.astype(node.dtype)
        for output, array in zip(program.outputs, arrays[len(program.inputs) :], strict=True):
            array[...] = cast(values[output.node], output.dtype)
