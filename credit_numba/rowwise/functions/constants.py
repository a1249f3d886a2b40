"""Real arrays and lists in a body. Regular ones become arithmetic on the column, and take no memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import BOOL, FLOAT32, FLOAT64, FLOAT_DTYPES
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.graph import Graph
from credit_numba.rowwise.frontend.promotion import converted, float_dtype
from credit_numba.rowwise.frontend.purity import unwatched
from credit_numba.rowwise.frontend.tracer import Tracer, call, implements, is_supported, lift, tracers_in
from credit_numba.rowwise.functions.elementwise import where
from credit_numba.rowwise.functions.shapes import by_numpy
from credit_numba.rowwise.ir.types import Level
from credit_numba.rowwise.primitives.index import ramp
from credit_numba.rowwise.primitives.literal import Literal
from credit_numba.rowwise.primitives.window import Layout, view

MOST_LITERAL_BYTES = 2**20
_SHORT = 64  # so many elements are as quick to load as to compute
_MOST_OFFSET = 1024  # times their spread, that values may lie from 0 and still be rounded to float32
_FLOAT32 = np.finfo(FLOAT32)
_MOST_RUNS = 4
_MOST_PERIODS_TRIED = 16


@implements("lift_array")
@unwatched
def lift_array(graph: Graph, value: Any, beside: Sequence[Any], is_exact: bool = False) -> Tracer:
    """Unless it `is_exact` or needs its digits, float64 is rounded to the precision of what it meets."""
    if next(tracers_in([value]), None) is not None:
        return call("array", value.tolist() if isinstance(value, np.ndarray) else value)
    if isinstance(value, np.ma.MaskedArray) or not isinstance(value, np.ndarray | list | tuple | range):
        raise refusals.refusal(
            f"a row function cannot use a {type(value).__name__} from outside; pass it as an argument"
        )
    array = by_numpy(lambda: np.asarray(value))
    if not is_supported(array.dtype):
        raise refusals.refusal(
            f"a row function computes with real numbers, not with an array of {array.dtype}; "
            "convert it to a float, bool or integer type below uint64"
        )
    if (
        any(length > 1 and not stride for length, stride in zip(array.shape, array.strides, strict=True))
        and array.size
    ):
        distinct = array[tuple(slice(None if stride else 1) for stride in array.strides)]
        return call("broadcast_to", lift_array(graph, distinct, beside, is_exact), array.shape).renewed()
    dtype, needs_float64 = array.dtype, _needs_float64(array)
    if dtype == FLOAT64 and not (is_exact or needs_float64):
        others = [each for each in beside if isinstance(each, Tracer) and each.level > Level.CALL]
        dtype = (
            float_dtype([each.values if each.is_masked else each for each in others])
            if others
            else graph.arithmetic
        )
    flat = _constant(graph, array.ravel(), dtype)
    if flat is None:
        raise refusals.refusal(
            f"this constant array takes {array.size * dtype.itemsize:,} bytes, over the limit of "
            f"{MOST_LITERAL_BYTES:,} for one that is compiled in; pass it as an argument"
        )
    if needs_float64 and dtype != FLOAT64:
        graph.take_as_integer_data(flat.position)
    return Tracer(graph, flat.position, sample=np.zeros(1, array.dtype)).shaped(array.shape)


def _needs_float64(array: np.ndarray) -> bool:
    """Whether float32 would lose what tells its elements apart, as it does for timestamps."""
    if array.dtype != FLOAT64 and (array.dtype.kind not in "iu" or array.itemsize < 4):
        return False
    if array.dtype != FLOAT64 and max(-int(array.min(initial=0)), array.max(initial=0)) <= max(
        2**24, array.size
    ):
        return False
    with np.errstate(all="ignore"):
        is_finite = np.isfinite(array)
        rounded = abs(array[is_finite & (array.astype(FLOAT32) != array)])
    if not rounded.size:
        return False
    low, high = float(array[is_finite].min()), float(array[is_finite].max())
    is_out_of_range = rounded.min() < _FLOAT32.smallest_normal or float(rounded.max()) > float(_FLOAT32.max)
    loses_units = ((rounded > max(2**24, array.size)) & (rounded < 2.0**63)).any()
    return bool(is_out_of_range or loses_units or 0 < (high - low) * _MOST_OFFSET < rounded.max())


def _bits(array: np.ndarray) -> np.ndarray:
    """For comparing, since -0.0 equals 0.0 and NaN equals nothing."""
    return array.view(f"u{array.itemsize}")


def _number(graph: Graph, value: Any, dtype: np.dtype) -> Tracer:
    return converted(lift(graph, np.asarray(value, dtype).item()), dtype)


def _constant(graph: Graph, given: np.ndarray, dtype: np.dtype) -> Tracer | None:
    """None if it is irregular and too large."""
    array = np.ascontiguousarray(given, dtype)
    bits, size = _bits(array), array.size
    is_change = bits[1:] != bits[:-1]
    if not is_change.any():
        return Tracer(graph, graph.spread(_number(graph, array[0] if size else 0, dtype).position, size))
    found = _progression(graph, given, array)
    if found is None and size > _SHORT:
        found = _in_runs(graph, given, dtype, np.flatnonzero(is_change) + 1)
    if found is None and size > _SHORT:
        found = _periodic(graph, given, dtype, bits)
    if found is None and array.nbytes <= MOST_LITERAL_BYTES:
        held = array.astype(np.uint8) if dtype == BOOL else array
        found = Tracer(graph, graph.add(Literal(held.tobytes(), held.dtype, size)))
    return None if found is None else converted(found, dtype)


def _progression(graph: Graph, given: np.ndarray, array: np.ndarray) -> Tracer | None:
    """As from `arange` and `linspace`, and only if the same arithmetic gives every element's bits."""
    size, is_float = array.size, array.dtype in FLOAT_DTYPES
    first, second, third, last = (
        float(given[min(at, size - 1)]) if is_float else int(given[min(at, size - 1)])
        for at in (0, 1, 2, size)
    )
    if not np.isfinite(first + second + last) or (
        size > 2 and not np.isclose(third - second, second - first, 0.1, 0)
    ):
        return None
    numbers = np.arange(size)

    def gives(values: np.ndarray, count: int = size) -> bool:
        return np.array_equal(_bits(values.astype(array.dtype))[:count], _bits(array)[:count])

    if first % 1 == second % 1 == 0 and max(abs(first), abs(second - first) * size) < 2**52:
        start, step = int(first), int(second - first)
        if gives(start + step * numbers):
            return Tracer(graph, ramp(graph, start, step, size))
    if not is_float or size <= _SHORT:
        return None
    columns: Any = converted(Tracer(graph, graph.columns(size)), FLOAT64)
    for slope in ((last - first) / (size - 1), second - first):
        if gives(values := numbers * slope + first, size - 1):
            line = columns * slope + first
            return line if gives(values) else where(columns == size - 1, last, line)
    divisor = np.rint((size - 1) / (last - first)).item() if last != first else 0
    return (
        (columns + first * divisor) / divisor
        if divisor and gives((numbers + first * divisor) / divisor)
        else None
    )


