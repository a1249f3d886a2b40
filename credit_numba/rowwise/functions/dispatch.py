"""From a call of NumPy's to its implementation, and back to a result of NumPy's type and shape."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import FLOAT8, FLOAT64, FLOAT_DTYPES, INT64
from credit_numba.rowwise.frontend import refusals, samples
from credit_numba.rowwise.frontend.made import holds_made, on_made, settled
from credit_numba.rowwise.frontend.promotion import converted
from credit_numba.rowwise.frontend.purity import unwatched
from credit_numba.rowwise.frontend.tracer import (
    ALIASING,
    ELEMENTWISE,
    FUNCTIONS,
    TAKING_MASKED,
    Tracer,
    call,
    implements,
    is_arraylike,
    is_supported,
    kind_rank,
    lift,
    lift_all,
    tracers_in,
)
from credit_numba.rowwise.functions import masked
from credit_numba.rowwise.functions.plain import on_plain_floats
from credit_numba.rowwise.functions.shapes import blank, broadcast, by_numpy, common_shape, fitted
from credit_numba.rowwise.functions.views import Alias
from credit_numba.rowwise.ir.types import Level

_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
# Their functions have the names of others, and other meanings.
_OTHER_MODULES = (
    "numpy.fft",
    "numpy.lib.scimath",
    "numpy.ma",
    "numpy.char",
    "numpy.strings",
    "numpy.polynomial",
)
Keywords = dict[str, Any]
_GROWING = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "power")},
    "left_shift": lambda value, count: value * np.exp2(np.minimum(count, 64)),
}


@implements("__array_function__")
def _function(function: Callable[..., Any], arguments: Sequence[Any], keywords: Keywords) -> Any:
    if holds_made([*arguments, *keywords.values()]):
        return on_made(function, arguments, keywords)
    name, module = function.__name__, function.__module__
    if module.partition(".")[0] != "numpy" or module.startswith(_OTHER_MODULES):
        name = f"{module}.{name}"
    if name in ("shape", "ndim", "size") and arguments and isinstance(value := arguments[0], Tracer):
        if value.is_masked:
            return {"shape": (value.count,), "ndim": 1, "size": value.count}[name]
        return by_numpy(function, blank(value.shape), *arguments[1:], **keywords)
    if name == "where" and len(arguments) == 1:
        name = "nonzero"
    if name in FUNCTIONS and keywords.get("out") is not None:
        return _into(keywords.pop("out"), as_numpy(name, function, arguments, keywords))
    return as_numpy(name, function, arguments, keywords)


@implements("__array_ufunc__")
@unwatched
def _ufunc(ufunc: np.ufunc, method: str, operands: Sequence[Any], keywords: Keywords) -> Any:
    if method == "__call__" and not keywords and (result := on_plain_floats(ufunc, operands)) is not None:
        return result
    if holds_made([*operands, *keywords.values()]):
        return on_made(ufunc if method == "__call__" else getattr(ufunc, method), operands, keywords)
    name = ufunc.__name__
    if name not in FUNCTIONS and method == "__call__":
        raise refusals.unsupported(name)
    if not any(getattr(sys.modules.get(home), name, None) is ufunc for home in _HOMES):
        raise refusals.unsupported(name)
    targets = keywords.pop("out", ())
    if method == "__call__":
        result = _called(ufunc, operands, keywords, targets)
    elif method == "reduce":
        keywords.setdefault("axis", 0)
        result = as_numpy(_REDUCTIONS.get(name, f"{name}.reduce"), None, operands, keywords)
    elif method in ("at", "outer"):
        result = as_numpy(f"ufunc.{method}", None, (ufunc, *operands), keywords)
    else:
        result = as_numpy(f"{name}.{method}", None, operands, keywords)
    if len(targets) > 1:
        return tuple(
            each if to is None else _into(to, each) for to, each in zip(targets, result, strict=True)
        )
    return _into(targets[0], result) if targets else result


_HOMES = ("numpy", "scipy.special", "numpy._core.umath")


def _called(ufunc: np.ufunc, operands: Sequence[Any], keywords: Keywords, targets: Sequence[Any]) -> Any:
    if (condition := keywords.pop("where", True)) is not True:
        if len(targets) != 1 or ufunc.nout != 1:
            raise refusals.refusal(
                "`where=` leaves the other elements undefined; give `out=` too, or use np.where"
            )
        arrays: Any = np.broadcast_arrays(*lift_all(condition, _target(*targets), *operands))
        condition, target, *given = arrays
        operands = [
            masked.gated(condition, each, given).shaped(each.shape)
            if isinstance(operand, Tracer)
            else operand
            for each, operand in zip(given, operands, strict=True)
        ]
        result = _called(ufunc, operands, keywords, ())
        target.check_holds(lift(target.graph, result))
        return np.where(condition, result, target)
    if not any(True for _ in tracers_in(operands)):
        return ufunc(*operands, **keywords)
    if (dtype := keywords.pop("dtype", None)) is not None:
        operands = [
            each.astype(dtype) if isinstance(each, Tracer) and each.is_array else each for each in operands
        ]
        return np.astype(_called(ufunc, operands, keywords, ()), dtype)
    return as_numpy(ufunc.__name__, ufunc, operands, keywords)


def _target(target: Any) -> Tracer:
    if not isinstance(target, Tracer) or not target.is_array:
        raise refusals.refusal(
            "only the function's own rows can be updated in place, and not a scalar or a constant array; "
            "write `y = y + x`, or start from np.zeros_like(x)"
        )
    return target


def _into(target: Any, result: Any) -> Tracer:
    if _target(target).is_masked:
        target.check_holds(result if isinstance(result, Tracer) else lift(target.graph, result))
        return target.assign(result)
    return target.write(fitted(lift(target.graph, result), target.shape))


@implements("update")
@unwatched
def _update(target: Tracer, result: Tracer) -> Tracer:
    """For `x += y`. A per-row value that cannot hold the result is replaced, as a scalar is."""
    if not target.is_row and (
        result.is_masked or result.size != 1 or kind_rank(target.dtype) < kind_rank(result.dtype)
    ):
        return result
    return _into(target, result)


@implements("as_numpy")
@unwatched
def as_numpy(
    name: str, function: Callable[..., Any] | None, arguments: Sequence[Any], keywords: Keywords
) -> Any:
    """`function` is NumPy's own, which an elementwise operation repeats on samples."""
    if holds_made([*arguments, *keywords.values()]):
        arguments, keywords = settled(list(arguments)), {key: settled(each) for key, each in keywords.items()}
    is_elementwise = name in ELEMENTWISE or (isinstance(function, np.ufunc) and function.signature is None)
    if is_elementwise and function is not None and keywords.get("shape") is None:
        return _elementwise(name, function, arguments, keywords)
    tracers = list(tracers_in([*arguments, *keywords.values()]))
    if name not in TAKING_MASKED and name in FUNCTIONS and any([each.is_masked for each in tracers]):
        arguments, named = masked.settled(name, (arguments, list(keywords.values())))
        keywords = dict(zip(keywords, named, strict=True))
    result = call(name, *arguments, **keywords)
    if name in ALIASING or all([each.sample is None for each in tracers]):
        return result
    return _new(result, tracers)


