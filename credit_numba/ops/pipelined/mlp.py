"""A transformer's feed-forward block: two matrix products with GELU between."""

from typing import Any

from credit_numba.errors import ArgumentError
from credit_numba.kernel.buffer import Buffer
from credit_numba.matmul.stage import Shape
from credit_numba.ops.pipelined.call import Problem, call
from credit_numba.ops.pipelined.checks import as_matrix, check_length
from credit_numba.ops.pipelined.workload import Workload


def mlp(x: Any, w1: Any, w2: Any, sync: str = "auto") -> Any:
    """`gelu(x @ w1.T) @ w2.T` in float16 or bfloat16, with tanh-form GELU. It has no gradient.

    sync: what a tile of the second product waits for: its "row" of the first, each "tile" that it reads,
        or all of it ("stream"). "auto" takes the quickest by the cost model.
    """
    return call(pose, sync, {"x": x, "w1": w1, "w2": w2})


def pose(x: Buffer, w1: Buffer, w2: Buffer) -> Problem:
    if not (
        len(w1.shape) == len(w2.shape) == 2 and x.shape[-1:] == w1.shape[1:] and w2.shape[1] == w1.shape[0]
    ):
        raise ArgumentError(
            f"x, w1 and w2 are {x.shape}, {w1.shape} and {w2.shape}; "
            "pass [..., inputs], [hidden, inputs] and [outputs, hidden]"
        )
    (hidden, inputs), outputs = w1.shape, w2.shape[0]
    check_length("the width of x", inputs)
    check_length("the number of rows in w1", hidden)
    check_length("the number of rows in w2", outputs)
    matrices = as_matrix("x", x), as_matrix("w1", w1), as_matrix("w2", w2)
    rows = matrices[0].shape[0]
    workload = Workload(Shape(rows, hidden, inputs), Shape(rows, outputs, hidden), "gelu")
    return Problem(workload, matrices, (*x.shape[:-1], outputs))
