"""Normalisation by a weighted mean and variance."""

from typing import Any

import numpy as np

from credit_numba.rowwise.function import row_op
from credit_numba.rowwise.promotion import as_float


@row_op(is_numeric=True)
def weighted_variance_backward(x: Any, w: Any, dy: Any, eps: float = 1e-5) -> Any:
    """The gradient with respect to `x` of `(x - mean) / sqrt(variance + eps)`, both weighted by `w`."""
    x, w, dy = map(as_float, np.broadcast_arrays(x, w, dy))
    inverse_weight = 1 / (w.sum() + eps)
    # The mean is `shift + offset`, as in `Moments`.
    shift = (w * x).sum() * inverse_weight
    near = x - shift
    moment = (w * near).sum()
    offset = (moment - shift * eps) * inverse_weight
    squares = (w * near * near).sum() - offset * (2 * moment - offset * w.sum())
    inverse_variance = 1 / (np.clip(squares * inverse_weight, 0, None) + eps)
    slope = ((dy * near).sum() - offset * dy.sum()) * inverse_variance * inverse_weight
    intercept = dy.sum() * inverse_weight - offset * slope
    return (dy - w * (intercept + near * slope)) * np.sqrt(inverse_variance)