def _new(result: Any, operands: list[Tracer]) -> Any:
    """In arrays of their own. Floats keep NumPy's dtype, even where they are computed in a wider one."""
    if isinstance(result, tuple | list):
        members = [_new(each, operands) for each in result]
        return result._make(members) if hasattr(result, "_make") else type(result)(members)
    if not isinstance(result, Tracer):
        return result
    if result.is_masked:
        return result.like(_new(result.values, operands))
    dtype = result.dtype
    if dtype in FLOAT_DTYPES and not result.was_cast:
        given = [each.in_numpy.dtype for each in operands if not samples.is_python_number(each.in_numpy)]
        floats = [each for each in given if each in FLOAT_DTYPES]
        if dtype != FLOAT64 or len(floats) == len(given):
            dtype = max(floats, key=lambda each: each.itemsize, default=FLOAT64)
    sample = samples.with_axes(dtype.type(0), 1 if result.is_row else result.ndim)
    return _in_order_of(operands, result.renewed(sample))


def _in_order_of(operands: Sequence[Tracer], result: Tracer) -> Tracer:
    """NumPy lays a result out as its operands are."""
    if result.axes is not None:
        result.is_transposed = any(each.is_transposed for each in operands)
    return result


def _elementwise(
    name: str, function: Callable[..., Any], arguments: Sequence[Any], keywords: Keywords
) -> Any:
    def split(values: Sequence[Any]) -> tuple[Sequence[Any], Keywords]:
        return values[: len(arguments)], dict(zip(keywords, values[len(arguments) :], strict=True))

    given = [*arguments, *keywords.values()]
    if any(map(is_arraylike, given)):
        graph = next(tracers_in(given)).graph
        given = [lift(graph, each, given) if is_arraylike(each) else each for each in given]
    tracers = [each for each in given if isinstance(each, Tracer)]
    if any([each.is_masked for each in tracers]):
        given_samples = [each.in_numpy if isinstance(each, Tracer) else each for each in given]
        if name == "astype" and samples.is_view(
            samples.repeat(function, *split(given_samples)), tracers[0].sample
        ):
            return tracers[0]
        return masked.elementwise(name, given, lambda values: _elementwise(name, function, *split(values)))
    shape = common_shape(tracers)
    positional, named = split(
        [broadcast(each, shape) if isinstance(each, Tracer) else each for each in given]
    )
    result = call(name, *positional, **named)
    if len(shape) < 2 and all([each.sample is None for each in tracers]):
        return result
    sample = samples.repeat(
        function, *split([each.in_numpy if isinstance(each, Tracer) else each for each in given])
    )
    if type(sample) is int and isinstance(result, Tracer) and result.dtype == INT64:
        _check_fits(name, result, positional)
    if isinstance(result, tuple):
        each_sample = sample or [None] * len(result)
        return tuple(_finished(*pair, shape, tracers) for pair in zip(result, each_sample, strict=True))
    return _finished(result, sample, shape, tracers) if isinstance(result, Tracer) else result


