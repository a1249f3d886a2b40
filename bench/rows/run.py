"""A whole run: start the workers, measure what needs an idle machine, then share out the points."""

import functools
from pathlib import Path

from bench.harness.environment import describe_environment
from bench.harness.failure import Failure
from bench.harness.gpu_lock import gpu_lock, settle
from bench.harness.pool import Pool
from bench.harness.results import Timing
from bench.harness.startup import (
    most_workers,
    progress_printer,
    require_gpu,
    start_workers_and_measure_ceiling,
)
from bench.rows.first_call import measure_first_call
from bench.rows.measure import measure_point
from bench.rows.points import HEADLINE_WIDTH, Point
from bench.rows.results import FirstCall, Results, save
from bench.rows.tables import cell


def run(
    points: list[Point], contenders: list[str], path: Path, *, workers: int | None, first_calls: bool
) -> Results:
    """Measure the points, saving to `path` after each."""
    require_gpu()
    progress = progress_printer()
    path.parent.mkdir(parents=True, exist_ok=True)
    workers = workers or min(most_workers(), len(points) + 1)
    progress(f"starting {workers} workers for {len(points)} points")
    with Pool(workers, check_health=settle) as pool:
        results = Results(describe_environment(), start_workers_and_measure_ceiling(pool, progress))
        save(results, path)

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
