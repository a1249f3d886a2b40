"""What a check that passed has covered."""

import functools
import linecache
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

from credit_numba.errors import ArgumentError
from credit_numba.kernel.launch import Launch
from credit_numba.location import is_in_package
from credit_numba.sim.language.mathematics import BUILTINS
from credit_numba.testing.cases import Case

Line = tuple[str, int]


@dataclass(frozen=True, repr=False)
class Coverage:
    """What `check_kernel` ran. Print it for a summary.

    cases: each one as `replay` takes it.
    signatures: how many sets of argument types Numba compiled, or None if there is no CUDA toolkit.
    left_out: for a size, the lengths that its launch calls for, which were too large to run.
    """

    cases: Sequence[Case]
    signatures: int | None
    left_out: dict[str, list[int]]
    _title: str
    _launches: Sequence[Launch]
    _simulate: Callable[[Case], None] | None = field(compare=False)

    @property
    def sizes(self) -> dict[str, list[Any]]:
        """The values that each size took, in rising order."""
        return {name: sorted({case["sizes"][name] for case in self.cases}) for name in self.cases[0]["sizes"]}

    def missed_lines(self) -> list[str]:
        """The lines of the kernels and their helpers that no thread ran. It simulates the cases again."""
        if self._simulate is None:
            raise ArgumentError("only the simulator can tell which lines ran; check with backend='simulator'")
        missed = _missed_lines([functools.partial(self._simulate, case) for case in self.cases])
        return [f"{file}:{line}: {linecache.getline(file, line).strip()}" for file, line in sorted(missed)]

    def __repr__(self) -> str:
        drawn = [each for case in self.cases for each in case["arguments"].values() if isinstance(each, dict)]
        rows = {name: _span(values) for name, values in self.sizes.items()}
        for name, lengths in self.left_out.items():
            rows[name] += f"; not {', '.join(map(str, lengths))}, which would be too large"
        facts = {
            "blocks": _span([math.prod(launch.grid) for launch in self._launches]),
            "threads per block": _span([launch.threads for launch in self._launches]),
            "dtypes": _names(case["dtype"] for case in self.cases),
            "values": _names(each["values"] for each in drawn if "values" in each),
            "layouts": _names(each["layout"] for each in drawn if "layout" in each),
            "interleavings": len({case["interleaving"] for case in self.cases}) if self._simulate else "",
            "signatures compiled": "none, for want of a CUDA toolkit"
            if self.signatures is None
            else self.signatures,
        }
        count = "1 case" if len(self.cases) == 1 else f"{len(self.cases)} cases"
        where = "in the simulator" if self._simulate else "on the GPU"
        lines = [f"  {name}: {text}" for name, text in (*rows.items(), *facts.items()) if text != ""]
        return "\n".join([f"{self._title} passed {count} {where}", *lines])


def _names(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(names))


def _span(values: Sequence[Any]) -> str:
    distinct = sorted(set(values))
    if len(distinct) <= 3:
        return ", ".join(map(str, distinct))
    return f"{len(distinct)} values from {distinct[0]} to {distinct[-1]}"


def _lines_of(code: CodeType) -> Iterator[Line]:
    yield from (
        (code.co_filename, line) for *_, line in code.co_lines() if line and line > code.co_firstlineno
    )
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _lines_of(constant)


def _missed_lines(runs: Iterable[Callable[[], None]]) -> set[Line]:
    entered: set[CodeType] = set()
    ran: set[Line] = set()

    def on_line(frame: FrameType, event: str, argument: Any) -> Any:
        ran.add((frame.f_code.co_filename, frame.f_lineno))
        return on_line

    def on_call(frame: FrameType, event: str, argument: Any) -> Any:
        is_simulated = frame.f_builtins.get("max") is BUILTINS["max"]  # a translated function has a copy
        if (
            not is_simulated
            or is_in_package(frame.f_code)
            or frame.f_globals["__name__"].startswith("numba.")
        ):
            return None
        entered.add(frame.f_code)
        return on_line

    previous = sys.gettrace()
    sys.settrace(on_call)
    try:
        for run in runs:
            run()
    finally:
        sys.settrace(previous)
    return {line for code in entered for line in _lines_of(code)} - ran
