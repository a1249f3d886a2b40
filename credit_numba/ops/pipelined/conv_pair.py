"""Two 3 × 3 convolutions with a ReLU between, as in a ResNet's block."""

from typing import Any

from credit_numba.errors import ArgumentError
from credit_numba.kernel.buffer import Buffer
from credit_numba.matmul.stage import Shape
from credit_numba.matmul.variant import FILTER_SIDE, Epilogue
from credit_numba.ops.pipelined.call import Kind, Problem
from credit_numba.ops.pipelined.checks import as_extras, as_matrix, check_choice, check_length
from credit_numba.ops.pipelined.entry import call
from credit_numba.ops.pipelined.workload import STATISTICS, Workload

_FILTER = (FILTER_SIDE, FILTER_SIDE)
_NORM1, _NORM2 = (tuple([f"{name}{number}" for name in ("bias", *STATISTICS)]) for number in (1, 2))


def conv_pair(
    x: Any,
    w1: Any,
    w2: Any,
    sync: str = "auto",
    *,
    bias1: Any = None,
    bias2: Any = None,
    residual: Any = None,
    output_activation: str | None = None,
) -> Any:
    """`conv(relu(conv(x, w1) + bias1), w2) + bias2 + residual` with padding 1, in float16 or bfloat16.

    It has no gradient.

    x: `[images, height, width, channels]`. Weights are `[out, 3, 3, in]`.
    sync: as for `mlp`. A wait also covers the pixels that the filter reaches.
    residual: shaped like the result. It may be `x`.
    output_activation: None, or "relu", which follows the residual.
    """
    _check_activation(output_activation)
    return call(CONV_PAIR, sync, (x, w1, w2, bias1, residual, bias2), output_activation)


def _check_activation(output_activation: str | None) -> None:
    if output_activation is not None:
        check_choice("output_activation", output_activation, ("relu", None))


def pose(
    x: Buffer,
    w1: Buffer,
    w2: Buffer,
    output_activation: str | None = None,
    eps1: float | None = None,
    eps2: float | None = None,
    **optional: Buffer,
) -> Problem:
    """A convolution with an `eps` is followed by a batch norm."""
    _check_activation(output_activation)  # PyTorch's operator does not go through `conv_pair`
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
    pixels, image, result = matrices[0].shape[0], (height, width), (*x.shape[:-1], outputs)
    first, second = dict.fromkeys(_NORM1, (hidden,)), dict.fromkeys(_NORM2, (outputs,))
    extras = as_extras(optional, **first, residual=result, **second)
    epilogues = (
        Epilogue("bias1" in optional, eps1, activation="relu"),
        Epilogue("bias2" in optional, eps2, "residual" in optional, output_activation),
    )
    shapes = Shape(pixels, hidden, inputs, image), Shape(pixels, outputs, hidden, image)
    return Problem(Workload(*shapes, epilogues), (*matrices, *extras), result)


CONV_PAIR = Kind("conv_pair", pose, ("x", "w1", "w2", "bias1", "residual", "bias2"), "str? output_activation")
# For converted models: each convolution has a batch norm in place of its bias.
BASIC_BLOCK = Kind(
    "basic_block",
    pose,
    ("x", "w1", "w2", *_NORM1, "residual", *_NORM2),
    "str? output_activation, float eps1, float eps2",
)
