"""Reductions that skip NaN, on tracers. The nan* quantiles and scans stand with their relatives."""

import functools
import math
from typing import Any

import numpy as np

from credit_numba.rowwise.frontend.tracer import implements
from credit_numba.rowwise.functions.lines import require


def _kept(a: Any, where: Any) -> Any:
    return a == a if where is True else (a == a) & where


def _replaced(a: Any, fill: Any) -> Any:
    """The gradient of what is left out is then 0, and not NaN."""
    return np.where(a == a, a, fill) if a.dtype.kind not in "biu" else a


def _total(reduce: Any, neutral: int, a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    return reduce(_replaced(a, neutral), axis, dtype, **options)


@implements("nanmean", masked=True)
def _nanmean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Any:
    return np.mean(_replaced(a, 0), axis, dtype, keepdims=keepdims, where=_kept(a, where))


def _spread(
    reduce: Any, a: Any, axis: Any = None, dtype: Any = None, *, where: Any = True, **options: Any
) -> Any:
    """With too few values it is NaN, where `np.var` may be infinite."""
    kept, ddof = _kept(a, where), options.get("correction", options.get("ddof", 0))
    count = np.sum(kept, axis, keepdims=options.get("keepdims", False))
    return np.where(count > ddof, reduce(_replaced(a, 0), axis, dtype, where=kept, **options), math.nan)


def _extreme(
    reduce: Any, fill: float, a: Any, axis: Any = None, *, keepdims: bool = False, **options: Any
) -> Any:
    found = reduce(_replaced(a, fill), axis, keepdims=keepdims, **options)
    if a.dtype.kind in "biu" or "initial" in options:
        return found
    return np.where(np.any(a == a, axis, keepdims=keepdims), found, math.nan)


def _column_of_extreme(reduce: Any, fill: float, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    if a.dtype.kind not in "biu":
        message = (
            f"np.nan{reduce.__name__} has only NaN to choose from; replace it first, as with np.nan_to_num"
        )
        require(a.graph, np.any(a == a, axis), message)
    return reduce(_replaced(a, fill), axis, keepdims=keepdims)


for _name, _function in {
    "nansum": functools.partial(_total, np.sum, 0),
    "nanprod": functools.partial(_total, np.prod, 1),
    "nanvar": functools.partial(_spread, np.var),
    "nanstd": functools.partial(_spread, np.std),
    "nanmax": functools.partial(_extreme, np.max, -math.inf),
    "nanmin": functools.partial(_extreme, np.min, math.inf),
    "nanargmax": functools.partial(_column_of_extreme, np.argmax, -math.inf),
    "nanargmin": functools.partial(_column_of_extreme, np.argmin, math.inf),
}.items():
    implements(_name, masked=True)(_function)
