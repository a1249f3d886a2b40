"""Layer-wise adaptive rate scaling."""

from typing import Any

import numpy as np

from credit_numba.rowwise.function import rowwise


@rowwise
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
    w, g, m = np.broadcast_arrays(w, g, m)
    update = momentum * m + g + weight_decay * w
    rate = lr * trust * np.linalg.norm(w) / (np.linalg.norm(update) + eps)
    return w - rate * update, update
