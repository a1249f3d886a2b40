"""How a run on many workers begins: is there a GPU, are the workers up, and what is the ceiling?"""

import time
from collections.abc import Callable

import torch

from bench.harness.environment import core_count
from bench.harness.failure import Failure
from bench.harness.pool import Pool
from bench.harness.results import Ceiling

Progress = Callable[[str], None]

# A context, plus the average buffers of a task while torch.compile tunes on them.
DEVICE_BYTES_PER_WORKER = 4608 << 20


class CannotRunError(RuntimeError):
    """The machine cannot run the benchmark at all."""


def require_gpu() -> None:
    if not torch.cuda.is_available():
        raise CannotRunError("PyTorch finds no CUDA GPU. To redraw a saved run, use --from-json.")


def progress_printer() -> Progress:
    started = time.perf_counter()
    return lambda message: print(f"[{time.perf_counter() - started:5.1f} s] {message}", flush=True)


def most_workers() -> int:
    memory = torch.cuda.get_device_properties(0).total_memory
    return max(1, min(core_count(), memory // DEVICE_BYTES_PER_WORKER))


def start_workers_and_measure_ceiling(pool: Pool, progress: Progress) -> Ceiling:
    from bench.harness.ceiling import measure_ceiling  # it needs Triton

    pool.run_everywhere(_start_worker)
    progress(f"workers ready on {torch.cuda.get_device_name(0)}")
    ceiling = pool.run_alone(measure_ceiling)
    if isinstance(ceiling, Failure):
        raise CannotRunError(f"the ceiling could not be measured: {ceiling.reason}")
    progress(f"ceiling {ceiling.gb_per_s:,.0f} GB/s")
    return ceiling


def _start_worker() -> None:
    torch.set_num_threads(1)
    torch.zeros(1, device="cuda")
