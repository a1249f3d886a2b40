"""Lowers a float32 division whose divisor serves many dividends, by taking its reciprocal once.

The hardware's division is twice as long, and calls a slow routine for zeros and subnormals.
"""

import enum
from typing import Any

from credit_numba.intrinsics.convert import FLOAT32
from credit_numba.rowwise.ir.builder import Builder
from credit_numba.rowwise.ir.types import Level
from credit_numba.rowwise.primitives.elementwise import apply


class Division(enum.Enum):
    """Each with its instructions for an element."""

    GENERAL = "5"
    SPLIT = "3, and about one quotient in a million is rounded the wrong way"
    BOUNDED = "3, with the bits of the general form, where nothing can overflow"
    PRODUCT = "1, where nothing can overflow, and up to 1.5 out in the last place"
    RECIPROCAL = "1 over a number that is far from 0 and from infinity"


def divide(graph: Any, form: Division, is_narrow: bool, dividend: int, divisor: int) -> int:
    """In a narrow row, the per-row divisions are much of a thread's work, and are shortened too.

    Elsewhere they stay, since without their calls the assembler takes up to half as many registers again.
    """
    above, below = graph.nodes[dividend], graph.nodes[divisor]
    is_reused = (
        graph.is_even(divisor) if above.is_row else is_narrow and below.level == Level.CALL < above.level
    )
    if form is Division.RECIPROCAL:
        return _reciprocal(graph, divisor, is_narrow)
    if below.dtype != FLOAT32 or not is_reused:
        return apply(graph, "divide", dividend, divisor)
    if form is Division.GENERAL:
        dividend, divisor = _with_a_normal_reciprocal(graph, dividend, divisor)
        return apply(graph, "quotient", dividend, divisor, _reciprocal(graph, divisor, is_narrow))
    if form is Division.SPLIT:
        return _by_split_reciprocal(graph, *_with_a_normal_reciprocal(graph, dividend, divisor))
    reciprocal = _reciprocal(graph, divisor, is_narrow)
    estimate = apply(graph, "multiply", dividend, reciprocal)
    if form is Division.PRODUCT:
        return estimate
    # These signs keep that of a zero.
    excess = apply(graph, "multiply_add", estimate, divisor, apply(graph, "negative", dividend))
    return apply(graph, "multiply_add", excess, apply(graph, "negative", reciprocal), estimate)


def _with_a_normal_reciprocal(graph: Builder, dividend: int, divisor: int) -> tuple[int, int]:
    """Both scaled, so that the divisor is not negative, and neither it nor its reciprocal is subnormal."""

    def number(value: float) -> int:
        return graph.constant(value, FLOAT32)

    size = apply(graph, "absolute", divisor)
    scale = apply(graph, "where", apply(graph, "less", size, number(2.0**-100)), number(2.0**64), number(1))
    scale = apply(graph, "where", apply(graph, "greater", size, number(2.0**100)), number(2.0**-64), scale)
    scale = apply(graph, "copysign", scale, divisor)
    return apply(graph, "multiply", dividend, scale), apply(graph, "multiply", divisor, scale)


def _reciprocal(graph: Builder, divisor: int, is_short: bool) -> int:
    """The short form is the hardware's estimate and one Newton step, with which its division begins."""
    one = graph.constant(1, FLOAT32)
    if graph.nodes[divisor].level == Level.CALL or not is_short:
        return apply(graph, "divide", one, divisor)
    return apply(graph, "quotient", one, divisor, apply(graph, "quick_reciprocal", divisor))


def _by_split_reciprocal(graph: Builder, dividend: int, divisor: int) -> int:
    """The reciprocal in two parts. Both are positive, so an infinite dividend needs no test."""
    one, under_one, least = (graph.constant(each, FLOAT32) for each in (1, 1 - 2.0**-22, 2.0**-30))
    high = apply(graph, "multiply", apply(graph, "quick_reciprocal", divisor), under_one)
    shortfall = apply(graph, "multiply_add", high, apply(graph, "negative", divisor), one)
    shortfall = apply(graph, "fmax", shortfall, least)  # it is NaN if the divisor is 0 or infinite
    low = apply(graph, "multiply", high, apply(graph, "multiply_add", shortfall, shortfall, shortfall))
    return apply(graph, "multiply_add", dividend, high, apply(graph, "multiply", dividend, low))