def _check_fits(name: str, result: Tracer, operands: Sequence[Any]) -> None:
    """Python's ints grow without limit, and in a kernel they are int64."""
    graph = result.graph
    if name not in _GROWING or (result.level == Level.CALL and not graph.loops[result.position]):
        return
    if name in ("add", "subtract") and any(type(each) is int and abs(each) < 2**16 for each in operands):
        return  # a counter never gets there
    estimate = _GROWING[name](*[converted(lift(graph, each), FLOAT64) for each in operands])
    message = "a Python int in a row function has grown past 64 bits; use a float, as in 2.0 ** n"
    graph.require((abs(estimate) < 2.0**63).position, message)


def _finished(result: Tracer, sample: Any, shape: tuple[int, ...], operands: list[Tracer]) -> Tracer:
    if samples.is_view(sample, (first := operands[0]).sample) and first.is_row == result.is_row:
        return _changed(first, result)
    if sample is None:
        sample = result.dtype.type(0)
    # It keeps NumPy's dtype, even where it is computed in a wider one.
    dtype = np.asarray(sample).dtype
    is_alike = is_supported(dtype) and kind_rank(dtype) == kind_rank(result.dtype) and result.dtype != FLOAT8
    result = result.renewed(samples.with_dtype(sample, dtype if is_alike else result.dtype))
    return _in_order_of(operands, result.shaped(shape))


def _changed(array: Tracer, result: Tracer) -> Tracer:
    """Where NumPy returns the array itself, as for `x.astype(x.dtype, copy=False)`."""
    owner = array
    while issubclass(type(owner), Alias):
        owner = owner.owner
    if result.was_cast:
        owner.was_cast = True
        if owner.dtype != result.dtype:
            owner.position, owner.argument = owner.graph.cast(owner.position, result.dtype), None
    elif array.position != result.position and result.size == array.size:
        array.write(result)
    return array
