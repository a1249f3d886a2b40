"""Each job three times over: as one row's NumPy, for PyTorch, and for CuPy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import torch

import credit_numba as credit

_VOCABULARY = (2048, 151936)
_BLOCK, _LARGEST_FLOAT8, _EPS = 128, 448, 1e-6
_NORMAL_SPREAD = 1.4826  # a normal distribution's deviation over its median absolute deviation


class Job(NamedTuple):
    name: str
    shape: tuple[int, int]
    row: Callable[..., Any]
    torch: Callable[..., Any]
    cupy: Callable[..., Any] | None = None
    exact: Callable[..., Any] | None = None  # on float64 tensors, where PyTorch's form means something else
    tolerance: float = 1e-6  # of the worst element, as a share of the largest
    is_half: bool = False

    def inputs(self) -> tuple[Any, ...]:
        shapes = [self.shape, self.shape, self.shape[1:]] if self.is_half else [self.shape]
        return tuple(
            (3 * torch.randn(shape, device="cuda")).to(torch.bfloat16 if self.is_half else torch.float32)
            for shape in shapes
        )


def _robust_z(x: Any, median: Callable[[Any], Any]) -> Any:
    centred = x - median(x)
    return centred / (_NORMAL_SPREAD * median(abs(centred)))


def _exact_median(x: torch.Tensor) -> torch.Tensor:
    """`torch.median` gives the lower of the two middle elements, and NumPy their mean."""
    return x.sort().values[:, [(x.shape[1] - 1) // 2, x.shape[1] // 2]].mean(1, keepdim=True)


def _norm_and_quantise(x: Any, residual: Any, weight: Any) -> Any:
    h = x + residual
    y = (h / np.sqrt(np.mean(h * h) + _EPS) * weight).reshape(-1, _BLOCK)
    scale = np.abs(y).max(axis=1, keepdims=True) / _LARGEST_FLOAT8
    quantised = np.clip(y / scale, -_LARGEST_FLOAT8, _LARGEST_FLOAT8).astype(ml_dtypes.float8_e4m3fn)
    return quantised.ravel(), scale.ravel().astype(np.float32), h


def _torch_norm_and_quantise(x: Any, residual: Any, weight: Any) -> Any:
    is_exact = x.dtype == torch.float64
    h = x + residual if is_exact else x.float() + residual
    y = (h * torch.rsqrt((h * h).mean(-1, keepdim=True) + _EPS) * weight).reshape(len(x), -1, _BLOCK)
    scale = y.abs().amax(-1, keepdim=True) / _LARGEST_FLOAT8
    quantised = (y / scale).clamp(-_LARGEST_FLOAT8, _LARGEST_FLOAT8).reshape(x.shape)
    return quantised if is_exact else quantised.to(torch.float8_e4m3fn), scale[..., 0], h.to(x.dtype)


def _sorting(shape: tuple[int, int]) -> Job:
    return Job(
        "sort", shape, lambda x: np.sort(x), lambda x: x.sort().values, lambda cp, x: cp.sort(x), tolerance=0
    )


JOBS = [
    Job(
        "cumsum",
        _VOCABULARY,
        lambda x: np.cumsum(x),
        lambda x: x.cumsum(1),
        lambda cp, x: x.cumsum(1),
        tolerance=1e-5,
    ),
    Job("diff", _VOCABULARY, lambda x: np.diff(x), lambda x: x[:, 1:] - x[:, :-1], lambda cp, x: cp.diff(x)),
    Job(
        "median",
        _VOCABULARY,
        lambda x: np.median(x),
        lambda x: x.median(1).values,
        lambda cp, x: cp.median(x, 1),
        lambda x: _exact_median(x)[:, 0],
    ),
    Job(
        "robust z-score",
        _VOCABULARY,
        lambda x: _robust_z(x, np.median),
        lambda x: _robust_z(x, lambda each: each.median(1, keepdim=True).values),
        lambda cp, x: _robust_z(x, lambda each: cp.median(each, 1, keepdims=True)),
        lambda x: _robust_z(x, _exact_median),
    ),
    _sorting((32768, 4096)),
    _sorting((2048, 65536)),
    # float8 has three bits after the point, so near its largest value half a step is 16 in 448.
    Job(
        "residual, RMSNorm and fp8",
        (32768, 7168),
        _norm_and_quantise,
        _torch_norm_and_quantise,
        tolerance=16.01 / 448,
        is_half=True,
    ),
]


def _step(x: Any) -> Any:
    return np.tanh(x - x.mean())


def _unrolled(turns: int) -> Callable[[Any], Any]:
    def unrolled(x: Any) -> Any:
        for _ in range(turns):
            x = _step(x)
        return x

    return unrolled


COMPILED = {
    **{f"{turns} turns, unrolled": _unrolled(turns) for turns in (25, 50, 100)},
    "100 turns of fori_loop": lambda x: credit.fori_loop(0, 100, lambda _, y: _step(y), x),
}
