"""Time the training ops in bfloat16 beside the bandwidth ceiling, eager, torch.compile, QuACK and Liger.

Writes ops.json, ops.md and ops.png. Exits with 1 if one of our ops failed or was inaccurate, and with 2
if it could not start. A peer's failure and a missed target show in the tables only.
"""

import argparse
import functools
import importlib.util
import sys
from pathlib import Path

from bench.harness.results import FormatError
from bench.ops import tables
from bench.ops.jobs import JOBS, LIBRARIES, OPS, Job
from bench.ops.results import Results, load, save


def parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench ops", description=__doc__)
    add = parser.add_argument
    add("--output", type=Path, default=Path("bench/results"), metavar="DIR", help="default: %(default)s")
    add("--from-json", type=Path, metavar="FILE", help="only redraw tables and plot; needs no GPU or torch")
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
    if options.from_json:
        try:
            results = load(options.from_json)
        except (OSError, FormatError) as error:
            return _refuse(str(error))
        _report(results, options.output)
        return 0
    if missing := [name for name in ("torch", "triton") if not importlib.util.find_spec(name)]:
        return _refuse(f"{' and '.join(missing)} must be installed: pip install -e '.[bench]'")

    from bench.harness.startup import CannotRunError
    from bench.ops.run import run

    try:
        save_all = functools.partial(_save, options.output)
        results = run(select_jobs(options), options.contenders, options.workers, save_all)
    except CannotRunError as error:
        return _refuse(str(error))
    _report(results, options.output)
    return 1 if results.ours_went_wrong() else 0


def _refuse(reason: str) -> int:
    print(f"bench ops: {reason}", file=sys.stderr)
    return 2


def _save(folder: Path, results: Results) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    save(results, folder / "ops.json")


def _report(results: Results, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "ops.md").write_text(tables.render(results))
    print(tables.overview_table(results), tables.target_table(results), sep="\n\n", flush=True)
    if importlib.util.find_spec("matplotlib"):
        from bench.ops.plot import save_plot

        save_plot(results, folder / "ops.png")
    else:
        print("bench ops: no plot, because matplotlib is not installed", file=sys.stderr)
