"""The layers' row functions. Each rounds wherever transformers' code for that layer does."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from credit_numba.rowwise.decorator import rowwise
from credit_numba.rowwise.frontend.promotion import as_float
from credit_numba.rowwise.frontend.tracer import call

_TANH_SCALE, _CUBIC = math.sqrt(2 / math.pi), 0.044715


def _promoted(a: Any, b: Any) -> np.dtype:
    """The dtype that PyTorch gives a product. NumPy has none for float16 with bfloat16."""
    if a.dtype == b.dtype:
        return a.dtype
    return np.dtype(np.float64 if np.float64 in (a.dtype, b.dtype) else np.float32)


def _rounded(value: Any, dtype: np.dtype) -> Any:
    return as_float(value.astype(dtype))


def _normalised(x: Any, eps: float) -> Any:
    x = x.astype(np.float32)
    return x * (1 / np.sqrt((x * x).mean() + eps))


@rowwise
def llama_norm(x: Any, weight: Any, eps: float) -> Any:
    """Llama, Mistral and Qwen round to the input's dtype before they apply the weight."""
    return (weight * _rounded(_normalised(x, eps), x.dtype)).astype(_promoted(x, weight))


@rowwise
def gemma_norm(x: Any, weight: Any, eps: float) -> Any:
    """Gemma stores its weight less 1, and rounds once."""
    return (_normalised(x, eps) * (1 + weight.astype(np.float32))).astype(x.dtype)


def _gated(gate: Any, up: Any, logit: Callable[[Any], Any]) -> Any:
    x = as_float(gate)
    return (_rounded(x * call("quick_expit", logit(x)), gate.dtype) * up).astype(_promoted(gate, up))


@rowwise
def swiglu(gate: Any, up: Any) -> Any:
    return _gated(gate, up, lambda x: x)


@rowwise
def geglu(gate: Any, up: Any) -> Any:
    """With GELU's tanh form, in which (1 + tanh(z)) / 2 is the sigmoid of 2z."""
    return _gated(gate, up, lambda x: 2 * _TANH_SCALE * (x + _CUBIC * x * x * x))


@rowwise
def gpt2_gelu(x: Any, is_widened: bool) -> Any:
    """GPT-2 spells its GELU out, and so rounds at each step. CUDA autocast widens it to float32."""
    dtype = np.dtype(np.float32) if is_widened else x.dtype

    def step(value: Any) -> Any:
        return _rounded(value, dtype)

    x = as_float(x)
    inner = step(_TANH_SCALE * step(x + step(_CUBIC * step(step(x * x) * x))))
    return (step(0.5 * x) * step(1 + step(np.tanh(inner)))).astype(dtype)


@rowwise
def rotary(x: Any, cos: Any, sin: Any, is_transposed: bool) -> Any:
    """One head, whose elements turn with their partners in its other half. The transpose is the gradient."""
    dtype, half = _promoted(x, cos), len(x) // 2
    signed = np.where(np.arange(len(x)) < half, -sin, sin)
    across = np.roll(x * signed, half) if is_transposed else np.roll(x, half) * signed
    return (_rounded(x * cos, dtype) + _rounded(across, dtype)).astype(dtype)
