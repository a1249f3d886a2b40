"""Counting into bins, on tracers."""

from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import FLOAT64, INT64
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.promotion import as_working, converted, is_float, promoted
from credit_numba.rowwise.frontend.tracer import Tracer, implements, lift
from credit_numba.rowwise.functions.lines import (
    check_vector,
    flat_row,
    graph_of,
    in_float64,
    known,
    known_or_traced,
    numpy_dtype,
    require,
    whole_number,
)
from credit_numba.rowwise.functions.masked import Masked
from credit_numba.rowwise.functions.searching import read, searchsorted
from credit_numba.rowwise.primitives.scatter import scatter

MOST_BINS = 2**20
_BAD_RANGE = (
    "a histogram's range is not finite, is reversed, or is too narrow for its bins; "
    "pass range=(low, high), which leaves out NaN and infinities, or use fewer bins"
)


def _operands(a: Any, weights: Any) -> tuple[Any, Any, Any]:
    """The flat values, their mask and their weights. The last two may be None."""
    if isinstance(a, Masked):
        if weights is not None and not (
            isinstance(weights, Masked) and weights.mask.position == a.mask.position
        ):
            raise refusals.refusal("the weights of x[mask] must be selected by the same mask")
        return a.values, a.mask, None if weights is None else weights.values
    if isinstance(weights, Masked):
        raise refusals.refusal("weights[mask] needs values that are selected by the same mask")
    graph = graph_of(a, weights)
    a = lift(graph, a)
    if weights is not None and (weights := lift(graph, weights)).shape != a.shape:
        raise refusals.refusal(f"weights has the shape {weights.shape}; give one for each value, {a.shape}")
    return flat_row(a), None, None if weights is None else flat_row(weights)


def _totals(index: Any, mask: Any, weights: Any, bins: int) -> Any:
    index = converted(index if mask is None else np.where(mask, index, -1), INT64)
    if weights is None:
        return converted(scatter("count", index, None, bins), INT64)
    return scatter("add", index, as_working(weights), bins)


def _even_edges(values: Any, mask: Any, bins: int, bounds: Any) -> Any:
    """`np.linspace` with NumPy's own roundings, so that a value on an edge falls in the same bin."""
    graph, dtype = values.graph, numpy_dtype(values) if is_float(values) else FLOAT64
    if bounds is not None and (
        not isinstance(bounds, tuple | list | np.ndarray | Tracer) or len(bounds) != 2
    ):
        raise refusals.refusal(f"range is {bounds!r}; pass (low, high)")
    if bounds is not None and known(bounds) is not None:
        try:
            return np.histogram_bin_edges(np.zeros(0, dtype), bins, bounds)  # type: ignore[arg-type]
        except ValueError:
            raise refusals.refusal(
                f"range is {bounds!r}; pass finite bounds, the lower first, with room for {bins:,} bins"
            ) from None
    if bounds is None:
        wide, selected = converted(values, dtype), True if mask is None else mask
        is_empty = np.sum(selected) == 0 if values.size else True
        low: Any = np.where(is_empty, 0, np.min(wide, initial=np.inf, where=selected))
        high: Any = np.where(is_empty, 1, np.max(wide, initial=-np.inf, where=selected))
        spacing = np.result_type(dtype, 1.0)
    else:
        low, high = (lift(graph, bound) for bound in bounds)
        require(graph, np.isfinite(high - low) & (low <= high), _BAD_RANGE)
        samples = low.in_numpy, high.in_numpy
        spacing = np.result_type(*samples, 1.0)
        dtype = np.result_type(*samples, dtype)

    def rounded(value: Any) -> Any:
        return converted(value, spacing)

    margin = np.where(rounded(low) == rounded(high), 0.5, 0.0)
    low, high = rounded(rounded(low) - margin), rounded(rounded(high) + margin)
    numbers: Any = Tracer(graph, graph.columns(bins + 1))
    step = rounded(rounded(high - low) / bins)
    edges = converted(np.where(numbers == bins, high, rounded(rounded(rounded(numbers) * step) + low)), dtype)
    require(graph, edges[:-1] < edges[1:], _BAD_RANGE)
    return edges


def _exactly(graph: Any, edges: Any) -> Any:
    if isinstance(edges, Tracer):
        return edges
    return in_float64(graph, edges) if edges.dtype == FLOAT64 else lift(graph, edges)


def _even_bins(values: Any, edges: Any) -> Any:
    """Rounding may put the estimate one bin out, which its edges settle. Values outside them get -1."""
    table, last = _exactly(values.graph, edges).flattened(), edges.size - 2
    low, high = (promoted(read(table, at)) for at in (0, last + 1))
    values = converted(values, low.dtype if not is_float(values) or low.dtype == FLOAT64 else table.dtype)
    guess = np.clip(converted((values - low) / (high - low) * (last + 1), INT64), 0, last)
    index = guess - (values < read(table, guess)) + ((values >= read(table, guess + 1)) & (guess < last))
    return np.where((values >= low) & (values <= high), index, -1)


def _edges(values: Any, mask: Any, bins: Any, bounds: Any) -> tuple[Any, bool]:
    """With whether they are evenly spaced."""
    if isinstance(bins, str):
        raise refusals.refusal(
            f"bins={bins!r} would give each row its own number of bins; pass a number, or the edges"
        )
    edges = known_or_traced(values.graph, bins)
    if not edges.shape:
        return _even_edges(values, mask, whole_number("bins", bins, 1, MOST_BINS), bounds), True
    check_vector("bins", edges, 2)
    require(values.graph, ~(edges[:-1] > edges[1:]), "a histogram's edges must not fall; sort them")
    return edges, False


@implements("histogram_bin_edges", masked=True)
def _histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    return _edges(*_operands(a, weights)[:2], bins, range)[0]


@implements("histogram", masked=True)
def _histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    values, mask, weights = _operands(a, weights)
    edges, is_even = _edges(values, mask, bins, range)
    if is_even:
        index = _even_bins(values, edges)
    else:  # the last bin includes its upper edge
        index = searchsorted(edges[:-1], values, "right") - 1
        index = np.where(searchsorted(edges[-1:], values, "left") == 0, index, -1)
    totals = _totals(index, mask, weights, edges.size - 1)
    if density:
        return totals / np.diff(edges) / totals.sum(), edges
    return totals if weights is None or is_float(weights) else converted(totals, weights.dtype), edges


@implements("bincount", masked=True)
def _bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    if not (bins := whole_number("minlength", minlength, 0, MOST_BINS)):
        raise refusals.refusal(
            "np.bincount needs `minlength`, one more than the largest value, to fix the number of bins"
        )
    values, mask, weights = _operands(x, weights)
    if is_float(values) or (mask is None and np.ndim(x) != 1):
        raise refusals.refusal(
            "np.bincount takes integers along one axis; use astype(int) and ravel(), or np.histogram"
        )
    is_inside = (values >= 0) & (values < bins)
    message = f"np.bincount has a value outside 0 to {bins - 1}; raise minlength, or use np.clip"
    require(values.graph, is_inside if mask is None else is_inside | ~mask, message)
    return _totals(values, mask, None if weights is None else promoted(weights), bins)
