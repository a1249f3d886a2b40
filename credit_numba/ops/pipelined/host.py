"""A workload in NumPy, for host arrays on a machine with no GPU. It rounds where the kernels do."""

import math

import numpy as np

from credit_numba.intrinsics.arithmetic import multiply_add
from credit_numba.matmul.activations import ACTIVATIONS
from credit_numba.matmul.attention import KEYS, SLICES
from credit_numba.matmul.attention_stage import Heads
from credit_numba.matmul.columns import folded
from credit_numba.matmul.stage import Shape
from credit_numba.matmul.variant import FILTER_SIDE, Epilogue
from credit_numba.ops.pipelined.workload import Workload


def evaluate(workload: Workload, *operands: np.ndarray) -> np.ndarray:
    named, dtype = dict(zip(workload.operands, operands, strict=True)), operands[0].dtype

    def layer(number: int, shape: Shape, a: np.ndarray) -> np.ndarray:
        extras = [named[name] for name in workload.extras(number)]
        sums = _product(shape, a, named[f"w{number}"])
        up = _product(shape, a, extras.pop(0)) if shape.is_gated else None
        sums = _finished(workload.epilogues[number - 1], sums, [each.astype(np.float32) for each in extras])
        return (sums if up is None else sums * up).astype(dtype)

    with np.errstate(all="ignore"):
        h = layer(1, workload.first, named["x"])
        h = _attention(workload.heads, h).astype(dtype) if workload.heads else h
        return layer(2, workload.second, h)


def _finished(epilogue: Epilogue, sums: np.ndarray, addends: list[np.ndarray]) -> np.ndarray:
    residual = addends.pop(0) if epilogue.has_residual else None
    if epilogue.norm_eps is not None:
        bias, weight, mean, variance = addends
        sums = multiply_add(sums, *folded(bias, weight, mean, variance, np.float32(epilogue.norm_eps)))
    elif epilogue.has_bias:
        sums += addends[0]
    if residual is not None:
        sums += residual
    return ACTIVATIONS[epilogue.activation](sums) if epilogue.activation else sums


def _product(shape: Shape, a: np.ndarray, w: np.ndarray) -> np.ndarray:
    """A convolution goes tap by tap, since all its patches together would be nine times the image."""
    a, w = a.astype(np.float32), w.astype(np.float32)
    if not shape.image:
        return a @ w.T
    height, width = shape.image
    a = np.pad(a.reshape(-1, height, width, shape.channels), [(0, 0), (1, 1), (1, 1), (0, 0)])
    taps, sums = w.reshape(len(w), FILTER_SIDE, FILTER_SIDE, -1), np.zeros((shape.m, len(w)), np.float32)
    for y, x in np.ndindex(FILTER_SIDE, FILTER_SIDE):
        sums += a[:, y : y + height, x : x + width].reshape(shape.m, -1) @ taps[:, y, x].T
    return sums


def _attention(heads: Heads, qkv: np.ndarray) -> np.ndarray:
    """The kernel's running softmax, a tile of keys at a time, so that memory is linear in the tokens."""
    parts = qkv.astype(np.float32).reshape(-1, heads.tokens, SLICES, heads.number, heads.size)
    q, k, v = parts.transpose(2, 0, 3, 1, 4)
    # A masked weight of 0 would not hide a NaN or an infinity, so those are added to later tokens at the end.
    finite = np.where(np.isfinite(v), v, 0)
    peaks = np.full((*q.shape[:-1], 1), -np.inf, np.float32)
    totals, sums = np.zeros_like(peaks), np.zeros(q.shape, np.float32)
    log2_scale = np.float32(math.log2(math.e) / math.sqrt(heads.size))
    for first in range(0, heads.tokens, KEYS):
        rows, keys = np.s_[..., first:, :], np.s_[..., first : first + KEYS, :]
        scores = q[rows] @ k[keys].mT
        count = scores.shape[-1]
        np.copyto(scores[..., :count, :], -np.inf, where=~np.tri(count, dtype=bool))
        raised = np.maximum(peaks[rows], scores.max(-1, keepdims=True))
        decay, weights = (np.exp2((each - raised) * log2_scale) for each in (peaks[rows], scores))
        peaks[rows], totals[rows] = raised, totals[rows] * decay + weights.sum(-1, keepdims=True)
        sums[rows] = sums[rows] * decay + weights.astype(qkv.dtype).astype(np.float32) @ finite[keys]
    attended = sums * np.reciprocal(totals) + np.cumsum(v - finite, -2)
    return attended.swapaxes(1, 2).reshape(len(qkv), -1)
