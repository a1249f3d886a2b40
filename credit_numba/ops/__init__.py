"""Ready-made ops. Row ops have gradients, `schedule=` and `out=`. Pipelined ops have `sync=`."""

from credit_numba.ops.cross_entropy import cross_entropy, cross_entropy_with_grad
from credit_numba.ops.divergence import jsd, kl_div
from credit_numba.ops.group_norm import group_norm
from credit_numba.ops.head import linear_cross_entropy
from credit_numba.ops.lars import lars_step
from credit_numba.ops.layer_norm import layer_norm, layer_norm_backward
from credit_numba.ops.logprob_entropy import logprob_entropy
from credit_numba.ops.pearson import pearson, pearson_backward
from credit_numba.ops.pipelined.attention_block import attention_block
from credit_numba.ops.pipelined.conv_pair import conv_pair
from credit_numba.ops.pipelined.mlp import mlp
from credit_numba.ops.quantize import quantize_rows
from credit_numba.ops.rms_norm import rms_norm
from credit_numba.ops.sampling import filter_logits, sample
from credit_numba.ops.softmax import log_softmax, logsumexp, softmax, softmax_logits_backward
from credit_numba.ops.topk import topk
from credit_numba.ops.weighted_variance import weighted_variance_backward

__all__ = [
    "attention_block",
    "conv_pair",
    "cross_entropy",
    "cross_entropy_with_grad",
    "filter_logits",
    "group_norm",
    "jsd",
    "kl_div",
    "lars_step",
    "layer_norm",
    "layer_norm_backward",
    "linear_cross_entropy",
    "log_softmax",
    "logprob_entropy",
    "logsumexp",
    "mlp",
    "pearson",
    "pearson_backward",
    "quantize_rows",
    "rms_norm",
    "sample",
    "softmax",
    "softmax_logits_backward",
    "topk",
    "weighted_variance_backward",
]
