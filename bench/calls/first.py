"""A process's first call, after its imports and the GPU's start-up. Run as a module, it times one."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

import credit_numba as credit
from bench.calls.warm import add_one
from credit_numba import ops

CALLS: dict[str, Callable[[torch.Tensor, torch.Tensor], object]] = {
    "ours:softmax": lambda x, square: ops.softmax(x),
    "ours:layer_norm_backward": lambda x, square: ops.layer_norm_backward(x, x, x[0]),
    "ours:mlp": lambda x, square: ops.mlp(square, square, square),
    "ours:jit": lambda x, square: credit.jit(add_one)[1, 128](x[0], x[1]),
}


def arguments(device: str, rows: int = 64, side: int = 1024) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.randn(rows, 64 * side, device=device), torch.randn(side, side, device=device).half()


def _milliseconds_here(name: str) -> float:
    x, square = arguments("cuda")
    torch.cuda.synchronize()
    print("ready", flush=True)
    input()
    began = time.perf_counter()
    CALLS[name](x, square)
    torch.cuda.synchronize()
    return (time.perf_counter() - began) * 1e3


def _in_new_processes(names: Sequence[str], folder: str) -> list[float]:
    """They start up together, which is slow, and then take turns."""
    environment, pipe = os.environ | {"CREDIT_NUMBA_CACHE": folder}, subprocess.PIPE
    children: list[Any] = [
        subprocess.Popen([sys.executable, "-m", __name__, name], stdin=pipe, stdout=pipe, env=environment)
        for name in names
    ]
    for child in children:
        child.stdout.readline()
    return [float(child.communicate(b"\n")[0]) for child in children]


def measure(names: Sequence[str]) -> list[dict[str, float]]:
    """With an empty cache, and then in another process."""
    with tempfile.TemporaryDirectory() as folder:
        compiling, loading = _in_new_processes(names, folder), _in_new_processes(names, folder)
    return [{"ms": first, "cached_ms": second} for first, second in zip(compiling, loading, strict=True)]


if __name__ == "__main__":
    print(_milliseconds_here(sys.argv[1]))
