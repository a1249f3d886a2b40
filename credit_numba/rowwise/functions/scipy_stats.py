"""The short functions of `scipy.stats`, on tracers. As in SciPy, most work along axis 0 unless told."""

import math
import sys
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from credit_numba.intrinsics.convert import FLOAT64, INT64
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.promotion import converted, is_float, promoted
from credit_numba.rowwise.frontend.tracer import implements
from credit_numba.rowwise.functions.lines import along, as_floats, check_choice, count_of, floats, graph_of
from credit_numba.rowwise.functions.order import order_in_runs
from credit_numba.rowwise.functions.reductions import columns
from credit_numba.rowwise.functions.scans import segmented_scan
from credit_numba.rowwise.primitives.index import take
from credit_numba.rowwise.primitives.scan import scan
from credit_numba.rowwise.primitives.scatter import scatter
from credit_numba.rowwise.primitives.window import shifted

_NORMAL_QUARTILE = 0.6744897501960817


def _elementwise(name: str, *operands: Any) -> Any:
    return getattr(sys.modules["scipy.special"], name)(*operands)


def _omits(nan_policy: Any) -> bool:
    check_choice("nan_policy", nan_policy, ("propagate", "omit"))
    return nan_policy == "omit"


def _ranks(row: Any, size: int, method: str) -> Any:
    """From 1, within each run of `size` elements."""
    if not row.size:
        return row
    column = columns(row)
    start = 0 if size == row.size else column - column % size
    order = order_in_runs([row], size) + start
    ordered, place = take(row, order, is_unique=True), column - start
    is_first = (place == 0) | (ordered != shifted(ordered, -1))
    lowest = scan("maximum", np.where(is_first, column, 0)) - start + 1
    highest = scan("minimum", np.where(shifted(is_first, 1, True), column, row.size), -1) - start + 1
    ranks = {
        "ordinal": place + 1,
        "min": lowest,
        "max": highest,
        "average": lowest + highest,
        "dense": segmented_scan("add", converted(is_first, INT64), size),
    }
    return scatter("set", order, ranks[method], row.size)


@implements("scipy.stats.rankdata")
def _rankdata(a: Any, method: Any = "average", *, axis: Any = None, nan_policy: Any = "propagate") -> Any:
    check_choice("method", method, ("average", "min", "max", "dense", "ordinal"))
    omits, a = _omits(nan_policy), np.ravel(a) if axis is None else a
    ranks = along(a, axis, lambda row, size: _ranks(row, size, method))
    if method != "average" and not is_float(a):
        return ranks
    dtype = (
        promoted(a).dtype if a.size < 2**23 else FLOAT64
    )  # and not half precision, which cannot count so far
    ranks = converted(ranks, dtype) * (0.5 if method == "average" else 1)
    return np.where(np.isnan(a) if omits else np.isnan(a).any(axis, keepdims=True), math.nan, ranks).astype(
        dtype
    )


def _centred(a: Any, axis: Any, nan_policy: Any) -> tuple[Any, Any, Any]:
    """The deviations (0 where omitted), their count, and their mean square (NaN if it is only rounding)."""
    a = as_floats(a.graph, a)
    kept = a == a if _omits(nan_policy) else True
    count = (
        np.sum(kept, axis, keepdims=True) if kept is not True else count_of(a) // max(np.sum(a, axis).size, 1)
    )
    mean = np.sum(np.where(kept, a, 0), axis, keepdims=True) / count
    deviations = np.where(kept, a - mean, 0)
    # The mean's own rounding error is what a constant row would have left.
    error = np.sum(deviations, axis, keepdims=True) / count
    variance = np.sum(deviations * deviations, axis, keepdims=True) / count
    noise = np.maximum((ml_dtypes.finfo(a.dtype).eps * mean) ** 2, error * error * 1.001)
    return deviations, count, np.where(variance <= noise, math.nan, variance)


def _finished(value: Any, axis: Any, keepdims: bool) -> Any:
    return value if keepdims else np.squeeze(value, axis)[()]


@implements("scipy.stats.zscore", masked=True)
def _zscore(a: Any, axis: Any = 0, ddof: Any = 0, nan_policy: Any = "propagate") -> Any:
    deviations, count, variance = _centred(a, axis, nan_policy)
    scores = deviations / np.sqrt(variance * count / np.maximum(count - ddof, 0))
    return np.where(a == a, scores, math.nan)


@implements("scipy.stats.skew", masked=True)
def _skew(
    a: Any, axis: Any = 0, bias: bool = True, nan_policy: Any = "propagate", *, keepdims: bool = False
) -> Any:
    deviations, count, variance = _centred(a, axis, nan_policy)
    skew, n = np.sum(deviations**3, axis, keepdims=True) / count / (variance * np.sqrt(variance)), count * 1.0
    if not bias:
        skew = skew * np.where(n > 2, np.sqrt((n - 1) * n) / np.maximum(n - 2, 1), 1)[()]
    return _finished(skew, axis, keepdims)


