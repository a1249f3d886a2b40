"""The six workloads in float64 NumPy, from the CREDIT paper's mathematics and not from the ops.

The demo and the tests compare the kernels with these.
"""

from collections.abc import Callable
from typing import Any

import numpy as np


def _sum(values: Any) -> Any:
    return values.sum(-1, keepdims=True)


def _mean(values: Any) -> Any:
    return values.mean(-1, keepdims=True)


def _layer_norm_backward(x: Any, dy: Any, gamma: Any, eps: float = 1e-5) -> Any:
    r = (x.var(-1, keepdims=True) + eps) ** -0.5
    h, u = (x - _mean(x)) * r, dy * gamma
    return (r * (u - _mean(u) - h * _mean(u * h)),)


def _weighted_variance_backward(x: Any, w: Any, dy: Any, eps: float = 1e-5) -> Any:
    q = 1 / (_sum(w) + eps)
    c = x - q * _sum(w * x)
    r = (q * _sum(w * c**2) + eps) ** -0.5
    return (r * (dy - w * q * (_sum(dy) + c * r**2 * _sum(dy * c))),)


def _pearson_backward(x: Any, y: Any, grad: Any, eps: float = 1e-6) -> Any:
    a, b = x - _mean(x), y - _mean(y)
    s, t, k = (_sum(a**2) + eps) ** -0.5, (_sum(b**2) + eps) ** -0.5, _sum(a * b)
    factor = np.reshape(grad, (*x.shape[:-1], 1)) * s * t
    return factor * (b - a * k * s**2), factor * (a - b * k * t**2)


def _softmax_logits_backward(logits: Any, dy: Any) -> Any:
    p = np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))
    return (p * (dy - _sum(p * dy)),)


def _lars_step(
    w: Any,
    g: Any,
    m: Any,
    lr: float = 1e-3,
    momentum: float = 0.9,
    weight_decay: float = 0.01,
    trust: float = 0.02,
    eps: float = 1e-6,
) -> Any:
    u = momentum * m + g + weight_decay * w
    return w - lr * trust * _sum(w**2) ** 0.5 / (_sum(u**2) ** 0.5 + eps) * u, u


def _quantize_rows(x: Any) -> Any:
    """The quotients are not rounded, so that a comparison can tell a near-tie from a mistake."""
    scale = np.abs(x).max(-1, keepdims=True) / 127
    return np.divide(x, scale, out=np.zeros_like(x), where=scale != 0), scale[..., 0]


_REFERENCES: dict[str, Callable[..., Any]] = {
    "layer_norm_backward": _layer_norm_backward,
    "weighted_variance_backward": _weighted_variance_backward,
    "pearson_backward": _pearson_backward,
    "softmax_logits_backward": _softmax_logits_backward,
    "lars_step": _lars_step,
    "quantize_rows": _quantize_rows,
}


WORKLOADS = tuple(_REFERENCES)


def reference(name: str, *arguments: Any, **keywords: Any) -> tuple[np.ndarray, ...]:
    """The results of `ops.<name>`, always as a tuple."""
    wide = [value.astype(np.float64) if isinstance(value, np.ndarray) else value for value in arguments]
    with np.errstate(all="ignore"):
        return _REFERENCES[name](*wide, **keywords)


def sample_arguments(name: str, shape: tuple[int, ...], dtype: Any, seed: int = 0) -> tuple[np.ndarray, ...]:
    """Random arrays of the kinds that `ops.<name>` takes, for rows of this shape."""
    random = np.random.default_rng(seed)

    def normal(size: tuple[int, ...] = shape) -> np.ndarray:
        return np.asarray(random.standard_normal(size)).astype(dtype)

    makers = {
        "layer_norm_backward": lambda: (normal(), normal(), normal(shape[-1:])),
        "weighted_variance_backward": lambda: (
            normal(),
            random.uniform(0.5, 1.5, shape).astype(dtype),
            normal(),
        ),
        "pearson_backward": lambda: (normal(), normal(), normal(shape[:-1])),
        "softmax_logits_backward": lambda: (normal(), normal()),
        "lars_step": lambda: (normal(), normal(), normal()),
        "quantize_rows": lambda: (normal(),),
    }
    return makers[name]()
