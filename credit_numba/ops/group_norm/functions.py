"""The row functions. A row is one group of one image, or one channel of it."""

from typing import Any

import numpy as np

from credit_numba.ops.layer_norm import Moments, affine, moments
from credit_numba.rowwise.decorator import row_op
from credit_numba.rowwise.frontend.tracer import call
from credit_numba.rowwise.gradients import grad

PARAMETERS = ("weight", "bias")


@row_op()
def with_known_moments(
    x: Any,
    weight: Any,
    bias: Any,
    eps: Any,
    activation: Any,
    origin: Any,
    factor: Any,
    shift: Any,
    offset: Any,
    variance: Any,
) -> Any:
    of_group = Moments(origin, factor, shift, offset, variance)
    y = of_group.scaled(x, affine(1 / np.sqrt(of_group.padded_variance(eps)), weight), bias)
    return y * call("quick_expit", y) if activation else y


@row_op(segments=PARAMETERS)
def normalise_group(x: Any, weight: Any, bias: Any, eps: Any, activation: Any) -> Any:
    return with_known_moments(x, weight, bias, eps, activation, *moments(x, eps))


@row_op(segments=PARAMETERS)
def moments_and_gradient(
    x: Any, weight: Any, bias: Any, eps: Any, activation: Any, upstream: Any, wants_x: bool
) -> Any:
    """The moments, which the parameters' gradients need, and the gradient of `x` if it is wanted."""
    of_group = tuple(moments(x, eps))
    if not wants_x:
        return of_group
    return *of_group, grad(normalise_group)(x, weight, bias, eps, activation, upstream=upstream)


@row_op(widens=True)
def normalise_to_any_order(x: Any, weight: Any, bias: Any, eps: Any, activation: Any) -> Any:
    """Slower than with segments, but the parameters have gradients in the same kernel."""
    weight, bias = [
        None if each is None else np.repeat(each, len(x) // np.size(each)) for each in (weight, bias)
    ]
    return normalise_group(x, weight, bias, eps, activation).astype(x.dtype)
