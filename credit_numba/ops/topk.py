"""The largest or smallest elements of each row, and their columns."""

import operator
from typing import Any, NamedTuple

import numpy as np

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.ops import checks
from credit_numba.rowwise.decorator import row_op
from credit_numba.rowwise.frontend.arguments import Static
from credit_numba.rowwise.frontend.definition import Taken
from credit_numba.rowwise.frontend.promotion import is_float
from credit_numba.rowwise.frontend.tracer import lift
from credit_numba.rowwise.functions.reductions import columns
from credit_numba.rowwise.primitives.index import take
from credit_numba.rowwise.primitives.keys import tying_keys


class TopK(NamedTuple):
    values: Any
    indices: Any


def _check(arguments: Taken) -> None:
    checks.rows(arguments, "x")
    if not isinstance(arguments["k"], int | np.integer):
        raise ArgumentTypeError(
            f"k is {checks.shown(arguments['k'])}; pass an int, which is the results' width"
        )
    if type(arguments["largest"]) is int:
        raise ArgumentTypeError(
            f"largest is {arguments['largest']}; pass a bool. topk has no dim: pass axis= by name"
        )
    arguments["k"] = Static(int(arguments["k"]))
    if not checks.is_none(arguments["lengths"]):
        checks.one_per_row(arguments, "lengths", "x")


def ranking_keys(x: Any, largest: bool = True) -> Any:
    """Integers whose stable order is that of `topk`."""
    keys = tying_keys(x)
    return ~keys if largest else keys


def first_of(keys: Any, k: int) -> Any:
    """The columns of the k smallest keys, in order."""
    return np.argsort(keys, stable=True)[:k]


@row_op(per_row=["lengths"], check=_check)
def topk(x: Any, k: int, largest: bool = True, sorted: bool = True, lengths: Any = None) -> TopK:
    """`(values, indices)` of each row's k largest elements, or smallest, in order.

    NaN is the largest value, and ties go to the lower index. The results are in order even without `sorted`.
    With `lengths`, only so many of each row's first elements count. If that is fewer than k, the indices
    end in -1, and the values in the worst that the dtype has.
    """
    checks.flag("largest", largest)
    checks.flag("sorted", sorted)
    if not 0 <= (k := operator.index(k)) <= len(x):
        raise ArgumentError(f"k is {k}, but a row has {len(x)} elements; use 0 to {len(x)}")
    keys = ranking_keys(x, largest)
    if lengths is None:
        indices = first_of(keys, k)
        return TopK(take(x, indices, is_unique=True), indices)
    lengths = checks.per_row(lift(x.graph, lengths))
    indices = first_of(np.where(columns(x) < lengths, keys, np.iinfo(keys.dtype).max), k)
    is_real, values = indices < lengths, take(x, indices, is_unique=True)
    return TopK(np.where(is_real, values, _worst(x, largest)), np.where(is_real, indices, -1))


def _worst(x: Any, largest: bool) -> Any:
    if is_float(x):
        return -np.inf if largest else np.inf
    if x.dtype.kind == "b":
        return not largest
    return np.iinfo(x.dtype).min if largest else np.iinfo(x.dtype).max
