"""What a matrix product may apply to each float32 sum before rounding it."""

import math
from collections.abc import Callable

import numpy as np

from credit_numba.intrinsics.arithmetic import OPERATIONS, add, less, multiply, multiply_add, where
from credit_numba.intrinsics.machine import Scalar

_ZERO, _ONE, _LOG2_E = np.float32(0), np.float32(1), math.log2(math.e)
_GELU_SLOPE = -2 * math.sqrt(2 / math.pi) * _LOG2_E
_GELU_LINEAR, _GELU_CUBIC = np.float32(_GELU_SLOPE), np.float32(0.044715 * _GELU_SLOPE)
# The normal distribution's tail beyond a is exp(-a² / 2) times a polynomial in t = 1 / (1 + 0.31 a).
# These are its coefficients from t⁶ down to t, a minimax fit with a relative error of 5e-6.
_TAIL_SCALE = np.float32(0.31)
_TAIL = np.array([-0.0739499434, 0.180505951, 0.0156906196, 0.133452688, 0.120437477, 0.123860824], "f4")
_exp2, _reciprocal = OPERATIONS["quick_exp2"], OPERATIONS["quick_reciprocal"]


def gelu_tanh(x: Scalar) -> Scalar:
    """As `x / (1 + exp(-2 * u))`, since `1 + tanh(u)` would cancel for negative x."""
    power = multiply(x, multiply_add(multiply(x, x), _GELU_CUBIC, _GELU_LINEAR))
    return multiply(x, _reciprocal(add(_exp2(power), _ONE)))


def gelu(x: Scalar) -> Scalar:
    """The exact form. It starts from the tail, since `1 + erf(u)` would cancel for negative x."""
    t = _reciprocal(multiply_add(OPERATIONS["absolute"](x), _TAIL_SCALE, _ONE))
    polynomial = _TAIL[0]
    for coefficient in _TAIL[1:]:
        polynomial = multiply_add(polynomial, t, coefficient)
    tail = multiply(multiply(polynomial, t), _exp2(multiply(multiply(x, x), np.float32(-_LOG2_E / 2))))
    return multiply(x, where(less(x, _ZERO), tail, OPERATIONS["subtract"](_ONE, tail)))


def silu(x: Scalar) -> Scalar:
    return multiply(x, _reciprocal(add(_exp2(multiply(x, np.float32(-_LOG2_E))), _ONE)))


def relu(x: Scalar) -> Scalar:
    return where(less(x, _ZERO), _ZERO, x)


ACTIVATIONS: dict[str, Callable[[Scalar], Scalar]] = {
    "gelu_tanh": gelu_tanh,
    "gelu": gelu,
    "silu": silu,
    "relu": relu,
}
