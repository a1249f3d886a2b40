"""The activations and norms of `torch.nn.functional`.

A branch that is not taken gets a harmless argument, since its infinite slope times 0 would be a NaN gradient.
"""

import math
from typing import Any

import numpy as np

from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.purity import RANDOM
from credit_numba.rowwise.functions.elementwise import stop_gradient
from credit_numba.rowwise.functions.lines import check_choice, numpy_dtype, whole_number
from credit_numba.rowwise.functions.pytorch import dtypes
from credit_numba.rowwise.functions.pytorch.pointwise import special
from credit_numba.rowwise.functions.pytorch.reductions import scipy, vector_norm
from credit_numba.rowwise.functions.pytorch.shapes import axes, axis, sizes
from credit_numba.rowwise.functions.pytorch.table import Kind, spell_all, spells
from credit_numba.rowwise.functions.shapes import fixed

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _softmax_axis(input: Any, dim: Any) -> Any:
    if dim is None and input.ndim > 1:
        raise refusals.refusal("the softmax has no dim, and this tensor has several axes; pass dim=-1")
    return axes(input, dim)


def _softmax(input: Any, dim: Any = None) -> Any:
    return scipy("softmax", input, _softmax_axis(input, dim))


def log_softmax(input: Any, dim: Any = None) -> Any:
    """Unlike SciPy's, it is all NaN if an element is +inf."""
    along = _softmax_axis(input, dim)
    shifted = input - stop_gradient(np.max(input, along, keepdims=True))
    return shifted - np.log(np.sum(np.exp(shifted), along, keepdims=True))


def _gelu(input: Any, approximate: Any = "none") -> Any:
    check_choice("approximate", approximate, ("none", "tanh"))
    if approximate == "none":
        return input * 0.5 * (1 + special("erf", input * math.sqrt(0.5)))
    inner = input * (1 + 0.044715 * input * input) * math.sqrt(2 / math.pi)
    return input * special("expit", 2 * inner)  # (1 + tanh(inner)) / 2


def _softplus(input: Any, beta: Any = 1.0, threshold: Any = 20.0) -> Any:
    return np.where(input * beta > threshold, input, np.logaddexp(0, input * beta) / beta)


def _elu(input: Any, alpha: Any = 1.0, width: Any = 1.0) -> Any:
    return np.where(input > 0, input, alpha * np.expm1(np.where(input > 0, 0, input) / width))


def _hardtanh(input: Any, min_val: Any = -1.0, max_val: Any = 1.0) -> Any:
    """Unlike `clamp`, it has no slope at its bounds."""
    return np.where(input <= min_val, min_val, np.where(input >= max_val, max_val, input))


def _glu(input: Any, dim: Any = -1) -> Any:
    value, gate = np.split(input, 2, axis(input, dim))
    return value * special("expit", gate)


def _dropout(input: Any, p: Any = 0.5, training: Any = True, *, train: Any = True) -> Any:
    if training and train and p != 0:
        raise refusals.refusal(RANDOM)
    return input


spell_all(
    Kind.FLOATS,
    {
        "softmax": _softmax,
        "log_softmax": log_softmax,
        "hardshrink": lambda input, lambd=0.5: np.where(abs(input) <= lambd, 0, input),
    },
)
spell_all(
    Kind.FLOATS,
    {
        "softmin": lambda input, dim=None: _softmax(-input, dim),
        "silu": lambda input: input * special("expit", input),
        "gelu": _gelu,
        "mish": lambda input: input * np.tanh(np.logaddexp(0, input)),
        "softplus": _softplus,
        "log_sigmoid": lambda input: special("log_expit", input),
        "leaky_relu": lambda input, negative_slope=0.01: np.where(input > 0, input, input * negative_slope),
        "elu": lambda input, alpha=1.0: _elu(input, alpha),
        "celu": lambda input, alpha=1.0: _elu(input, alpha, alpha),
        "selu": lambda input: _SELU_SCALE * _elu(input, _SELU_ALPHA),
        "hardtanh": _hardtanh,
        "relu6": lambda input: _hardtanh(input, 0, 6),
        "hardsigmoid": lambda input: _hardtanh(input + 3, 0, 6) / 6,
        "hardswish": lambda input: input * _hardtanh(input + 3, 0, 6) / 6,
        "softsign": lambda input: input / (1 + abs(input)),
        "tanhshrink": lambda input: input - np.tanh(input),
        "softshrink": lambda input, lambd=0.5: np.where(
            abs(input) <= lambd, 0, input - np.sign(input) * lambd
        ),
        "threshold": lambda input, threshold, value: np.where(input <= threshold, value, input),
        "glu": _glu,
        "linear": lambda input, weight, bias=None: _affine(input @ np.transpose(weight), None, bias),
    },
    is_method=False,
)
spells("relu", Kind.PROMOTING)(lambda input: np.where(input <= 0, 0, input))
spells("dropout", Kind.OWN, is_method=False)(_dropout)


