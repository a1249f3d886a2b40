"""A group's mean and variance from one read, for any float32 values. Everything here is a macro.

A thread sums in float32 around a mean of its own. Its sums then move to float64, around the group's first
element, where they can simply be added.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from credit_numba.intrinsics.arithmetic import OPERATIONS, add, maximum, minimum, multiply, multiply_add
from credit_numba.intrinsics.control import either, loop
from credit_numba.intrinsics.convert import FLOAT32, FLOAT64, cast
from credit_numba.intrinsics.indices import divide
from credit_numba.ops.group_norm.channels_last.part import Part, Strip
from credit_numba.ops.group_norm.channels_last.tiling import VECTORS_AT_ONCE, Work

subtract, negative = OPERATIONS["subtract"], OPERATIONS["negative"]
# Vectors in one float32 sum.
_CHUNK = 32
# Between these, a sum of squares has neither overflowed nor lost anything that matters to underflow.
_LEAST, _MOST = np.float32(2.0**-70), np.float32(2.0**100)


class Moments(NamedTuple):
    """The normalised value is `(x * factor - shift - offset) * scale`, with `factor` a power of two.

    Each is an ordinary float32, even if the variance is not, or if it is tiny beside the mean.
    """

    factor: Any
    shift: Any
    offset: Any
    scale: Any

    def near(self, x: Any) -> Any:
        return multiply_add(x, self.factor, negative(self.shift))


def tree_sum(values: Sequence[Any]) -> Any:
    """Of a power of two of them, so that equal values have an exact mean."""
    half = len(values) // 2
    return add(tree_sum(values[:half]), tree_sum(values[half:])) if half else values[0]


def by_run(work: Work, lanes: Sequence[Any]) -> list[Any]:
    return [tree_sum(lanes[at : at + work.run]) for at in range(0, work.lanes, work.run)]


def own_sums(work: Work, part: Part, strip: Strip, eps: Any) -> tuple[Sequence[Any], Sequence[Any]]:
    """For each run of lanes: the sums of the gaps from the group's first element, and of their squares."""
    runs = range(work.lanes // work.run)
    firsts = [divide(part.channel(strip) + run * work.run, work.each)[0] * work.each for run in runs]
    origins = [part.first_pixel(strip, channel) for channel in firsts]

    def chunk(start: Any, totals: Any) -> Any:
        stop = minimum(start + _CHUNK, part.count)
        sample = [part.load(strip, minimum(start + at, stop - 1)) for at in range(VECTORS_AT_ONCE)]
        share = np.float32(1 / (VECTORS_AT_ONCE * work.run))
        shifts = [
            multiply(each, share) for each in by_run(work, list(map(tree_sum, zip(*sample, strict=True))))
        ]

        def add_vector(step: Any, sums: Any, x: Sequence[Any]) -> Any:
            near = [subtract(each, shifts[lane // work.run]) for lane, each in enumerate(x)]
            return tuple(map(add, sums[0], near)), tuple(map(multiply_add, near, near, sums[1]))

        zeros = (np.float32(0),) * work.lanes
        linear, squares = [
            by_run(work, each) for each in part.sweep(strip, 1, add_vector, (zeros, zeros), (start, stop))
        ]

        def moved() -> Any:
            count, pairs = cast((stop - start) * work.run, FLOAT64), []
            for run in runs:
                gap, first = (
                    subtract(cast(shifts[run], FLOAT64), cast(origins[run], FLOAT64)),
                    cast(linear[run], FLOAT64),
                )
                total = multiply_add(count, gap, first)
                second = multiply_add(gap, add(total, first), cast(squares[run], FLOAT64))
                pairs.append((add(totals[run][0], total), add(totals[run][1], second)))
            return tuple(pairs)

        def add_in_float64(step: Any, totals: Any) -> Any:
            pairs = list(totals)
            for lane, each in enumerate(part.load(strip, step)):
                first, second = pairs[run := lane // work.run]
                gap = subtract(cast(each, FLOAT64), cast(origins[run], FLOAT64))
                pairs[run] = add(first, gap), multiply_add(gap, gap, second)
            return tuple(pairs)

        is_usual = tree_sum(squares) < _MOST
        for each in squares:
            is_usual = is_usual & (add(each, cast(eps, FLOAT32)) > _LEAST)
        return either(is_usual, moved, lambda: loop(start, stop, 1, add_in_float64, totals))

    totals = loop(0, part.count, _CHUNK, chunk, ((np.float64(0), np.float64(0)),) * len(runs))
    return [first for first, _ in totals], [second for _, second in totals]


def finished(linear: Any, squares: Any, origin: Any, share: Any, eps: Any) -> Moments:
    """From a whole group's sums. `share` is 1 over its size."""
    gap, mean_square = multiply(linear, share), multiply(squares, share)
    variance = maximum(subtract(mean_square, multiply(gap, gap)), np.float64(0))
    deviation = OPERATIONS["sqrt"](add(variance, eps))
    # The mean counts too, or that of a large and constant group would overflow.
    size = maximum(deviation, multiply(OPERATIONS["absolute"](origin), np.float64(2.0**-100)))
    exponent = minimum(maximum(OPERATIONS["logb"](size), np.float64(-126)), np.float64(126))
    factor = OPERATIONS["ldexp"](np.float64(1), negative(exponent))
    shift = cast(multiply(add(origin, gap), factor), FLOAT32)
    offset = multiply_add(gap, factor, subtract(multiply(origin, factor), cast(shift, FLOAT64)))
    scale = OPERATIONS["divide"](np.float64(1), multiply(deviation, factor))
    return Moments(cast(factor, FLOAT32), shift, cast(offset, FLOAT32), cast(scale, FLOAT32))
