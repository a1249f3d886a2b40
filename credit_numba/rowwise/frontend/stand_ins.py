"""Versions, for a body, of the functions that never ask a traced value what to do."""

import builtins
import functools
import math
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from credit_numba.rowwise.frontend import refusals, spelling
from credit_numba.rowwise.frontend.made import Made, has_tracers, on_made, settled
from credit_numba.rowwise.frontend.outside.owners import torch_name
from credit_numba.rowwise.frontend.purity import unwatched
from credit_numba.rowwise.frontend.tracer import FUNCTIONS, Tracer, is_arraylike, tracers_in
from credit_numba.rowwise.ir.types import Level

LIBRARIES = ("credit_numba", "math", "ml_dtypes", "numpy", "scipy", "torch")
_BUILTINS = (all, any, float, int, len, max, min, sorted, sum)
_DISPATCHER = type(np.sum)
# NumPy looks inside the lists that these take.
_TAKING_LISTS = {
    *("block", "choose", "column_stack", "concatenate", "dstack", "einsum", "hstack", "lexsort", "multi_dot"),
    *("piecewise", "ravel_multi_index", "select", "stack", "vstack"),
}
_TAKING_TABLES = ("convolve", "correlate", "interp", "isin", "polyfit", "polyval", "searchsorted")
_CONVERTERS = ("array", "asarray", "asanyarray", "ascontiguousarray")


def stand_in(function: Any) -> Callable[..., Any] | None:
    """A function that takes traced values too, and calls the real one on any others."""
    kind = type(function)
    if any(function is each for each in _BUILTINS):
        return functools.partial(_python, f"builtins.{function.__name__}", function)
    if kind is types.BuiltinFunctionType and function.__self__ is math:
        return functools.partial(_python, f"math.{function.__name__}", function)
    if hasattr(kind, "explain") and kind.__module__.startswith("credit_numba."):
        return functools.partial(_op, function)
    if torch_name(function):
        return functools.partial(FUNCTIONS["torch stand-in"], function)
    if (
        function is isinstance
        and "torch" in sys.modules
        and "Tensor" in spelling.users_frame().f_code.co_names
    ):
        return FUNCTIONS["torch isinstance"]
    if kind is type:
        return (
            functools.partial(_python, "scalar_type", function) if issubclass(function, np.generic) else None
        )
    receiver = (
        getattr(function, "__self__", None) if kind in (types.BuiltinFunctionType, types.MethodType) else None
    )
    if np.ufunc in (kind, type(receiver)):
        return functools.partial(_library, _ufunc, function)
    if kind is types.MethodType and str(type(receiver).__module__).startswith("scipy.stats"):
        return functools.partial(_library, _scipy, function)
    if kind not in (_DISPATCHER, types.FunctionType, types.BuiltinFunctionType) or hasattr(receiver, "shape"):
        return None
    home = function.__globals__.get("__name__") if kind is types.FunctionType else function.__module__
    root, *rest = str(home).split(".")
    if root not in ("numpy", "scipy") or "random" in rest:
        return None
    return functools.partial(_library, _numpy if root == "numpy" else _scipy, function)


def _op(op: Any, /, *arguments: Any, **keywords: Any) -> Any:
    named = {name: settled(each) for name, each in keywords.items()}
    return FUNCTIONS["beside torch"](op, True, *map(settled, arguments), **named)


def _python(name: str, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if (
        function in (builtins.max, builtins.min, builtins.sorted, math.fsum, math.prod)
        and len(arguments) == 1
    ):
        is_lazy = not isinstance(arguments[0], Tracer | np.ndarray | range)
        arguments = (list(arguments[0]),) if is_lazy else arguments
    if name not in FUNCTIONS or not has_tracers(arguments[:1] if function is len else arguments):
        # Its elements are numbers, so a vector need not stay a `Made`, which is slow to loop over.
        return function(
            *[settled(each) if type(each) is Made and each.ndim == 1 else each for each in arguments],
            **keywords,
        )
    result = FUNCTIONS[name](function, *map(settled, arguments), **keywords)
    return FUNCTIONS["python beside torch"](name, result)


def _library(traced: Callable[..., Any], function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    def either(*given: Any, **named: Any) -> Any:
        if has_tracers([*given, *named.values()]):
            return FUNCTIONS["beside torch"](traced, False, function, list(given), named)
        return (np.zeros if function is np.empty else function)(*given, **named)

    either.__name__ = getattr(function, "__name__", "")
    if isinstance(function, np.ufunc) and len(arguments) > function.nin:
        arguments, keywords = arguments[: function.nin], keywords | {"out": arguments[function.nin :]}
    return on_made(either, arguments, keywords)


def _as_array(value: Any) -> Any:
    """A list with traced values in it is stacked."""
    is_list = isinstance(value, list | tuple) and has_tracers(value)
    return FUNCTIONS["as_numpy"]("array", None, [value], {}) if is_list else value


def _ufunc(function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    is_at = function.__name__ == "at"  # its second argument may be a tuple of indices
    return function(
        *[each if is_at and type(each) is tuple else _as_array(each) for each in arguments], **keywords
    )


def _numpy(function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    name, tracers = function.__name__, list(tracers_in([*arguments, *keywords.values()]))
    if name in _CONVERTERS or name == "full":
        return FUNCTIONS[f"numpy.{'full' if name == 'full' else 'asarray'}"](function, *arguments, **keywords)
    is_dispatched = type(function) is _DISPATCHER
    if name in ("isscalar", "iterable") or (
        is_dispatched and (not arguments or isinstance(arguments[0], Tracer))
    ):
        return function(*arguments, **keywords)
    is_known = is_dispatched or name in FUNCTIONS
    if all(each.level == Level.CALL and each.dtype.kind in "biu" for each in tracers) or not (
        is_known or _has_rows(tracers)
    ):
        return function(
            *map(number_of, arguments), **{key: number_of(each) for key, each in keywords.items()}
        )
    if not is_known:
        raise refusals.unsupported(name)
    if name not in _TAKING_LISTS and arguments and is_arraylike(arguments[0]):
        arguments[0] = _as_array(arguments[0])
        # Beside a row, NumPy dispatches by itself, and so the implementation takes a real array.
        if not (isinstance(arguments[0], Tracer) or name in _TAKING_TABLES or _has_rows(arguments[1:])):
            arguments[0] = FUNCTIONS["lift_array"](tracers[0].graph, arguments[0], tracers)
    return FUNCTIONS["__array_function__"](function, arguments, keywords)


def _has_rows(arguments: Sequence[Any]) -> bool:
    return any(isinstance(each, Tracer) and each.is_row for each in arguments)


def number_of(value: Any) -> Any:
    """Scalars, also in a shape, as Python's numbers. The trace then holds only for those values."""
    if isinstance(value, Tracer):
        return value.graph.value_of(value.position)
    return type(value)(map(number_of, value)) if type(value) in (tuple, list) else value


@unwatched
def _scipy(function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    public = ".".join(part for part in function.__module__.split(".") if not part.startswith("_"))
    distribution = getattr(getattr(function, "__self__", None), "name", None)
    name = ".".join(filter(None, [public, distribution, function.__name__]))
    if name in FUNCTIONS:
        return FUNCTIONS["as_numpy"](name, None, list(map(_as_array, arguments)), keywords)
    if any(each.level > Level.CALL for each in tracers_in([*arguments, *keywords.values()])):
        raise refusals.unsupported(name)
    return function(*map(number_of, arguments), **{key: number_of(each) for key, each in keywords.items()})
