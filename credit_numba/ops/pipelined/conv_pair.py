"""Two 3 × 3 convolutions with a ReLU between, as in a ResNet's block."""

from typing import Any

from credit_numba.errors import ArgumentError
from credit_numba.kernel.buffer import Buffer
from credit_numba.matmul.stage import Shape
from credit_numba.matmul.variant import FILTER_SIDE
from credit_numba.ops.pipelined.call import Problem, call
from credit_numba.ops.pipelined.checks import as_matrix, check_length
from credit_numba.ops.pipelined.workload import Workload

_FILTER = (FILTER_SIDE, FILTER_SIDE)


def conv_pair(x: Any, w1: Any, w2: Any, sync: str = "auto") -> Any:
    """`conv(relu(conv(x, w1)), w2)` with padding 1, in float16 or bfloat16. It has no gradient.

    x: `[images, height, width, channels]`. Weights are `[out, 3, 3, in]`.
    sync: as for `mlp`. A wait also covers the pixels that the filter reaches.
    """
    return call(pose, sync, {"x": x, "w1": w1, "w2": w2})


def pose(x: Buffer, w1: Buffer, w2: Buffer) -> Problem:
    if len(x.shape) != 4 or w1.shape[1:] != (*_FILTER, x.shape[3]) or w2.shape[1:] != (*_FILTER, w1.shape[0]):
        raise ArgumentError(
            f"x, w1 and w2 are {x.shape}, {w1.shape} and {w2.shape}; "
            "pass [images, height, width, inputs], [hidden, 3, 3, inputs] and [outputs, 3, 3, hidden]"
        )
    (_, height, width, inputs), hidden, outputs = x.shape, w1.shape[0], w2.shape[0]
    check_length("the number of channels in x", inputs)
    check_length("the number of filters in w1", hidden)
    check_length("the number of filters in w2", outputs)
    matrices = as_matrix("x", x), as_matrix("w1", w1, 3), as_matrix("w2", w2, 3)
    pixels, image = matrices[0].shape[0], (height, width)
    workload = Workload(Shape(pixels, hidden, inputs, image), Shape(pixels, outputs, hidden, image), "relu")
    return Problem(workload, matrices, (*x.shape[:-1], outputs))
