"""Time the six row workloads beside the bandwidth ceiling, torch.compile and tuned Triton kernels.

Writes rows.json, rows.md and rows.png. Exits with 1 if anything failed to run or gave a wrong
answer, and with 2 if it could not start. A missed target shows in the summary only.
"""

import argparse
import importlib.util
import sys
from pathlib import Path

from bench.harness.command import new_parser, saved_or_measured
from bench.rows import tables
from bench.rows.points import CONTENDERS, EXTRA_POINTS, MAIN_POINTS, WORKLOADS, Point
from bench.rows.results import Results, load


def parse(argv: list[str]) -> argparse.Namespace:
    widths = sorted({point.width for point in MAIN_POINTS + EXTRA_POINTS})
    parser = new_parser("rows", __doc__)
    add = parser.add_argument
    for flag, kind, choices in (
        ("--workloads", str, list(WORKLOADS)),
        ("--widths", int, widths),
        ("--contenders", str, list(CONTENDERS)),
    ):
        add(flag, nargs="+", type=kind, choices=choices, default=choices, metavar="X", help="of %(choices)s")
    add("--no-extra", action="store_true", help="skip the misaligned, bfloat16 and very wide points")
    add("--no-first-call", action="store_true", help="skip the first-call times and memory")
    add("--workers", type=int, metavar="N", help="default: one per core, as far as device memory allows")
    options = parser.parse_args(argv)
    if options.workers is not None and options.workers < 1:
        parser.error("--workers must be at least 1")
    if not select_points(options):
        parser.error("these filters leave nothing to measure")
    return options


def select_points(options: argparse.Namespace) -> list[Point]:
    with_extra = "ours" in options.contenders and not options.no_extra
    points = MAIN_POINTS + EXTRA_POINTS if with_extra else MAIN_POINTS
    return [p for p in points if p.workload in options.workloads and p.width in options.widths]


def main(argv: list[str]) -> int:
    options = parse(argv)

    def measure() -> Results:
        from bench.rows.run import run

        return run(
            select_points(options),
            [name for name in CONTENDERS if name in options.contenders],
            options.output / "rows.json",
            workers=options.workers,
            first_calls="ours" in options.contenders and not options.no_first_call,
        )

    if (results := saved_or_measured("rows", options, load, measure)) is None:
        return 2
    _report(results, options.output)
    return 1 if results.failures() and not options.from_json else 0


def _report(results: Results, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    markdown = tables.render(results)
    (folder / "rows.md").write_text(markdown)
    print(markdown, flush=True)
    if importlib.util.find_spec("matplotlib"):
        from bench.rows.plot import save_plot

        save_plot(results, folder / "rows.png")
    else:
        print("bench rows: no plot, because matplotlib is not installed", file=sys.stderr)
