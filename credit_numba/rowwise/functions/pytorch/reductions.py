"""PyTorch's reductions, scans and sorts."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.promotion import as_working, is_float
from credit_numba.rowwise.frontend.tracer import FUNCTIONS, Tracer
from credit_numba.rowwise.functions.elementwise import stop_gradient
from credit_numba.rowwise.functions.lines import count_of, whole_number
from credit_numba.rowwise.functions.pytorch import dtypes
from credit_numba.rowwise.functions.pytorch.shapes import axes, axis, places
from credit_numba.rowwise.functions.pytorch.table import Kind, spell_all, spells
from credit_numba.rowwise.primitives.keys import tying_keys
from credit_numba.rowwise.primitives.ordered import ordered
from credit_numba.rowwise.primitives.ties import first_of_ties

_FEW = 16  # so many are gathered one by one, and their gradient needs no scatter


class Found(NamedTuple):
    values: Any
    indices: Any


class Extremes(NamedTuple):
    min: Any
    max: Any


def scipy(name: str, *arguments: Any, **keywords: Any) -> Any:
    return FUNCTIONS["as_numpy"](f"scipy.special.{name}", None, arguments, keywords)


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda input, dim=None, keepdim=False: function(input, axes(input, dim), keepdims=keepdim)


def _spread(function: Callable[..., Any]) -> Callable[..., Any]:
    def spread(
        input: Any, dim: Any = None, unbiased: Any = True, keepdim: Any = False, *, correction: Any = None
    ) -> Any:
        dim, unbiased = (None, dim) if type(dim) is bool else (dim, unbiased)
        ddof = int(unbiased) if correction is None else correction
        return function(input, axes(input, dim), ddof=ddof, keepdims=keepdim)

    return spread


def _with_mean(function: Callable[..., Any]) -> Callable[..., Any]:
    def both(input: Any, dim: Any = None, unbiased: Any = True, keepdim: Any = False, **named: Any) -> Any:
        mean = np.mean(input, axes(input, None if type(dim) is bool else dim), keepdims=keepdim)
        return _spread(function)(input, dim, unbiased, keepdim, **named), mean

    return both


def _extreme(reduce: Any, find: Any, pairwise: Any) -> Callable[..., Any]:
    def extreme(input: Any, dim: Any = None, keepdim: Any = False, *, other: Any = None) -> Any:
        if other is not None or (isinstance(dim, Tracer) and not dtypes.is_number(dim)):
            return pairwise(input, dim if other is None else other)
        if dim is None:
            return reduce(input)
        along = axis(input, dim)
        indices = find(input, along, keepdims=keepdim)
        if is_float(input) and input.is_row:
            input = _with_one_winner(input, along, find)
        return Found(reduce(input, along, keepdims=keepdim), indices)

    return extreme


def _with_one_winner(input: Any, along: int, find: Any) -> Any:
    """Along a `dim`, the whole gradient goes to the index that is returned."""
    if input.is_masked:
        is_first = input.selection.ranks == find(input)
        return input.like(first_of_ties(as_working(input.values), is_first & input.mask, input.mask.size))
    moved: Any = np.moveaxis(input, along, -1)
    is_first = places(moved, -1) == find(moved, -1, keepdims=True)
    flat = first_of_ties(as_working(moved.flattened()), is_first.flattened(), moved.shape[-1])
    return np.moveaxis(flat.shaped(moved.shape), -1, along)


@spells("argsort", Kind.INDEXED)
def _argsort(input: Any, dim: Any = -1, descending: Any = False, *, stable: Any = False) -> Any:
    """Ties keep their order, and NaN is the largest, in both directions."""
    along = axis(input, dim)
    if descending and input.is_masked:
        input = input.like(~tying_keys(as_working(input.values)))
    elif descending:
        input = ~tying_keys(as_working(input.flattened())).shaped(input.shape)
    return np.argsort(input, along)


@spells("sort", Kind.INDEXED)
def _sort(input: Any, dim: Any = -1, descending: Any = False, *, stable: Any = False) -> Found:
    order, along = _argsort(input, dim, descending), axis(input, dim)
    if not descending:
        return Found(np.sort(input, along), order)
    return Found(input[order], order) if input.is_masked else _first(input, order, input.shape[along], along)


@spells("topk", Kind.INDEXED)
def _topk(input: Any, k: Any, dim: Any = -1, largest: Any = True, sorted: Any = True) -> Found:
    along = axis(input, dim)
    return _first(input, _argsort(input, dim, largest), whole_number("k", k, 0, input.shape[along]), along)


def _first(input: Any, order: Any, count: int, along: int) -> Found:
    indices = order[(slice(None),) * along + (slice(count),)]
    if input.size != input.shape[along] or count <= _FEW or not is_float(input):
        return Found(np.take_along_axis(input, indices, along), indices)
    return Found(
        ordered(as_working(input.flattened()), order.flattened(), count).shaped(indices.shape), indices
    )


def _at_rank(input: Any, rank: Any, along: int, keepdim: Any) -> Found:
    """`rank` may differ along the other axes, and then has this one too."""
    if input.ndim == 1:
        found = np.sort(input)[rank], np.argsort(input)[rank]
        return Found(*[each[..., None] if keepdim else each for each in found])
    ranks = np.zeros([1] * input.ndim, int) + rank
    taken = [np.take_along_axis(each(input, along), ranks, along) for each in (np.sort, np.argsort)]
    return Found(*[each if keepdim else np.squeeze(each, along) for each in taken])


@spells("kthvalue", Kind.INDEXED)
def _kthvalue(input: Any, k: Any, dim: Any = -1, keepdim: Any = False) -> Found:
    along = axis(input, dim)
    return _at_rank(input, whole_number("k", k, 1, input.shape[along]) - 1, along, keepdim)


def _median(skips_nan: bool, input: Any, dim: Any = None, keepdim: Any = False) -> Any:
    """The lower of the two middle values."""
    if dim is None:
        middle = stop_gradient(_median(skips_nan, np.ravel(input), 0).values)
        if not is_float(input):
            return middle
        # Ties share the gradient, as they do that of a maximum.
        return np.max(np.where((input == middle) | (middle != middle), input, -math.inf))
    along = axis(input, dim)
    count = count_of(input) if input.is_masked else input.shape[along]
    if not is_float(input):
        return _at_rank(input, (count - 1) // 2, along, keepdim)
    is_nan = input != input
    if skips_nan:
        nans = np.sum(is_nan, along, keepdims=input.ndim > 1)
        return _at_rank(input, np.maximum(count - nans - 1, 0) // 2, along, keepdim)
    values, indices = _at_rank(input, (count - 1) // 2, along, keepdim)
    has_nan, first_nan = (each(is_nan, along, keepdims=keepdim) for each in (np.any, np.argmax))
    return Found(np.where(has_nan, math.nan, values), np.where(has_nan, first_nan, indices))


def _quantile(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda input, q, dim=None, keepdim=False, *, interpolation="linear": function(
        input, q, axes(input, dim), method=interpolation, keepdims=keepdim
    )


def _running(ufunc: np.ufunc) -> Callable[..., Found]:
    def running(input: Any, dim: Any) -> Found:
        values = ufunc.accumulate(input, along := axis(input, dim))
        is_record = (input == values) | (input != input)
        indices = np.maximum.accumulate(np.where(is_record, places(input, along), 0), along)
        # Along one of several axes, ties would share the scan's gradient.
        return Found(values if input.ndim == 1 else np.take_along_axis(input, indices, along), indices)

    return running


@spells("vector_norm", Kind.FLOATS, is_method=False)
def vector_norm(input: Any, ord: Any = 2, dim: Any = None, keepdim: Any = False) -> Any:
    ord = float(ord) if isinstance(ord, Tracer) else ord
    return np.linalg.vector_norm(input, ord=ord, axis=axes(input, dim), keepdims=keepdim)


@spells("norm", Kind.FLOATS)
def _norm(input: Any, p: Any = "fro", dim: Any = None, keepdim: Any = False) -> Any:
    return vector_norm(input, 2 if p is None or (isinstance(p, str) and p == "fro") else p, dim, keepdim)


@spells("histc", Kind.INDEXED)
def _histc(input: Any, bins: Any = 100, min: Any = 0, max: Any = 0) -> Any:
    counts = np.histogram(input, bins, None if min == max == 0 else (min, max))[0]
    return dtypes.promoted(counts, input.dtype)


@spells("searchsorted", Kind.INDEXED, is_method=False)
def _searchsorted(sorted_sequence: Any, input: Any, *, right: Any = False, side: Any = None) -> Any:
    if np.ndim(sorted_sequence) != 1:
        raise refusals.refusal("the sorted sequence has several axes; pass one with one axis")
    return np.searchsorted(sorted_sequence, input, side or ("right" if right else "left"))


spell_all(
    Kind.PROMOTING,
    {
        **{
            name: _reduction(getattr(np, name))
            for name in ("sum", "nansum", "prod", "amax", "amin", "any", "all", "argmax", "argmin")
        },
        "count_nonzero": lambda input, dim=None: np.count_nonzero(input, axes(input, dim)),
        "max": _extreme(np.max, np.argmax, np.maximum),
        "min": _extreme(np.min, np.argmin, np.minimum),
        "aminmax": lambda input, *, dim=None, keepdim=False: Extremes(
            *[_reduction(each)(input, dim, keepdim) for each in (np.min, np.max)]
        ),
        "median": functools.partial(_median, False),
        "nanmedian": functools.partial(_median, True),
        "cumsum": lambda input, dim: np.cumsum(input, axis(input, dim)),
        "cumprod": lambda input, dim: np.cumprod(input, axis(input, dim)),
        "cummax": _running(np.maximum),
        "cummin": _running(np.minimum),
        "diff": lambda input, n=1, dim=-1, prepend=None, append=None: np.diff(
            input,
            n,
            axis(input, dim),
            **{key: each for key, each in (("prepend", prepend), ("append", append)) if each is not None},
        ),
        "trace": lambda input: np.trace(input),
    },
)
spell_all(
    Kind.FLOATS,
    {
        "mean": _reduction(np.mean),
        "nanmean": _reduction(np.nanmean),
        "var": _spread(np.var),
        "std": _spread(np.std),
        "var_mean": _with_mean(np.var),
        "std_mean": _with_mean(np.std),
        "quantile": _quantile(np.quantile),
        "nanquantile": _quantile(np.nanquantile),
        "logsumexp": _reduction(functools.partial(scipy, "logsumexp")),
        "logcumsumexp": lambda input, dim: np.logaddexp.accumulate(input, axis(input, dim)),
        "dist": lambda input, other, p=2: vector_norm(input - other, p),
        "linalg.norm": lambda input, ord=None, dim=None, keepdim=False: np.linalg.norm(
            input, ord, axes(input, dim), keepdim
        ),
        "vecdot": lambda x, y, *, dim=-1: np.sum(product := x * y, axis(product, dim)),
        "trapezoid trapz": lambda y, x=None, *, dx=1.0, dim=-1: np.trapezoid(y, x, dx, axis(y, dim)),
    },
)
spell_all(
    Kind.INDEXED,
    {
        "bincount": lambda input, weights=None, minlength=0: np.bincount(input, weights, minlength),
        "bucketize": lambda input, boundaries, *, right=False: _searchsorted(boundaries, input, right=right),
    },
)
