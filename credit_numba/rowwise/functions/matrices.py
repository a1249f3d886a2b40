"""Small matrices and contractions, on tracers. Each is a broadcast product or mask, and then a sum."""

import functools
import operator
import re
import string
from typing import Any

import numpy as np

from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.promotion import converted
from credit_numba.rowwise.frontend.tracer import Tracer, implements, lift_all
from credit_numba.rowwise.functions.lines import whole_number
from credit_numba.rowwise.functions.shapes import axes_of, blank, by_numpy


def _contracted(operands: list[Any], inputs: list[Any], output: Any) -> Any:
    """Each operand has a sequence of labels for its axes. Those that `output` lacks are summed over."""
    order = list(dict.fromkeys([*output, *[label for labels in inputs for label in labels]]))

    def aligned(operand: Any, labels: Any) -> Any:
        if not labels:
            return operand
        moved = np.transpose(operand, [labels.index(label) for label in order if label in labels])
        return moved[tuple(slice(None) if label in labels else None for label in order)]

    product = functools.reduce(operator.mul, map(aligned, operands, inputs))
    if len(output) == len(order):
        return product
    total = np.sum(product, tuple(range(len(output), len(order))))
    return converted(total, product.dtype) if product.dtype.kind in "biu" else total


@implements("einsum", aliases=True)
def _einsum(subscripts: Any, *operands: Any, optimize: Any = False) -> Any:
    if not isinstance(subscripts, str) or not re.fullmatch(
        r"[a-zA-Z,]*(->[a-zA-Z]*)?", subscripts.replace(" ", "")
    ):
        raise refusals.refusal(
            "np.einsum takes a string with a letter for each axis, and no ellipsis, as in 'hd,d->h'"
        )
    given, has_arrow, output = subscripts.replace(" ", "").partition("->")
    inputs, values = given.split(","), lift_all(*operands)
    if [len(set(labels)) for labels in inputs] != [len(labels) for labels in inputs]:
        raise refusals.refusal(
            "np.einsum cannot repeat a letter within an operand here; use np.diagonal or np.trace"
        )
    if not has_arrow:
        output = "".join(sorted(letter for letter in string.ascii_letters if given.count(letter) == 1))
    by_numpy(np.einsum, subscripts, *[blank((1,) * value.ndim) for value in values])
    if len(values) == 1 and len(output) == len(given):  # NumPy gives a view
        return np.transpose(values[0], [given.index(label) for label in output])
    return _contracted(values, inputs, output)[()]


@implements("tensordot")
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = lift_all(a, b)
    if not isinstance(axes, tuple | list) or len(axes) != 2:
        count = whole_number("axes", axes, 0, min(a.ndim, b.ndim))
        axes = list(range(a.ndim - count, a.ndim)), list(range(count))
    left, right = axes_of(axes[0], a.ndim), axes_of(axes[1], b.ndim)
    if [a.shape[at] for at in left] != [b.shape[at] for at in right]:
        raise refusals.refusal(f"the axes {left} of {a.shape} do not match the axes {right} of {b.shape}")
    labels = [left[right.index(at)] if at in right else a.ndim + at for at in range(b.ndim)]
    own = list(range(a.ndim))
    return _contracted([a, b], [own, labels], [label for label in own + labels if label not in left])


@implements("trace")
def _trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    return np.diagonal(a, offset, axis1, axis2).sum(-1)


def _above_diagonal(matrix: Any) -> Any:
    """For each element of the last two axes, its column less its row."""
    if not matrix.ndim:
        raise refusals.refusal("this needs a matrix or a row, and it has one value per row")
    rows, columns = (Tracer(matrix.graph, matrix.graph.columns(n)) for n in (matrix.shape * 2)[-2:])
    return columns - rows[:, None]


@implements("tril")
def _tril(m: Any, k: Any = 0) -> Any:
    return np.where(_above_diagonal(m) <= k, m, np.zeros_like(m))


@implements("triu")
def _triu(m: Any, k: Any = 0) -> Any:
    return np.where(_above_diagonal(m) >= k, m, np.zeros_like(m))


@implements("diag", aliases=True)
def _diag(v: Any, k: Any = 0) -> Any:
    if v.ndim == 2:
        return np.diagonal(v, k)
    if v.ndim != 1:
        raise refusals.refusal(f"np.diag takes one or two axes, not the shape {v.shape}")
    offset = whole_number("k", k, -(2**15), 2**15)
    padded = np.pad(v, (max(offset, 0), max(-offset, 0)))
    return np.where(_above_diagonal(padded) == offset, padded, np.zeros_like(padded))


@implements("cross")
def _cross(a: Any, b: Any) -> Any:
    a, b = lift_all(a, b)
    if a.shape[-1:] != (3,) or b.shape[-1:] != (3,):
        raise refusals.refusal(f"np.cross takes a last axis of 3, not the shapes {a.shape} and {b.shape}")
    return np.stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))], -1)
