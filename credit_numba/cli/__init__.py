"""The `credit` command. It exits with 2 for a bad argument, and with 1 for any other failure."""

import argparse
import sys
from collections.abc import Sequence

from credit_numba.cli import calibrate, demo, explain
from credit_numba.errors import ArgumentError, ArgumentTypeError, CreditError


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="credit", description="Thread block clusters for Numba-CUDA.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    command(
        "demo", "check the clustered kernels against NumPy, and time them if there is a GPU"
    ).set_defaults(run=lambda options: demo.run())
    explain.configure(command("explain", "show which schedule an op gets, and why; needs no GPU"))
    calibrate.configure(command("calibrate", "measure this GPU, and save the profile that schedules it"))
    options = parser.parse_args(argv)
    try:
        return options.run(options)
    except CreditError as error:
        print(f"credit: {error}", file=sys.stderr)
        return 2 if isinstance(error, ArgumentError | ArgumentTypeError) else 1
