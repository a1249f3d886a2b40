"""Inputs and float64 references for the pipelined ops, written from their definitions."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

from credit_numba import ops
from credit_numba.dispatch.libraries import describe
from credit_numba.dispatch.placement import select_backend
from credit_numba.ops.pipelined import attention_block, conv_pair, mlp
from credit_numba.ops.pipelined.plan import Plan


def mlp_reference(x, w1, w2):
    h = x @ w1.T
    return h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3))) @ w2.T


def attention_reference(x, w_qkv, w_out, heads):
    q, k, v = (part.reshape(*x.shape[:-1], heads, -1) for part in np.split(x @ w_qkv.T, 3, -1))
    attended = np.empty_like(q)
    for token in range(x.shape[-2]):
        seen = np.s_[..., : token + 1, :, :]
        scores = np.einsum("...hd,...thd->...th", q[..., token, :, :], k[seen]) / np.sqrt(q.shape[-1])
        weights = np.exp(scores - scores.max(-2, keepdims=True))
        weights /= weights.sum(-2, keepdims=True)
        attended[..., token, :, :] = np.einsum("...th,...thd->...hd", weights, v[seen])
    return attended.reshape(*x.shape[:-1], -1) @ w_out.T


def conv_reference(x, w1, w2):
    def convolved(images, w):
        (_, height, width, _), padded = images.shape, np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)])
        return sum(padded[:, i : i + height, j : j + width] @ w[:, i, j].T for i, j in np.ndindex(3, 3))

    return convolved(np.maximum(convolved(x, w1), 0), w2)


KINDS = {
    ops.mlp: (mlp.pose, mlp_reference),
    ops.attention_block: (attention_block.pose, attention_reference),
    ops.conv_pair: (conv_pair.pose, conv_reference),
}


class Case(NamedTuple):
    op: object
    arrays: tuple
    constants: tuple = ()

    def __call__(self, sync="auto"):
        return self.op(*self.arrays, *self.constants, sync=sync)

    @property
    def problem(self):
        return KINDS[self.op][0](*(describe("an array", each) for each in self.arrays), *self.constants)

    def plan(self, choice, launch=None):
        workload, matrices, _ = self.problem
        return Plan(select_backend({}), workload, choice, matrices, launch)

    def run(self, choice, launch=None):
        y = np.full(self.problem.result_shape, np.nan, self.arrays[0].dtype)
        self.plan(choice, launch)(self.problem.matrices, describe("y", y))
        return y

    def expected(self):
        return KINDS[self.op][1](*(each.astype(np.float64) for each in self.arrays), *self.constants)

    def check(self, y, expected=None):
        """The values between the kernels and the result, each about 1, are rounded once."""
        expected = self.expected() if expected is None else expected
        rounding = 2 * float(ml_dtypes.finfo(y.dtype).eps)
        assert (y.dtype, y.shape) == (self.arrays[0].dtype, expected.shape)
        np.testing.assert_allclose(y.astype(np.float64), expected, rounding, rounding, equal_nan=False)


def _arrays(x, w1, w2, dtype):
    """Scaled so that every sum is about 1, where GELU bends."""
    random = np.random.default_rng(0)
    scales = 1, np.prod(w1[1:]) ** -0.5, np.prod(w2[1:]) ** -0.5
    return tuple(
        (random.standard_normal(shape, np.float32) * np.float32(scale)).astype(dtype)
        for shape, scale in zip((x, w1, w2), scales, strict=True)
    )


def mlp_case(rows, inputs=8, hidden=8, outputs=8, dtype=np.float16):
    return Case(ops.mlp, _arrays((rows, inputs), (hidden, inputs), (outputs, hidden), dtype))


def attention_case(sequences, tokens, heads=1, size=16, inputs=8, outputs=8, dtype=np.float16):
    shapes = (sequences, tokens, inputs), (3 * heads * size, inputs), (outputs, heads * size)
    return Case(ops.attention_block, _arrays(*shapes, dtype), (heads,))


def conv_case(images, height, width, inputs=8, hidden=8, outputs=8, dtype=np.float16):
    shapes = (images, height, width, inputs), (hidden, 3, 3, inputs), (outputs, 3, 3, hidden)
    return Case(ops.conv_pair, _arrays(*shapes, dtype))
