"""Each function as one row's NumPy, and in PyTorch with its axis last among the arguments."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.harness.timing import Call
from bench.model.functions import FUNCTIONS
from credit_numba import rowwise


def _torch_entropy(x: Tensor, axis: int) -> Tensor:
    p = x.softmax(axis, torch.promote_types(x.dtype, torch.float32))
    return -(p * (p + 1e-12).log()).sum(axis).to(x.dtype)


def _torch_z_score(x: Tensor, axis: int) -> Tensor:
    variance, mean = torch.var_mean(x, axis, correction=0, keepdim=True)
    return (x - mean) * variance.rsqrt()


def _torch_min_max_scale(x: Tensor, axis: int) -> Tensor:
    low = x.amin(axis, True)
    return (x - low) / (x.amax(axis, True) - low)


TORCH: dict[str, Call] = {
    "softmax": lambda x, axis: x.softmax(axis),
    "log_softmax": lambda x, axis: x.log_softmax(axis),
    "logsumexp": lambda x, axis: x.logsumexp(axis),
    "variance": lambda x, axis: x.var(axis, correction=0),
    "min_max_scale": _torch_min_max_scale,
    "cosine": lambda x, y, axis: torch.nn.functional.cosine_similarity(x, y, axis),
    "z_score": _torch_z_score,
    "normalise": lambda x, axis: x / torch.linalg.vector_norm(x, dim=axis, keepdim=True),
    "cumsum": lambda x, axis: x.cumsum(axis),
    "entropy": _torch_entropy,
    "argmax": lambda x, axis: x.argmax(axis),
    "softmax_backward": lambda y, dy, axis: y * (dy - (y * dy).sum(axis, keepdim=True)),
}
OURS: dict[str, Any] = {
    **{name: FUNCTIONS[name].op for name in TORCH if name in FUNCTIONS},
    "normalise": rowwise(lambda x: x / np.linalg.norm(x)),
    "softmax_backward": rowwise(lambda y, dy: y * (dy - (y * dy).sum())),
}
TAKE_TWO = ("cosine", "softmax_backward")
