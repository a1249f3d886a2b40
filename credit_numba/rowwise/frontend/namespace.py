"""Runs a user's function as a copy, in which names such as `np.array` and `float` take traced values too.

Nothing is patched, so other threads see nothing. A name is replaced only where it is called, indexed or has
an attribute taken. Anywhere else, as in `dtype=float` or `act is gelu`, it is the real thing.
"""

import builtins
import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from credit_numba.rowwise.frontend.graph import current_graph
from credit_numba.rowwise.frontend.made import Made, original
from credit_numba.rowwise.frontend.outside.bytecode import names_in
from credit_numba.rowwise.frontend.outside.owners import Owner, owner_of, owner_of_module
from credit_numba.rowwise.frontend.outside.uses import ATTRIBUTE, CALL, IDENTITY, ITEM, Uses, uses_at, uses_of
from credit_numba.rowwise.frontend.purity import Wrapper, unwatched
from credit_numba.rowwise.frontend.stand_ins import LIBRARIES, stand_in
from credit_numba.rowwise.frontend.tracer import Tracer, lift
from credit_numba.rowwise.ir.types import Level

_CALLED, _LOOKED_INTO = frozenset([CALL]), frozenset([ATTRIBUTE])


def adapted(function: Callable[..., Any]) -> Callable[..., Any]:
    """What to call in its place while a body is traced."""
    return function if current_graph() is None else _replaced(function, _CALLED)


@unwatched
def _replaced(value: Any, uses: Uses) -> Any:
    kind = type(value)
    if kind is np.ndarray:
        is_table = uses <= {ITEM, ATTRIBUTE} or (ITEM in uses and IDENTITY not in uses)
        return Made(value, is_outside=True) if value.ndim and is_table else value
    if kind is Made and IDENTITY in uses:
        return original(value)
    if kind in (dict, list, tuple):
        return _Proxy(value) if uses == {ITEM} else value
    if value is map and uses == _CALLED:
        return lambda function, *others, **keywords: map(adapted(function), *others, **keywords)
    if uses == _CALLED:
        return stand_in(value) or (functools.partial(_call, value) if _is_plain_python(value) else value)
    return _Proxy(value) if uses == _LOOKED_INTO and _may_hold_functions(value) else value


def _may_hold_functions(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, types.ModuleType):
        parts = value.__name__.split(".")
        return (parts[0] in LIBRARIES and "random" not in parts) or owner_of_module(parts[0]) is Owner.USER
    is_library = kind in (np.ufunc, types.SimpleNamespace) or str(kind.__module__).startswith("scipy.")
    return is_library or owner_of(value if issubclass(kind, type) else kind) is Owner.USER


def _is_plain_python(value: Any) -> bool:
    kind = type(value)
    if kind is types.FunctionType:
        return owner_of(value) is Owner.USER
    if kind is functools.partial:
        return stand_in(value.func) is not None or _is_plain_python(value.func)
    if kind is types.MethodType:
        return type(value.__func__) is types.FunctionType and _is_plain_python(value.__func__)
    return type(method := kind.__call__) is types.FunctionType and _is_plain_python(method)


def _call(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    kind = type(function)
    if kind is functools.partial:
        return adapted(function.func)(*function.args, *arguments, **function.keywords | keywords)
    if kind is not types.FunctionType:
        is_method = kind is types.MethodType
        function, receiver = (
            (function.__func__, function.__self__) if is_method else (kind.__call__, function)
        )
        arguments = (receiver, *arguments)
    function, arguments, keywords = _prepared(function, arguments, keywords)
    return function(*arguments, **keywords)


@unwatched
def _prepared(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, Any, Any]:
    code = function.__code__
    # A copy's assignments to globals would be lost, and `locals` would show what has been replaced.
    if names_in(code).writes_globals or not {"globals", "locals", "vars", "eval", "exec"}.isdisjoint(
        code.co_names
    ):
        return function, arguments, keywords
    names = code.co_varnames[: code.co_argcount]

    def parameter(name: str, value: Any) -> Any:
        is_for_super = "__class__" in code.co_freevars and name in names[:1]
        is_named = name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        return _replaced(value, uses_of(code, name)) if is_named and not is_for_super else value

    arguments = (*map(parameter, names, arguments), *arguments[len(names) :])
    keywords = {name: parameter(name, value) for name, value in keywords.items()}
    if type(function.__globals__) is _Globals:  # the body defined it
        return function, arguments, keywords
    cells = [_cell(code, *pair) for pair in zip(code.co_freevars, function.__closure__ or (), strict=True)]
    defaults = function.__defaults__ and tuple(map(parameter, names[::-1], function.__defaults__[::-1]))[::-1]
    copy = types.FunctionType(code, _Globals(function), function.__name__, defaults, tuple(cells))
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
    return copy, arguments, keywords


def _cell(code: types.CodeType, name: str, cell: types.CellType) -> types.CellType:
    try:
        value = cell.cell_contents
    except ValueError:  # it has none yet
        return cell
    replaced = value if name == "__class__" else _replaced(value, uses_of(code, name))
    return cell if replaced is value else types.CellType(replaced)


def _for_caller(value: Any) -> Any:
    """The value for the instruction that is loading it, two frames up."""
    frame = sys._getframe(2)
    if current_graph() is None:  # a function that the body defined has outlived it
        return value
    uses = _uses_at(frame.f_code, frame.f_lasti)
    return _replaced(value, uses)


_uses_at = unwatched(uses_at)


def _import(*arguments: Any, **keywords: Any) -> Any:
    module, frame = builtins.__import__(*arguments, **keywords), sys._getframe(1)
    return (
        _Proxy(module)
        if current_graph() and frame.f_code.co_name != "<module>" and _may_hold_functions(module)
        else module
    )


class _Globals(dict[str, Any]):
    """Python asks a subclass of `dict` for each global and builtin that a function loads."""

    def __init__(self, function: Any) -> None:
        super().__init__(function.__globals__, __builtins__=function.__builtins__ | {"__import__": _import})
        self._real, self._builtins = function.__globals__, function.__builtins__

    def __getitem__(self, name: str) -> Any:
        return _for_caller(self._real[name] if name in self._real else self._builtins[name])


class _Proxy(Wrapper):
    """A module, an object or a container, whose attributes or items are replaced as globals are."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        return _for_caller(getattr(Wrapper.target(self), name))

    def __getitem__(self, key: Any) -> Any:
        target = Wrapper.target(self)
        is_per_row = isinstance(key, Tracer) and key.level == Level.ROW and type(target) is not dict
        if is_per_row and all(isinstance(each, int | float | np.number) for each in target):
            return lift(key.graph, target)[key]
        return _for_caller(target[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        Wrapper.target(self)[key] = value

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(Wrapper.target(self), name, value)
