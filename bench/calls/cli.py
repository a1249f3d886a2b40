"""Time the host's share of warm calls and of first ones, and count the kernels that changing shapes need.

Writes calls.json.
"""

from bench.calls import kernels, results
from bench.harness.command import new_parser, saved_or_measured


def main(argv: list[str]) -> int:
    options = new_parser("calls", __doc__).parse_args(argv)

    def measure() -> results.Results:
        from bench.calls import first, warm  # they need PyTorch
        from bench.harness.environment import describe_environment
        from bench.harness.startup import require_gpu

        require_gpu()
        found = results.Results(describe_environment(), warm.measure(), first.measure(), kernels.measure())
        results.save(found, options.output / "calls.json")
        return found

    if (found := saved_or_measured("calls", options, results.load, measure)) is None:
        return 2
    print(results.tables(found))
    return 0
