"""Quantisation."""

from typing import Any

import numpy as np

from credit_numba.errors import ArgumentError
from credit_numba.intrinsics.convert import FLOAT8, LARGEST_FLOAT8
from credit_numba.rowwise.decorator import row_op
from credit_numba.rowwise.frontend.promotion import as_float
from credit_numba.rowwise.functions.elementwise import as_dtype

_LARGEST = {np.dtype(np.int8): 127, FLOAT8: LARGEST_FLOAT8}


@row_op()
def quantize_rows(x: Any, dtype: Any = "int8") -> Any:
    """Symmetric int8 or float8_e4m3fn values and each row's scale, `(q, scale)`. A zero row has scale 0."""
    if (largest := _LARGEST.get(as_dtype(dtype))) is None:
        raise ArgumentError(f'dtype is {dtype!r}; use "int8" or "float8_e4m3fn"')
    peak = np.abs(as_float(x)).max()
    scale, least = peak / largest, float(np.finfo(peak.dtype).smallest_subnormal)
    # A subnormal scale may have so few digits that rounding it down would clip the row, or zero it.
    scale = np.where(scale * (largest + 0.25) < peak, scale + least, scale)
    steps = x / np.where(scale == 0, 1, scale)
    if largest == LARGEST_FLOAT8:
        return steps.astype(FLOAT8), scale
    return np.rint(steps).astype(np.int8), scale  # that scale keeps every step under 127.5
