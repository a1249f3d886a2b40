"""A process's first call, after its imports and the GPU's start-up."""

import functools
import tempfile
import time
from collections.abc import Callable, Sequence

import torch

import credit_numba as credit
from bench.calls.warm import add_one
from bench.harness.pool import in_new_processes
from credit_numba import ops

CALLS: dict[str, Callable[[torch.Tensor, torch.Tensor], object]] = {
    "ours:softmax": lambda x, square: ops.softmax(x),
    "ours:layer_norm_backward": lambda x, square: ops.layer_norm_backward(x, x, x[0]),
    "ours:mlp": lambda x, square: ops.mlp(square, square, square),
    "ours:jit": lambda x, square: credit.jit(add_one)[1, 128](x[0], x[1]),
}


@functools.cache
def _arguments(device: str) -> tuple[torch.Tensor, torch.Tensor]:
    rows, side = (64, 1024) if device == "cuda" else (2, 64)
    return torch.randn(rows, 64 * side, device=device), torch.randn(side, side, device=device).half()


def _milliseconds(name: str, device: str) -> float:
    x, square = _arguments(device)
    torch.cuda.synchronize()
    began = time.perf_counter()
    CALLS[name](x, square)
    torch.cuda.synchronize()
    return (time.perf_counter() - began) * 1e3


def measure(names: Sequence[str], device: str) -> list[dict[str, float]]:
    """With an empty cache, and then in another process."""
    calls = [functools.partial(_milliseconds, name, device) for name in names]
    start = functools.partial(_arguments, device)
    with tempfile.TemporaryDirectory() as folder:
        compiling, loading = (in_new_processes(calls, start, CREDIT_NUMBA_CACHE=folder) for _ in range(2))
    return [{"ms": first, "cached_ms": second} for first, second in zip(compiling, loading, strict=True)]
