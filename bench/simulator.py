"""The simulator, with every check on, against Numba's own, and its growth at ten times the size.

Each block keeps a slice of a row in shared memory, sums its squares with a tree, and scales the slice.
Ours also adds the sums across a cluster. Numba's simulator has no clusters, so its kernel omits that step.
"""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numba import cuda, float32

BLOCKS, THREADS, ELEMENTS = 4, 128, 16
GROWTH = 10
TARGET_SPEEDUP = 10


def make_kernel(decorator: Any, total_of: Any) -> Any:
    @decorator
    def normalise(x: Any, out: Any) -> None:
        tile = cuda.shared.array(0, float32)
        sums = cuda.shared.array(THREADS, float32)
        b, t = cuda.blockIdx.x, cuda.threadIdx.x
        partial = float32(0)
        for i in range(t, x.shape[1], THREADS):
            value = x[b, i]
            tile[i] = value
            partial += value * value
        sums[t] = partial
        cuda.syncthreads()
        stride = THREADS // 2
        while stride:
            if t < stride:
                sums[t] += sums[t + stride]
            cuda.syncthreads()
            stride //= 2
        total = total_of(sums)
        for i in range(t, x.shape[1], THREADS):
            out[b, i] = tile[i] / total

    return normalise


def make_run(kernel: Any, blocks: int, elements: int, cluster: int) -> Callable[[], None]:
    x = np.random.default_rng(0).random((blocks, THREADS * elements), np.float32)
    rows = x.reshape(blocks // cluster, -1)
    expected = (rows / (rows * rows).sum(axis=1, keepdims=True)).reshape(x.shape)

    def run() -> None:
        out = np.zeros_like(x)
        kernel[blocks, THREADS, 0, x[0].nbytes](x, out)
        np.testing.assert_allclose(out, expected, rtol=1e-4)

    return run


def median_seconds(run: Callable[[], None], repeats: int) -> float:
    run()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def peak_bytes(run: Callable[[], None]) -> int:
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def measure_ours(blocks: int, elements: int, repeats: int) -> dict[str, float]:
    # Imported here because this module also runs under Numba's simulator, which replaces `numba.cuda`.
    import credit_numba as credit

    @credit.jit(device=True)
    def cluster_total(sums: Any) -> Any:
        credit.cluster.sync()
        total = float32(0)
        for rank in range(BLOCKS):
            total += credit.cluster.map(sums, rank)[0]
        credit.cluster.sync()
        return total

    run = make_run(make_kernel(credit.jit(cluster=BLOCKS), cluster_total), blocks, elements, BLOCKS)
    with credit.simulate():
        return {"seconds": median_seconds(run, repeats), "peak_bytes": peak_bytes(run)}


def print_numbas_seconds(repeats: int) -> None:
    kernel = make_kernel(cuda.jit, lambda sums: sums[0])
    print(median_seconds(make_run(kernel, BLOCKS, ELEMENTS, cluster=1), repeats))


def measure_numbas(repeats: int) -> float:
    """In another process, since Numba chooses its simulator once, at import."""
    script = f"from bench.simulator import print_numbas_seconds; print_numbas_seconds({repeats})"
    output = subprocess.check_output(
        [sys.executable, "-c", script],
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"},
        cwd=Path(__file__).parent.parent,
    )
    return float(output)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench simulator", description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="timed runs of each case, after one untimed")
    parser.add_argument("--json", type=Path, help="also save the figures here")
    options = parser.parse_args(argv)
    if options.repeats < 1:
        parser.error("--repeats must be 1 or more")

    sizes = [(BLOCKS, ELEMENTS), (BLOCKS * GROWTH, ELEMENTS), (BLOCKS, ELEMENTS * GROWTH)]
    ours = {f"{b} x {THREADS} x {e}": measure_ours(b, e, options.repeats) for b, e in sizes}
    numbas = measure_numbas(options.repeats)
    base = next(iter(ours.values()))
    speedup = numbas / base["seconds"]

    print(f"{'blocks x threads x elements':<28}{'seconds':>9}{'growth':>8}{'peak MB':>9}{'growth':>8}")
    for size, figures in ours.items():
        seconds, peak = figures["seconds"], figures["peak_bytes"]
        print(
            f"{size:<28}{seconds:>9.3f}{seconds / base['seconds']:>7.1f}x"
            f"{peak / 1e6:>9.1f}{peak / base['peak_bytes']:>7.1f}x"
        )
    print(f"Numba's simulator, first size: {numbas:.2f} s, {speedup:.1f}x ours (target {TARGET_SPEEDUP}x)")
    if options.json:
        figures_by_name = {"python": platform.python_version(), "ours": ours, "numba_seconds": numbas}
        options.json.write_text(json.dumps(figures_by_name, indent=2) + "\n")
    return 0
