"""Python's builtins and `math`, and NumPy's conversions, on tracers. Each first takes the real function.

`frontend.stand_ins` calls them, since none of the real ones dispatches.
"""

import functools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import INT64
from credit_numba.rowwise.control.paths import as_condition, chosen
from credit_numba.rowwise.frontend import refusals, samples
from credit_numba.rowwise.frontend.made import Made
from credit_numba.rowwise.frontend.promotion import is_float, promoted
from credit_numba.rowwise.frontend.purity import unwatched
from credit_numba.rowwise.frontend.stand_ins import number_of
from credit_numba.rowwise.frontend.tracer import (
    FUNCTIONS,
    Tracer,
    call,
    implements,
    lift,
    lift_all,
    tracers_in,
)
from credit_numba.rowwise.functions.lines import numpy_dtype
from credit_numba.rowwise.ir.types import Level

_RENAMED = {
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    **{"pow": "power", "lgamma": "gammaln"},
}
_SAME = """sin cos tan sinh cosh tanh exp exp2 expm1 log2 log10 log1p sqrt cbrt erf erfc gamma fabs
    fmod copysign degrees radians isnan isinf isfinite"""


def _single(value: Any) -> Any:
    """Flat, and not a row."""
    if value.is_masked or value.size != 1:
        raise value.refusal("only one element can become a Python number; use NumPy's functions on an array")
    return Tracer(value.graph, value.shaped(()).position)


def _as_python(value: Tracer) -> Tracer:
    return Tracer(value.graph, value.position, sample=samples.with_dtype(0, value.dtype))


@implements("builtins.float")
@unwatched
def _float(real: Any, value: Any) -> Any:
    return _as_python(promoted(_single(value))) if isinstance(value, Tracer) else real(value)


@implements("builtins.int")
@unwatched
def _int(real: Any, value: Any) -> Any:
    if not isinstance(value, Tracer):
        return real(value)
    graph, value = value.graph, _single(value)
    if is_float(value):
        graph.require(
            (abs(value) < 2.0**63).position, "a row function takes int() of NaN, or of too large a float"
        )
    result = Tracer(graph, graph.cast(value.position, INT64))
    return number_of(result) if value.level == Level.CALL else _as_python(result)


@implements("builtins.len")
def _len(real: Any, value: Any) -> Any:
    return _as_python(value.count) if isinstance(value, Tracer) and value.is_masked else real(value)


@implements("builtins.any", "builtins.all")
def _any(real: Any, values: Any) -> Any:
    return getattr(np, real.__name__)(values) if _is_vector(values) else real(values)


def _is_vector(value: Any) -> bool:
    return isinstance(value, Tracer) and (value.is_masked or value.ndim == 1)


@implements("builtins.sum")
def _sum(real: Any, values: Any, /, start: Any = 0) -> Any:
    if not isinstance(values, Tracer) or not (values.is_masked or values.ndim):
        return real(values, start)
    total = np.sum(values, axis=0)
    total = total if type(start) is int and not start else start + total
    # Unlike np.sum, Python's additions keep a narrow integer type, and wrap in it.
    first = start.in_numpy if isinstance(start, Tracer) else start
    dtype = np.asarray(first + np.zeros((), numpy_dtype(values))).dtype
    return _cast(total, dtype, False) if dtype.kind in "biu" and dtype != numpy_dtype(total) else total


@implements("builtins.max", "builtins.min")
def _extreme(real: Any, *values: Any, **options: Any) -> Any:
    """Python keeps the first of equals, and passes over any NaN but a first one."""
    members = values[0] if len(values) == 1 else values
    beats = operator.gt if real is max else operator.lt
    if _is_vector(members) and options.keys() == {"default"}:
        return _extreme(real, members) if _len(len, members) > 0 else options["default"]
    if _is_vector(members) and not options:
        reduce = np.max if real is max else np.min
        if not is_float(members):
            return reduce(members)
        best = reduce(np.where(members != members, -np.inf if real is max else np.inf, members))
        return chosen(as_condition(members[0] != members[0]), np.nan, best)
    if options or not all(isinstance(each, Tracer | int | float | np.generic) for each in members):
        return real(*values, **options)
    best, *others = members
    for each in others:
        wins = beats(each, best)
        if isinstance(wins, Tracer) and wins.level > Level.CALL:
            best = chosen(as_condition(wins), each, best)
        elif wins:
            best = each
    return best


