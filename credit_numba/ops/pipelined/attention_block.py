"""A transformer's attention block: the QKV projection, causal attention, and the output projection."""

from typing import Any

from credit_numba.errors import ArgumentError
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.integers import as_count
from credit_numba.matmul.attention import SLICES
from credit_numba.matmul.attention_stage import Heads
from credit_numba.matmul.stage import Shape
from credit_numba.matmul.variant import Epilogue
from credit_numba.ops.pipelined.call import Kind, Problem
from credit_numba.ops.pipelined.checks import as_extras, as_matrix, check_length
from credit_numba.ops.pipelined.entry import call
from credit_numba.ops.pipelined.workload import Workload

# A thread keeps its share of the queries and of the result in registers.
_HEAD_SIZES = range(16, 129, 16)


def attention_block(
    x: Any,
    w_qkv: Any,
    w_out: Any,
    heads: int,
    sync: str = "auto",
    *,
    bias_qkv: Any = None,
    bias_out: Any = None,
    residual: Any = None,
) -> Any:
    """Causal self-attention over each `[tokens, inputs]` of `x`, in float16 or bfloat16. It has no gradient.

    w_qkv: `[3 * width, inputs]`, with Q, K and V one after another, as in `nn.MultiheadAttention`.
    w_out: `[outputs, width]`.
    sync: as for `mlp`. Under "tile", the matching tiles of Q, K and V share a semaphore.
    residual: shaped like the result, and added to it. It may be `x`.
    """
    return call(
        ATTENTION_BLOCK, sync, (x, w_qkv, w_out, bias_qkv, residual, bias_out), as_count("heads", heads)
    )


def pose(x: Buffer, w_qkv: Buffer, w_out: Buffer, heads: int, **optional: Buffer) -> Problem:
    if len(x.shape) < 2 or len(w_out.shape) != 2 or w_qkv.shape != (SLICES * w_out.shape[1], x.shape[-1]):
        raise ArgumentError(
            f"x, w_qkv and w_out are {x.shape}, {w_qkv.shape} and {w_out.shape}; "
            "pass [..., tokens, inputs], [3 * width, inputs] and [outputs, width]"
        )
    (tokens, inputs), (outputs, width) = x.shape[-2:], w_out.shape
    if width % as_count("heads", heads) or width // heads not in _HEAD_SIZES:
        raise ArgumentError(
            f"heads is {heads}, so each has {width / heads:g} of the width of {width}; "
            "give each a multiple of 16, up to 128"
        )
    check_length("the width of x", inputs)
    check_length("the number of rows in w_out", outputs)
    matrices = as_matrix("x", x), as_matrix("w_qkv", w_qkv), as_matrix("w_out", w_out)
    rows, result = matrices[0].shape[0], (*x.shape[:-1], outputs)
    extras = as_extras(optional, bias_qkv=(SLICES * width,), residual=result, bias_out=(outputs,))
    shapes = Shape(rows, SLICES * width, inputs), Shape(rows, outputs, width)
    epilogues = (
        Epilogue("bias_qkv" in optional),
        Epilogue("bias_out" in optional, has_residual="residual" in optional),
    )
    workload = Workload(*shapes, epilogues, Heads(heads, width // heads, tokens))
    return Problem(workload, (*matrices, *extras), result)


ATTENTION_BLOCK = Kind(
    "attention_block", pose, ("x", "w_qkv", "w_out", "bias_qkv", "residual", "bias_out"), "int heads"
)
