"""Layer normalisation."""

from typing import Any, NamedTuple

import numpy as np

from credit_numba.ops import numbers
from credit_numba.ops.norm_arguments import check_norm, refuse_normalized_shape
from credit_numba.ops.rescaling import Rescaling, rescaling
from credit_numba.rowwise.decorator import row_op
from credit_numba.rowwise.frontend.promotion import as_float
from credit_numba.rowwise.functions.elementwise import stop_gradient


class Moments(NamedTuple):
    """Of the row after `Rescaling(origin, factor)`.

    The mean is `shift + offset`: rounding it to one number would lose a spread that is small beside it.
    """

    origin: Any
    factor: Any
    shift: Any
    offset: Any
    variance: Any

    @property
    def rescale(self) -> Rescaling:
        return Rescaling(self.origin, self.factor)

    def near(self, x: Any) -> Any:
        """The rescaled row, less nearly all of its mean."""
        return self.rescale.of(x) - self.shift

    def padded_variance(self, eps: Any) -> Any:
        return self.variance + self.rescale.of_eps(eps)

    def scaled(self, x: Any, scale: Any, bias: Any = None) -> Any:
        """`(x - mean) * scale + bias`. With the offset kept apart, a gradient's sums need not wait for it."""
        return self.near(x) * scale + affine(-self.offset, scale, bias)


def _shift_offset_variance(x: Any) -> tuple[Any, Any, Any]:
    shift = stop_gradient(x.mean())
    near = x - shift
    offset = near.mean()
    return shift, offset, np.clip((near * near).mean() - offset * offset, 0, None)


def moments(x: Any, eps: Any) -> Moments:
    x = as_float(x)
    rescale = rescaling(x, _shift_offset_variance(x)[2] + eps, np.sqrt(eps), centred=True)
    return Moments(*rescale, *_shift_offset_variance(rescale.of(x)))


def affine(y: Any, weight: Any, bias: Any = None) -> Any:
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


@row_op(check=check_norm)
def layer_norm(x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    """Each row with mean 0 and variance 1, times `weight`, plus `bias`."""
    refuse_normalized_shape(x, weight, bias)
    eps = numbers.checked("eps", eps)
    of_row = moments(x, eps)
    return affine(of_row.scaled(x, 1 / np.sqrt(of_row.padded_variance(eps))), weight, bias)


@row_op(is_numeric=True, check=numbers.check)
def layer_norm_backward(x: Any, dy: Any, gamma: Any, eps: float = 1e-5) -> Any:
    """The gradient of LayerNorm with respect to `x`, from its scale and the upstream gradient `dy`."""
    eps = numbers.checked("eps", eps)
    of_row, scaled = moments(x, eps), as_float(dy) * gamma
    near, mean = of_row.near(x), scaled.mean()
    inverse_variance = 1 / of_row.padded_variance(eps)
    # The variance and the offset stay outside this mean, so that all share one pass.
    slope = ((scaled * near).mean() - of_row.offset * mean) * inverse_variance
    return (
        (scaled - (mean - of_row.offset * slope) - near * slope) * np.sqrt(inverse_variance) * of_row.factor
    )
