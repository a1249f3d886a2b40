"""Layer-wise adaptive rate scaling."""

from typing import Any

import numpy as np

from credit_numba.ops import numbers
from credit_numba.ops.rescaling import rescaling
from credit_numba.rowwise.decorator import row_op
from credit_numba.rowwise.frontend.promotion import as_float, at_least_as_wide


@row_op(is_numeric=True, check=numbers.check)
def lars_step(
    w: Any,
    g: Any,
    m: Any,
    lr: float = 1e-3,
    momentum: float = 0.9,
    weight_decay: float = 0.01,
    trust: float = 0.02,
    eps: float = 1e-6,
) -> Any:
    """One step on each row of weights `w`, with gradient `g` and momentum `m`: the new `(w, m)`."""
    lr, momentum = numbers.checked("lr", lr), numbers.checked("momentum", momentum)
    weight_decay, trust = numbers.checked("weight_decay", weight_decay), numbers.checked("trust", trust)
    eps = numbers.checked("eps", eps)
    weights, g, previous = np.broadcast_arrays(w, g, m)
    update = momentum * as_float(previous) + g + weight_decay * as_float(weights)
    of_weights = rescaling(weights, (as_float(weights) ** 2).sum())
    of_update = rescaling(update, (update**2).sum() + eps * eps, eps)
    direction = of_update.of(update)
    length = np.linalg.norm(direction) + eps * of_update.factor
    rate = lr * trust * np.linalg.norm(of_weights.of(weights)) / length
    return weights - rate * direction / of_weights.factor, at_least_as_wide(update, weights, m)
