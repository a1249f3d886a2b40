"""Reports the progress of `for` and `while` loops to the watchdog, which cannot see it in their frames."""

import dis
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

from credit_numba.sim.scheduling.running import current_thread
from credit_numba.sim.sites import kernel_frame

# New in Python 3.12, which reserves the other tool numbers for debuggers, coverage and profilers.
MONITORING: Any = getattr(sys, "monitoring", None)
FREE_TOOLS = (4, 3)
TOOL_NAME = "credit_numba"
FOR_ITER = dis.opmap["FOR_ITER"]


class Range:
    """A `range` whose progress the watchdog can see, since a finite loop's variables may repeat."""

    __slots__ = ("_values",)

    def __init__(self, *bounds: Any) -> None:
        self._values = range(*bounds)

    def __iter__(self) -> Iterator[int]:
        iterator = iter(self._values)
        if (thread := current_thread(None)) is not None:
            frame = sys._getframe(1)
            if frame.f_back is not thread.base:
                frame = kernel_frame(frame)
            thread.loops[id(frame.f_code), frame.f_lasti] = iterator
        return iterator

    def __len__(self) -> int:
        return len(self._values)

    def __contains__(self, value: Any) -> bool:
        return value in self._values

    def __getitem__(self, index: Any) -> Any:
        return self._values[index]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._values, name)

    def __repr__(self) -> str:
        return repr(self._values)


def watch_while_loops(code: CodeType) -> None:
    """A loop that makes no access never calls the simulator, so the interpreter reports its iterations."""
    for tool in FREE_TOOLS if MONITORING else ():
        if MONITORING.get_tool(tool) is None:
            MONITORING.use_tool_id(tool, TOOL_NAME)
            MONITORING.register_callback(tool, MONITORING.events.JUMP, _jump)
        if MONITORING.get_tool(tool) == TOOL_NAME:
            MONITORING.set_local_events(tool, code, MONITORING.events.JUMP)
            return


def _jump(code: CodeType, source: int, destination: int) -> Any:
    if destination > source or code.co_code[destination] == FOR_ITER:
        return MONITORING.DISABLE
    thread = current_thread()
    thread.scheduler.watchdog.count_iteration(thread)
    return None
