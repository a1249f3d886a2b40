"""Time cuSync's workloads under each policy, beside stream order, dependent launch and PyTorch.

Writes pipelines.json, pipelines.md and pipelines.png. A wrong answer ends the run.
"""

import json

from bench.harness.command import new_parser, saved_or_measured
from bench.pipelines import fit, results, tables
from bench.pipelines.points import POINTS
from credit_numba.ops.pipelined import waves


def main(argv: list[str]) -> int:
    parser = new_parser("pipelines", __doc__)
    add, names = parser.add_argument, sorted({point.op for point in POINTS})
    add("--ops", nargs="+", choices=names, default=names, help="default: all")
    add("--fit", action="store_true", help="also refit the wave model, and rewrite its constants")
    options = parser.parse_args(argv)
    if options.fit and len(set(options.ops)) < len(names):
        parser.error("--fit needs every op; leave out --ops")

    def measure() -> results.Results:
        from bench.pipelines.run import run  # it needs PyTorch

        return run([point for point in POINTS if point.op in options.ops], options.output)

    if (found := saved_or_measured("pipelines", options, results.load, measure)) is None:
        return 2
    options.output.mkdir(parents=True, exist_ok=True)
    if options.fit:
        fitted = fit.fit({point: each.sweep for point, each in found.points.items()})
        constants = {family: each._asdict() for family, each in fitted.items()}
        waves.CONSTANTS_PATH.write_text(json.dumps(constants, indent=1) + "\n")
    (options.output / "pipelines.md").write_text(report := tables.report(found))
    print(report)
    return 0
