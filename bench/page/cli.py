"""Rewrite the generated blocks of docs/performance.md, and redraw its plots, from the saved results.

Needs no GPU. Exits with 1 if --check finds something out of date, and with 2 if it could not start.
"""

import argparse
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path

from bench.calls import results as calls
from bench.harness.results import FormatError
from bench.language import results as language
from bench.page import head, ops, pipelines, plots, rows, runs, softmax
from bench.page.markers import MarkerError, fill
from bench.page.saved import Saved
from bench.step import results as step

_ROOT = Path(__file__).parents[2]
PAGE, RESULTS = _ROOT / "docs" / "performance.md", _ROOT / "bench" / "results"
# To add a block, name its function here, and put its two markers in the page.
BLOCKS: dict[str, Callable[[Saved], str]] = {
    "runs": runs.runs,
    "ops": ops.overview,
    "eager": ops.eager,
    "losses": ops.losses,
    "head": head.overview,
    "head-chunks": head.chunks,
    "step": lambda saved: step.tables(saved.step),
    "language": lambda saved: language.tables(saved.language),
    "rows": rows.summary,
    "softmax": softmax.widths,
    "pipeline-targets": pipelines.targets,
    "pipeline-batches": pipelines.batches,
    "pipeline-ranges": pipelines.ranges,
    "calls": lambda saved: calls.tables(saved.calls),
}


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench page", description=__doc__)
    add = parser.add_argument
    add("--check", action="store_true", help="change nothing, and say what is out of date")
    add("--results", type=Path, default=RESULTS, metavar="DIR", help="default: bench/results")
    add("--page", type=Path, default=PAGE, metavar="FILE", help="default: docs/performance.md")
    options = parser.parse_args(argv)
    if not options.check and not importlib.util.find_spec("matplotlib"):
        return _refuse("matplotlib must be installed: pip install -e '.[plot]'")
    saved = Saved(options.results)
    try:
        old = options.page.read_text("utf-8")
        new = fill(old, {name: block(saved) for name, block in BLOCKS.items()})
        if options.check:
            stale = [options.page] * (new != old) + plots.out_of_date(saved)
            for path in stale:
                print(f"{path} is out of date; run python -m bench page", file=sys.stderr)
            return 1 if stale else 0
        plots.redraw(saved)
        options.page.write_text(new, "utf-8")
    except (OSError, FormatError, MarkerError) as error:
        return _refuse(error)
    print(f"{options.page} {'was up to date' if new == old else 'is rewritten'}, and its plots are redrawn.")
    return 0


def _refuse(reason: object) -> int:
    print(f"bench page: {reason}", file=sys.stderr)
    return 2
