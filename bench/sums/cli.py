"""Sweep the schedules of the norms' backward passes, whose kernels keep column sums.

Writes sums.json and sums.md. Exits with 1 if any schedule failed or gave a wrong answer.
"""

import functools
import json
from pathlib import Path

from bench.harness.command import new_parser, saved_or_measured
from bench.sums import fit, results
from credit_numba.cost import persistent


def _measure(folder: Path) -> results.Results:
    from bench.sums import measure  # it needs PyTorch and Triton

    return measure.run(functools.partial(results.save, path=folder / "sums.json"))


def main(argv: list[str]) -> int:
    parser = new_parser("sums", __doc__)
    add = parser.add_argument
    add("--fit", action="store_true", help="also refit the model, and rewrite its constants")
    options = parser.parse_args(argv)
    if (swept := saved_or_measured("sums", options, results.load, lambda: _measure(options.output))) is None:
        return 2
    options.output.mkdir(parents=True, exist_ok=True)
    constants = fit.fit(swept) if options.fit else persistent.fitted()
    if options.fit:
        persistent.CONSTANTS_PATH.write_text(json.dumps(constants._asdict(), indent=1) + "\n")
    (options.output / "sums.md").write_text(report := fit.report(swept, constants))
    print(report)
    return int(any(trial.failure for trials in swept.trials.values() for trial in trials))
