"""Time the training ops in bfloat16 beside the bandwidth ceiling, eager, torch.compile, QuACK and Liger.

Writes ops.json, ops.md and ops.png. Exits with 1 if one of our ops failed or was inaccurate, and with 2
if it could not start. A peer's failure and a missed target show in the tables only.
"""

import argparse
import functools
import importlib.util
import sys
from pathlib import Path

from bench.harness.command import new_parser, saved_or_measured
from bench.ops import tables
from bench.ops.jobs import JOBS, LIBRARIES, OPS, Job
from bench.ops.results import Results, load, save


def parse(argv: list[str]) -> argparse.Namespace:
    parser = new_parser("ops", __doc__)
    add = parser.add_argument
    for flag, choices in (("--jobs", [*OPS, *(job.name for job in JOBS)]), ("--contenders", list(LIBRARIES))):
        add(flag, nargs="+", choices=choices, default=choices, metavar="X", help="of %(choices)s")
    add("--workers", type=int, metavar="N", help="default: one per job, as far as cores and memory allow")
    options = parser.parse_args(argv)
    if options.workers is not None and options.workers < 1:
        parser.error("--workers must be at least 1")
    return options


def select_jobs(options: argparse.Namespace) -> list[Job]:
    return [job for job in JOBS if job.op in options.jobs or job.name in options.jobs]


def main(argv: list[str]) -> int:
    options = parse(argv)

    def measure() -> Results:
        from bench.ops.run import run

        save_all = functools.partial(save, path=options.output / "ops.json")
        return run(select_jobs(options), options.contenders, options.workers, save_all)

    if (results := saved_or_measured("ops", options, load, measure)) is None:
        return 2
    _report(results, options.output)
    return 1 if results.ours_went_wrong() and not options.from_json else 0


def _report(results: Results, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "ops.md").write_text(tables.render(results))
    print(tables.overview_table(results), tables.target_table(results), sep="\n\n", flush=True)
    if importlib.util.find_spec("matplotlib"):
        from bench.ops.plot import save_plot

        save_plot(results, folder / "ops.png")
    else:
        print("bench ops: no plot, because matplotlib is not installed", file=sys.stderr)
