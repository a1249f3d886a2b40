"""Each job three times over: as one row's NumPy, for PyTorch, and for CuPy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import torch

import credit_numba as credit
from bench.harness.suite import dimensions

_VOCABULARY = (2048, 151936)
_BLOCK, _LARGEST_FLOAT8, _EPS = 128, 448, 1e-6
_NORMAL_SPREAD = 1.4826  # a normal distribution's deviation over its median absolute deviation


class Formulas(NamedTuple):
    row: Callable[..., Any]
    torch: Callable[..., Any]
    cupy: Callable[..., Any] | None = None
    exact: Callable[..., Any] | None = None  # on float64 tensors, where PyTorch's form means something else
    tolerance: float = 1e-6  # of the worst element, as a share of the largest


class Job(NamedTuple):
    title: str
    shape: tuple[int, int]

    @property
    def formulas(self) -> Formulas:
        return FORMULAS[self.title]

    @property
    def is_half(self) -> bool:
        return self.title == "norm_and_quantise"

    @property
    def name(self) -> str:
        return f"{self.title}/{dimensions(self.shape)}"

    @property
    def least_bytes(self) -> int:
        rows, width = self.shape
        if self.is_half:  # two inputs and their sum in bfloat16, the float8 result, its scales, the weight
            return rows * (7 * width + 4 * width // _BLOCK) + 2 * width
        return 4 * rows * (width + {"median": 1, "diff": width - 1}.get(self.title, width))

    def inputs(self, device: str) -> tuple[Any, ...]:
        shapes = [self.shape, self.shape, self.shape[1:]] if self.is_half else [self.shape]
        return tuple(
            (3 * torch.randn(shape, device=device)).to(torch.bfloat16 if self.is_half else torch.float32)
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


FORMULAS = {
    "cumsum": Formulas(
        lambda x: np.cumsum(x), lambda x: x.cumsum(1), lambda cp, x: x.cumsum(1), tolerance=1e-5
    ),
    "diff": Formulas(lambda x: np.diff(x), lambda x: x[:, 1:] - x[:, :-1], lambda cp, x: cp.diff(x)),
    "median": Formulas(
        lambda x: np.median(x),
        lambda x: x.median(1).values,
        lambda cp, x: cp.median(x, 1),
        lambda x: _exact_median(x)[:, 0],
    ),
    "robust_z": Formulas(
        lambda x: _robust_z(x, np.median),
        lambda x: _robust_z(x, lambda each: each.median(1, keepdim=True).values),
        lambda cp, x: _robust_z(x, lambda each: cp.median(each, 1, keepdims=True)),
        lambda x: _robust_z(x, _exact_median),
    ),
    "sort": Formulas(lambda x: np.sort(x), lambda x: x.sort().values, lambda cp, x: cp.sort(x), tolerance=0),
    # float8 has three bits after the point, so near its largest value half a step is 16 in 448.
    "norm_and_quantise": Formulas(_norm_and_quantise, _torch_norm_and_quantise, tolerance=16.01 / 448),
}
JOBS = [
    *(Job(title, _VOCABULARY) for title in ("cumsum", "diff", "median", "robust_z")),
    Job("sort", (32768, 4096)),
    Job("sort", (2048, 65536)),
    Job("norm_and_quantise", (32768, 7168)),
]


def _step(x: Any) -> Any:
    return np.tanh(x - x.mean())


def _unrolled(turns: int) -> Callable[[Any], Any]:
    def unrolled(x: Any) -> Any:
        for _ in range(turns):
            x = _step(x)
        return x

    return unrolled


class FirstCall(NamedTuple):
    turns: int
    is_unrolled: bool

    @property
    def name(self) -> str:
        return f"first-call/{'unrolled' if self.is_unrolled else 'fori_loop'}/{self.turns}"

    @property
    def row(self) -> Callable[[Any], Any]:
        turns = self.turns
        return (
            _unrolled(turns)
            if self.is_unrolled
            else lambda x: credit.fori_loop(0, turns, lambda _, y: _step(y), x)
        )


FIRST_CALLS = [*(FirstCall(turns, True) for turns in (25, 50, 100)), FirstCall(100, False)]
