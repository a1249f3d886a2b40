"""Checks the norms' arguments. PyTorch's second one is `normalized_shape`, which would pass for a weight."""

from typing import Any

import numpy as np

from credit_numba.errors import ArgumentError
from credit_numba.kernel.buffer import Buffer
from credit_numba.ops import checks, numbers
from credit_numba.rowwise.frontend.arguments import Static
from credit_numba.rowwise.frontend.definition import Taken, is_integer_array
from credit_numba.rowwise.runtime.host_values import host_values


def check_norm(arguments: Taken) -> None:
    """A call in PyTorch's order is refused first, since the arguments that it displaces would be blamed."""
    shape, weight = checks.rows(arguments, "x"), arguments["weight"]
    if isinstance(weight, Static) and isinstance(weight.value, tuple):
        raise _like_a_shape(weight.value)
    if isinstance(weight, int) and weight == shape[-1] > 1:
        raise _like_a_shape(weight)
    if is_integer_array(weight) and len(weight.shape) <= 1 and weight.size <= len(shape):
        eps = arguments["eps"]
        if not weight.broadcasts_to(shape) or (isinstance(eps, Buffer) and eps.shape == shape[-1:]):
            raise _like_a_shape(checks.shown(weight))
    checks.fit_within(arguments, "x", "weight", "bias", "residual")
    numbers.check(arguments)


def refuse_normalized_shape(x: Any, weight: Any, following: Any) -> None:
    """For a body: refuse an integer weight that is the end of `x.shape`. `following` is the next argument."""
    if isinstance(weight, tuple | list):
        raise _like_a_shape(weight)
    width = np.size(x)
    # A lone 1 means the same as a shape and as a weight, unless it displaces the real weight.
    if not (isinstance(weight, int) or is_integer_array(weight)) or (width == 1 and not np.shape(following)):
        return

    def check(given: Any, rows: Any = None) -> None:
        lengths = host_values(given)
        last = (width,) if rows is None else rows.shape[-lengths.size :]
        if lengths.ndim <= 1 and lengths.size == len(last) and tuple(lengths.flat) == last:
            raise _like_a_shape(lengths.tolist())

    checks.on_host(check, weight)
    checks.on_host(check, weight, x)


def _like_a_shape(weight: Any) -> ArgumentError:
    return ArgumentError(
        f"weight is {weight}, like PyTorch's normalized_shape, which this op lacks; call "
        "layer_norm(x, weight, bias, eps) or rms_norm(x, weight, eps), which work along the last axis, "
        "and pass a weight as floats"
    )
