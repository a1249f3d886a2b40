"""Pearson's correlation."""

from typing import Any

import numpy as np

from credit_numba.ops import numbers
from credit_numba.ops.layer_norm import moments
from credit_numba.ops.rescaling import rescaling
from credit_numba.rowwise.decorator import row_op
from credit_numba.rowwise.frontend.promotion import as_float
from credit_numba.rowwise.functions.elementwise import stop_gradient


def _in_units_of_its_range(x: Any) -> Any:
    """Centred, and scaled so that no square overflows or vanishes. A constant row has nothing finite."""
    x = as_float(x)
    x = rescaling(x, np.ptp(x) ** 2, centred=True).of(x)
    # Twice, since a long row's rounded mean can be off by far more than its spread.
    near = x - stop_gradient(np.clip(x.mean(), x.min(), x.max()))
    scaled = near * stop_gradient(1 / np.ptp(x))
    return scaled - stop_gradient(scaled.mean())


def _covariance(a: Any, b: Any) -> Any:
    return (a * b).mean() - a.mean() * b.mean()


@row_op(is_numeric=True)
def pearson(x: Any, y: Any) -> Any:
    """The correlation of two rows, as `scipy.stats.pearsonr` gives it: NaN if either is constant."""
    a, b = map(_in_units_of_its_range, np.broadcast_arrays(x, y))
    return np.clip(_covariance(a, b) / np.sqrt(_covariance(a, a) * _covariance(b, b)), -1, 1)


@row_op(is_numeric=True, per_row=["grad"], check=numbers.check)
def pearson_backward(x: Any, y: Any, grad: Any, eps: float = 1e-6) -> Any:
    """The gradients `(dx, dy)` of the correlation of two rows. `grad` is `[...]` or `[..., 1]`."""
    eps = numbers.checked("eps", eps)
    x, y = np.broadcast_arrays(x, y)
    of_x, of_y = moments(x, eps), moments(y, eps)
    a, b = of_x.near(x), of_y.near(y)
    x_squares, y_squares = (len(x) * of.variance + of.rescale.of_eps(eps) for of in (of_x, of_y))
    products = (a * b).sum() - len(x) * of_x.offset * of_y.offset
    scale = grad / (np.sqrt(x_squares) * np.sqrt(y_squares))

    def less_its_part_along(other: Any, other_offset: Any, own: Any, own_offset: Any, squares: Any) -> Any:
        slope = products / squares
        return (other - own * slope) * scale + (own_offset * slope - other_offset) * scale

    return (
        less_its_part_along(b, of_y.offset, a, of_x.offset, x_squares) * of_x.factor,
        less_its_part_along(a, of_x.offset, b, of_y.offset, y_squares) * of_y.factor,
    )
