"""Compiles a sweep's kernels on all cores, for this process to launch."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from bench.harness.environment import core_count
from bench.harness.failure import Failure
from bench.harness.pool import Pool
from credit_numba.gpu.compiler import Binary

Job = TypeVar("Job")


def compile_ahead(compile_one: Callable[[Job], Binary], jobs: Mapping[Any, Job], until: float) -> None:
    """Each job stands under its kernel's source and its key there."""
    kernels = {job: kernel for kernel, job in jobs.items()}
    with Pool(min(len(jobs), core_count())) as pool:
        for job, binary in pool.run_all(compile_one, list(kernels), until=until):
            if not isinstance(binary, Failure):  # it fails again when it is needed, with its own error
                source, key = kernels[job]
                source.binaries[key] = binary
