"""Compiles a sweep's kernels on all cores, into the disk cache, for another process to launch."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from bench.harness.environment import core_count
from bench.harness.pool import Pool
from credit_numba.gpu.compiler import binary_of
from credit_numba.kernel.backend import Source

Kernels = list[tuple[Source, tuple[Any, ...]]]  # with their arguments


def compile_ahead(
    kernels_of: Callable[[Any], Kernels], jobs: Sequence[Hashable], arch: str, until: float
) -> None:
    """A kernel that fails or is late is compiled again when it is needed."""
    with Pool(min(core_count(), len(jobs))) as pool:
        list(pool.run_all(functools.partial(_compile, kernels_of, arch), jobs, until=until))


def _compile(kernels_of: Callable[[Any], Kernels], arch: str, job: Hashable) -> None:
    for source, arguments in kernels_of(job):
        binary_of(source, arguments, arch)
        source.compiled.clear()  # a thousand kernels' IR would fill the memory
