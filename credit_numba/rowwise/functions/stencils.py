"""Differences and short filters, on tracers."""

from typing import Any

from credit_numba.rowwise.frontend.tracer import Tracer, implements
from credit_numba.rowwise.primitives.window import Layout, view


@implements("diff")
def _diff(a: Tracer) -> Any:
    return view(a, Layout.of(1, [a.size - 1], [1])) - view(a, Layout.of(0, [a.size - 1], [1]))
