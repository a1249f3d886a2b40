"""What a matrix product may apply to each float32 sum before rounding it."""

import math
from collections.abc import Callable

import numpy as np

from credit_numba.intrinsics.arithmetic import OPERATIONS, add, less, multiply, multiply_add, where
from credit_numba.intrinsics.machine import Scalar

_GELU_SLOPE = -2 * math.sqrt(2 / math.pi) * math.log2(math.e)
_GELU_LINEAR, _GELU_CUBIC = np.float32(_GELU_SLOPE), np.float32(0.044715 * _GELU_SLOPE)


def gelu(x: Scalar) -> Scalar:
    """The tanh form, as `x / (1 + exp(-2 * u))`: `1 + tanh(u)` would cancel for negative x."""
    power = multiply(x, multiply_add(multiply(x, x), _GELU_CUBIC, _GELU_LINEAR))
    return multiply(x, OPERATIONS["quick_reciprocal"](add(OPERATIONS["quick_exp2"](power), np.float32(1))))


def relu(x: Scalar) -> Scalar:
    return where(less(x, np.float32(0)), np.float32(0), x)


ACTIVATIONS: dict[str, Callable[[Scalar], Scalar]] = {"gelu": gelu, "relu": relu}
