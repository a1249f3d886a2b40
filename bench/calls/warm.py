"""Host time of warm calls, side by side. The kernels are so short that the GPU keeps up."""

import itertools
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from numba import cuda

import credit_numba as credit
from credit_numba import ops

_CALLS, _ROUNDS = 200, 25


def add_one(x: Any, out: Any) -> None:
    if cuda.grid(1) < len(x):
        out[cuda.grid(1)] = x[cuda.grid(1)] + 1


def _on_tensors(device: str) -> dict[str, Callable[[], Any]]:
    width = 1024 if device == "cuda" else 64
    shapes = (8, width), (width,), (width,), (width, width)
    x, weight, bias, square = (torch.randn(shape, device=device).bfloat16() for shape in shapes)
    target, (row, out) = torch.zeros(8, dtype=torch.int64, device=device), torch.zeros(2, 128, device=device)
    ours, stock, tracked = credit.jit(add_one), cuda.jit(add_one), x.clone().requires_grad_()
    numba_row, numba_out, steps = cuda.as_cuda_array(row), cuda.as_cuda_array(out), itertools.count(1)
    functional, in_turn = torch.nn.functional, itertools.cycle([x, x[:4], x[:, : width // 2]])
    return {
        "ours:softmax": lambda: ops.softmax(x),
        "torch:softmax": lambda: torch.softmax(x, -1),
        "ours:rms_norm": lambda: ops.rms_norm(x, weight),
        "ours:layer_norm": lambda: ops.layer_norm(x, weight, bias),
        "torch:layer_norm": lambda: functional.layer_norm(x, (width,), weight, bias),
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


def _milliseconds(call: Callable[[], Any]) -> float:
    call()
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(_CALLS):
        call()
    return (time.perf_counter() - began) / _CALLS * 1e3


def measure(names: Sequence[str], device: str) -> list[dict[str, list[float]]]:
    """Taking turns spreads any drift over all."""
    on_tensors = _on_tensors(device)
    calls = [on_tensors.get(name) or _with_other_libraries(name) for name in names]
    with warnings.catch_warnings(action="ignore"):  # Numba's, about so small a grid
        rounds = [list(map(_milliseconds, calls)) for _ in range(_ROUNDS)]
    return [{"ms": list(samples)} for samples in zip(*rounds, strict=True)]
