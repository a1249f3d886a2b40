"""What a run tells the command. It is written at once, so no `except` or crash can lose it."""

import inspect
import json
import linecache
import re
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Literal, NamedTuple

from credit_numba.errors import DeadlockError, MemoryAccessError, RaceError
from credit_numba.location import is_in_package

Kind = Literal["launch", "end", "progress", "finding", "unchecked", "stopped"]
FINDINGS = (RaceError, DeadlockError, MemoryAccessError)
_STANDARD_LIBRARY = (sysconfig.get_path("stdlib"), "<frozen")
_LINE = re.compile(r"^    (\S.*:\d+), (?:in|the kernel) ", re.MULTILINE)
_OPTION = re.compile(r"credit\.simulate\((seed|max_\w+)=([^)]*)\)")


class Entry(NamedTuple):
    kind: Kind
    text: str = ""
    identity: str = ""  # the same for reports of one fault, whatever the thread, the element or the seed


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._position = 0
        self.has_faults = False

    def write(self, entry: Entry) -> None:
        with self._path.open("ab", buffering=0) as file:  # one write, since forked processes share the file
            file.write(json.dumps(entry).encode() + b"\n")

    def read_new(self) -> list[Entry]:
        with self._path.open("rb") as file:
            file.seek(self._position)
            lines = [line for line in file if line.endswith(b"\n")]
        self._position += sum(map(len, lines))
        return [Entry(*json.loads(line)) for line in lines]

    @contextmanager
    def reporting(self, what: str | None = None) -> Iterator[None]:
        """Records an error on its way to the program. `what` names the program's call."""
        try:
            yield
        except Exception as error:
            if not is_reported(error):
                self.write(_entry(error, what))
                self.has_faults = True
                vars(error)["_is_in_journal"] = True
            raise


def is_reported(error: BaseException) -> bool:
    return "_is_in_journal" in vars(error)


def calling_line() -> str:
    """The program's line that led here, laid out as in the simulator's reports."""
    lines = (_line(*place) for place in traceback.walk_stack(inspect.currentframe()) if _is_users(place[0]))
    return next(lines, "    outside the program")


def _entry(error: Exception, what: str | None) -> Entry:
    is_finding = isinstance(error, FINDINGS)
    parts = [f"{type(error).__name__}: {error}"]
    if not is_finding:
        parts += [_line(*place) for place in traceback.walk_tb(error.__traceback__) if _is_users(place[0])]
        parts += getattr(error, "__notes__", ())
    text = _OPTION.sub(lambda found: f"--{found[1].replace('_', '-')} {found[2]}", "\n".join(parts))
    lines = sorted(set(_LINE.findall(text)))
    if what is not None:
        text += f"\nIn {what}, from\n{calling_line()}"
    identity = "\n".join([type(error).__name__, *(lines or _LINE.findall(text))])
    return Entry("finding" if is_finding else "unchecked", text, identity)


def _is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    is_standard = file.startswith(_STANDARD_LIBRARY) and "-packages" not in file
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    is_library = package in ("credit_numba", "cuda", "numba", "numpy")
    return not (is_standard or is_library or is_in_package(frame.f_code))


def _line(frame: FrameType, number: int) -> str:
    file = frame.f_code.co_filename
    return f"    {file}:{number}, in {frame.f_code.co_name}\n      {linecache.getline(file, number).strip()}"
