"""Softmax and its relatives."""

from typing import Any

import numpy as np

from credit_numba.rowwise.decorator import row_op
from credit_numba.rowwise.frontend.promotion import as_float
from credit_numba.rowwise.frontend.tracer import call
from credit_numba.rowwise.functions.elementwise import stop_gradient


def shifted(logits: Any) -> Any:
    """With its largest at 0, so that no exponential overflows. The shift cancels, and so has no gradient."""
    return logits - stop_gradient(as_float(logits).max())


@row_op(has_axis=True, is_numeric=True)
def softmax(x: Any, axis: int = -1) -> Any:
    """`exp(x) / exp(x).sum(axis)`, without overflow."""
    weights = call("quick_exp", shifted(x))
    return weights * (1 / weights.sum())


@row_op(has_axis=True, is_numeric=True)
def log_softmax(x: Any, axis: int = -1) -> Any:
    """`log(softmax(x, axis))`, without underflow."""
    z = shifted(x)
    return z - np.log(np.exp(z).sum())


@row_op(has_axis=True, is_numeric=True)
def logsumexp(x: Any, axis: int = -1) -> Any:
    """`log(exp(x).sum(axis))`, without overflow."""
    top = stop_gradient(as_float(x).max())
    top = np.where(np.isinf(top), 0, top)  # an infinite row has an infinite result, not NaN
    return top + np.log(call("quick_exp", x - top).sum())


@row_op(is_numeric=True)
def softmax_logits_backward(logits: Any, dy: Any) -> Any:
    """The gradient of softmax, from its input and the upstream gradient `dy`."""
    logits, dy = np.broadcast_arrays(logits, dy)
    weights = np.exp(shifted(logits))
    # Normalised after the sum, so that both sums share one pass.
    inverse_total = 1 / weights.sum()
    return weights * inverse_total * (dy - (weights * dy).sum() * inverse_total)