def _in_runs(graph: Graph, given: np.ndarray, dtype: np.dtype, starts: np.ndarray) -> Tracer | None:
    """A few runs of equal elements, or any number of one length, as from `i // k`."""
    size = given.size
    if len(starts) < _MOST_RUNS:
        columns: Any = Tracer(graph, graph.columns(size))
        result = _constant(graph, given[:1].repeat(size), dtype)
        for start in starts.tolist():
            result = where(columns >= start, _number(graph, given[start], dtype), result)
        return result
    if (length := int(np.gcd.reduce(np.diff(starts)))) == 1:
        return None
    missing = int(-starts[0] % length)  # from the first run
    shorter = _constant(graph, given[np.arange(-missing, size, length).clip(0)], dtype)
    return (
        None
        if shorter is None
        else _part(view(shorter, Layout.of(0, [shorter.size, length], [1, 0])), missing, size)
    )


def _periodic(graph: Graph, given: np.ndarray, dtype: np.dtype, bits: np.ndarray) -> Tracer | None:
    """As from `i % k`."""
    size = given.size
    is_start = bits[1 : size // 2 + 1] == bits[0]
    is_start &= bits[: size // 2] != bits[0] if bits[1] == bits[0] else True
    for period in (np.flatnonzero(is_start)[:_MOST_PERIODS_TRIED] + 1).tolist():
        if np.array_equal(bits[period:], bits[:-period]):
            shorter = _constant(graph, given[:period], dtype)
            layout = Layout.of(0, [-(-size // period), period], [0, 1])
            return None if shorter is None else _part(view(shorter, layout), 0, size)
    return None


def _part(row: Tracer, start: int, size: int) -> Tracer:
    return view(row, Layout.of(start, [size], [1]))
