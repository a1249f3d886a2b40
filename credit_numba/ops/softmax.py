"""Softmax."""

from typing import Any

import numpy as np

from credit_numba.rowwise.function import rowwise


@rowwise
def softmax_logits_backward(logits: Any, dy: Any) -> Any:
    """The gradient of softmax, from its input and the upstream gradient `dy`."""
    logits, dy = np.broadcast_arrays(logits, dy)
    weights = np.exp(logits - logits.max())
    # Normalised after the sum, so that both sums share one pass.
    inverse_total = 1 / weights.sum()
    return weights * inverse_total * (dy - (weights * dy).sum() * inverse_total)
