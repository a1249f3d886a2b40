"""NumPy's reductions, along any axes of an array in the row."""

from collections.abc import Callable
from typing import Any

import numpy as np

from credit_numba.intrinsics.bits import key_dtype
from credit_numba.intrinsics.convert import INT32
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.promotion import as_bool, promoted
from credit_numba.rowwise.frontend.tracer import Tracer, implements, lift
from credit_numba.rowwise.functions import elementwise
from credit_numba.rowwise.functions.elementwise import astype
from credit_numba.rowwise.functions.groups import Groups
from credit_numba.rowwise.functions.views import stored
from credit_numba.rowwise.primitives.derivatives import Slope
from credit_numba.rowwise.primitives.elementwise import apply
from credit_numba.rowwise.primitives.keys import column_of, ranked

_EMPTY = "a row function takes an extreme of no elements in some row; give max or min an `initial=` value"


def columns(row: Any) -> Any:
    """The column numbers of a row: `np.arange(row.shape[-1])`."""
    if not isinstance(row, Tracer):
        return np.arange(np.shape(row)[-1])
    if row.is_masked:
        return row.like(row.selection.ranks)
    if not row.is_row:
        raise refusals.refusal("credit.columns needs a row, and this is one value per row")
    return Tracer(row.graph, row.graph.columns(row.shape[-1]))


def _groups(a: Any, axis: Any, out: Any, keepdims: Any, where: Any = True, dtype: Any = None) -> Groups:
    if out is not None:
        raise refusals.refusal("a reduction takes no `out` in a row function; use the returned value")
    groups = Groups.of(a if isinstance(a, Tracer) else lift(where.graph, a), axis, keepdims, where)
    return groups if dtype is None else groups._replace(values=astype(groups.values, dtype))


def _finished(groups: Groups, result: Tracer, dtype: Any = None) -> Tracer:
    return groups.finished(result if dtype is None else astype(result, dtype))


def _with_initial(operation: str, result: Tracer, initial: Any) -> Tracer:
    if initial is None:
        return result
    if (start := lift(result.graph, initial)).size != 1:
        raise refusals.refusal(f"initial has shape {start.shape}; pass one number")
    return getattr(np, operation)(result, stored(start.shaped(()), result))


def _total(operation: str) -> Callable[..., Tracer]:
    def function(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Tracer:
        groups = _groups(a, axis, out, keepdims, where, dtype)
        return _finished(
            groups, _with_initial(operation, groups.fold(operation, groups.values), initial), dtype
        )

    return function


def _require_elements(groups: Groups) -> None:
    if groups.size == 0 and groups.values.graph.width:  # a width of 0 has an error of its own
        raise refusals.refusal(
            "this array is empty, so it has no extreme; give max or min an `initial=` value"
        )
    if groups.selection is not None:
        graph = groups.values.graph
        graph.require(lift(graph, groups.count > 0).position, _EMPTY)


def _extreme(operation: str) -> Callable[..., Tracer]:
    def function(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Tracer:
        groups = _groups(a, axis, out, keepdims, where)
        if initial is None:
            if where is not True:
                raise refusals.refusal(
                    "`where=` may leave no elements, so give `initial=` too, as NumPy asks"
                )
            _require_elements(groups)
        return groups.finished(_with_initial(operation, groups.fold(operation, groups.values), initial))

    return function


def _test(operation: str) -> Callable[..., Tracer]:
    def function(
        a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
    ) -> Tracer:
        groups = _groups(a, axis, out, keepdims, where)
        return groups.finished(groups.fold(operation, as_bool(groups.values)))

    return function


def _first_place_of(operation: str) -> Callable[..., Tracer]:
    def function(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Tracer:
        groups = _groups(a, axis, out, keepdims)
        _require_elements(groups)
        values = groups.values
        if key_dtype(values.dtype) == INT32 and groups.size < 2**31:
            place = column_of(groups.fold("minimum", ranked(operation, values, groups.places)))  # one pass
        else:
            matches = (values == groups.repeated(groups.fold(operation, values))) | (values != values)
            place = groups.fold("minimum", elementwise.where(matches, groups.places, groups.size))
        if groups.selection is not None:
            start = groups.selection.start
            place = groups.fold("add", groups.places < place) if start is None else place - start
        return groups.finished(place)

    return function


for _names, _function in {
    "sum": _total("add"),
    "prod": _total("multiply"),
    "max amax": _extreme("maximum"),
    "min amin": _extreme("minimum"),
    "any": _test("maximum"),
    "all": _test("minimum"),
    "argmax": _first_place_of("maximum"),
    "argmin": _first_place_of("minimum"),
}.items():
    implements(*_names.split(), masked=True)(_function)


@implements("ptp", masked=True)
def _ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Tracer:
    _require_elements(groups := _groups(a, axis, out, keepdims))
    return groups.finished(groups.fold("maximum", groups.values) - groups.fold("minimum", groups.values))


@implements("count_nonzero", masked=True)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Tracer:
    groups = Groups.of(a, axis, keepdims)
    return groups.finished(groups.fold("add", as_bool(groups.values)))


def _mean_of(groups: Groups) -> Any:
    return groups.fold("add", promoted(groups.values)) / groups.count


@implements("mean", masked=True)
def _mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Tracer:
    groups = _groups(a, axis, out, keepdims, where, dtype)
    return _finished(groups, _mean_of(groups), dtype)


def root(squares: Tracer) -> Tracer:
    return Tracer(squares.graph, apply(squares.graph, "sqrt", squares.position, slope=Slope.FLAT_AT_ZERO))


def _spread(finish: Callable[[Tracer], Tracer]) -> Callable[..., Tracer]:
    def function(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: Any = False,
        *,
        where: Any = True,
        correction: Any = None,
    ) -> Tracer:
        """Centred first: the one-pass form loses everything when the mean is large beside the spread."""
        groups = _groups(a, axis, out, keepdims, where, dtype)
        squares = groups.fold("add", groups.kept(groups.values - groups.repeated(_mean_of(groups))) ** 2)
        freedom = np.maximum(groups.count - (ddof if correction is None else correction), 0)
        return _finished(groups, finish(squares / freedom), dtype)

    return function


implements("var", masked=True)(_spread(lambda variance: variance))
implements("std", masked=True)(_spread(root))
