"""Users' kernels and helpers as Python functions that compute what Numba's types say."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.cuda import types
from numba.cuda.core.compiler_lock import global_compiler_lock

from credit_numba.errors import ArgumentTypeError
from credit_numba.gpu import inference
from credit_numba.gpu.inference import TypedFunction
from credit_numba.intrinsics.emitter import numba_type
from credit_numba.sim.language.aggregates import Record
from credit_numba.sim.language.binding import Binder, names_in
from credit_numba.sim.language.mathematics import BUILTINS
from credit_numba.sim.memory.arrays import SimArray
from credit_numba.sim.scheduling.running import current_thread
from credit_numba.sim.translation.statements import Statements
from credit_numba.sim.translation.values import converted, from_source, to_source

NOTE = "It would not compile for a GPU. credit.simulate(typed=False) runs a kernel as plain Python."


@global_compiler_lock
def translate(typed: TypedFunction) -> Any:
    if typed.translation is None:
        source, binder = typed.function, Binder(Helper)
        namespace = _for_debugger(source, binder) | {"__builtins__": _OtherGlobals(source.__globals__)}
        # It exists before its code does, because a function may call itself.
        typed.translation = function = FunctionType((lambda: None).__code__, namespace, source.__name__)
        try:
            function.__code__ = Statements(typed, namespace, binder, translate).compile()
        except BaseException:
            typed.translation = None
            raise
    return typed.translation


class _OtherGlobals(dict[str, Any]):
    """The builtins, and for a debugger the rest of the module. A copy would keep its old values alive."""

    def __init__(self, module: dict[str, Any]) -> None:
        super().__init__(BUILTINS)
        self._module = module

    def __missing__(self, name: str) -> Any:
        return self._module[name]


def _for_debugger(source: Any, binder: Binder) -> dict[str, Any]:
    """Translated code reads no global of the user's, but someone at a prompt may."""
    mentioned = set(names_in(source.__code__))
    visible = {
        name: value
        for name, value in source.__globals__.items()
        if name in mentioned or name.startswith("__") or isinstance(value, ModuleType)
    }
    return {name: binder.translate(value, name) for name, value in (visible | _closure(source)).items()}


def _closure(function: Any) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != type(cell)()}


def typed_or_none(function: Any, infer: Callable[[], TypedFunction | None]) -> TypedFunction | None:
    """None for a function that calls `pdb.set_trace`. Numba rejects that, so it has to run as source."""
    try:
        if (typed := infer()) is None:
            raise ArgumentTypeError(f"Numba has no implementation of {function.__name__} for these arguments")
    except Exception as error:
        if any("set_trace" in names_in(each.__code__) for each in _reachable(function, set())):
            return None
        if NOTE not in getattr(error, "__notes__", ()):
            error.add_note(NOTE)
        raise
    translate(typed)
    return typed


def _reachable(value: Any, seen: set[Any]) -> Iterator[Any]:
    function = vars(value).get("py_func", value) if hasattr(value, "__dict__") else None
    if isinstance(function, FunctionType) and function not in seen:
        seen.add(function)
        yield function
        named = map(function.__globals__.get, names_in(function.__code__))
        for each in (*named, *_closure(function).values()):
            if hasattr(each, "py_func"):
                yield from _reachable(each, seen)


def arguments_for(typed: TypedFunction, arguments: Sequence[Any]) -> list[Any]:
    """The translation's arguments, for those that its source would be called with."""
    code, given = typed.function.__code__, list(arguments)
    if code.co_flags & inspect.CO_VARARGS:
        given[code.co_argcount :] = [tuple(given[code.co_argcount :])]
    given += [None] * (len(typed.argument_types) - len(given))  # it holds its own defaults
    return list(map(converted, map(from_source, typed.argument_types), given))


class Helper:
    """A user's device function as source code calls it, such as a collective or a pipeline's wrapper.

    Source code has no static types, so each call finds them from its arguments.
    """

    def __init__(self, function: Any) -> None:
        self.function = function
        self._source = getattr(function, "py_func", function)
        self._variants: dict[Any, Callable[[Sequence[Any]], Any]] = {}

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if keywords:
            bound = inspect.signature(self._source).bind(*arguments, **keywords)
            bound.apply_defaults()
            arguments = bound.args
        key = _signature(arguments)
        if (variant := self._variants.get(key)) is None:
            variant = self._variants[key] = self._variant(arguments)
        return variant(arguments)

    def _variant(self, given: tuple[Any, ...]) -> Callable[[Sequence[Any]], Any]:
        source, typed = self._source, None
        # Only a kernel that is being debugged calls a function that Numba does not know.
        if source is not self.function or inference.has_overload(source):
            typed = typed_or_none(
                source, lambda: inference.resolve_call(self.function, _type_of(given).types)
            )
        if typed is None:
            return lambda arguments: current_thread().scheduler.binder.bind(source)(*arguments)
        convert = to_source(typed.return_type)
        return lambda arguments: converted(convert, typed.translation(*arguments_for(typed, arguments)))


def _signature(value: Any) -> Any:
    """All that decides a value's type. It is much quicker to find."""
    if isinstance(value, tuple):
        return type(value), *map(_signature, value)
    if isinstance(value, SimArray):
        flags = value.data.flags
        return value.data.dtype, len(value.shape), flags.c_contiguous, flags.f_contiguous, flags.writeable
    if isinstance(value, np.generic | Record):
        return _dtype(value)
    return value if callable(value) or isinstance(value, str) else type(value)


def _dtype(value: Any) -> np.dtype:
    return value._array.dtype if isinstance(value, Record) else value.dtype


def _type_of(value: Any) -> types.Type:
    if isinstance(value, tuple):
        return types.BaseTuple.from_types(list(map(_type_of, value)), type(value))
    if isinstance(value, SimArray):
        flags = value.data.flags
        layout = "C" if flags.c_contiguous else "F" if flags.f_contiguous else "A"
        return types.Array(numba_type(value.dtype), value.ndim, layout, readonly=not flags.writeable)
    if isinstance(value, np.generic | Record):
        return numba_type(_dtype(value))
    return inference.type_of_constant(value.function if isinstance(value, Helper) else value)
