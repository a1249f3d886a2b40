"""What a function in a body can change without returning it: the values that it closes over."""

import contextlib
import functools
import itertools
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from credit_numba.rowwise.frontend.made import Made, unwritten
from credit_numba.rowwise.frontend.outside.owners import Owner, owner_of
from credit_numba.rowwise.frontend.outside.walk import MAX_ARRAY_BYTES, MAX_VALUES
from credit_numba.rowwise.frontend.purity import Wrapper, unwatched
from credit_numba.rowwise.frontend.tracer import Tracer


@unwatched
def has_arrays(function: Any) -> bool:
    """Whether it closes over arrays of the body that is being traced."""
    return any(issubclass(type(value), Tracer | Made) for value in _reached(function))


@unwatched
def contents(*functions: Any) -> list[Any]:
    """It compares unequal once any of those values has been changed or replaced."""
    return [_content(unwritten(value)) for value in _reached(functions)]


def _content(value: Any) -> Any:
    if issubclass(kind := type(value), Tracer):
        return (value.source if value.is_masked else value).position
    if kind is np.ndarray and value.nbytes <= MAX_ARRAY_BYTES:
        return value.tobytes()
    return repr(value) if issubclass(kind, int | float | str | np.generic) else kind


def _reached(start: Any) -> Iterator[Any]:
    pending, seen = [start], set()
    # The list grows as it is read, so the nearest come first.
    for value in itertools.islice(pending, MAX_VALUES):
        yield value
        if id(value) not in seen:
            seen.add(id(value))
            pending += itertools.islice(_parts(value), MAX_VALUES)


def _parts(value: Any) -> Iterator[Any]:
    kind = type(value)
    if kind is types.FunctionType:
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # it has no value yet
                yield cell.cell_contents
        yield from (value.__defaults__, value.__kwdefaults__)
    elif issubclass(kind, Wrapper):
        yield Wrapper.target(value)
    elif kind is functools.partial:
        yield from (value.func, value.args, value.keywords)
    elif kind is types.MethodType:
        yield from (value.__func__, value.__self__)
    elif issubclass(kind, dict | list | tuple):
        yield from value.values() if issubclass(kind, dict) else value
    elif kind is types.SimpleNamespace or owner_of(kind) is Owner.USER:
        yield from getattr(value, "__dict__", {}).values()
