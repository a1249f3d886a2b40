"""What a call costs the host."""

import functools
import itertools
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from numba import cuda

import credit_numba as credit
from bench.calls import kernels
from bench.calls.titles import TITLES
from bench.harness.pool import in_new_processes
from bench.harness.results import Record, variant_of
from bench.harness.suite import Sharing, Suite, Task
from credit_numba import ops

_WARM_CALLS, _WARM_ROUNDS, _WIDTH = 200, 25, 1024
_FIRST_CALLS: dict[str, Callable[[torch.Tensor, torch.Tensor], object]] = {
    "ours:softmax": lambda x, square: ops.softmax(x),
    "ours:layer_norm_backward": lambda x, square: ops.layer_norm_backward(x, x, x[0]),
    "ours:mlp": lambda x, square: ops.mlp(square, square, square),
    "ours:jit": lambda x, square: credit.jit(add_one)[1, 128](x[0], x[1]),
}

Figures = list[dict[str, Any]]  # for each contender


class Point(NamedTuple):
    name: str


class Calls(Suite):
    """Time the host's share of warm calls and of first ones, and count the kernels that new shapes need."""

    sharing = Sharing.ONE_PROCESS

    def points(self) -> Sequence[Point]:
        return list(map(Point, TITLES))

    def contenders(self, point: Point) -> Sequence[str]:
        return list(TITLES[point.name])

    def measure(self, task: Task) -> list[Record]:
        part, names = task.point.name, task.contenders
        figures = {"warm": self._warm, "first": self._first, "kernels": self._kernels}[part](names)
        return [Record(part, *each) for each in zip(names, figures, strict=True)]

    def _warm(self, names: Sequence[str]) -> Figures:
        """The kernels are so short that the GPU keeps up. Taking turns spreads any drift over all."""
        on_tensors = _on_tensors(self.device)
        calls = [on_tensors.get(name) or _with_other_libraries(name) for name in names]
        with warnings.catch_warnings(action="ignore"):  # Numba's, about so small a grid
            rounds = [list(map(_warm_ms, calls)) for _ in range(_WARM_ROUNDS)]
        return [{"ms": list(samples)} for samples in zip(*rounds, strict=True)]

    def _first(self, names: Sequence[str]) -> Figures:
        """After a process's imports and the GPU's start-up: with an empty cache, and then in another."""
        calls = [functools.partial(_first_ms, name, self.device) for name in names]
        start = functools.partial(_first_arguments, self.device)
        with tempfile.TemporaryDirectory() as folder:
            compiling, loading = (in_new_processes(calls, start, CREDIT_NUMBA_CACHE=folder) for _ in range(2))
        return [{"ms": first, "cached_ms": second} for first, second in zip(compiling, loading, strict=True)]

    def _kernels(self, names: Sequence[str]) -> Figures:
        return [{"kernels": kernels.count(ops.softmax, kernels.SERIES[variant_of(name)])} for name in names]


def add_one(x: Any, out: Any) -> None:
    if cuda.grid(1) < len(x):
        out[cuda.grid(1)] = x[cuda.grid(1)] + 1


def _on_tensors(device: str) -> dict[str, Callable[[], Any]]:
    shapes = (8, _WIDTH), (_WIDTH,), (_WIDTH,), (_WIDTH, _WIDTH)
    x, weight, bias, square = (torch.randn(shape, device=device).bfloat16() for shape in shapes)
    target, (row, out) = torch.zeros(8, dtype=torch.int64, device=device), torch.zeros(2, 128, device=device)
    ours, stock, tracked = credit.jit(add_one), cuda.jit(add_one), x.clone().requires_grad_()
    numba_row, numba_out, steps = cuda.as_cuda_array(row), cuda.as_cuda_array(out), itertools.count(1)
    functional, in_turn = torch.nn.functional, itertools.cycle([x, x[:4], x[:, : _WIDTH // 2]])
    return {
        "ours:softmax": lambda: ops.softmax(x),
        "torch:softmax": lambda: torch.softmax(x, -1),
        "ours:rms_norm": lambda: ops.rms_norm(x, weight),
        "ours:layer_norm": lambda: ops.layer_norm(x, weight, bias),
        "torch:layer_norm": lambda: functional.layer_norm(x, (_WIDTH,), weight, bias),
        "ours:cross_entropy": lambda: ops.cross_entropy(x, target),
        "torch:cross_entropy": lambda: functional.cross_entropy(x, target),
        "ours:mlp": lambda: ops.mlp(x, square, square),
        "torch:mlp": lambda: functional.linear(functional.gelu(functional.linear(x, square)), square),
        "ours:autograd": lambda: ops.softmax(tracked),
        "ours:out": lambda: ops.softmax(x, out=x),
        "ours:three_shapes": lambda: ops.softmax(next(in_turn)),
        "ours:new_eps": lambda: ops.rms_norm(x, weight, 1 / next(steps)),
        "ours:jit": lambda: ours[1, 128](row, out),
        "numba:jit": lambda: stock[1, 128](row, out),
        "ours:jit_numba_arrays": lambda: ours[1, 128](numba_row, numba_out),
        "numba:jit_numba_arrays": lambda: stock[1, 128](numba_row, numba_out),
    }


def _with_other_libraries(name: str) -> Callable[[], Any]:
    if name == "quack:softmax":
        from quack.softmax import softmax

        x = torch.randn(8, 1024, device="cuda").bfloat16()
        return lambda: softmax(x)
    import cupy

    in_cupy = cupy.ones((8, 1024), cupy.float32)
    return lambda: ops.softmax(in_cupy)


def _warm_ms(call: Callable[[], Any]) -> float:
    call()
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(_WARM_CALLS):
        call()
    return (time.perf_counter() - began) / _WARM_CALLS * 1e3


@functools.cache
def _first_arguments(device: str) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.randn(64, 64 * _WIDTH, device=device), torch.randn(_WIDTH, _WIDTH, device=device).half()


def _first_ms(name: str, device: str) -> float:
    x, square = _first_arguments(device)
    torch.cuda.synchronize()
    began = time.perf_counter()
    _FIRST_CALLS[name](x, square)
    torch.cuda.synchronize()
    return (time.perf_counter() - began) * 1e3
