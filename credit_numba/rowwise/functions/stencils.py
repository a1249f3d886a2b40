"""Differences and integrals, on tracers."""

import math
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import BOOL
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.promotion import converted, promoted
from credit_numba.rowwise.frontend.tracer import implements, lift
from credit_numba.rowwise.functions.lines import (
    axis_of,
    check_choice,
    cut,
    graph_of,
    known,
    whole_number,
)
from credit_numba.rowwise.functions.masked import Masked

MOST_DIFFERENCES = 16


@implements("diff", masked=True)
def _diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    times = whole_number("n", n, 0, MOST_DIFFERENCES)
    if isinstance(a, Masked) and prepend is None and append is None:
        return _diff(a.packed(), times, axis)[: np.maximum(a.count - times, 0)]
    if any(isinstance(each, Masked) for each in (a, prepend, append)):
        raise refusals.refusal(
            "np.diff of a selection takes no prepend or append; use np.where on the whole row"
        )
    a = lift(graph := graph_of(a, prepend, append), a)
    axis = axis_of(a, axis)

    def end(given: Any) -> list[Any]:
        if given is None or not times:
            return []
        value = lift(graph, given)
        return [value if value.shape else np.broadcast_to(value, (*a.shape[:axis], 1, *a.shape[axis + 1 :]))]

    if len(parts := [*end(prepend), a, *end(append)]) > 1:
        a = np.concatenate(parts, axis)
    for _ in range(times):
        a = (np.not_equal if a.dtype == BOOL else np.subtract)(cut(a, axis, 1, None), cut(a, axis, None, -1))
    return a


@implements("ediff1d")
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    flat = np.ravel(lift(graph_of(ary, to_end, to_begin), ary))
    steps = flat[1:] - flat[:-1]
    ends = [None if end is None else np.ravel(lift(steps.graph, end)) for end in (to_begin, to_end)]
    if not all(np.can_cast(end.dtype, steps.dtype, "same_kind") for end in ends if end is not None):
        raise refusals.refusal(
            "to_begin and to_end must be integers, as the array is; or use astype(float) first"
        )
    parts = [converted(part, steps.dtype) for part in (ends[0], steps, ends[1]) if part is not None]
    return np.concatenate(parts)


def _steps(graph: Any, points: Any, axis: int = -1) -> Any:
    """Constant coordinates are subtracted on the host, before float32 rounds them."""
    return np.diff(
        promoted(lift(graph, points)) if known(points) is None else np.asarray(points, float), axis=axis
    )


def _slopes(f: Any, spacing: Any, order: int) -> Any:
    """Along the last axis. Each is the slope of the parabola through three points, or of a line at an end."""
    if f.shape[-1] <= order:
        raise refusals.refusal(f"np.gradient needs at least {order + 1} elements along the axis")
    if not np.ndim(spacing):
        slopes = np.diff(f) / spacing
        inner, shares = (f[..., 2:] - f[..., :-2]) / (2.0 * spacing), (0.5, 0.5)
    elif np.shape(spacing) != f.shape[-1:]:
        raise refusals.refusal(f"np.gradient has {np.shape(spacing)} coordinates for {f.shape[-1]} values")
    else:
        steps = _steps(f.graph, spacing)
        slopes, share = np.diff(f) / steps, steps[:-1] / (steps[:-1] + steps[1:])
        inner, shares = slopes[..., :-1] * (1 - share) + slopes[..., 1:] * share, (share[:1], 1 - share[-1:])
    first, last = slopes[..., :1], slopes[..., -1:]
    if order == 2:
        first = first + (first - slopes[..., 1:2]) * shares[0]
        last = last + (last - slopes[..., -2:-1]) * shares[1]
    return np.concatenate([first, inner, last], -1)


@implements("gradient")
def _gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    f, order = promoted(lift(graph_of(f, *varargs), f)), whole_number("edge_order", edge_order, 1, 2)
    given = range(f.ndim or 1) if axis is None else axis if isinstance(axis, tuple | list) else [axis]
    axes = [axis_of(f, each) for each in given]
    spacings = [each if known(each) is not None else lift(f.graph, each) for each in varargs or [1.0]]
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise refusals.refusal(
            f"np.gradient has {len(spacings)} spacings for {len(axes)} axes; pass one, or one each"
        )
    results = [
        np.moveaxis(_slopes(np.moveaxis(f, each, -1), spacing, order), -1, each)
        for each, spacing in zip(axes, spacings, strict=True)
    ]
    return results[0] if len(results) == 1 else tuple(results)


def _trapezoids(y: Any, x: Any, dx: Any, axis: Any) -> tuple[Any, int]:
    y = lift(graph := graph_of(y, x, dx), y)
    axis = axis_of(y, axis)
    if x is not None and np.ndim(x if known(x) is not None else lift(graph, x)) == 1:
        dx = _steps(graph, x).reshape(-1, *[1] * (y.ndim - 1 - axis))
    elif x is not None:
        dx = _steps(graph, x, axis)
    return dx * (cut(y, axis, 1, None) + cut(y, axis, None, -1)) * 0.5, axis


@implements("trapezoid", "trapz", "scipy.integrate.trapezoid", masked=True)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    if isinstance(y, Masked):
        axis_of(y.values, axis)
        return np.sum((dx if x is None else np.diff(x)) * (y[1:] + y[:-1]) * 0.5)
    return np.sum(*_trapezoids(y, x, dx, axis))


@implements("scipy.integrate.cumulative_trapezoid")
def _cumulative_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1, initial: Any = None) -> Any:
    check_choice("initial", initial, (None, 0))
    areas, axis = _trapezoids(y, x, dx, axis)
    totals = np.cumsum(areas, axis)
    return (
        totals if initial is None else np.pad(totals, [(int(each == axis), 0) for each in range(totals.ndim)])
    )


@implements("unwrap")
def _unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * math.pi) -> Any:
    if np.result_type(p.in_numpy, lift(p.graph, period).in_numpy).kind in "biu":
        raise refusals.refusal("np.unwrap takes floats in a row function; pass a float period")
    axis = axis_of(p, axis)
    steps, half = promoted(np.diff(p, axis=axis)), period / 2
    wrapped = np.remainder(steps + half, period) - half
    turns = np.rint((np.where((wrapped == -half) & (steps > 0), half, wrapped) - steps) / period)
    turns = np.where(abs(steps) < (half if discont is None else discont), 0, turns)
    return np.concatenate([cut(p, axis, 0, 1), cut(p, axis, 1, None) + np.cumsum(turns, axis) * period], axis)
