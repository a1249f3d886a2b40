"""Layer normalisation."""

from typing import Any

import numpy as np

from credit_numba.rowwise.function import rowwise


@rowwise
def layer_norm_backward(x: Any, dy: Any, gamma: Any, eps: float = 1e-5) -> Any:
    """The gradient of LayerNorm with respect to `x`, from its scale and the upstream gradient `dy`."""
    centred = x - x.mean()
    scaled = dy * gamma
    inverse_variance = 1 / ((centred * centred).mean() + eps)
    # The variance stays outside this mean, so that both share one pass.
    slope = (scaled * centred).mean() * inverse_variance
    return (scaled - scaled.mean() - centred * slope) * np.sqrt(inverse_variance)
