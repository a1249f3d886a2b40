"""Reads a body and its helpers for the signs of PyTorch that running them may not show."""

import contextlib
import dis
import functools
import inspect
import sys
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from credit_numba.rowwise.frontend.outside.bytecode import names_in, nested_code
from credit_numba.rowwise.frontend.outside.owners import Owner, owner_of, torch_name
from credit_numba.rowwise.frontend.purity import unwatched
from credit_numba.rowwise.functions.pytorch import table
from credit_numba.rowwise.functions.pytorch.dtypes import is_torch_dtype

TORCH_KEYWORDS = {"dim", "keepdim", "unbiased", "descending", "start_dim", "end_dim", "dim0", "dim1", "dim2"}
_CONTAINERS = (tuple, list, set, frozenset, dict)


@unwatched
def may_skip_torch(call: tuple[Any, ...]) -> bool:
    """Whether it has both a branch and a sign, as `if cap: x = x.clamp(max=cap)` does."""
    search = _Search(call)
    return search.has_sign and any(map(_has_branch, search.seen))


@unwatched
def names_torch_dtype(call: tuple[Any, ...]) -> bool:
    """NumPy's dtype would never equal that one."""
    return "torch" in sys.modules and _Search(call).has_dtype


@unwatched
def is_in_identity_test(frame: FrameType) -> bool:
    """Whether the value that the frame is loading stands beside an `is`."""
    steps = list(dis.get_instructions(frame.f_code))
    start, end = _span([step for step in steps if step.offset <= frame.f_lasti][-1])
    tests = [_span(step) for step in steps if step.opname == "IS_OP"]
    return any(start == first or end == last for first, last in tests)


def _span(step: dis.Instruction) -> tuple[Any, Any]:
    line, end_line, column, end_column = step.positions or (None,) * 4
    return (line, column), (end_line, end_column)


class _Search:
    def __init__(self, call: tuple[Any, ...]) -> None:
        self.seen: set[CodeType] = set()
        self.has_sign = self.has_dtype = False
        for value in call:
            self.visit(value)

    def visit(self, value: Any, receiver: Any = None) -> None:
        kind = type(value)
        if (name := torch_name(value)) is not None:
            self.has_sign |= table.entry_of(name) is not None
        elif is_torch_dtype(value):
            self.has_dtype = True
        elif kind in _CONTAINERS:
            self.has_dtype |= is_torch_dtype(next(iter(value), None))
        elif kind is functools.partial:
            self.visit(value.func)
        elif kind is MethodType:
            self.visit(value.__func__, value.__self__)
        elif kind is not FunctionType:
            if type(method := inspect.getattr_static(kind, "__call__", None)) is FunctionType:
                self.visit(method, value)
        elif owner_of(value) is Owner.USER and value.__code__ not in self.seen:
            self._read(value, receiver)

    def _read(self, function: FunctionType, receiver: Any) -> None:
        self.seen.add(code := function.__code__)
        for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            self.visit(default)
        names, own = names_in(code), _closure(function)
        if receiver is not None and code.co_argcount:
            own[code.co_varnames[0]] = receiver
        keywords = [key for each in names.constants if type(each) is tuple for key in each]
        self.has_sign |= not TORCH_KEYWORDS.isdisjoint(keywords) or any(map(_is_method, names.attributes))
        for name, is_global, steps in names.paths:
            attributes = [key for key, is_item in steps if not is_item]
            if is_global or name in own:
                self._follow((function.__globals__ if is_global else own).get(name), attributes)
            elif name not in names.imports:  # a parameter or a local, which may be a row
                self.has_sign |= any(map(_is_method, attributes))

    def _follow(self, value: Any, attributes: list[str]) -> None:
        holder = None
        for name in attributes:
            if type(value) in _CONTAINERS:
                break
            holder, value = value, inspect.getattr_static(value, name, None)
        self.visit(value, None if type(holder) is ModuleType else holder)


def _closure(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it is not yet assigned
            values[name] = cell.cell_contents
    return values


def _is_method(name: str) -> bool:
    """Of tensors, and not of NumPy's arrays."""
    entry = table.entry_of(name)
    return entry is not None and entry.is_method and not hasattr(np.ndarray, name)


def _has_branch(code: CodeType) -> bool:
    return any(step.is_jump_target for inner in nested_code(code) for step in dis.get_instructions(inner))
