"""Pickles a row function as its Python function would be: by name, or under cloudpickle by value."""

import copy
import functools
import pkgutil
import sys
import types
from typing import Any

from credit_numba.errors import ArgumentError
from credit_numba.rowwise.function import RowFunction
from credit_numba.rowwise.op import Op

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


class UserOp(Op):
    """The op of a user's function, which is copied and pickled as that function would be."""

    def __deepcopy__(self, memo: Any) -> Op:
        """A copied model's method reads the copy's attributes. A plain function is its own copy."""
        function, per_row = self._parts()
        copied = copy.deepcopy(function, memo)
        return self if copied is function else _made(copied, per_row)

    def __reduce__(self) -> Any:
        name, (function, per_row) = getattr(self, "__qualname__", ""), self._parts()
        if _found(self.__module__, name) is self:
            if self.__module__ != "__main__" or not isinstance(function, types.FunctionType):
                return name
            alias = self._alias.function
            alias.__code__, alias.__defaults__ = function.__code__, function.__defaults__
            alias.__kwdefaults__, alias.__dict__ = function.__kwdefaults__, function.__dict__
            function = alias
        return load, (_VERSION, function, per_row)

    @functools.cached_property
    def _alias(self) -> Alias:
        return Alias(self._parts()[0])

    def _parts(self) -> tuple[Any, tuple[str, ...]]:
        assert self._watched is not None
        return self._watched.function, tuple(self._watched.rules.per_row)


def _made(function: Any, per_row: tuple[str, ...]) -> UserOp:
    return UserOp(RowFunction.of(function, per_row=per_row, widens=True))._wrapping(function)


def load(version: int, function: Any, per_row: tuple[str, ...]) -> Any:
    """Stored pickles name this function, and so this module."""
    if version != _VERSION:
        raise ArgumentError(f"this row function was pickled in format {version}; upgrade credit_numba")
    if (name := getattr(function, "__qualname__", "")).endswith(_SUFFIX):
        if _found("__main__", name) is function:
            return _found("__main__", name.removesuffix(_SUFFIX))
        function.__qualname__ = name.removesuffix(_SUFFIX)
    return _made(function, per_row)


def _found(module: str, name: str) -> Any:
    value = sys.modules.get(module)
    for part in name.split("."):
        value = getattr(value, part, None)
    return value
