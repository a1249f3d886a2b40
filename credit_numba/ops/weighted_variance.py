"""Normalisation by a weighted mean and variance."""

from typing import Any

import numpy as np

from credit_numba.rowwise.function import rowwise


@rowwise
def weighted_variance_backward(x: Any, w: Any, dy: Any, eps: float = 1e-5) -> Any:
    """The gradient with respect to `x` of `(x - mean) / sqrt(variance + eps)`, both weighted by `w`."""
    x, w, dy = np.broadcast_arrays(x, w, dy)
    inverse_weight = 1 / (w.sum() + eps)
    centred = x - (w * x).sum() * inverse_weight
    inverse_variance = 1 / ((w * centred * centred).sum() * inverse_weight + eps)
    offset = dy.sum() * inverse_weight
    slope = (dy * centred).sum() * inverse_variance * inverse_weight
    return (dy - w * (offset + centred * slope)) * np.sqrt(inverse_variance)
