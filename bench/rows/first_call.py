"""What an op's first call costs. The process must be fresh, and the machine otherwise idle."""

import os
import tempfile
import time
from unittest import mock

import torch

from bench.harness.gpu_lock import gpu_lock, settle
from bench.rows.inputs import random_inputs
from bench.rows.points import HEADLINE_WIDTH, Point
from bench.rows.results import FirstCall


def measure_first_call(workload: str) -> FirstCall:
    # Imported here so that a run of the peers alone never loads the package.
    from credit_numba import ops

    op = getattr(ops, workload)
    with (
        tempfile.TemporaryDirectory() as empty,
        mock.patch.dict(os.environ, CREDIT_NUMBA_CACHE=empty),
        gpu_lock.held(),
    ):
        inputs = random_inputs(Point(workload, HEADLINE_WIDTH))
        settle()
        torch.cuda.reset_peak_memory_stats()
        allocated, outside = torch.cuda.memory_allocated(), _bytes_outside_allocator()
        started = time.perf_counter()
        result = op(*inputs)
        torch.cuda.synchronize()
        seconds = time.perf_counter() - started
        output_bytes = sum(output.nbytes for output in (result if isinstance(result, tuple) else (result,)))
        return FirstCall(
            seconds,
            allocator_extra_bytes=torch.cuda.max_memory_allocated() - allocated - output_bytes,
            driver_extra_bytes=_bytes_outside_allocator() - outside,
        )


def _bytes_outside_allocator() -> int:
    free, total = torch.cuda.mem_get_info()
    return total - free - torch.cuda.memory_reserved()
