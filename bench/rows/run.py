"""A whole run: start the workers, measure what needs an idle machine, then share out the points."""

import functools
import time
from pathlib import Path

import torch

from bench.harness.environment import core_count, describe_environment
from bench.harness.failure import Failure
from bench.harness.gpu_lock import gpu_lock, settle
from bench.harness.pool import Pool
from bench.rows.ceiling import measure_ceiling
from bench.rows.first_call import measure_first_call
from bench.rows.measure import measure_point
from bench.rows.points import HEADLINE_WIDTH, Point
from bench.rows.results import FirstCall, Results, Timing, save
from bench.rows.tables import cell

# A context, plus the average buffers of a point while torch.compile tunes on them.
DEVICE_BYTES_PER_WORKER = 4608 << 20


class CannotRunError(RuntimeError):
    """The machine cannot run the benchmark at all."""


def run(
    points: list[Point], contenders: list[str], path: Path, *, workers: int | None, first_calls: bool
) -> Results:
    """Measure the points, saving to `path` after each."""
    if not torch.cuda.is_available():
        raise CannotRunError("PyTorch finds no CUDA GPU. To redraw a saved run, use --from-json.")
    started = time.perf_counter()

    def progress(message: str) -> None:
        print(f"[{time.perf_counter() - started:5.1f} s] {message}", flush=True)

    path.parent.mkdir(parents=True, exist_ok=True)
    memory = torch.cuda.get_device_properties(0).total_memory
    workers = workers or max(1, min(core_count(), memory // DEVICE_BYTES_PER_WORKER, len(points) + 1))
    progress(f"starting {workers} workers for {len(points)} points")
    with Pool(workers, check_health=settle) as pool:
        environment = describe_environment()
        pool.run_everywhere(_start_worker)
        progress(f"workers ready on {environment['card']}")

        ceiling = pool.run_alone(measure_ceiling)
        if isinstance(ceiling, Failure):
            raise CannotRunError(f"the ceiling could not be measured: {ceiling.reason}")
        results = Results(environment, ceiling)
        save(results, path)
        progress(f"ceiling {ceiling.gb_per_s:,.0f} GB/s")

        for workload in dict.fromkeys(point.workload for point in points if first_calls):
            call = pool.run_alone(measure_first_call, workload)
            call = FirstCall(failure=call.reason) if isinstance(call, Failure) else call
            results.first_calls[workload] = call
            save(results, path)
            progress(f"first call of {workload}: {call.failure or f'{call.seconds:.2f} s'}")

        task = functools.partial(_measure, contenders)
        for point, outcome in pool.run_all(task, points, _priority):
            if isinstance(outcome, Failure):
                names = _contenders_at(point, contenders)
                outcome = {name: Timing(failure=outcome.reason) for name in names}, 0.0
            results.points[point], gpu_seconds = outcome
            save(results, path)
            times = ", ".join(f"{name} {cell(results, point, name)}" for name in results.points[point])
            progress(f"{len(results.points)}/{len(points)} {point}: {times}; {gpu_seconds:.1f} s of GPU")
    progress("done")
    return results


def _start_worker() -> None:
    torch.set_num_threads(1)
    torch.zeros(1, device="cuda")


def _contenders_at(point: Point, contenders: list[str]) -> list[str]:
    return ["ours"] if point.is_extra else contenders


def _measure(contenders: list[str], point: Point) -> tuple[dict[str, Timing], float]:
    before = gpu_lock.seconds_held
    timings = measure_point(point, _contenders_at(point, contenders))
    return timings, gpu_lock.seconds_held - before


def _priority(point: Point, previous: Point | None) -> tuple[bool, bool, bool, int]:
    """The short extra points fill the end of the run, and a worker reuses its workload's kernels.

    The widest points start beside the narrowest, which keeps the peak of device memory low.
    """
    changes_workload = previous is not None and point.workload != previous.workload
    return point.is_extra, changes_workload, point.width != HEADLINE_WIDTH, point.width
