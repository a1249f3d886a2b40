"""Root-mean-square normalisation."""

from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import FLOAT_DTYPES
from credit_numba.ops.layer_norm import affine, check_norm
from credit_numba.rowwise.function import row_op
from credit_numba.rowwise.promotion import as_float


@row_op(check=check_norm)
def rms_norm(x: Any, weight: Any = None, eps: float = 1e-6, residual: Any = None) -> Any:
    """Each row over its root mean square, times `weight`.

    With `residual` it normalises `x + residual`, and returns that sum too, in the wider of their dtypes.
    """
    total = as_float(x) if residual is None else as_float(x) + residual
    y = affine(total * (1 / np.sqrt((total * total).mean() + eps)), weight)
    if residual is None:
        return y
    is_wider = (
        np.shape(residual) and residual.dtype in FLOAT_DTYPES and residual.dtype.itemsize > x.dtype.itemsize
    )
    return y, total.astype(residual.dtype) if is_wider else total
