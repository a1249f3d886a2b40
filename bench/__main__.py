"""`python -m bench NAME [options]`."""

import importlib
import sys

# Imported on demand: `simulator` needs neither PyTorch nor a GPU.
BENCHMARKS = {
    "rows": "bench.rows.cli",
    "ops": "bench.ops.cli",
    "language": "bench.language.cli",
    "sampling": "bench.sampling.cli",
    "step": "bench.step.cli",
    "head": "bench.head.cli",
    "pipelines": "bench.pipelines.cli",
    "calls": "bench.calls.cli",
    "model": "bench.model.cli",
    "fit": "bench.model.fit",
    "sums": "bench.sums.cli",
    "simulator": "bench.simulator",
    "page": "bench.page.cli",
}


def main(argv: list[str]) -> int:
    if argv and argv[0] in BENCHMARKS:
        return importlib.import_module(BENCHMARKS[argv[0]]).main(argv[1:])
    asked_for_help = argv in (["-h"], ["--help"])
    usage = f"usage: python -m bench {{{','.join(BENCHMARKS)}}} [options, or --help]"
    print(usage, file=sys.stdout if asked_for_help else sys.stderr)
    return 0 if asked_for_help else 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
