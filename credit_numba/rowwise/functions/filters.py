"""Convolutions and first-order recursive filters, on tracers."""

import functools
import operator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.promotion import converted, promoted
from credit_numba.rowwise.frontend.tracer import implements, lift, lift_all
from credit_numba.rowwise.functions.lines import (
    axis_of,
    check_choice,
    check_vector,
    flat_row,
    graph_of,
    known,
    known_or_traced,
)
from credit_numba.rowwise.primitives.scan import recurrence
from credit_numba.rowwise.primitives.window import Layout, embed, view

MOST_TAPS = 512
_MOST_UNROLLED = 24  # more taps than this take too long to compile one by one


def _over_windows(row: Any, taps: Any, start: int, size: int) -> Any:
    def windows(values: Any) -> Any:
        return sliding_window_view(np.pad(values, len(taps) - 1), len(taps))[start : start + size]

    products = windows(row) * taps[::-1]
    if known(taps) is None or not np.isfinite(taps).all():
        products = np.where(windows(np.ones_like(row, bool)), products, np.zeros_like(products))
    return converted(products.sum(-1), products.dtype)


def _filtered(row: Any, taps: Any, start: int, size: int) -> Any:
    """`size` elements of the full convolution. No tap multiplies padding, so an infinite one gives no NaN."""
    if len(taps) > _MOST_UNROLLED:
        return _over_windows(row, taps, start, size)
    terms = []
    for lag, tap in enumerate(taps):
        first, stop = max(lag - start, 0), min(row.size + lag - start, size)
        if first < stop:
            product = view(row, Layout.of(first + start - lag, [stop - first], [1])) * tap
            terms.append(embed(product, Layout.of(first, [stop - first], [1]), size))
    return functools.reduce(operator.add, terms)


def _taps(graph: Any, name: str, given: Any) -> Any:
    taps: Any = np.ravel(known_or_traced(graph, given))
    if not 0 < taps.size <= MOST_TAPS:
        raise refusals.refusal(
            f"{name} has {taps.size:,} taps, and the limit is 1 to {MOST_TAPS:,}; "
            "for a long moving average, subtract two slices of np.cumsum"
        )
    return taps


def _convolve(is_correlation: bool, a: Any, v: Any, mode: Any) -> Any:
    check_choice("mode", mode, ("full", "same", "valid"))
    graph = graph_of(a, v)
    a, v = (np.atleast_1d(known_or_traced(graph, each)) for each in (a, v))
    check_vector("the first array", a, 1)
    check_vector("the second array", v, 1)
    is_swapped, v = v.size > a.size, v[::-1] if is_correlation else v
    row, taps = lift(graph, v if is_swapped else a), _taps(graph, "the filter", a if is_swapped else v)
    centre = len(taps) // 2 if is_correlation and is_swapped else (len(taps) - 1) // 2
    start, more = {"full": (0, 1), "same": (centre, 0), "valid": (len(taps) - 1, -1)}[mode]
    return _filtered(flat_row(row), taps, start, row.size + more * (len(taps) - 1))


implements("convolve")(lambda a, v, mode="full": _convolve(False, a, v, mode))
implements("correlate")(lambda a, v, mode="valid": _convolve(True, a, v, mode))


@implements("scipy.signal.lfilter")
def _lfilter(b: Any, a: Any, x: Any, axis: Any = -1, zi: Any = None) -> Any:
    x = promoted(lift(graph := graph_of(b, a, x, zi), x))
    check_vector("x", x, 1)
    axis_of(x, axis)
    forward, backward = _taps(graph, "b", b), _taps(graph, "a", a)
    scale, *feedback = backward[:3]
    if len(feedback) > 1 or (zi is not None and max(len(forward) - 1, len(feedback)) != 1):
        raise refusals.refusal(
            "lfilter takes one or two coefficients in `a`, and `zi` only at first order; "
            "chain first-order filters for a higher one"
        )
    x, forward = flat_row(x), forward / scale
    y = _filtered(x, forward, 0, x.size)
    if zi is not None:
        check_vector("zi", state := lift(graph, zi), 1)
        y = y + embed(flat_row(state), Layout.of(0, [1], [1]), x.size)
    decay = lift_all(-feedback[0] / scale if feedback else 0.0, y)[0]
    y = recurrence(converted(decay, y.dtype), y) if feedback else y
    return y if zi is None else (y, decay * y[-1:] + sum(tap * x[-1:] for tap in forward[1:]))
