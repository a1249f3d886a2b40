"""A transformer's feed-forward block: two matrix products with an activation between, and perhaps a gate."""

from typing import Any

from credit_numba.errors import ArgumentError
from credit_numba.kernel.buffer import Buffer
from credit_numba.matmul.activations import ACTIVATIONS
from credit_numba.matmul.stage import Shape
from credit_numba.matmul.variant import Epilogue
from credit_numba.ops.pipelined.call import Kind, Problem
from credit_numba.ops.pipelined.checks import as_extras, as_matrix, check_choice, check_length
from credit_numba.ops.pipelined.entry import call
from credit_numba.ops.pipelined.workload import Workload

_ACTIVATIONS = tuple(ACTIVATIONS)


def mlp(
    x: Any,
    w1: Any,
    w2: Any,
    sync: str = "auto",
    *,
    bias1: Any = None,
    bias2: Any = None,
    activation: str = "gelu_tanh",
    w_up: Any = None,
    residual: Any = None,
) -> Any:
    """`activation(x @ w1.T + bias1) @ w2.T + bias2 + residual` in float16 or bfloat16. It has no gradient.

    sync: what a tile of the second product waits for: its "row" of the first, each "tile" that it reads,
        or all of it ("stream"). "auto" takes the quickest by the cost model.
    activation: "gelu_tanh", "gelu" (the exact form), "silu" or "relu".
    w_up: shaped like `w1`. The activation's result is multiplied by `x @ w_up.T`, as in Llama.
    residual: shaped like the result. It may be `x`.
    """
    check_choice("activation", activation, _ACTIVATIONS)
    return call(MLP, sync, (x, w1, w2, w_up, bias1, residual, bias2), activation)


def pose(x: Buffer, w1: Buffer, w2: Buffer, activation: str = "gelu_tanh", **optional: Buffer) -> Problem:
    check_choice("activation", activation, _ACTIVATIONS)  # PyTorch's operator does not go through `mlp`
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
    matrices, result = (as_matrix("x", x), as_matrix("w1", w1), as_matrix("w2", w2)), (*x.shape[:-1], outputs)
    extras = as_extras(optional, w_up=w1.shape, bias1=(hidden,), residual=result, bias2=(outputs,))
    rows, is_gated = matrices[0].shape[0], "w_up" in optional
    first = Shape(rows, 2 * hidden if is_gated else hidden, inputs, is_gated=is_gated)
    epilogues = (
        Epilogue("bias1" in optional, activation=activation),
        Epilogue("bias2" in optional, has_residual="residual" in optional),
    )
    return Problem(Workload(first, Shape(rows, outputs, hidden), epilogues), (*matrices, *extras), result)


MLP = Kind("mlp", pose, ("x", "w1", "w2", "w_up", "bias1", "residual", "bias2"), "str activation")
