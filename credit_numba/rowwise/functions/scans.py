"""Running sums, products and extremes, on tracers."""

import functools
import math
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import BOOL, FLOAT64, INT64
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.promotion import as_working, converted, is_float, promoted
from credit_numba.rowwise.frontend.tracer import Tracer, implements
from credit_numba.rowwise.functions.elementwise import astype
from credit_numba.rowwise.functions.lines import along, axis_of, check_choice
from credit_numba.rowwise.functions.masked import Masked
from credit_numba.rowwise.functions.reductions import columns
from credit_numba.rowwise.primitives.group import repeat
from credit_numba.rowwise.primitives.reduce import identity
from credit_numba.rowwise.primitives.scan import recurrence, scan
from credit_numba.rowwise.primitives.window import Layout, shifted, view

_ON_BOOLS = {"logical_and": "minimum", "logical_or": "maximum", "logical_xor": "add"}
_SKIPPING_NAN = {"fmax": "maximum", "fmin": "minimum"}


def segmented_scan(kind: str, row: Any, size: int) -> Any:
    """It starts afresh every `size` elements, of int64, float32 or float64."""
    if size == row.size or not row.size:
        return scan(kind, row)
    place = columns(row) % size
    if kind == "add" and is_float(row):
        return recurrence(converted(place > 0, row.dtype), row)
    if kind == "add":  # integers wrap, so the difference is exact
        total = scan(kind, row)
        return total - repeat(view(total - row, Layout.of(0, [row.size // size], [size])), size)
    # A part's product can overflow where the running one does not.
    running = converted(row, FLOAT64) if kind == "multiply" and is_float(row) else row
    for distance in [2**power for power in range((size - 1).bit_length())]:
        earlier = np.where(place >= distance, shifted(running, -distance), _neutral(kind, row.dtype))
        running = getattr(np, kind)(earlier, running)
    return converted(running, row.dtype)


def _neutral(kind: str, dtype: np.dtype) -> Any:
    return identity("maximum" if kind == "logaddexp" else kind, dtype).item()


def _running(name: str, flat: Any, size: int, mask: Any = None) -> Any:
    kind = (_ON_BOOLS | _SKIPPING_NAN).get(name, name)
    row = promoted(flat) if name == "logaddexp" else as_working(flat != 0 if name in _ON_BOOLS else flat)
    if skips_nan := name in _SKIPPING_NAN and is_float(row):
        mask = row == row if mask is None else mask & (row == row)
    total = segmented_scan(
        kind, row if mask is None else np.where(mask, row, _neutral(kind, row.dtype)), size
    )
    if skips_nan:
        return np.where(segmented_scan("add", converted(mask, INT64), size) > 0, total, math.nan)
    if name in _ON_BOOLS:
        return converted(total & 1, BOOL)
    return converted(total, flat.dtype) if kind in ("maximum", "minimum") and not is_float(flat) else total


def accumulate(name: str, a: Any, axis: Any = 0, dtype: Any = None) -> Any:
    if isinstance(a, Masked):
        check_choice("axis", axis, (None, 0, -1))
        values = a.values if dtype is None else astype(a.values, dtype)
        total = _running(name, values, values.size, a.mask)
        return a.like(total if dtype is None else astype(total, dtype))
    total = along(a if dtype is None else astype(a, dtype), axis, functools.partial(_running, name))
    dtype = a.dtype if dtype is None and a.was_cast and is_float(a) and name not in _ON_BOOLS else dtype
    return total if dtype is None else astype(total, dtype)


def _register(name: str, word: str, neutral: int) -> None:
    @implements(f"cum{word}", masked=True)
    def plain(a: Any, axis: Any = None, dtype: Any = None) -> Any:
        return accumulate(name, a, axis, dtype)

    @implements(f"nancum{word}", masked=True)
    def skipping_nan(a: Any, axis: Any = None, dtype: Any = None) -> Any:
        return accumulate(name, np.where(a == a, a, neutral), axis, dtype)

    @implements(f"cumulative_{word}")
    def cumulative(x: Tracer, *, axis: Any = None, dtype: Any = None, include_initial: bool = False) -> Any:
        if axis is None and x.ndim > 1:
            raise refusals.refusal(f"np.cumulative_{word} needs `axis` for a value with several axes")
        total = accumulate(name, x, axis, dtype)
        if not include_initial:
            return total
        widths = [(int(each == axis_of(total, axis or 0)), 0) for each in range(total.ndim)]
        return np.pad(total, widths, constant_values=neutral)


_register("add", "sum", 0)
_register("multiply", "prod", 1)
for _name in ("add", "multiply", "maximum", "minimum", "logaddexp", *_ON_BOOLS, *_SKIPPING_NAN):
    implements(f"{_name}.accumulate", masked=True)(functools.partial(accumulate, _name))