@implements("scipy.stats.kurtosis", masked=True)
def _kurtosis(
    a: Any,
    axis: Any = 0,
    fisher: bool = True,
    bias: bool = True,
    nan_policy: Any = "propagate",
    *,
    keepdims: bool = False,
) -> Any:
    deviations, count, variance = _centred(a, axis, nan_policy)
    ratio, n = np.sum(deviations**4, axis, keepdims=True) / count / (variance * variance), count * 1.0
    if not bias:
        corrected = ((n + 1) * ratio - 3 * (n - 1)) * (n - 1) / np.maximum((n - 2) * (n - 3), 1) + 3
        ratio = np.where(n > 3, corrected, ratio)
    return _finished(ratio - 3 if fisher else ratio, axis, keepdims)


@implements("scipy.stats.entropy", masked=True)
def _entropy(pk: Any, qk: Any = None, base: Any = None, axis: Any = 0, *, keepdims: bool = False) -> Any:
    given: Any = [as_floats(graph_of(pk, qk), each) for each in (pk, qk) if each is not None]
    given = given if given[0].is_masked else np.broadcast_arrays(*given)
    shares = [each / np.sum(each, axis, keepdims=True) for each in given]
    total = np.sum(_elementwise("entr" if qk is None else "rel_entr", *shares), axis, keepdims=keepdims)
    return total if base is None else total / np.log(base)


def _scale(scale: Any, normal: float) -> Any:
    if isinstance(scale, str):
        check_choice("scale", scale, ("normal",))
    return normal if isinstance(scale, str) else scale


@implements("scipy.stats.median_abs_deviation", masked=True)
def _median_abs_deviation(
    x: Any,
    axis: Any = 0,
    center: Any = None,
    scale: Any = 1.0,
    nan_policy: Any = "propagate",
    *,
    keepdims: bool = False,
) -> Any:
    median = np.nanmedian if _omits(nan_policy) else np.median
    if center not in (None, np.median, np.mean):
        raise refusals.refusal("center can be np.median or np.mean; or write np.median(abs(x - center(x)))")
    center = median if center is not np.mean else np.nanmean if _omits(nan_policy) else np.mean
    return median(abs(x - center(x, axis, keepdims=True)), axis, keepdims=keepdims) / _scale(
        scale, _NORMAL_QUARTILE
    )


@implements("scipy.stats.iqr", masked=True)
def _iqr(
    x: Any,
    axis: Any = None,
    rng: Any = (25, 75),
    scale: Any = 1.0,
    nan_policy: Any = "propagate",
    interpolation: Any = "linear",
    keepdims: bool = False,
) -> Any:
    percentile = np.nanpercentile if _omits(nan_policy) else np.percentile
    low, high = (
        percentile(x, q, axis, method=interpolation, keepdims=keepdims)
        for q in (np.minimum(*rng), np.maximum(*rng))
    )
    return (high - low) / _scale(scale, 2 * _NORMAL_QUARTILE)


@implements("scipy.stats.gmean", masked=True)
def _gmean(a: Any, axis: Any = 0, *, weights: Any = None, keepdims: Any = False) -> Any:
    return np.exp(np.average(np.log(a), axis, weights, keepdims=keepdims))


@implements("scipy.stats.trim_mean")
def _trim_mean(a: Any, proportiontocut: Any, axis: Any = 0) -> Any:
    a, axis = (np.ravel(a), 0) if axis is None else (a, axis)
    ordered = np.moveaxis(np.sort(a, axis), axis, -1)
    size = ordered.shape[-1]
    if not 0 <= (dropped := int(proportiontocut * size)) <= size - dropped:
        raise refusals.refusal("proportiontocut is outside its range; keep it from 0 to 0.5")
    return np.where(np.isnan(a).any(axis), math.nan, ordered[..., dropped : size - dropped].mean(-1))[()]


@implements("scipy.signal.detrend")
def _detrend(data: Any, axis: Any = -1, type: Any = "linear") -> Any:
    check_choice("type", type, ("linear", "l", "constant", "c"))
    centred = np.moveaxis(data - np.mean(data, axis, keepdims=True), axis, -1)
    if type.startswith("l") and (size := centred.shape[-1]) > 1:
        t = converted(columns(centred[(0,) * (centred.ndim - 1)]), centred.dtype) - (size - 1) / 2
        centred = centred - t * (np.sum(t * centred, -1, keepdims=True) / (size * (size * size - 1) / 12))
    return np.moveaxis(centred, -1, axis)


def _normal(standard: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """`standard` takes the score and the scale. As in SciPy, a scale that is not positive gives NaN."""

    def function(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
        x, loc, scale = floats(x, loc, scale)
        return np.where(scale > 0, standard((x - loc) / scale, scale), math.nan)

    return function


for _name, _standard in {
    "pdf": lambda z, scale: np.exp(z * z * -0.5) / (scale * math.sqrt(2 * math.pi)),
    "logpdf": lambda z, scale: z * z * -0.5 - np.log(scale * math.sqrt(2 * math.pi)),
    "cdf": lambda z, scale: _elementwise("ndtr", z),
    "sf": lambda z, scale: _elementwise("ndtr", -z),
    "logcdf": lambda z, scale: _elementwise("log_ndtr", z),
    "logsf": lambda z, scale: _elementwise("log_ndtr", -z),
}.items():
    implements(f"scipy.stats.norm.{_name}")(_normal(_standard))


@implements("scipy.stats.norm.ppf")
def _normal_quantile(q: Any, loc: Any = 0, scale: Any = 1) -> Any:
    q, loc, scale = floats(q, loc, scale)
    return np.where(scale > 0, _elementwise("ndtri", q) * scale + loc, math.nan)
