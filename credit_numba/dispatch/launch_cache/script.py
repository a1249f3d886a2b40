"""Generates a straight-line Python function, since each loop or call would add to a warm call's time."""

import functools
import linecache
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any


class Script:
    """The source of one function. Values are kept out of the text, so that similar calls share its code."""

    def __init__(self, *parameters: str) -> None:
        self._parameters = parameters
        self._lines: list[str] = []
        self._constants: list[Any] = []
        self._names: dict[int, str] = {}

    def constant(self, value: Any) -> str:
        """The name by which lines can use `value`."""
        # Integers may be the same object by chance, which must not change the text.
        if type(value) is not int and id(value) in self._names:
            return self._names[id(value)]
        self._names[id(value)] = name = f"c{len(self._constants)}"
        self._constants.append(value)
        return name

    def call(self, function: Callable[..., Any], *arguments: str) -> str:
        return f"{self.constant(function)}({', '.join(arguments)})"

    def add(self, line: str) -> None:
        self._lines.append(line)

    def require(self, condition: str, otherwise: Any) -> None:
        self.add(f"if not ({condition}): return {self.constant(otherwise)}")

    def function(self) -> Callable[..., Any]:
        # As default arguments, the constants are local variables, which are the quickest to read.
        names = [*self._parameters, *[f"c{number}" for number in range(len(self._constants))]]
        text = "\n    ".join([f"def shortcut({', '.join(names)}):", *self._lines])
        return FunctionType(_compiled(text), globals(), argdefs=tuple(self._constants))


def tuple_of(names: list[str]) -> str:
    return f"({''.join([f'{name}, ' for name in names])})"


@functools.cache
def _compiled(text: str) -> CodeType:
    file = f"<credit_numba shortcut {abs(hash(text)):x}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file  # for tracebacks
    return next(each for each in compile(text, file, "exec").co_consts if isinstance(each, CodeType))
