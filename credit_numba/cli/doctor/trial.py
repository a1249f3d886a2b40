"""One real kernel: compiled, linked, run and checked."""

import math
from typing import Any

import numpy as np
from numba import cuda, float32

from credit_numba.cli.doctor import toolchain
from credit_numba.cli.doctor.finding import Finding, reason
from credit_numba.cost import devices
from credit_numba.dispatch.jit import jit
from credit_numba.gpu import driver
from credit_numba.gpu.compiler import compile_kernel
from credit_numba.gpu.device import Device
from credit_numba.kernel.backend import Source
from credit_numba.kernel.buffer import blank
from credit_numba.kernel.limits import WARP_SIZE, cluster_sizes
from credit_numba.namespaces import cluster
from credit_numba.sim import simulate


def _from_next_block(x: Any, out: Any) -> None:
    tile = cuda.shared.array(WARP_SIZE, float32)
    tile[cuda.threadIdx.x] = math.exp(x[cuda.blockIdx.x, cuda.threadIdx.x])  # which needs libdevice
    cluster.sync()
    peer = cluster.map(tile, (cluster.rank() + 1) % cluster.size())
    out[cuda.blockIdx.x, cuda.threadIdx.x] = peer[cuda.threadIdx.x]
    cluster.sync()


def _in_one_block(x: Any, out: Any) -> None:
    out[0, cuda.threadIdx.x] = math.exp(x[0, cuda.threadIdx.x])


def check(gpu: Device | None) -> Finding:
    limits = gpu.limits if gpu else devices.reference().profile.limits
    blocks = max(cluster_sizes(limits))
    function, what = (
        (_from_next_block, f"a cluster of {blocks} blocks") if blocks > 1 else (_in_one_block, "one block")
    )
    arch, place = (limits.target, "on the GPU") if gpu else (limits.arch, "in the simulator")
    x = np.linspace(-1, 1, blocks * WARP_SIZE, dtype=np.float32).reshape(blocks, WARP_SIZE)
    out = np.full_like(x, np.nan)
    try:
        # Apart from the launch, where a kernel from the disk cache would hide a broken toolchain.
        cubin = compile_kernel(Source(function), (blank(x.shape, x.dtype),) * 2, arch).cubin
    except Exception as error:
        return Finding("FAIL", f"does not compile for {arch}: {reason(error)}", toolchain.remedy())
    built = f"{what} compiled for {arch} ({len(cubin):,} bytes)"
    try:
        with driver.on_device(gpu.device) if gpu else simulate():
            jit(cluster=blocks)(function)[blocks, WARP_SIZE](x, out)
    except Exception as error:
        return Finding("FAIL", f"{built}, but does not run {place}: {reason(error)}", toolchain.mismatch())
    if not np.allclose(out, np.roll(np.exp(x), -1, axis=0), rtol=1e-5):
        return Finding("FAIL", f"{built}, but gives a wrong answer {place}")
    return Finding("ok", f"{built}, ran {place}, and matches NumPy")
