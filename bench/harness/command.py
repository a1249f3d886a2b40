"""What the commands of the benchmarks with peers share: their options, refusals and exit codes."""

import argparse
import importlib.util
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from bench.harness.results import FormatError

Results = TypeVar("Results")


def new_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m bench {name}", description=description)
    add = parser.add_argument
    add("--output", type=Path, default=Path("bench/results"), metavar="DIR", help="default: %(default)s")
    add("--from-json", type=Path, metavar="FILE", help="use a saved run; needs no GPU or torch")
    return parser


def saved_or_measured(
    name: str,
    options: argparse.Namespace,
    load: Callable[[Path], Results],
    measure: Callable[[], Results],
    needs: Sequence[str] = ("torch", "triton"),
) -> Results | None:
    """None if there can be no results, once the reason has been printed."""

    def refuse(reason: object) -> None:
        print(f"bench {name}: {reason}", file=sys.stderr)

    if options.from_json:
        try:
            return load(options.from_json)
        except (OSError, FormatError) as error:
            refuse(error)
            return None
    if missing := [library for library in needs if not importlib.util.find_spec(library)]:
        refuse(f"{' and '.join(missing)} must be installed: pip install -e '.[bench]'")
        return None
    from bench.harness.startup import CannotRunError

    try:
        options.output.mkdir(parents=True, exist_ok=True)
        return measure()
    except CannotRunError as error:
        refuse(error)
        return None
