"""Medians and quantiles, on tracers. Each is one selection of two neighbouring ranks."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import FLOAT32, FLOAT64, INT64
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.promotion import as_working, converted, is_float, promoted
from credit_numba.rowwise.frontend.tracer import Tracer, implements, lift
from credit_numba.rowwise.functions.groups import Groups
from credit_numba.rowwise.functions.lines import (
    check_choice,
    flat_row,
    in_float64,
    known,
    known_or_traced,
    require,
)
from credit_numba.rowwise.functions.order import masked_last, sorted_runs
from credit_numba.rowwise.primitives.index import take
from credit_numba.rowwise.primitives.select import select
from credit_numba.rowwise.primitives.window import Layout, view

_MOST_SELECTIONS = 4  # more quantiles than this are read from one sort
# Hyndman and Fan's alpha and beta, for the methods that interpolate between plotting positions.
_PLOTTING = {
    **dict.fromkeys(["inverted_cdf", "averaged_inverted_cdf", "interpolated_inverted_cdf"], (0, 1)),
    "closest_observation": (-0.5, 1.5),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
# These give an element, whose rank they round from the position.
_ROUNDING: dict[str, Callable[[Any], Any]] = {
    "lower": np.floor,
    "higher": np.ceil,
    "nearest": np.rint,
    "inverted_cdf": np.ceil,
    "closest_observation": lambda at: np.ceil(at) + (at % 2 == 0),
}
_METHODS = tuple(dict.fromkeys(["linear", "midpoint", *_ROUNDING, *_PLOTTING]))


class _Ordered:
    """The elements of each group by rank. `count` leaves out masked ones, and NaNs if they are skipped."""

    def __init__(self, a: Any, axis: Any, keepdims: bool, skips_nan: bool) -> None:
        self.groups = groups = Groups.of(a, axis, keepdims)
        values, mask, self.count = groups.values, groups.mask, groups.count
        self.graph, self.has_nan = values.graph, False
        if is_float(values) and skips_nan:
            mask = values == values if mask is None else mask & (values == values)
            self.count = groups.fold("add", converted(mask, INT64))
        elif is_float(values) and groups.size:
            self.has_nan = np.isnan(
                groups.fold("maximum", as_working(values if mask is None else np.where(mask, values, 0)))
            )
        self._values = values if mask is None else masked_last(values, mask)

    def at(self, rank: Any, count: int = 1) -> list[Any]:
        """At a rank inside the group, and perhaps the next, which is anything if that is outside."""
        size, number = self.groups.size, self._values.size // self.groups.size
        if number == 1 and not np.ndim(rank) and self._values.is_row:
            return list(select(self._values, rank, count))
        ordered = sorted_runs(flat_row(self._values), size)
        ranks = [np.minimum(rank + step, size - 1) for step in range(count)]
        if known(rank) is not None and not np.ndim(rank):
            return [view(ordered, Layout.of(int(each), [number], [size])) for each in ranks]
        starts: Any = Tracer(self.graph, self.graph.columns(number))
        indices = [converted(starts * size + each, INT64) for each in ranks]
        return [take(ordered, flat_row(each)).shaped(each.shape) for each in indices]

    def or_nan(self, value: Any) -> Any:
        is_nan = self.has_nan | (self.count == 0)
        if is_nan is False:
            return value
        if not is_float(value):
            require(self.graph, self.count > 0, "a quantile of no integers has no value; select at least one")
            return value
        return np.where(is_nan, math.nan, value)

    def of_nothing(self) -> Any:
        return self.groups.fold("add", promoted(self._values)) * math.nan


def _median(
    skips_nan: bool, a: Any, axis: Any = None, *, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    ordered = _Ordered(a, axis, keepdims, skips_nan)
    if not ordered.groups.size:
        return ordered.groups.finished(ordered.of_nothing())
    is_odd = ordered.count % 2 == 1
    low, *others = map(
        promoted, ordered.at(np.maximum(ordered.count - 1, 0) // 2, 1 if is_odd is True else 2)
    )
    middle: Any = low
    for following in others:
        high: Any = following if is_odd is False else np.where(is_odd, low, following)
        middle = np.where(np.isinf(low + high), low * 0.5 + high * 0.5, (low + high) * 0.5)
    return ordered.groups.finished(ordered.or_nan(middle + 0.0))  # NumPy's mean of -0.0 is 0.0


def _cast(value: Any, dtype: np.dtype) -> Any:
    return converted(value, dtype) if isinstance(value, Tracer) else np.asarray(value, dtype)[()]


def _position(count: Any, q: Any, method: str, rounded: Callable[[Any], Any]) -> Any:
    if method not in _PLOTTING:
        return rounded((count - 1) * q)
    alpha, beta = _PLOTTING[method]
    if alpha + beta == 1:
        return rounded(count * q) + (alpha - 1)
    return count * q + (alpha + q * (1 - alpha - beta)) - 1


def _between(low: Any, high: Any, weight: Any) -> Any:
    """From the nearer end, as NumPy does. Halving first keeps a difference of large numbers finite."""
    scale = np.where(np.isinf(high - low), np.ones_like(low) * 0.5, 1)
    low, high, nearer = (
        low * scale,
        high * scale,
        _cast(np.where(weight < 0.5, weight, weight - 1), low.dtype),
    )
    return (np.where(weight < 0.5, low, high) + (high - low) * nearer) / scale


def _one_quantile(ordered: _Ordered, q: Any, method: str, dtype: np.dtype) -> Any:
    """`q` is float64. NumPy has it in `dtype`, whose rounding decides on which side of a rank it falls."""
    count, last = _cast(ordered.count, FLOAT64), np.maximum(ordered.count - 1, 0)
    is_discrete = method in (*_ROUNDING, "midpoint", "averaged_inverted_cdf")
    at = _position(
        count, q, method, lambda value: _cast(_cast(value, dtype), FLOAT64) if is_discrete else value
    )
    if method in _ROUNDING:
        return ordered.or_nan(*ordered.at(np.clip(_cast(_ROUNDING[method](at), INT64), 0, last)))
    weight, rank = at - np.floor(at), _cast(np.floor(at), INT64)
    if is_discrete:
        weight = (weight > 0) * 0.5 + (0.5 if method == "averaged_inverted_cdf" else 0.0)
    low, high = map(promoted, ordered.at(np.clip(rank, 0, last), 2))
    return ordered.or_nan(_between(low, np.where((rank < 0) | (rank >= last), low, high), weight))


def _quantile(
    skips_nan: bool,
    whole: int,
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    overwrite_input: bool = False,
    method: Any = "linear",
    keepdims: bool = False,
    weights: Any = None,
) -> Any:
    check_choice("method", method, _METHODS)
    if weights is not None:
        raise refusals.refusal(
            "a quantile takes no weights in a row function; with order = np.argsort(x), "
            "use np.searchsorted in np.cumsum(weights[order])"
        )
    if type(q) in (tuple, list) and known(q) is None and len(q) <= _MOST_SELECTIONS:
        # Scalars stay float64, and are checked on the host.
        return np.stack(
            [_quantile(skips_nan, whole, a, each, axis, method=method, keepdims=keepdims) for each in q]
        )
    ordered = _Ordered(a if known(a) is None else lift(q.graph, a), axis, keepdims, skips_nan)
    graph, groups = ordered.graph, ordered.groups
    given = known_or_traced(graph, q)
    require(graph, (given >= 0) & (given <= whole), f"q is outside its range; keep it from 0 to {whole}")
    dtype, shape = FLOAT32 if given.dtype == FLOAT32 else FLOAT64, given.shape
    levels = _cast(_cast(_cast(given, FLOAT64) / whole, dtype), FLOAT64)

    def one(level: Any) -> Any:
        return _one_quantile(ordered, level, method, dtype) if groups.size else ordered.of_nothing()

    if not shape:
        return groups.finished(one(levels))
    if 0 < given.size <= _MOST_SELECTIONS or not groups.size:
        results = np.stack([groups.finished(one(level)) for level in np.ravel(levels)])
        return results.reshape(shape + results.shape[1:])
    each_shape = np.shape(groups.finished(groups.fold("add", as_working(groups.values))))
    return one(in_float64(graph, levels).reshape(-1, 1)).reshape(shape + each_shape)


for _prefix in ("", "nan"):
    implements(f"{_prefix}median", masked=True)(functools.partial(_median, bool(_prefix)))
    implements(f"{_prefix}quantile", masked=True)(functools.partial(_quantile, bool(_prefix), 1))
    implements(f"{_prefix}percentile", masked=True)(functools.partial(_quantile, bool(_prefix), 100))
