"""Places in kernel source."""

import dis
import functools
import itertools
import linecache
import sys
from types import CodeType, FrameType
from typing import NamedTuple

from credit_numba.location import PACKAGE, is_in_package

# Reports name the line that called into these packages.
MACHINERY = frozenset({"numpy._core", "numpy.lib"}).union(
    ".".join(path.parent.relative_to(PACKAGE.parent).parts)
    for folder in ("sim", "intrinsics")
    for path in (PACKAGE / folder).rglob("__init__.py")
)
CACHE, POP_TOP = dis.opmap["CACHE"], dis.opmap["POP_TOP"]


class Site(NamedTuple):
    """Line numbers are slow to find, so this keeps the instruction until a report needs its line."""

    code: CodeType
    instruction: int
    entered_from: "Site | None" = None  # the user's line that led here

    @property
    def position(self) -> tuple[int | None, ...]:
        return next(itertools.islice(self.code.co_positions(), self.instruction // 2, None))

    def is_same_call(self, other: "Site") -> bool:
        """A call spans several instructions. Python may also copy it, and a GPU then has two barriers."""
        first, last = sorted((self.instruction // 2, other.instruction // 2))
        if (
            self.code is not other.code
            or len(set(itertools.islice(self.code.co_positions(), first, last + 1))) > 1
        ):
            return False
        if self.entered_from is None or other.entered_from is None:
            return self.entered_from is other.entered_from
        return self.entered_from.is_same_call(other.entered_from)

    def assigned_name(self) -> str | None:
        """The variable that takes the result of the call made here."""
        for step in dis.get_instructions(self.code):
            if step.offset > self.instruction:
                if not step.opname.startswith(("STORE_FAST", "STORE_DEREF")):
                    return None
                name = step.argval if isinstance(step.argval, str) else step.argval[0]
                return name if name.isidentifier() else None
        return None

    def is_result_used(self) -> bool:
        """Whether the call made here is more than a statement."""
        following = (step for step in self.code.co_code[self.instruction + 2 :: 2] if step != CACHE)
        return next(following, None) != POP_TOP

    def __str__(self) -> str:
        file, line = self.code.co_filename, self.position[0] or self.code.co_firstlineno
        text = f"    {file}:{line}, in {self.code.co_name}\n      {linecache.getline(file, line).strip()}"
        return f"{text}\n    called from\n{self.entered_from}" if self.entered_from else text


# A named tuple's own constructor is a Python function.
new_site = functools.partial(tuple.__new__, Site)


def kernel_frame(innermost: FrameType | None = None) -> FrameType:
    """The nearest frame of kernel source, outside the simulator and the intrinsics."""
    frame = innermost or sys._getframe(2)
    while frame.f_globals.get("__package__") in MACHINERY and frame.f_back is not None:
        frame = frame.f_back
    return frame


def is_at_prompt(frame: FrameType | None) -> bool:
    """Whether a debugger is evaluating this. A thread's own stack holds no top-level code."""
    while frame is not None and frame.f_code.co_name.startswith("<"):
        if frame.f_code.co_name == "<module>":
            return True
        frame = frame.f_back
    return False


def users_calls(frame: FrameType, base: FrameType | None) -> Site | None:
    """The user's lines from `base` to `frame`. Inlining makes each such path an instruction of its own."""
    caller = frame.f_back
    while caller is not base and caller is not None:
        code = caller.f_code
        if not is_in_package(code):
            return new_site((code, caller.f_lasti, users_calls(caller, base)))
        caller = caller.f_back
    return None
