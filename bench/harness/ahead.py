"""Compiles a sweep's kernels on all cores, for this process to launch."""

import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from bench.harness.environment import core_count
from bench.harness.failure import Failure
from bench.harness.pool import Pool
from credit_numba.gpu.compiler import Binary, binary_of, compilation_key
from credit_numba.kernel.backend import Source

Kernels = list[tuple[Source, tuple[Any, ...]]]  # each with its arguments


def compile_ahead(
    kernels_of: Callable[[Any], Kernels], jobs: Iterable[Hashable], arch: str, until: float
) -> None:
    """A kernel cannot be pickled, so a worker gets its job and its place among that job's kernels."""
    places: dict[tuple[Source, Any], tuple[Hashable, int]] = {}
    for job in jobs:
        for number, (source, arguments) in enumerate(kernels_of(job)):
            places.setdefault((source, compilation_key(arguments, arch)), (job, number))
    kernels = {place: kernel for kernel, place in places.items()}
    for place, binary in _compile_all(functools.partial(_compile, kernels_of, arch), list(kernels), until):
        if not isinstance(binary, Failure):  # it fails again when it is needed, with its own error
            source, key = kernels[place]
            source.binaries[key] = binary


def _compile_all(compile_one: Callable[[Any], Binary], places: list[Any], until: float) -> list[Any]:
    with Pool(min(len(places), core_count())) as pool:
        return list(pool.run_all(compile_one, places, until=until))


def _compile(kernels_of: Callable[[Any], Kernels], arch: str, place: tuple[Hashable, int]) -> Binary:
    job, number = place
    source, arguments = kernels_of(job)[number]
    binary = binary_of(source, arguments, arch)
    source.compiled.clear()  # a thousand kernels' IR would fill the memory
    return binary
