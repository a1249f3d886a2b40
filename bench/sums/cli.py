"""Sweep the schedules of the norms' backward passes, whose kernels keep column sums.

Writes sums.json and sums.md. Exits with 1 if any schedule failed or gave a wrong answer.
"""

import argparse
import functools
import json
import sys
from pathlib import Path

from bench.harness.results import FormatError
from bench.sums import fit, results
from credit_numba.cost import looped


def _measure(folder: Path) -> results.Results:
    from bench.sums import measure  # it needs PyTorch and Triton

    return measure.run(functools.partial(results.save, path=folder / "sums.json"))


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench sums", description=__doc__)
    add = parser.add_argument
    add("--output", type=Path, default=Path("bench/results"), metavar="DIR", help="default: %(default)s")
    add("--from-json", type=Path, metavar="FILE", help="use a saved sweep; needs no GPU")
    add("--fit", action="store_true", help="also refit the model, and rewrite its constants")
    options = parser.parse_args(argv)
    options.output.mkdir(parents=True, exist_ok=True)
    try:
        swept = results.load(options.from_json) if options.from_json else _measure(options.output)
    except (OSError, FormatError, ImportError, RuntimeError) as error:
        print(f"bench sums: {error}", file=sys.stderr)
        return 2
    constants = fit.fit(swept) if options.fit else looped.fitted()
    if options.fit:
        looped.CONSTANTS_PATH.write_text(json.dumps(constants._asdict(), indent=1) + "\n")
    (options.output / "sums.md").write_text(report := fit.report(swept, constants))
    print(report)
    return int(any(trial.failure for trials in swept.trials.values() for trial in trials))
