"""Quantisation."""

from typing import Any

import numpy as np

from credit_numba.rowwise.function import rowwise


@rowwise
def quantize_rows(x: Any) -> Any:
    """Symmetric int8 values and each row's scale, `(q, scale)`. A row of zeros has scale 0."""
    scale = np.abs(x).max() / 127
    steps = np.clip(x / np.where(scale == 0, 1, scale), -127, 127)
    return np.rint(steps).astype(np.int8), scale
