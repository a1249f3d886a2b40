"""Pearson's correlation."""

from typing import Any

import numpy as np

from credit_numba.rowwise.function import rowwise


@rowwise(per_row="grad")
def pearson_backward(x: Any, y: Any, grad: Any, eps: float = 1e-6) -> Any:
    """The gradients `(dx, dy)` of the correlation of two rows. `grad` is `[...]` or `[..., 1]`."""
    x, y = np.broadcast_arrays(x, y)
    a, b = x - x.mean(), y - y.mean()
    x_squares, y_squares = (a * a).sum() + eps, (b * b).sum() + eps
    products = (a * b).sum()
    scale = grad / (np.sqrt(x_squares) * np.sqrt(y_squares))
    return (b - a * (products / x_squares)) * scale, (a - b * (products / y_squares)) * scale
