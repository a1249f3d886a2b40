"""A process's first call, after its imports and the GPU's start-up. Run as a module, it times one."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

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
    began = time.perf_counter()
    CALLS[name](x, square)
    torch.cuda.synchronize()
    return (time.perf_counter() - began) * 1e3


def measure() -> dict[str, tuple[float, float]]:
    with tempfile.TemporaryDirectory() as folder:

        def in_new_process(name: str) -> float:
            environment = os.environ | {"CREDIT_NUMBA_CACHE": folder}
            return float(subprocess.check_output([sys.executable, "-m", __name__, name], env=environment))

        with ThreadPoolExecutor() as pool:
            compiling = list(pool.map(in_new_process, CALLS))
        return {name: (cold, in_new_process(name)) for name, cold in zip(CALLS, compiling, strict=True)}


if __name__ == "__main__":
    print(_milliseconds_here(sys.argv[1]))
