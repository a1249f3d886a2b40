"""Time scans, slices, selection, sorting and groups beside torch.compile, PyTorch and CuPy.

It also times the compiling of long bodies, and writes language.json. It exits with 1 if a job failed or ours
was wrong, and with 2 if it could not start.
"""

from bench.harness.command import new_parser, saved_or_measured
from bench.harness.failure import Failure
from bench.language import results


def main(argv: list[str]) -> int:
    options, failures = new_parser("language", __doc__).parse_args(argv), list[Failure]()

    def measure() -> results.Results:
        from bench.harness import startup  # these need PyTorch
        from bench.harness.environment import describe_environment
        from bench.harness.gpu_lock import settle
        from bench.harness.pool import Pool
        from bench.language.jobs import COMPILED, JOBS
        from bench.language.measure import first_call_seconds, measure_job

        startup.require_gpu()
        with Pool(min(len(JOBS), startup.most_workers()), check_health=settle) as pool:
            ceiling = startup.start_workers_and_measure_ceiling(pool, startup.progress_printer())
            seconds = dict(pool.run_all(first_call_seconds, list(COMPILED)))
            jobs = dict(pool.run_all(measure_job, range(len(JOBS))))
        failures.extend(each for each in (*seconds.values(), *jobs.values()) if isinstance(each, Failure))
        found = results.Results(
            describe_environment("cupy-cuda13x"),
            ceiling.gb_per_s,
            [job for _, job in sorted(jobs.items()) if not isinstance(job, Failure)],
            {name: each for name in COMPILED if not isinstance(each := seconds[name], Failure)},
        )
        results.save(found, options.output / "language.json")
        return found

    if (found := saved_or_measured("language", options, results.load, measure)) is None:
        return 2
    print(results.tables(found))
    return int(bool(failures) or not all(job.is_accurate for job in found.jobs))
