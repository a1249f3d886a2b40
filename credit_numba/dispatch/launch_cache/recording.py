"""The record of a call's allocations and launches, from which the launch cache builds a shortcut."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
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


class Tracked(NamedTuple):
    """How a call joins autograd's graph after its launches: `attach(made, constants, *tensors)`."""

    attach: Callable[..., Any]
    made: tuple[Any, ...]  # the call's new arrays, in nested tuples
    constants: dict[str, Any]  # the arguments that are not tensors
    tensors: Sequence[str]


@dataclass
class Recording:
    allocations: list[Buffer] = field(default_factory=list)
    launches: list[tuple[BoundKernel, list[Any]]] = field(default_factory=list)
    is_whole: bool = True  # the call did nothing else, such as copy an array or order two streams
    numbers: Numbers | None = None
    # Each says whether something that the call read besides its arguments is unchanged.
    conditions: set[Callable[[], bool]] = field(default_factory=set)
    # Arrays that earlier calls made for this one. No other overlaps them.
    # One that is not an argument is the same array in every call.
    private: list[Any] = field(default_factory=list)
    tracked: Tracked | None = None
    # For some launches, by position: the formula for their last arguments, and how many those are.
    formulas: dict[int, tuple[Formula, int]] = field(default_factory=dict)


listening: ContextVar[Recording | None] = ContextVar("listening", default=None)


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    """For work that no shortcut could repeat, so the call gets none."""
    if (recording := listening.get()) is not None:
        recording.is_whole = False
    token = listening.set(None)
    try:
        yield
    finally:
        listening.reset(token)
