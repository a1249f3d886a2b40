"""The jobs, in plain NumPy and through this package, and the check of their results."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import credit_numba as credit
from bench.harness.suite import dimensions
from credit_numba import ops

_STEPS = 100
_BLOCK_ELEMENTS, _CHECKED_BLOCKS = 2**20, 16


def softmax(x: Any) -> Any:
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def _layer_norm_gradients(x: Any, dy: Any, weight: Any) -> Any:
    h = x - x.mean(-1, keepdims=True)
    h *= (scale := 1 / np.sqrt((h * h).mean(-1, keepdims=True) + 1e-5))
    g = dy * weight
    dx = (g - g.mean(-1, keepdims=True) - h * (g * h).mean(-1, keepdims=True)) * scale
    return dx, (dy * h).sum(0), dy.sum(0)


def _chain(x: Any) -> Any:
    y = x
    for _ in range(_STEPS):
        y = y * 0.999 + x
    return y


_gradients = credit.grad(ops.layer_norm, ("x", "weight", "bias"))
NUMPY: dict[str, Callable[..., Any]] = {
    "softmax": softmax,
    "layer_norm_gradients": _layer_norm_gradients,
    "chain": _chain,
}
OURS: dict[str, Callable[..., Any]] = {
    "softmax": ops.softmax,
    "layer_norm_gradients": lambda x, dy, weight: _gradients(x, weight, weight, upstream=dy),
    "chain": credit.rowwise(_chain),
}


class Point(NamedTuple):
    function: str
    rows: int
    width: int

    @property
    def name(self) -> str:
        return f"{self.function}/{dimensions(self[1:])}"


def random_rows(rows: int, width: int) -> np.ndarray:
    """Drawing every number of a very large array would take longer than timing it, so blocks are rescaled."""
    block = np.random.default_rng().standard_normal(
        (min(rows, 64 * _BLOCK_ELEMENTS // width), width), np.float32
    )
    x = np.empty((rows, width), np.float32)
    for first in range(0, rows, len(block)):
        np.multiply(block[: rows - first], np.float32(1 + first / rows), out=x[first : first + len(block)])
    return x


def error_of(reference: Callable[..., Any], inputs: Sequence[np.ndarray], result: Any) -> float:
    """The worst against float64, in norm, over some blocks of rows, or all if there are column sums."""
    found, *sums = result if isinstance(result, tuple) else (result,)
    step = max(1, _BLOCK_ELEMENTS // found.shape[1])
    firsts = range(0, len(found), step)[::-1]
    errors, totals = [0 * found.sum(dtype=np.float64)], np.zeros((len(sums), found.shape[1]))  # any NaN shows
    for first in firsts if sums else firsts[:: -(-len(firsts) // _CHECKED_BLOCKS)]:
        rows = slice(first, first + step)
        exact = reference(*((each[rows] if each.ndim > 1 else each).astype(np.float64) for each in inputs))
        if sums:
            totals += exact[1:]
        errors.append(_relative(found[rows], exact[0] if sums else exact))
    return float(np.max([*errors, *map(_relative, sums, totals)]))


def _relative(found: np.ndarray, truth: np.ndarray) -> Any:
    return np.linalg.norm(found - truth) / np.linalg.norm(truth)
