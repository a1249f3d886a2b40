"""What a first call costs. The process must be fresh, and the machine otherwise idle."""

import os
import tempfile
import time
from unittest import mock

import torch

from bench.harness.gpu_lock import gpu_lock, settle
from bench.harness.results import Record
from bench.harness.timing import Call, Tensors, as_tuple


def measure_first_call(point: str, call: Call, inputs: Tensors) -> Record:
    """Its time with an empty cache, and the device memory that it takes beyond its outputs."""
    with (
        tempfile.TemporaryDirectory() as empty,
        mock.patch.dict(os.environ, CREDIT_NUMBA_CACHE=empty),
        gpu_lock.held(),
    ):
        settle()
        torch.cuda.reset_peak_memory_stats()
        allocated, outside = torch.cuda.memory_allocated(), _bytes_outside_allocator()
        started = time.perf_counter()
        result = call(*inputs)
        torch.cuda.synchronize()
        ms = 1e3 * (time.perf_counter() - started)
        output_bytes = sum(output.nbytes for output in as_tuple(result))
        figures = {
            "ms": ms,
            "allocator_extra_bytes": torch.cuda.max_memory_allocated() - allocated - output_bytes,
            "driver_extra_bytes": _bytes_outside_allocator() - outside,
        }
        return Record(point, "ours", figures)


def _bytes_outside_allocator() -> int:
    free, total = torch.cuda.mem_get_info()
    return total - free - torch.cuda.memory_reserved()
