"""Root-mean-square normalisation."""

from typing import Any

import numpy as np

from credit_numba.ops import numbers
from credit_numba.ops.layer_norm import affine
from credit_numba.ops.norm_arguments import check_norm, refuse_normalized_shape
from credit_numba.ops.rescaling import rescaling
from credit_numba.rowwise.decorator import row_op
from credit_numba.rowwise.frontend.promotion import as_float, at_least_as_wide


@row_op(check=check_norm)
def rms_norm(x: Any, weight: Any = None, eps: float = 1e-6, residual: Any = None) -> Any:
    """Each row over its root mean square, times `weight`.

    With `residual` it normalises `x + residual`, and returns that sum too, in the wider of their dtypes.
    """
    refuse_normalized_shape(x, weight, eps)
    eps = numbers.checked("eps", eps)
    total = as_float(x) if residual is None else as_float(x) + residual
    rescale = rescaling(total, (total * total).mean() + eps, np.sqrt(eps))
    z = rescale.of(total)
    y = affine(z * (1 / np.sqrt((z * z).mean() + rescale.of_eps(eps))), weight)
    return y if residual is None else (y, at_least_as_wide(total, x, residual))
