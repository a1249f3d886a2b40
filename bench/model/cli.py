"""Judge the published model and the chooser against a sweep of every ranked schedule.

Writes model.json.gz and model.md. Parts that are not run are kept from an earlier model.json.gz. Exits with 1
if a part failed or a schedule gave a wrong answer, and with 2 if it could not start.
"""

import argparse
import importlib.util
import sys
from pathlib import Path

from bench.harness.results import FormatError
from bench.model import tables
from bench.model.results import Results, load
from credit_numba.gpu import driver

PARTS = ("fit", "held-out", "softmax", "traffic")


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench model", description=__doc__)
    add = parser.add_argument
    add("--output", type=Path, default=Path("bench/results"), metavar="DIR", help="default: %(default)s")
    add(
        "--parts",
        nargs="*",
        choices=PARTS,
        default=PARTS,
        metavar="X",
        help="of %(choices)s; `fit` has the paper's points. With none, only redraw the tables, with no GPU",
    )
    options = parser.parse_args(argv)
    path = options.output / "model.json.gz"
    try:
        results = load(path) if path.exists() or not options.parts else Results()
    except (OSError, FormatError) as error:
        return _refuse(str(error))
    all_ran = True
    if options.parts:
        if not (driver.device_count() and importlib.util.find_spec("triton")):
            return _refuse("it needs a CUDA GPU, torch and triton: pip install -e '.[bench]'")
        from bench.model.run import Run

        options.output.mkdir(parents=True, exist_ok=True)
        all_ran = Run(results).measure(options.parts, path)
    markdown = tables.render(results)
    (options.output / "model.md").write_text(markdown)
    print(markdown)
    return 0 if all_ran and not any(sweep.wrong for sweep in results.sweeps.values()) else 1


def _refuse(reason: str) -> int:
    print(f"bench model: {reason}", file=sys.stderr)
    return 2
