"""Failures as plain data, which can cross a pipe and keeps no tensor alive."""

import re
import sys
import traceback
from dataclasses import dataclass


@dataclass(frozen=True)
class Failure:
    reason: str


def report_failure(what: str, error: Exception) -> Failure:
    """Print the traceback now, in case the process dies next, and return a one-line reason."""
    lines = traceback.format_exception(error, limit=-4, chain=False)
    print(f"{what} failed:\n{''.join(lines)[-1500:]}", file=sys.stderr, flush=True)
    uncoloured = re.sub(r"\x1b\[[\d;]*m", "", str(error))
    # The reason is saved with the results, where one machine's folders mean nothing.
    without_folders = re.sub(r"(?<![\w/])/(?:[\w.-]+/)+", "", uncoloured)
    return Failure(f"{type(error).__name__}: {' '.join(without_folders.split())}"[:300])
