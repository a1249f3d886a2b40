"""A process's first call, after its imports and the GPU's start-up. Run as a module, it times one."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch

import credit_numba as credit
from bench.calls.warm import add_one
from credit_numba import ops

CALLS: dict[str, Callable[[torch.Tensor, torch.Tensor], object]] = {
    "`ops.softmax`": lambda x, square: ops.softmax(x),
    "`ops.layer_norm_backward`": lambda x, square: ops.layer_norm_backward(x, x, x[0]),
    "`ops.mlp`": lambda x, square: ops.mlp(square, square, square),
    "A `@credit.jit` kernel": lambda x, square: credit.jit(add_one)[1, 128](x[0], x[1]),
}


def _milliseconds_here(name: str) -> float:
    x, square = torch.randn(64, 65536, device="cuda"), torch.randn(1024, 1024, device="cuda").half()
    torch.cuda.synchronize()
    print("ready", flush=True)
    input()
    began = time.perf_counter()
    CALLS[name](x, square)
    torch.cuda.synchronize()
    return (time.perf_counter() - began) * 1e3


def _in_new_processes(folder: str) -> list[float]:
    """They start up together, which is slow, and then take turns."""
    environment, pipe = os.environ | {"CREDIT_NUMBA_CACHE": folder}, subprocess.PIPE
    children: list[Any] = [
        subprocess.Popen([sys.executable, "-m", __name__, name], stdin=pipe, stdout=pipe, env=environment)
        for name in CALLS
    ]
    for child in children:
        child.stdout.readline()
    return [float(child.communicate(b"\n")[0]) for child in children]


def measure() -> dict[str, tuple[float, float]]:
    with tempfile.TemporaryDirectory() as folder:
        compiling, loading = _in_new_processes(folder), _in_new_processes(folder)
    return dict(zip(CALLS, zip(compiling, loading, strict=True), strict=True))


if __name__ == "__main__":
    print(_milliseconds_here(sys.argv[1]))