def _affine(values: Any, weight: Any, bias: Any) -> Any:
    values = values if weight is None else values * weight
    return values if bias is None else values + bias


def _last_axes(input: Any, normalized_shape: Any) -> tuple[int, ...]:
    shape = sizes((normalized_shape,))
    if not shape or input.shape[-len(shape) :] != shape:
        raise refusals.refusal(
            f"normalized_shape is {shape}, but within one row the tensor has shape {input.shape}; "
            "pass its last axes, as in x.shape[-1:]"
        )
    return tuple(range(input.ndim - len(shape), input.ndim))


def _standardised(input: Any, along: Any, eps: Any) -> Any:
    centred = input - np.mean(input, along, keepdims=True)
    return centred * (1 / np.sqrt(np.mean(centred * centred, along, keepdims=True) + eps))


@spells("layer_norm", Kind.OWN, is_method=False)
def _layer_norm(
    input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5
) -> Any:
    result = _affine(_standardised(input, _last_axes(input, normalized_shape), eps), weight, bias)
    return dtypes.typed(result, dtypes.float_result([input]))


@spells("rms_norm", Kind.OWN, is_method=False)
def _rms_norm(input: Any, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Any:
    """The default `eps` is that of the type that PyTorch computes in."""
    eps = float(np.finfo("f8" if numpy_dtype(input).itemsize == 8 else "f4").eps) if eps is None else eps
    squares = np.mean(input * input, _last_axes(input, normalized_shape), keepdims=True)
    return dtypes.typed(
        _affine(input * (1 / np.sqrt(squares + eps)), weight, None), dtypes.float_result([input])
    )


@spells("group_norm", Kind.OWN, is_method=False)
def _group_norm(input: Any, num_groups: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5) -> Any:
    groups = whole_number("num_groups", num_groups, 1)
    if input.ndim < 2 or input.shape[1] % groups:
        raise refusals.refusal(
            f"group_norm takes [N, C, ...] with C a multiple of {groups}, and within one row this is "
            f"{input.shape}; pass x.view(1, channels, -1)"
        )
    result = _standardised(input.reshape(input.shape[0], groups, -1), -1, eps).reshape(input.shape)
    by_channel = [
        each if each is None else each.reshape(-1, *[1] * (input.ndim - 2)) for each in (weight, bias)
    ]
    return dtypes.typed(_affine(result, *by_channel), dtypes.float_result([input]))


def _features(input: Any, dim: Any) -> Any:
    """PyTorch's default, 1, is the axis after the batch's, which a row does not have."""
    return (-1 if input.ndim == 1 else 1) if dim is None else fixed(dim)


@spells("normalize", Kind.FLOATS, is_method=False)
def _normalize(input: Any, p: Any = 2.0, dim: Any = None, eps: Any = 1e-12) -> Any:
    return input / np.clip(vector_norm(input, p, _features(input, dim), True), eps, None)


@spells("cosine_similarity", Kind.FLOATS, is_method=False)
def _cosine_similarity(x1: Any, x2: Any, dim: Any = None, eps: Any = 1e-8) -> Any:
    x1, x2 = np.broadcast_arrays(x1, x2)
    along = axis(x1, _features(x1, dim))
    first, second = (np.clip(vector_norm(each, 2, along), eps, None) for each in (x1, x2))
    return np.sum(x1 * x2, along) / first / second


@spells("pairwise_distance", Kind.FLOATS, is_method=False)
def pairwise_distance(x1: Any, x2: Any, p: Any = 2.0, eps: Any = 1e-6, keepdim: Any = False) -> Any:
    return vector_norm(x1 - x2 + eps, p, -1, keepdim)
