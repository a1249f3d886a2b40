"""Host time of warm calls, side by side. The kernels are so short that the GPU keeps up."""

import contextlib
import itertools
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch
from numba import cuda

import credit_numba as credit
from credit_numba import ops

_CALLS, _ROUNDS = 200, 25


def add_one(x: Any, out: Any) -> None:
    if cuda.grid(1) < len(x):
        out[cuda.grid(1)] = x[cuda.grid(1)] + 1


def _contenders() -> dict[str, Callable[[], Any]]:
    x, weight, bias, square = (
        torch.randn(shape, device="cuda").bfloat16() for shape in ((8, 1024), (1024,), (1024,), (1024, 1024))
    )
    target, (row, out) = torch.zeros(8, dtype=torch.int64, device="cuda"), torch.zeros(2, 128, device="cuda")
    ours, stock, tracked = credit.jit(add_one), cuda.jit(add_one), x.clone().requires_grad_()
    numba_row, numba_out, steps = cuda.as_cuda_array(row), cuda.as_cuda_array(out), itertools.count(1)
    functional, in_turn = torch.nn.functional, itertools.cycle([x, x[:4], x[:, :512]])
    found = {
        "`ops.softmax`": lambda: ops.softmax(x),
        "`torch.softmax`": lambda: torch.softmax(x, -1),
        "`ops.rms_norm`": lambda: ops.rms_norm(x, weight),
        "`ops.layer_norm`": lambda: ops.layer_norm(x, weight, bias),
        "PyTorch's `layer_norm`": lambda: functional.layer_norm(x, (1024,), weight, bias),
        "`ops.cross_entropy`, several launches": lambda: ops.cross_entropy(x, target),
        "PyTorch's `cross_entropy`": lambda: functional.cross_entropy(x, target),
        "`ops.mlp`, several launches": lambda: ops.mlp(x, square, square),
        "PyTorch's MLP": lambda: functional.linear(functional.gelu(functional.linear(x, square)), square),
        "`ops.softmax`, recorded by autograd": lambda: ops.softmax(tracked),
        "`ops.softmax` with `out=`": lambda: ops.softmax(x, out=x),
        "`ops.softmax` on three shapes in turn": lambda: ops.softmax(next(in_turn)),
        "`ops.rms_norm` with a new `eps` each time": lambda: ops.rms_norm(x, weight, 1 / next(steps)),
        "A `@credit.jit` launch on tensors": lambda: ours[1, 128](row, out),
        "Stock Numba on tensors": lambda: stock[1, 128](row, out),
        "A `@credit.jit` launch on Numba's arrays": lambda: ours[1, 128](numba_row, numba_out),
        "Stock Numba on its own arrays": lambda: stock[1, 128](numba_row, numba_out),
    }
    with contextlib.suppress(ImportError):
        from quack.softmax import softmax

        found["QuACK's softmax"] = lambda: softmax(x)
    with contextlib.suppress(ImportError):
        import cupy

        in_cupy = cupy.ones((8, 1024), cupy.float32)
        found["`ops.softmax` on CuPy's arrays"] = lambda: ops.softmax(in_cupy)
    return found


def _microseconds(call: Callable[[], Any]) -> float:
    call()
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(_CALLS):
        call()
    return (time.perf_counter() - began) / _CALLS * 1e6


def measure() -> dict[str, float]:
    """Taking turns spreads any drift over all."""
    contenders = _contenders()
    with warnings.catch_warnings(action="ignore"):  # Numba's, about so small a grid
        rounds = [list(map(_microseconds, contenders.values())) for _ in range(_ROUNDS)]
    return dict(zip(contenders, map(statistics.median, zip(*rounds, strict=True)), strict=True))
