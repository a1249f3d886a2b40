"""Keeps sums of squares inside the range of floats, at no cost to ordinary rows.

A kernel first takes its statistics as they stand. Only if one is very large or very small does it take the
row again, scaled to a size of about 1.
"""

from typing import Any, NamedTuple

import numpy as np

from credit_numba.rowwise.frontend.promotion import as_float
from credit_numba.rowwise.frontend.tracer import Tracer, bind, lift
from credit_numba.rowwise.functions.elementwise import stop_gradient
from credit_numba.rowwise.ir.types import Level
from credit_numba.rowwise.primitives.elementwise import Operation
from credit_numba.rowwise.primitives.usually import Usually


class Rescaling(NamedTuple):
    """Per-row values, which are 0 and 1 in ordinary rows."""

    origin: Any
    factor: Any

    def of(self, x: Any) -> Any:
        scaled = (as_float(x) - self.origin) * self.factor
        # A node of its own, or a gradient would move the factor outside its sums.
        return bind(Operation("same"), scaled)

    def of_eps(self, eps: Any) -> Any:
        """`eps` is in the units of x²."""
        _require_in_range(eps, self.factor)
        return eps * self.factor * self.factor


def _require_in_range(eps: Any, like: Tracer) -> None:
    """A number is rounded to float32 for the kernel, and must not vanish or overflow there."""
    graph, limits = like.graph, np.finfo(np.float32)
    if like.dtype != limits.dtype or (eps := lift(graph, eps)).level != Level.CALL:
        return
    least, most = float(limits.smallest_normal), float(limits.max)
    graph.require(
        (~(((eps > 0) & (eps < least)) | (eps > most))).position,
        f"eps is outside the range of float32; use 0, or {least:.2g} to {most:.2g}, or pass float64 rows",
    )


def rescaling(x: Any, square: Any, least: Any = 0.0, centred: bool = False) -> Rescaling:
    """`square` is a statistic of the unscaled row, in the units of x².

    The row is scaled as if it had an element of size `least`. If it is `centred`, only the differences
    between its elements matter, and so it is moved towards 0 first.
    """
    x = as_float(x)
    limits = np.finfo(x.dtype)
    # A gradient holds the statistic's reciprocal to the power 1.5, and a second derivative more.
    bound, tiny = 2.0 ** (limits.maxexp // 2 - 4), float(limits.smallest_normal)
    is_usual = (square > 1 / bound) & (square < bound)

    def usually(usual: float, otherwise: Any) -> Any:
        if is_usual.level is Level.CALL:  # the host computes it
            return stop_gradient(np.where(is_usual, usual, otherwise))
        graph = x.graph
        operands = is_usual.position, graph.constant(usual, otherwise.dtype), otherwise.position
        return stop_gradient(Tracer(graph, graph.add(Usually(), *operands)))

    highest, lowest = x.max(), x.min()
    origin = np.minimum(np.maximum(lowest, 0), highest) if centred else np.zeros_like(highest)
    size = np.maximum(np.maximum(highest - origin, origin - lowest), least)
    return Rescaling(usually(0, origin), usually(1, 1 / np.clip(size, tiny, 1 / tiny)))
