"""Pickles a row function as its Python function would be: by name, or under cloudpickle by value."""

import pkgutil
import sys
import types
from typing import Any

from credit_numba.errors import ArgumentError

_VERSION = 1
_SUFFIX = "._alias.function"


class Alias:
    """A second name for the function of an op in `__main__`, whose own name is taken by the op.

    Under this name `pickle` can find it, and cloudpickle stores it by value as it does all of `__main__`.
    """

    def __init__(self, function: types.FunctionType) -> None:
        self._name = function.__qualname__
        self.function = types.FunctionType(
            function.__code__, function.__globals__, function.__name__, None, function.__closure__
        )
        self.function.__module__, self.function.__qualname__ = "__main__", self._name + _SUFFIX
        self.function.__doc__ = function.__doc__

    def __reduce__(self) -> Any:
        return pkgutil.resolve_name, (f"__main__:{self._name}._alias",)


def reduce(op: Any, function: Any, per_row: tuple[str, ...]) -> Any:
    name = getattr(op, "__qualname__", "")
    if _found(op.__module__, name) is op:
        if op.__module__ != "__main__" or not isinstance(function, types.FunctionType):
            return name
        alias = op._alias.function
        alias.__code__, alias.__defaults__ = function.__code__, function.__defaults__
        alias.__kwdefaults__, alias.__dict__ = function.__kwdefaults__, function.__dict__
        function = alias
    return load, (_VERSION, function, per_row)


def load(version: int, function: Any, per_row: tuple[str, ...]) -> Any:
    """Stored pickles name this function."""
    from credit_numba.rowwise.function import rowwise

    if version != _VERSION:
        raise ArgumentError(f"this row function was pickled in format {version}; upgrade credit_numba")
    if (name := getattr(function, "__qualname__", "")).endswith(_SUFFIX):
        if _found("__main__", name) is function:
            return _found("__main__", name.removesuffix(_SUFFIX))
        function.__qualname__ = name.removesuffix(_SUFFIX)
    return rowwise(function, per_row=per_row)


def _found(module: str, name: str) -> Any:
    value = sys.modules.get(module)
    for part in name.split("."):
        value = getattr(value, part, None)
    return value
