"""Tells whether a body is written for NumPy or for PyTorch, where the two give one name different meanings.

Each Python function is marked by what it does to traced values. A mark may come after the line that needed
it, as in `x.var().sqrt()`, and then the body runs again.
"""

import contextlib
import enum
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import Any, TypeVar

from credit_numba.location import is_in_package
from credit_numba.rowwise.frontend.outside.owners import Owner, owner_of_module

Result = TypeVar("Result")


class Spelling(enum.Enum):
    NUMPY = "NumPy's"
    TORCH = "PyTorch's"
    MIXED = "both libraries' functions are used"
    GUESSED = "nothing shows either, but the body fails with NumPy's meanings"


class Marks:
    """Those of one row function and its helpers. A row function that it calls has its own."""

    def __init__(self, call: tuple[Any, ...] = ()) -> None:
        self.call = call  # the function and its arguments
        self.torch: set[CodeType] = set()
        self.numpy: set[CodeType] = set()
        self.may_be_torch = False  # it has a call such as `x.max(-1)`, whose result it may go on to unpack
        self.doubt: Exception | None = None  # what to raise if the guess is not borne out
        self.unsettled: Exception | None = None  # what to raise if the run marks neither library
        self.is_guessed = False
        self._given: set[tuple[CodeType, Spelling]] = set()  # in this run

    def spelling(self, code: CodeType) -> Spelling:
        self._given.add((code, spelling := self._spelling(code)))
        return spelling

    def _spelling(self, code: CodeType) -> Spelling:
        if not self.torch:
            return Spelling.GUESSED if self.is_guessed else Spelling.NUMPY
        if code in self.numpy:
            return Spelling.MIXED if code in self.torch else Spelling.NUMPY
        return Spelling.MIXED if self.numpy and code not in self.torch else Spelling.TORCH

    def must_rerun(self, has_failed: bool) -> bool:
        self.is_guessed |= has_failed and self.may_be_torch
        given, self._given = self._given, set()
        return any(self._spelling(code) is not spelling for code, spelling in given)


class _Run:
    def __init__(self) -> None:
        self.by_function: dict[object, Marks] = {}
        self.marks = Marks()
        self.began_as_torch = False

    @property
    def is_torch(self) -> bool:
        return any(each.torch for each in self.by_function.values())

    def must_rerun(self, has_failed: bool) -> bool:
        changes = [each.must_rerun(has_failed) for each in self.by_function.values()]
        return any(changes) or self.is_torch != self.began_as_torch


_run: ContextVar[_Run | None] = ContextVar("spelling", default=None)


def marks() -> Marks | None:
    """Those of the row function that this thread is tracing."""
    return None if (run := _run.get()) is None else run.marks


@contextlib.contextmanager
def of_row_function(function: object, call: tuple[Any, ...]) -> Iterator[None]:
    run = _run.get() or _Run()
    outer, run.marks = run.marks, run.by_function.setdefault(function, Marks(call))
    try:
        yield
    finally:
        run.marks = outer


def until_consistent(trace: Callable[[], Result]) -> tuple[Result, bool]:
    """The result of the first run whose marks change no meaning that it had, and whether any is PyTorch's."""
    run, errors = _Run(), []
    token = _run.set(run)
    try:
        while True:
            run.began_as_torch = run.is_torch
            try:
                with _grad_enabled():
                    result = trace()
            except Exception as error:
                errors.append(error)
                if run.must_rerun(has_failed=True):
                    continue
                if run.is_torch or len(errors) == 1:
                    raise
                raise errors[0] from errors[0].__cause__  # the guess was no better
            if not run.must_rerun(has_failed=False):
                break
    finally:
        _run.reset(token)
    for each in run.by_function.values():
        if each.doubt is not None and not each.torch:
            raise each.doubt
        if each.unsettled is not None and not (each.torch or each.numpy or each.is_guessed):
            raise each.unsettled
    return result, run.is_torch


def _grad_enabled() -> Any:
    """So that a body's own `torch.no_grad()` can be told from its caller's."""
    return sys.modules["torch"].enable_grad() if is_under_no_grad() else contextlib.nullcontext()


def is_under_no_grad() -> bool:
    run, torch = _run.get(), sys.modules.get("torch")
    return run is not None and run.began_as_torch and torch is not None and not torch.is_grad_enabled()


def is_torch_frame(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] == "torch"


def is_users(frame: FrameType) -> bool:
    return not is_in_package(frame.f_code) and owner_of_module(frame.f_globals.get("__name__")) is Owner.USER


def users_frame() -> FrameType:
    """The innermost on the stack."""
    frame = sys._getframe(1)
    while not is_users(frame) and frame.f_back is not None:
        frame = frame.f_back
    return frame
