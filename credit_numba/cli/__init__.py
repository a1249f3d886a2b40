"""The `credit` command."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from credit_numba import __version__
from credit_numba.cli import cache, calibrate, check, demo, doctor, explain
from credit_numba.errors import ArgumentError, ArgumentTypeError, CreditError

# The last two are a shell's codes for SIGINT and SIGPIPE.
_FAILURE, _USAGE, _INTERRUPTED, _CLOSED_PIPE = 1, 2, 130, 141
_COMMANDS = {
    "demo": (demo, "check the clustered kernels against NumPy, and time them if there is a GPU"),
    "check": (check, "run a Numba CUDA program in the simulator, and report its races; needs no GPU"),
    "doctor": (doctor, "check the GPU, driver and toolchain with a real kernel, and say what to install"),
    "explain": (explain, "show which schedule an op gets, and why; needs no GPU"),
    "calibrate": (calibrate, "measure this GPU, and save the profile that schedules it"),
    "cache": (cache, "show or clear the compiled kernels on disk"),
}


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console's code page may lack a name's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            options = _parser().parse_args(argv)
            return options.run(options)
        finally:
            if sys.stdout:  # here, where a failure can still be handled
                sys.stdout.flush()
    except KeyboardInterrupt:
        print("credit: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        _drop_unwritten_output()
        return _CLOSED_PIPE
    except (CreditError, OSError) as error:
        _drop_unwritten_output()
        print(f"credit: {error}", file=sys.stderr)
        return _USAGE if isinstance(error, ArgumentError | ArgumentTypeError) else _FAILURE


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="credit",
        description="Thread block clusters for Numba-CUDA.",
        epilog=f"The exit status is 0 for success, {_FAILURE} for a failure, {_USAGE} for a bad argument, "
        f"{_INTERRUPTED} after Ctrl-C, and {_CLOSED_PIPE} if the output's reader has gone.",
    )
    parser.add_argument("--version", action="version", version=f"credit {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (module, summary) in _COMMANDS.items():
        module.configure(commands.add_parser(name, help=summary, description=summary))
    return parser


def _drop_unwritten_output() -> None:
    """Or else Python tries it again as it exits, and prints that error too."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
