"""Sorts and order statistics, on tracers."""

import math
from typing import Any

import numpy as np

from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.promotion import is_float, promoted
from credit_numba.rowwise.frontend.tracer import Tracer, implements
from credit_numba.rowwise.primitives.select import select
from credit_numba.rowwise.primitives.sort import argsort, sort


@implements("sort")
def _sort(a: Tracer, axis: Any = -1) -> Tracer:
    refusals.check_axis(axis)
    return sort(a)


@implements("argsort")
def _argsort(a: Tracer, axis: Any = -1) -> Tracer:
    refusals.check_axis(axis)
    return argsort(a)


@implements("median")
def _median(a: Any, axis: Any = None) -> Any:
    refusals.check_axis(axis)
    low, *others = map(promoted, select(a, (a.size - 1) // 2, 2 - a.size % 2))
    middle: Any = low
    for high in others:
        middle = np.where(np.isinf(low + high), low * 0.5 + high * 0.5, (low + high) * 0.5)
    return np.where(np.isnan(a.max()), math.nan, middle) if is_float(a) else middle
