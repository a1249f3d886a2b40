"""The Triton contender: which kernels and launch shapes to try at a point."""

import functools
import itertools
from typing import Any

import torch

from bench.harness.contest import Form
from bench.harness.timing import Tensors
from bench.rows import triton_looped, triton_resident
from bench.rows.points import WORKLOADS, Point

# Three quarters of an SM's register file; the rest is for addresses and temporaries.
RESIDENT_VALUES = 48 * 1024
# Large blocks keep few rows in flight, so more of the second pass comes from L2.
LOOPED_BLOCKS_AND_WARPS = [(2048, 8), *itertools.product((4096, 8192, 16384), (16, 32))]


def candidates(point: Point) -> list[Form]:
    """For the main grid only: with float32 and power-of-two widths, the kernels need no masks."""
    width, found = point.width, []
    if WORKLOADS[point.workload].rows_held * width <= RESIDENT_VALUES:
        kernel = getattr(triton_resident, point.workload)
        for warps in (4, 8, 16, 32):
            if 8 <= width // (32 * warps) <= 64:
                call = functools.partial(_launch, point, kernel, WIDTH=width, num_warps=warps)
                found.append(Form(call, f"resident, {warps} warps"))
    kernel = getattr(triton_looped, point.workload)
    for block, warps in LOOPED_BLOCKS_AND_WARPS:
        if block < width:
            call = functools.partial(_launch, point, kernel, WIDTH=width, BLOCK=block, num_warps=warps)
            found.append(Form(call, f"looped, block {block}, {warps} warps"))
    return found


def _launch(point: Point, kernel: Any, *inputs: torch.Tensor, **settings: int) -> Tensors:
    workload, first = WORKLOADS[point.workload], inputs[0]
    outputs: Tensors
    if point.writes_int8:
        outputs = torch.empty_like(first, dtype=torch.int8), first.new_empty(len(first))
    else:
        outputs = tuple(torch.empty_like(first) for _ in range(workload.matrices_written))
    kernel[(len(first),)](*inputs, *outputs, **settings)
    return outputs
