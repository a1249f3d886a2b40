"""Estimates the registers that the assembler would give a thread.

The coefficients are from a regression on 1,481 kernels of 20 functions, compiled by CUDA 13.0. On functions
that it had not seen, its mean error was 16% for kernels that hold rows in registers, and 11% for the rest.
"""

import functools
import math

import numpy as np

from credit_numba.kernel.limits import WARP_SIZE
from credit_numba.rowwise.staging.program import Program

_BATCH_ELEMENTS = 16
_MARKING = 24  # a cross-entropy with its gradient takes 59 to 72, where a softmax takes 40


@functools.lru_cache(maxsize=256)
def _traits(program: Program) -> tuple[float, int, bool, bool]:
    """The logarithm of its instructions, the widened bytes that a pass loads, and two costly features."""
    nodes, passes = program.nodes, program.all_passes
    swept = [nodes[at] for each in passes if not each.domain for at in each.body.positions]
    instructions = sum(each.primitive.instructions * (1 + (each.dtype.itemsize == 8)) for each in swept)
    loaded = max(sum(max(4, program.inputs[at].dtype.itemsize) for at in each.inputs) for each in passes)
    has_doubles = any(each.dtype == np.float64 for each in nodes)
    return math.log1p(instructions), loaded, has_doubles, any(each.op == "is_column" for each in nodes)


def when_holding(program: Program, vectors: int, lanes: int, held: int, slots: int, has_edges: bool) -> float:
    """`held` is the registers that the `vectors` fill. A thread combines `slots` partial totals of a row."""
    complexity, _, has_doubles, _ = _traits(program)
    return (
        1.4
        + held * (1.03 + 0.33 * has_edges)
        + 0.65 * slots * max(program.stage_words, default=0) / (1 + held / WARP_SIZE)
        + 1.25 * min(vectors, 4) * complexity
        + 0.57 * lanes * math.log1p(program.longest_pass)
        + 4.7 * len(program.operands)
        + 13 * has_doubles
    )


def when_sweeping(program: Program, lanes: int, has_tiles: bool, is_split: bool) -> float:
    _, loaded, has_doubles, marks_a_column = _traits(program)
    batch = loaded * min(4 * lanes, _BATCH_ELEMENTS) / 4
    return (
        (24.6 + 0.95 * batch if has_tiles else 27.7 + 1.23 * batch)
        + 7 * is_split
        + 21 * has_doubles
        + _MARKING * marks_a_column
    )
