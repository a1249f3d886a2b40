"""Every op and every gradient in one table, with inputs of any size and float64 references.

A batch repeats a sample of three rows, so a reference for any batch costs that of three. No power of two is a
multiple of three, so an offset that wraps round lands on another row.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.kernel.nested import leaves
from credit_numba.ops import references
from tests.support import pipelined
from tests.support.autograd import by_autograd
from tests.support.compare import check_result
from tests.support.training_ops import REFERENCES

PERIOD = 3
_CHANNELS = 4
# Each op's arrays, by role: Rows, Columns (shared by all rows), One value for each row, or a Label for each.
_ROLES = {
    "cross_entropy": {"logits": "R", "target": "L"},
    "group_norm": {"x": "R", "weight": "C", "bias": "C"},
    "jsd": {"student": "R", "teacher": "R"},
    "kl_div": {"student": "R", "teacher": "R"},
    "lars_step": {"w": "R", "g": "R", "m": "R"},
    "layer_norm": {"x": "R", "weight": "C", "bias": "C"},
    "layer_norm_backward": {"x": "R", "dy": "R", "gamma": "C"},
    "log_softmax": {"x": "R"},
    "logprob_entropy": {"logits": "R", "index": "L"},
    "logsumexp": {"x": "R"},
    "pearson": {"x": "R", "y": "R"},
    "pearson_backward": {"x": "R", "y": "R", "grad": "O"},
    "quantize_rows": {"x": "R"},
    "rms_norm": {"x": "R", "weight": "C"},
    "softmax": {"x": "R"},
    "softmax_logits_backward": {"logits": "R", "dy": "R"},
    "weighted_variance_backward": {"x": "R", "w": "R", "dy": "R"},
}
# Of the gradients. A mean loss has none, and `logprob_entropy` takes the same one for both its results.
_UPSTREAMS = dict.fromkeys(["group_norm", "layer_norm", "log_softmax", "rms_norm", "softmax"], "R")
_UPSTREAMS |= dict.fromkeys(["jsd", "kl_div", "logprob_entropy", "logsumexp", "pearson"], "O")
_KEPT, _TOP_P = 6, 0.7
# The ops that select, with their arrays and constants. With a seed per row, the batch changes no token.
_SELECTIONS = {
    "topk": ({"x": "R"}, {"k": _KEPT}),
    "filter_logits": ({"logits": "R"}, {"top_k": _KEPT, "top_p": _TOP_P}),
    "sample": ({"logits": "R", "seed": "L"}, {"top_k": _KEPT, "top_p": _TOP_P}),
}
# The arrays' names, and a sample for a width. Its x, result and widest intermediate are all of one size.
_PIPELINED = {
    "mlp": (["x", "w1", "w2"], lambda n: pipelined.mlp_case(PERIOD, *[min(n, 1024)] * 3)),
    "attention_block": (
        ["x", "w_qkv", "w_out"],
        lambda n: pipelined.attention_case(PERIOD, -(-n // 384), 2, 64, 384, 384),
    ),
    "conv_pair": (["x", "w1", "w2"], lambda n: pipelined.conv_case(PERIOD, -(-n // 1024), 8, 128, 128, 128)),
}


@functools.cache
def _pipelined_arrays(name, width):
    return _PIPELINED[name][1](width).arrays


def _selected(name, x, seeds=None):
    x = x.astype(np.float64)
    order = np.argsort(-x, stable=True)[:, :_KEPT]
    values = np.take_along_axis(x, order, 1)
    if name == "topk":
        return [values, order]
    weights = np.exp(values - values[:, :1])
    is_kept = weights.cumsum(1) - weights < _TOP_P * weights.sum(1, keepdims=True)
    if name == "filter_logits":
        np.put_along_axis(filtered := np.full_like(x, -np.inf), order, np.where(is_kept, values, -np.inf), 1)
        return [filtered]
    running, fractions = (
        (weights * is_kept).cumsum(1),
        [[credit.default_rng(each).random()] for each in seeds],
    )
    return [order[np.arange(len(x)), (running <= fractions * running[:, -1:]).sum(1)]]


class Form(NamedTuple):
    """An op, or the op that gives its value with all its gradients."""

    name: str
    of: str
    op: Callable
    roles: dict
    constants: dict
    wrt: tuple = ()

    @property
    def is_pipelined(self):
        return self.of in _PIPELINED

    @property
    def selects(self):
        return self.of in _SELECTIONS

    def named(self, arrays):
        if self.of == "logprob_entropy" and self.wrt:
            arrays = arrays | {"upstream": (arrays["upstream"],) * 2}
        return arrays | self.constants

    def __call__(self, arrays, **options):
        """The results, flat."""
        return list(leaves((self.op(**self.named(arrays), **options),)))

    def shapes(self, rows, width):
        if self.is_pipelined:
            x, *weights = (each.shape for each in self.sample(width).values())
            return dict(zip(self.roles, [(rows, *x[1:]), *weights], strict=True))
        row = (_CHANNELS, width // _CHANNELS) if self.of == "group_norm" else (width,)
        by_role = {"R": (rows, *row), "C": row[:1], "O": (rows,), "L": (rows,)}
        return {name: by_role[role] for name, role in self.roles.items()}

    def sample(self, width, dtype=np.float32, seed=0):
        """Each array of rows is the one before it moved up a row, so that large ones can share memory."""
        if self.is_pipelined:
            x, *weights = _pipelined_arrays(self.of, width)
            return dict(zip(self.roles, [np.roll(x, seed, 0), *weights], strict=True))
        random, shapes, arrays = np.random.default_rng(seed), self.shapes(PERIOD, width), {}
        shape = next(iter(shapes.values()))
        # Positive, to serve as weights, and alike, so that correlations do not cancel.
        rows = (
            0.25 + 2 * random.random(shape[1:], np.float32) + 3 * random.random(shape, np.float32)
        ).astype(dtype)
        for name, role in self.roles.items():
            if role == "R":
                arrays[name], rows = rows, np.roll(rows, -1, 0)
            elif role == "L":
                arrays[name] = random.integers(0, width, PERIOD)
            else:
                arrays[name] = random.uniform(0.5, 1.5, shapes[name]).astype(dtype)
        return arrays

    def first(self, arrays, rows):
        return {name: each if self.roles[name] == "C" else each[:rows] for name, each in arrays.items()}

    def expected(self, sample, repeats=1):
        """For so many repeats of the sample: one period of each result with rows, and the others whole."""
        if self.is_pipelined:
            return [self._case(sample).expected()]
        if self.selects:
            return _selected(self.of, *sample.values())
        if self.of not in REFERENCES:
            return list(references.reference(self.of, *sample.values()))
        named = self.named(sample)
        upstream = named.pop("upstream", 1.0)
        values, gradients = by_autograd(REFERENCES[self.of], named, self.wrt, upstream)
        of_rows = 1 / repeats if self.of == "cross_entropy" else 1
        scales = [repeats if self.roles[name] == "C" else of_rows for name in self.wrt]
        return values + [scale * gradient for scale, gradient in zip(scales, gradients, strict=True)]

    def compare(self, actual, expected):
        if self.is_pipelined:
            pipelined.Case(self.op, (actual,)).check(actual, expected)
        elif self.selects:
            np.testing.assert_array_equal(actual.astype(np.float64), expected.astype(np.float64), strict=True)
        else:
            check_result(actual, expected)

    def check(self, results, expected):
        for actual, wanted in zip(results, expected, strict=True):
            self.compare(actual, wanted)

    def _case(self, sample):
        return pipelined.Case(self.op, tuple(sample.values()), tuple(self.constants.values()))


def _forms():
    for name, roles in _ROLES.items():
        op, constants = getattr(ops, name), {"groups": 2} if name == "group_norm" else {}
        yield Form(name, name, op, roles, constants)
        if name in _UPSTREAMS:
            wrt = tuple(key for key, role in roles.items() if role != "L")
            both, with_upstream = credit.value_and_grad(op, wrt), roles | {"upstream": _UPSTREAMS[name]}
            yield Form(f"{name}_with_grad", name, both, with_upstream, constants, wrt)
    loss = "cross_entropy"
    yield Form(f"{loss}_with_grad", loss, ops.cross_entropy_with_grad, _ROLES[loss], {}, ("logits",))
    for name, (roles, constants) in _SELECTIONS.items():
        yield Form(name, name, getattr(ops, name), roles, constants)
    for name, (arrays, _) in _PIPELINED.items():
        constants = {"heads": 2} if name == "attention_block" else {}
        yield Form(name, name, getattr(ops, name), dict(zip(arrays, "RCC", strict=True)), constants)


FORMS = {form.name: form for form in _forms()}
SELECTIONS = [FORMS[name] for name in _SELECTIONS]
# These take every kind of schedule. A selection's row is never split, and has a block or more.
ROW_FORMS = [form for form in FORMS.values() if not (form.is_pipelined or form.selects)]
# Where kernels cost too much for all: each op once, with its gradients if it has a reference for them.
FULLEST = [form for form in ROW_FORMS if f"{form.name}_with_grad" not in FORMS]


def each_of(forms):
    return pytest.mark.parametrize("form", list(forms), ids=lambda form: form.name)
