"""Running sums, products and extremes, on tracers."""

from typing import Any

from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.promotion import positions_as, result_dtype, working_dtype
from credit_numba.rowwise.frontend.tracer import Tracer, implements
from credit_numba.rowwise.primitives.scan import scan


@implements("cumsum")
def _cumsum(a: Tracer, axis: Any = None) -> Tracer:
    refusals.check_axis(axis)
    (position,) = positions_as([a], working_dtype(result_dtype([a])))
    return scan("add", Tracer(a.graph, a.graph.spread(position, 1)))
