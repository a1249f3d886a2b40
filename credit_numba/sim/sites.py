"""Places in kernel source."""

import dis
import linecache
import sys
from pathlib import Path
from types import CodeType, FrameType
from typing import NamedTuple

PACKAGE_DIRECTORY = str(Path(__file__).parent.parent / "_")[:-1]
INTRINSICS_DIRECTORY = str(Path(__file__).parent.parent / "intrinsics" / "_")[:-1]
# Present in the globals of each bound function that a report may name.
KERNEL_MARK = "__simulated__"


class Site(NamedTuple):
    """Line numbers are slow to find, so this keeps the instruction until a report needs its line."""

    code: CodeType
    instruction: int
    entered_from: "Site | None" = None  # the user's line, when this one is inside the package

    @property
    def position(self) -> tuple[int | None, ...]:
        return list(self.code.co_positions())[self.instruction // 2]

    def is_same_call(self, other: "Site") -> bool:
        """Python may compile one call into several instructions."""
        return self.code is other.code and (
            self.instruction == other.instruction or self.position == other.position
        )

    def assigned_name(self) -> str | None:
        """The variable that takes the result of the call made here."""
        for step in dis.get_instructions(self.code):
            if step.offset > self.instruction:
                if not step.opname.startswith(("STORE_FAST", "STORE_DEREF")):
                    return None
                return step.argval if isinstance(step.argval, str) else step.argval[0]
        return None

    def __str__(self) -> str:
        file, line = self.code.co_filename, self.position[0] or self.code.co_firstlineno
        text = f"    {file}:{line}, in {self.code.co_name}\n      {linecache.getline(file, line).strip()}"
        return f"{text}\n    called from\n{self.entered_from}" if self.entered_from else text


def kernel_frame(innermost: FrameType | None = None) -> FrameType:
    """The nearest frame of kernel source, outside the simulator and the intrinsics."""
    frame = innermost or sys._getframe(2)
    while KERNEL_MARK not in frame.f_globals and frame.f_back is not None:
        frame = frame.f_back
    return frame
