"""The `credit` command."""

import argparse
import sys
from collections.abc import Sequence

from credit_numba import demo
from credit_numba.errors import CreditError


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="credit", description="Thread block clusters for Numba-CUDA.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    summary = "check the clustered kernels against NumPy, and time them if there is a GPU"
    commands.add_parser("demo", help=summary, description=summary).set_defaults(run=demo.run)
    options = parser.parse_args(argv)
    try:
        return options.run()
    except CreditError as error:
        print(f"credit: {error}", file=sys.stderr)
        return 1
