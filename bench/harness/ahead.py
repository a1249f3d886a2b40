"""Compiles a sweep's kernels on all cores, for another process to launch."""

import contextlib
import functools
import itertools
import os
import pickle
import tempfile
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bench.harness.environment import core_count
from bench.harness.failure import Failure
from bench.harness.pool import Pool
from credit_numba.gpu.compiler import Binary, binary_of, compilation_key
from credit_numba.kernel.backend import Source

Kernel = tuple[Source, tuple[Any, ...]]  # with its arguments
Kernels = list[Kernel]

_POLL_SECONDS, _PATIENCE_SECONDS = 0.02, 180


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
    return _binary(*kernels_of(job)[number], arch)


def _binary(source: Source, arguments: tuple[Any, ...], arch: str) -> Binary:
    binary = binary_of(source, arguments, arch)
    source.compiled.clear()  # a thousand kernels' IR would fill the memory
    return binary


@contextlib.contextmanager
def compiling_meanwhile(
    kernel_of: Callable[[Any], Kernel], arch: str
) -> Iterator[Callable[[Sequence[Hashable]], list[Path]]]:
    """It gives a function that queues jobs, and returns the file for each to `collect`."""
    is_over, numbers = threading.Event(), itertools.count()
    with (
        tempfile.TemporaryDirectory() as folder,
        Pool(core_count(), _give_way) as pool,
        ThreadPoolExecutor(1) as thread,
    ):

        def compile_all(paths: dict[Hashable, Path]) -> None:
            jobs = [] if is_over.is_set() else list(paths)
            for job, outcome in pool.run_all(functools.partial(_compile_job, kernel_of, arch), jobs):
                (draft := Path(folder, "draft")).write_bytes(pickle.dumps(outcome))
                draft.replace(paths[job])
                if is_over.is_set():
                    return

        def start(jobs: Sequence[Hashable]) -> list[Path]:
            paths = {job: Path(folder, str(next(numbers))) for job in jobs}
            thread.submit(compile_all, paths)
            return list(paths.values())

        try:
            yield start
        finally:
            is_over.set()


def _give_way() -> None:
    """To the process that times."""
    os.nice(10)


def _compile_job(kernel_of: Callable[[Any], Kernel], arch: str, job: Hashable) -> Binary:
    return _binary(*kernel_of(job), arch)


def collect(kernel: Kernel, arch: str, path: Path) -> str | None:
    """Wait for the kernel's binary, and give it to its source. Returns the reason if there is none."""
    source, key, until = kernel[0], compilation_key(kernel[1], arch), time.monotonic() + _PATIENCE_SECONDS
    if key in source.binaries:
        return None
    while not path.exists():
        if time.monotonic() > until:
            return f"it was not compiled in {_PATIENCE_SECONDS} s"
        time.sleep(_POLL_SECONDS)
    if isinstance(outcome := pickle.loads(path.read_bytes()), Failure):
        return outcome.reason
    source.binaries[key] = outcome
    return None
