"""How many kernels a series of shapes needs on an H100. Counting them compiles none."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from credit_numba.gpu.compiler import compilation_key
from credit_numba.intrinsics.convert import BFLOAT16
from credit_numba.kernel.buffer import blank
from credit_numba.rowwise.function import row_function


def count(op: Any, shapes: Iterable[tuple[int, int]]) -> int:
    """`op` takes rows alone."""
    function = row_function(op)
    plans = [function.plan(function.take((blank(shape, BFLOAT16),), {}), None) for shape in shapes]
    return len({(plan.source, compilation_key(plan.kernel_arguments(), "sm_90a")) for plan in plans})


def spread(number: int, most: int) -> list[int]:
    """Different, and as many in each octave as fit."""
    return (np.geomspace(1, most - number + 1, number).astype(int) + np.arange(number)).tolist()


SERIES = {
    **{f"rows_at_{width}": [(rows, width) for rows in spread(100, 2**17)] for width in (4096, 128256)},
    "widths": [(4096, width) for width in spread(1000, 2**18)],
}
