"""All workers compile at once. Then each takes its turn while the rest are idle, and ends."""

import contextlib
import functools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.harness import startup
from bench.harness.environment import describe_environment
from bench.harness.failure import Failure
from bench.harness.pool import Pool
from bench.step import measure, results
from bench.step.jobs import Job


def run(jobs: list[Job], path: Path) -> results.Results:
    progress = startup.progress_printer()
    if jobs[0].is_toy:
        found = results.Results({"card": "none: toy sizes on the CPU"})
    else:
        startup.require_gpu()
        found = results.Results(describe_environment("transformers", "liger-kernel"))
    with contextlib.ExitStack() as stack:
        workers = {job: stack.enter_context(Pool(1, measure.release)) for job in jobs}

        def warm_up(job: Job) -> Failure | None:
            (failure,) = workers[job].run_everywhere(functools.partial(measure.warm_up, job))
            progress(f"{job}: {'failed' if failure else 'warm'}")
            return failure

        with ThreadPoolExecutor(len(jobs)) as threads:
            failures = list(threads.map(warm_up, jobs))
        for job, failure in zip(jobs, failures, strict=True):
            with workers[job] as worker:
                steps = failure or worker.run_everywhere(functools.partial(measure.measure, job))[0]
            if isinstance(steps, Failure):
                found.failures[str(job)] = steps.reason
            else:
                found.steps += steps
                progress(f"{job}: {', '.join(f'{step.ms:.1f} ms' for step in steps)}")
            results.save(found, path)
    return found
