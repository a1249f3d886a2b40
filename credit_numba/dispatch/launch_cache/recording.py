"""The record of a call's allocations and launches, from which the launch cache builds a shortcut."""

from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from credit_numba.kernel.backend import BoundKernel
from credit_numba.kernel.buffer import Buffer

Formula = Callable[[dict[str, Any]], Sequence[Any]]


class Numbers(NamedTuple):
    """The scalar arguments that only become kernel parameters, so that a shortcut can take new values."""

    names: Collection[str]
    # From new values for some of them, what a formula takes. None if those values need other kernels.
    checked: Callable[[dict[str, Any]], dict[str, Any] | None]


@dataclass
class Recording:
    allocations: list[Buffer] = field(default_factory=list)
    launches: list[tuple[BoundKernel, list[Any]]] = field(default_factory=list)
    is_whole: bool = True  # the call did nothing else, such as copy an array or order two streams
    numbers: Numbers | None = None
    is_current: Callable[[], bool] | None = None  # whether what it read besides its arguments is unchanged
    # For some launches, by position: the formula for their last arguments, and how many those are.
    formulas: dict[int, tuple[Formula, int]] = field(default_factory=dict)


listening: ContextVar[Recording | None] = ContextVar("listening", default=None)
