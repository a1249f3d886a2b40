"""A whole run: start the workers, measure the ceiling, then give each worker a job."""

import tempfile
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from bench.harness.environment import describe_environment
from bench.harness.failure import Failure
from bench.harness.gpu_lock import settle
from bench.harness.pool import Pool
from bench.harness.startup import (
    most_workers,
    progress_printer,
    require_gpu,
    start_workers_and_measure_ceiling,
)
from bench.ops.attempts import Attempt
from bench.ops.jobs import Job, library_of
from bench.ops.measure import measure_job
from bench.ops.results import Cell, JobResult, Results
from bench.ops.tables import time_and_share

SLOWEST_TO_COMPILE_FIRST = (
    "jsd",
    "layer_norm",
    "cross_entropy",
    "rms_norm",
    "group_norm",
    "softmax_autograd",
    "softmax",
)


def run(
    jobs: Sequence[Job], libraries: Collection[str], workers: int | None, save: Callable[[Results], None]
) -> Results:
    """Measure the jobs, saving after each."""
    require_gpu()
    progress = progress_printer()

    def retry(attempt: Attempt, failure: Failure) -> Attempt | None:
        if not attempt.contenders:
            return None
        successor = attempt.after_failure(failure.reason)
        progress(f"{attempt.job.name}: {failure.reason}; trying again without {list(successor.dropped)}")
        return successor

    workers = workers or min(most_workers(), len(jobs))
    progress(f"starting {workers} workers for {len(jobs)} jobs")
    with tempfile.TemporaryDirectory() as folder, Pool(workers, check_health=settle) as pool:
        environment = describe_environment("quack-kernels", "liger-kernel", "nvidia-cutlass-dsl")
        results = Results(environment, start_workers_and_measure_ceiling(pool, progress))
        save(results)
        attempts = [
            Attempt(
                job, tuple(n for n in job.contenders if library_of(n) in libraries), Path(folder, job.name)
            )
            for job in sorted(jobs, key=lambda job: SLOWEST_TO_COMPILE_FIRST.index(job.op))
        ]
        for attempt, outcome in pool.run_all(measure_job, attempts, retry=retry):
            job, result = attempt.job, JobResult({}) if isinstance(outcome, Failure) else outcome
            result.cells |= {name: Cell(failure=reason) for name, reason in attempt.dropped.items()}
            results.jobs[job] = result
            save(results)
            times = ", ".join(f"{name} {time_and_share(results, job, name)}" for name in results.cells(job))
            progress(
                f"{len(results.jobs)}/{len(jobs)} {job.name}: {times}; {result.gpu_seconds:.1f} s of GPU"
            )
    return results
