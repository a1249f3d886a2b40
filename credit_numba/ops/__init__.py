"""Ready-made row ops. Each works along the last axis, and takes `schedule=`."""

from credit_numba.ops.lars import lars_step
from credit_numba.ops.layer_norm import layer_norm_backward
from credit_numba.ops.pearson import pearson_backward
from credit_numba.ops.quantize import quantize_rows
from credit_numba.ops.softmax import softmax_logits_backward
from credit_numba.ops.weighted_variance import weighted_variance_backward

__all__ = [
    "lars_step",
    "layer_norm_backward",
    "pearson_backward",
    "quantize_rows",
    "softmax_logits_backward",
    "weighted_variance_backward",
]
