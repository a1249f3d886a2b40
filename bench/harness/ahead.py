"""Compiles a sweep's kernels on all cores, for another process to launch."""

import contextlib
import functools
import math
import os
import pickle
import tempfile
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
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


@contextlib.contextmanager
def compiling_meanwhile(
    kernel_of: Callable[[Any], Kernel], arch: str, until: float = math.inf
) -> Iterator[Callable[[Mapping[Any, Hashable]], dict[Any, Path]]]:
    """It gives a function that queues jobs, each with a key to its kernel, and returns files to `collect`.

    Jobs with equal keys share a file. A kernel cannot be pickled, so a worker makes it again from its job.
    """
    is_over, by_key = threading.Event(), dict[Hashable, Path]()
    compile_one = functools.partial(_compile, kernel_of, arch)
    with (
        tempfile.TemporaryDirectory() as folder,
        Pool(core_count(), functools.partial(os.nice, 10)) as pool,  # they give way to the one that times
        ThreadPoolExecutor(1) as thread,
    ):

        def compile_all(paths: dict[Hashable, Path]) -> None:
            for job, outcome in pool.run_all(compile_one, [] if is_over.is_set() else [*paths], until=until):
                (draft := Path(folder, "draft")).write_bytes(pickle.dumps(outcome))
                draft.replace(paths[job])
                if is_over.is_set():
                    return

        def start(keys: Mapping[Any, Hashable]) -> dict[Any, Path]:
            paths = {}
            for job, key in keys.items():
                if key not in by_key:
                    paths[job] = by_key[key] = Path(folder, str(len(by_key)))
            thread.submit(compile_all, paths)
            return {job: by_key[key] for job, key in keys.items()}

        try:
            yield start
        finally:
            is_over.set()


def _compile(kernel_of: Callable[[Any], Kernel], arch: str, job: Hashable) -> Binary:
    source, arguments = kernel_of(job)
    binary = binary_of(source, arguments, arch)
    source.compiled.clear()  # a thousand kernels' IR would fill the memory
    return binary


def collect(kernel: Kernel, arch: str, path: Path, until: float = math.inf) -> str | None:
    """Wait for the kernel's binary, and give it to its source. Returns the reason if there is none."""
    source, key = kernel[0], compilation_key(kernel[1], arch)
    if key in source.binaries:
        return None
    until = min(until, time.monotonic() + _PATIENCE_SECONDS)
    while not path.exists():
        if time.monotonic() > until:
            return "it was not compiled in time"
        time.sleep(_POLL_SECONDS)
    if isinstance(outcome := pickle.loads(path.read_bytes()), Failure):
        return outcome.reason
    source.binaries[key] = outcome
    return None


def compile_ahead(
    kernels_of: Callable[[Any], Kernels], jobs: Iterable[Hashable], arch: str, until: float
) -> None:
    """Compile and collect the jobs' kernels. One that fails or is late is compiled when it is needed."""
    kernels = {(job, number): kernel for job in jobs for number, kernel in enumerate(kernels_of(job))}
    keys = {place: (source, compilation_key(given, arch)) for place, (source, given) in kernels.items()}
    with compiling_meanwhile(functools.partial(_kernel_at, kernels_of), arch, until) as start:
        for place, path in start(keys).items():
            collect(kernels[place], arch, path, until)


def _kernel_at(kernels_of: Callable[[Any], Kernels], place: tuple[Hashable, int]) -> Kernel:
    job, number = place
    return kernels_of(job)[number]
