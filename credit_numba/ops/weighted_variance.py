"""Normalisation by a weighted mean and variance."""

from typing import Any

import numpy as np

from credit_numba.ops import numbers
from credit_numba.ops.rescaling import rescaling
from credit_numba.rowwise.decorator import row_op
from credit_numba.rowwise.frontend.promotion import as_float


def _moments(x: Any, w: Any, eps: Any) -> tuple[Any, Any, Any]:
    """`x - shift`, `offset` and the variance, where the mean is `shift + offset`, as in `Moments`."""
    inverse_weight = 1 / (w.sum() + eps)
    shift = (w * x).sum() * inverse_weight
    near = x - shift
    moment = (w * near).sum()
    offset = (moment - shift * eps) * inverse_weight
    squares = (w * near * near).sum() - offset * (2 * moment - offset * w.sum())
    return near, offset, np.clip(squares * inverse_weight, 0, None)


@row_op(is_numeric=True, check=numbers.check)
def weighted_variance_backward(x: Any, w: Any, dy: Any, eps: float = 1e-5) -> Any:
    """The gradient with respect to `x` of `(x - mean) / sqrt(variance + eps)`, both weighted by `w`."""
    eps = numbers.checked("eps", eps)
    x, w, dy = map(as_float, np.broadcast_arrays(x, w, dy))
    # An element with no weight has no say in the scale.
    rescale = rescaling(np.where(w == 0, 0, x), _moments(x, w, eps)[2] + eps, np.sqrt(eps))
    near, offset, variance = _moments(rescale.of(x), w, eps)
    inverse_weight, inverse_variance = 1 / (w.sum() + eps), 1 / (variance + rescale.of_eps(eps))
    slope = ((dy * near).sum() - offset * dy.sum()) * inverse_variance * inverse_weight
    intercept = dy.sum() * inverse_weight - offset * slope
    return (dy - w * (intercept + near * slope)) * np.sqrt(inverse_variance) * rescale.factor
