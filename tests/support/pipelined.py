"""Inputs and float64 references for the pipelined ops, written from their definitions."""

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np

from credit_numba import ops
from credit_numba.dispatch.libraries import describe
from credit_numba.dispatch.placement import select_backend
from credit_numba.ops.pipelined import attention_block, conv_pair, mlp
from credit_numba.ops.pipelined.plan import Plan

ACTIVATIONS = {
    "gelu_tanh": lambda h: h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3))),
    "gelu": lambda h: h / 2 * np.vectorize(math.erfc, otypes="d")(-h / np.sqrt(2)),
    "silu": lambda h: h / (1 + np.exp(-h)),
    "relu": lambda h: np.maximum(h, 0),
    None: lambda h: h,
}


def mlp_reference(x, w1, w2, bias1=0, bias2=0, activation="gelu_tanh", w_up=None, residual=0):
    h = ACTIVATIONS[activation](x @ w1.T + bias1)
    return (h if w_up is None else h * (x @ w_up.T)) @ w2.T + bias2 + residual


def attention_reference(x, w_qkv, w_out, heads, bias_qkv=0, bias_out=0, residual=0):
    q, k, v = (part.reshape(*x.shape[:-1], heads, -1) for part in np.split(x @ w_qkv.T + bias_qkv, 3, -1))
    attended = np.empty_like(q)
    for token in range(x.shape[-2]):
        seen = np.s_[..., : token + 1, :, :]
        scores = np.einsum("...hd,...thd->...th", q[..., token, :, :], k[seen]) / np.sqrt(q.shape[-1])
        weights = np.exp(scores - scores.max(-2, keepdims=True))
        weights /= weights.sum(-2, keepdims=True)
        attended[..., token, :, :] = np.einsum("...th,...thd->...hd", weights, v[seen])
    return attended.reshape(*x.shape[:-1], -1) @ w_out.T + bias_out + residual


def conv_reference(x, w1, w2, bias1=0, bias2=0, residual=0, output_activation=None):
    def convolved(images, w):
        (_, height, width, _), padded = images.shape, np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)])
        return sum(padded[:, i : i + height, j : j + width] @ w[:, i, j].T for i, j in np.ndindex(3, 3))

    h = np.maximum(convolved(x, w1) + bias1, 0)
    return ACTIVATIONS[output_activation](convolved(h, w2) + bias2 + residual)


KINDS = {
    ops.mlp: (mlp.pose, mlp_reference),
    ops.attention_block: (attention_block.pose, attention_reference),
    ops.conv_pair: (conv_pair.pose, conv_reference),
}


class Case(NamedTuple):
    op: object
    arrays: tuple
    constants: tuple = ()
    options: dict = {}  # noqa: RUF012

    def __call__(self, sync="auto"):
        return self.op(*self.arrays, *self.constants, sync=sync, **self.options)

    @property
    def problem(self):
        options = {name: describe(name, each) or each for name, each in self.options.items()}
        arrays = (describe("an array", each) for each in self.arrays)
        return KINDS[self.op][0](*arrays, *self.constants, **options)

    def having(self, *names, **constants):
        """With these optional arrays, of random values. "x" makes the input the residual."""
        (x, w1, w2), random = self.arrays, np.random.default_rng(1)
        shapes = {"w_up": w1.shape, "residual": (*x.shape[:-1], len(w2))}
        shapes |= dict.fromkeys(["bias1", "bias_qkv"], len(w1)) | dict.fromkeys(
            ["bias2", "bias_out"], len(w2)
        )

        def drawn(name):
            scale = w1.shape[1] ** -0.5 if name == "w_up" else 0.5
            return (scale * random.standard_normal(shapes[name], np.float32)).astype(x.dtype)

        arrays = dict(("residual", x) if name == "x" else (name, drawn(name)) for name in names)
        return self._replace(options=self.options | arrays | constants)

    def plan(self, choice, launch=None):
        workload, matrices, _ = self.problem
        return Plan(select_backend({}), workload, choice, matrices, launch)

    def run(self, choice, launch=None):
        y = np.full(self.problem.result_shape, np.nan, self.arrays[0].dtype)
        self.plan(choice, launch)(self.problem.matrices, describe("y", y))
        return y

    def expected(self):
        wide = {name: each.astype("d") for name, each in self.options.items() if hasattr(each, "astype")}
        arrays = (each.astype(np.float64) for each in self.arrays)
        return KINDS[self.op][1](*arrays, *self.constants, **self.options | wide)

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
