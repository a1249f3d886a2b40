"""Time a whole training step of two language models, patched by us, beside stock, Liger and torch.compile.

It needs 80 GB on the GPU, and writes step.json as it goes. It exits with 1 if ours failed or its losses
differ from stock's, and with 2 if it could not start.
"""

from bench.harness.command import new_parser, saved_or_measured
from bench.step import results
from bench.step.jobs import jobs_of


def main(argv: list[str]) -> int:
    parser = new_parser("step", __doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=results.MODELS, default=results.MODELS)
    add("--contenders", nargs="+", choices=results.CONTENDERS, default=results.CONTENDERS, help="and stock")
    add("--toy", action="store_true", help="tiny models on the CPU, to try the command; writes step-toy.json")
    options = parser.parse_args(argv)

    def measure() -> results.Results:
        from bench.step.run import run  # it needs PyTorch

        options.output.mkdir(parents=True, exist_ok=True)
        jobs = jobs_of(dict.fromkeys(options.models), options.contenders, options.toy)
        return run(jobs, options.output / ("step-toy.json" if options.toy else "step.json"))

    found = measure() if options.toy else saved_or_measured("step", options, results.load, measure)
    if found is None:
        return 2
    print(results.tables(found))
    failed = any(name.startswith("ours") for name in found.failures)
    return int(failed or not all(found.is_right(step) for step in found.steps if step.contender == "ours"))
