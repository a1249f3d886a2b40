"""`--gpu`."""

import argparse

from credit_numba.errors import ArgumentError


def add_gpu_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--gpu", type=int, default=0, metavar="N", help="which one (default: 0)")


def check_gpu(ordinal: int, count: int) -> None:
    if not 0 <= ordinal < count:
        raise ArgumentError(f"--gpu is {ordinal}; use 0 to {count - 1}")
