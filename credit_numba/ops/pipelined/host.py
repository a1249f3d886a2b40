"""A workload in NumPy, for host arrays on a machine with no GPU. It rounds where the kernels do."""

import math

import numpy as np

from credit_numba.matmul.attention import SLICES
from credit_numba.matmul.attention_stage import Heads
from credit_numba.matmul.stage import Shape
from credit_numba.matmul.variant import FILTER_SIDE
from credit_numba.ops.pipelined.workload import Workload


def evaluate(workload: Workload, x: np.ndarray, w1: np.ndarray, w2: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        h = _product(workload.first, x, w1)
        if workload.activation == "gelu":
            h = h / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * h**3)))
        h = (np.maximum(h, 0) if workload.activation == "relu" else h).astype(x.dtype)
        h = _attention(workload.heads, h).astype(x.dtype) if workload.heads else h
        return _product(workload.second, h, w2).astype(x.dtype)


def _product(shape: Shape, a: np.ndarray, w: np.ndarray) -> np.ndarray:
    a = a.astype(np.float32)
    if shape.image:
        padded = np.pad(a.reshape(-1, *shape.image, shape.channels), [(0, 0), (1, 1), (1, 1), (0, 0)])
        patches = np.lib.stride_tricks.sliding_window_view(padded, (FILTER_SIDE, FILTER_SIDE), (1, 2))
        a = np.moveaxis(patches, 3, -1).reshape(shape.m, -1)
    return a @ w.astype(np.float32).T


def _attention(heads: Heads, qkv: np.ndarray) -> np.ndarray:
    parts = qkv.astype(np.float32).reshape(-1, heads.tokens, SLICES, heads.number, heads.size)
    q, k, v = parts.transpose(2, 0, 3, 1, 4)
    scores = np.where(np.tri(heads.tokens, dtype=bool), q @ k.mT / math.sqrt(heads.size), -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return (weights @ v / weights.sum(-1, keepdims=True)).swapaxes(1, 2).reshape(len(qkv), -1)
