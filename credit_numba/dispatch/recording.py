"""What a call has allocated and launched, if anything is listening."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from credit_numba.kernel.backend import BoundKernel
from credit_numba.kernel.buffer import Buffer


@dataclass
class Recording:
    allocations: list[Buffer] = field(default_factory=list)
    launches: list[tuple[BoundKernel, list[Any]]] = field(default_factory=list)
    is_whole: bool = True  # the call did nothing else, such as copy an array or order two streams


listening: ContextVar[Recording | None] = ContextVar("listening", default=None)
