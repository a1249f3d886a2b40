"""Kernel arguments: host arrays become global memory, shared between the arrays that overlap."""

import bisect
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from credit_numba.errors import ArgumentTypeError
from credit_numba.kernel.typed_arguments import EnumArgument, PointerArgument, RecordArgument, Typed
from credit_numba.sim.language.aggregates import Record
from credit_numba.sim.language.binding import Binder, same_kind_of_tuple
from credit_numba.sim.memory.arrays import SimArray
from credit_numba.sim.memory.storage import Memory


def arrays_in(values: Iterable[Any]) -> Iterator[np.ndarray]:
    for value in values:
        if isinstance(value, tuple):
            yield from arrays_in(value)
        elif isinstance(value, np.ndarray):
            yield value


def argument_names(function: Callable[..., Any], count: int) -> list[str]:
    code = function.__code__
    names = list(code.co_varnames[: code.co_argcount])
    takes_more = code.co_flags & inspect.CO_VARARGS
    if count < len(names) - len(function.__defaults__ or ()) or (count > len(names) and not takes_more):
        raise ArgumentTypeError(
            f"{function.__name__} takes {len(names)} arguments ({', '.join(names)}), and was given {count}"
        )
    if takes_more:
        rest = code.co_varnames[code.co_argcount + code.co_kwonlyargcount]
        names += [f"{rest}[{position}]" for position in range(count - len(names))]
    return names[:count]


class Pointer:
    """A pointer argument. Unlike an array's, its negative indices do not count from the end."""

    def __init__(self, array: SimArray) -> None:
        self.array = array

    def __getitem__(self, index: int) -> Any:
        return self.array[self._checked(index)]

    def __setitem__(self, index: int, value: Any) -> None:
        self.array[self._checked(index)] = value

    def _checked(self, index: int) -> int:
        if index < 0:
            raise self.array.out_of_bounds(index)
        return index


class GlobalMemory:
    """The arrays of all the kernels that are in flight together."""

    def __init__(
        self, arguments: Iterable[Any], checked: bool, new_memory: Callable[[int, int, bool], Memory]
    ) -> None:
        spans: list[list[int]] = []
        for low, high in sorted(byte_bounds(array) for array in arrays_in(arguments) if array.size):
            if spans and low < spans[-1][1]:
                spans[-1][1] = max(spans[-1][1], high)
            else:
                spans.append([low, high])
        self.memories = [new_memory(high - low, low, checked) for low, high in spans]

        self._is_kept = False

    def keep(self) -> list[Memory]:
        """The caller will free these, after the run."""
        self._is_kept = True
        return self.memories

    def free(self) -> None:
        for memory in () if self._is_kept else self.memories:
            memory.free()

    def wrap_all(self, function: Callable[..., Any], arguments: Sequence[Any], binder: Binder) -> list[Any]:
        names = argument_names(function, len(arguments))
        # A wrapper that passes a tuple on may say what its kernel calls the members.
        members = getattr(function, "member_names", {})
        return [
            self._wrap(value, name, binder, members.get(name))
            for value, name in zip(arguments, names, strict=True)
        ]

    def _wrap(self, value: Any, name: str, binder: Binder, members: Sequence[str] | None = None) -> Any:
        if isinstance(value, EnumArgument):
            return value.numba_type.instance_class(*value)
        if isinstance(value, Typed):
            part = self._wrap(value[0], name, binder)
            if isinstance(value, RecordArgument):
                return Record(part)
            return Pointer(part) if isinstance(value, PointerArgument) else part
        if isinstance(value, tuple):
            fields = getattr(value, "_fields", None)
            names = members or [
                f"{name}.{fields[i]}" if fields else f"{name}[{i}]" for i in range(len(value))
            ]
            items = [self._wrap(item, label, binder) for item, label in zip(value, names, strict=True)]
            return same_kind_of_tuple(value, items)
        if isinstance(value, np.void):
            return Record(SimArray.declare(np.asarray(value), Memory(0, 0, False), 0, name))
        if not isinstance(value, np.ndarray):
            return binder.translate(value, name)
        address = value.ctypes.data
        if value.size:
            position = bisect.bisect_right(self.memories, address, key=lambda memory: memory.address)
            memory = self.memories[position - 1]
        else:
            memory = Memory(0, address, checked=False)
        return SimArray.declare(np.asarray(value), memory, address - memory.address, name)