class _Sorted(Made):
    """What `sorted` gives for a row. Only the elements that are read get computed."""

    __slots__ = ()

    def __init__(self, row: Any) -> None:
        super().__init__(row.in_numpy)
        self._traced = row

    def __getitem__(self, index: Any) -> Any:
        return _Sorted(self._traced[index].copy()) if isinstance(index, slice) else self._traced[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._traced)

    def _joined(self, other: Any) -> Any:
        raise self._traced.refusal("sorted() gives a list, which + and * would lengthen; use np.sort")

    __add__ = __radd__ = __iadd__ = __mul__ = __rmul__ = __imul__ = _joined


@implements("builtins.sorted")
def _sorted(real: Any, values: Any, /, *, key: Any = None, reverse: bool = False) -> Any:
    is_list = isinstance(values, list) and all(np.shape(each) == () for each in values)
    if key is not None or not (is_list or _is_vector(values)):
        return real(values, key=key, reverse=reverse)
    ordered = np.sort(_asarray(np.asarray, values))
    ordered = ordered[::-1] if reverse else ordered
    return list(ordered) if is_list else _Sorted(ordered)


@implements(*[f"math.{name}" for name in (*_RENAMED, *_SAME.split(), "log", "hypot")])
@unwatched
def _math(real: Any, *values: Any) -> Any:
    """Outside its domain it gives NaN or an infinity, as NumPy does."""
    name = _RENAMED.get(real.__name__, real.__name__)
    operands = [promoted(_single(each)) for each in lift_all(*values)]
    if name == "log" and len(operands) == 2:
        return _as_python(call("log", operands[0]) / call("log", operands[1]))
    if name == "hypot":
        return _as_python(functools.reduce(np.hypot, operands, 0.0))  # type: ignore[arg-type]
    return _as_python(call(name, *operands))


@implements("math.floor", "math.ceil", "math.trunc")
def _rounded(real: Any, value: Any) -> Any:
    return _int(int, call(real.__name__, _single(value)))


@implements("math.isclose")
def _is_close(real: Any, a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    a, b = (promoted(_single(each)) for each in lift_all(a, b))
    gap = abs(a - b)
    is_near = (gap <= rel_tol * np.maximum(abs(a), abs(b))) | (gap <= abs_tol)
    return _as_python((a == b) | (is_near & (gap < np.inf)))


@implements("math.fsum")
def _fsum(real: Any, values: Any) -> Any:
    return _float(float, np.sum(_asarray(np.asarray, values)))


@implements("math.prod")
def _prod(real: Any, values: Any, *, start: Any = 1) -> Any:
    return start * np.prod(values, axis=0) if isinstance(values, Tracer) else real(values, start=start)


def _cast(value: Any, dtype: Any, copy: bool) -> Any:
    if value.is_array:
        return value.astype(dtype, copy=copy)
    result = call("astype", value, dtype)
    return result.renewed(result.dtype.type(0))


@implements("scalar_type")
def _scalar_type(real: Any, value: Any) -> Any:
    """As in `np.float32(value)`."""
    return _asarray(np.array, value, real)


@implements("numpy.asarray")
def _asarray(
    real: Any,
    a: Any = None,
    dtype: Any = None,
    order: Any = None,
    *,
    copy: Any = None,
    ndmin: int = 0,
    **rest: Any,
) -> Any:
    value = rest.pop("object", a)
    if rest.keys() - {"subok", "device"}:
        raise refusals.refusal(f"np.{real.__name__} cannot take {min(rest)} in a row function; leave it out")
    copies = bool(real is np.array if copy is None else copy)
    if not isinstance(value, Tracer):
        value, copies = FUNCTIONS["as_numpy"]("array", None, [value], {}), False
    elif samples.is_python_number(value.sample):
        value = value.renewed(np.asarray(value.sample)[()])
    if dtype is not None:
        value = _cast(value, dtype, copies)
    elif value.is_array and (copies or (real is np.ascontiguousarray and not _is_dense(value))):
        value = value.copy()
    missing = max(ndmin, real is np.ascontiguousarray) - np.ndim(value)
    return value[(None,) * missing] if missing > 0 else value


def _is_dense(value: Any) -> bool:
    """Only an array that is no view is known to be."""
    return not (hasattr(value, "owner") or value.is_transposed)


@implements("numpy.full")
def _full(real: Any, shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    shape = number_of(shape)
    if (found := next(tracers_in([fill_value]), None)) is None:
        return real(shape, fill_value, dtype)
    fill = _asarray(np.asarray, lift(found.graph, fill_value), dtype)
    if fill.level == Level.CALL and is_float(fill) and dtype is None:
        fill = fill.at(fill.graph.cast(fill.position, fill.graph.arithmetic))
    return np.broadcast_to(fill, shape).copy()
