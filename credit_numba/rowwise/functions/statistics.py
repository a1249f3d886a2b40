"""Weighted means, covariances and polynomial fits, on tracers."""

import math
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import FLOAT64
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.tracer import implements, lift
from credit_numba.rowwise.functions.elementwise import stop_gradient
from credit_numba.rowwise.functions.lines import (
    as_floats,
    axis_of,
    check_choice,
    check_vector,
    count_of,
    graph_of,
    in_float64,
    known,
    known_or_traced,
    require,
    whole_number,
)
from credit_numba.rowwise.functions.masked import Masked

MOST_VARIABLES = 8
HIGHEST_FITTED_DEGREE, HIGHEST_DEGREE = 8, 64


@implements("average", masked=True)
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    graph = graph_of(a, weights)
    a = as_floats(graph, a)
    if weights is None:
        mean = np.mean(a, axis, keepdims=keepdims)
        total = (
            np.sum(np.ones_like(a), axis, keepdims=keepdims)
            if isinstance(a, Masked)
            else a.size / max(mean.size, 1)
        )
    else:
        weights = as_floats(graph, weights)
        if not (isinstance(a, Masked) or isinstance(weights, Masked)) and weights.shape != a.shape:
            if axis is None or weights.shape != (a.shape[axis_of(a, axis)],):
                raise refusals.refusal(
                    f"weights has the shape {weights.shape}; pass {a.shape}, or a vector along `axis`"
                )
            weights = np.broadcast_to(weights.reshape(-1, *[1] * (a.ndim - 1 - axis_of(a, axis))), a.shape)
        total = np.sum(weights, axis, keepdims=keepdims)
        require(graph, total != 0, "the weights of an average sum to 0; test their sum with an `if` first")
        mean = np.sum(a * weights, axis, keepdims=keepdims) / total
    return (mean, np.zeros_like(mean) + total) if returned else mean


def _variables(graph: Any, given: Any, rowvar: bool) -> list[Any]:
    if isinstance(given, Masked):
        return [as_floats(graph, given)]
    table = as_floats(graph, given)
    if table.ndim not in (1, 2):
        raise refusals.refusal(f"a covariance takes one or two axes, not the shape {table.shape}")
    table = table[None] if table.ndim == 1 else table if rowvar else table.T
    if len(table) > MOST_VARIABLES:
        raise refusals.refusal(
            f"this has {len(table):,} variables, over the limit of {MOST_VARIABLES}; check `rowvar`"
        )
    return [table[at] for at in range(len(table))]


def _covariances(
    m: Any, y: Any, rowvar: bool, ddof: Any, weights: tuple[Any, Any] = (None, None)
) -> list[list[Any]]:
    graph = graph_of(m, y, *weights)
    rows = [row for given in (m, y) if given is not None for row in _variables(graph, given, rowvar)]
    if len({row.size for row in rows if not isinstance(row, Masked)}) > 1:
        raise refusals.refusal(
            f"the variables have the lengths {[row.size for row in rows]}; they must agree"
        )
    frequency, reliability = (1 if each is None else as_floats(graph, each) for each in weights)
    weight: Any = None if all(each is None for each in weights) else frequency * reliability
    centred = [row - _average(row, weights=weight) for row in rows]
    total = count_of(rows[0]) if weight is None else weight.sum()
    freedom = np.maximum(total - ddof * (1 if weight is None else (weight * reliability).sum() / total), 0)

    def entry(first: int, second: int) -> Any:
        products = centred[min(first, second)] * centred[max(first, second)]
        return (products if weight is None else products * weight).sum() / freedom

    return [[entry(first, second) for second in range(len(rows))] for first in range(len(rows))]


def _matrix(entries: list[list[Any]]) -> Any:
    return entries[0][0] if len(entries) == 1 else lift(entries[0][0].graph, entries)


@implements("cov", masked=True)
def _cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
) -> Any:
    return _matrix(_covariances(m, y, rowvar, int(not bias) if ddof is None else ddof, (fweights, aweights)))


@implements("corrcoef", masked=True)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    entries = _covariances(x, y, rowvar, 1)
    spreads = [np.sqrt(row[at]) for at, row in enumerate(entries)]
    return _matrix(
        [
            [np.clip(entry / first / second, -1, 1) for entry, second in zip(row, spreads, strict=True)]
            for row, first in zip(entries, spreads, strict=True)
        ]
    )


@implements("polyfit", masked=True)
def polyfit(
    x: Any, y: Any, deg: Any, rcond: Any = None, full: bool = False, w: Any = None, cov: bool = False
) -> Any:
    """In float64, by polynomials that are orthogonal on the points (Forsythe, 1957), with a pass for each."""
    for name, value, only in (("rcond", rcond, None), ("full", full, False), ("cov", cov, False)):
        check_choice(name, value, (only,))
    degree, graph = whole_number("deg", deg, 0, HIGHEST_FITTED_DEGREE), graph_of(x, y, w)

    def wide(name: str, value: Any) -> Any:
        if isinstance(value, Masked):
            return value.astype(FLOAT64)
        check_vector(name, value := in_float64(graph, value), degree + 1)
        return value

    x, y = wide("x", x), wide("y", y)
    weight = np.ones_like(x) if w is None else wide("w", w) ** 2
    centre = stop_gradient((weight * x).sum() / weight.sum())
    # Each polynomial is kept twice: as values at the points, and as coefficients with the lowest first.
    t, values = x - centre, np.ones_like(x)
    earlier_values: Any = 0.0
    earlier_norm: Any = 1.0
    terms: list[Any] = [1.0]
    earlier_terms: list[Any] = []
    fit: list[Any] = [0.0] * (degree + 1)
    size: Any = 0.0
    is_degenerate: Any = weight.sum() == 0
    for _ in range(degree + 1):
        norm = (weight * values * values).sum()
        is_degenerate = is_degenerate | (norm <= size * 1e-24) & (size < math.inf)  # only rounding is left
        share = (weight * values * y).sum() / norm
        fit[: len(terms)] = [old + share * term for old, term in zip(fit, terms, strict=False)]
        size = (weight * (t * values) ** 2).sum() + 1e-6 * centre * centre * norm
        mean, ratio = (weight * t * values * values).sum() / norm, norm / earlier_norm
        values, earlier_values, earlier_norm = (t - mean) * values - ratio * earlier_values, values, norm
        columns = zip([0.0, *terms], [*terms, 0.0], [*earlier_terms, 0.0, 0.0], strict=True)
        terms, earlier_terms = [a - (centre + mean) * b - ratio * c for a, b, c in columns], terms
    message = (
        f"np.polyfit needs more than {degree} distinct points in every row; lower deg, or test with an `if`"
    )
    require(graph, ~is_degenerate, message)
    return np.stack(fit[::-1]).astype(FLOAT64)


@implements("polyval", masked=True)
def _polyval(p: Any, x: Any) -> Any:
    graph, p = graph_of(p, x), p.coeffs if isinstance(p, np.poly1d) else p
    coefficients = known_or_traced(graph, p)
    check_vector("p", coefficients)
    whole_number("len(p)", coefficients.size, 0, HIGHEST_DEGREE + 1)
    if known(x) is not None and coefficients.dtype == FLOAT64:
        x = in_float64(graph, x)
    x = x if isinstance(x, Masked) else lift(graph, x)
    result = np.zeros_like(x)
    for at in range(coefficients.size):
        result = result * x + coefficients[at]
    return result
