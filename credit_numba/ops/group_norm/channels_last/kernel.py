"""The kernel: the passes over a strip, all in one launch if it is held, and otherwise one in each."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import cuda

from credit_numba.intrinsics import cluster, dependent_launch
from credit_numba.intrinsics.arithmetic import OPERATIONS, add, minimum, multiply, multiply_add
from credit_numba.intrinsics.control import loop, when
from credit_numba.intrinsics.convert import FLOAT32, FLOAT64, HALF_DTYPES, cast
from credit_numba.intrinsics.definition import macro
from credit_numba.intrinsics.indices import as_index, divide
from credit_numba.kernel.backend import Source
from credit_numba.ops.group_norm.channels_last import moments
from credit_numba.ops.group_norm.channels_last.moments import Moments, by_run, negative, subtract
from credit_numba.ops.group_norm.channels_last.part import Image, Part, Sizes, Strip
from credit_numba.ops.group_norm.channels_last.sums import Sums, shared_array
from credit_numba.ops.group_norm.channels_last.tiling import Tiling

_ONE = np.float32(1)
_MOMENTS, _SUMS = 0, 1  # the exchanges
# A strip that is too long to hold is summed in runs of this many vectors, so that roundings do not pile up.
_RUN = 128


@functools.cache
def kernel_source(tiling: Tiling, passes: tuple[str, ...], starts_early: bool) -> Source:
    """Each cluster takes every so many strips. Without clusters, each block takes one part of one."""
    work = tiling.work

    def run_thread(place: Any, sizes: Any, eps: Any, images: Any, parameters: Any, scratch: Any) -> None:
        (thread, block, blocks), sizes = map(as_index, place), Sizes(*sizes)
        images = [Image(*each) for each in images]
        first, number = divide(block, sizes.parts)
        # Each launch starts with the pixels that the last one left in L2.
        part = Part(tiling, sizes, thread, number, images[: work.inputs], work.passes.index(passes[0]) == 1)
        stride, sums = divide(blocks, sizes.parts)[0], Sums(tiling, sizes, part, scratch[0])
        if starts_early:
            dependent_launch.wait_for_previous_kernel()
        if tiling.is_held:
            part.fetch_all(part.strip(first))

        def one_strip(number: Any, turn: Any) -> Any:
            strip = _StripPasses(tiling, sizes, part, sums, part.strip(number), turn, number + stride)
            strip.run(passes, eps, images[-1], parameters, scratch[1:])
            return turn + 1

        loop(first, sizes.strips, stride, one_strip, as_index(0))
        if tiling.cluster > 1:
            cluster.wait()  # a peer may still be reading this block's sums

    body = macro(run_thread, returns_nothing=True)

    def group_norm_channels_last(sizes: Any, eps: Any, images: Any, parameters: Any, scratch: Any) -> None:
        body((cuda.threadIdx.x, cuda.blockIdx.x, cuda.gridDim.x), sizes, eps, images, parameters, scratch)

    return Source(
        group_norm_channels_last, {"launch_bounds": (tiling.threads, tiling.blocks_per_multiprocessor)}
    )


class _StripPasses:
    """With `g` the gradient before the activation, and `n` the normalised value, the gradient of `x` is
    `(g w - mean(g w) - n mean(g w n)) / deviation`. Those of the parameters are the sums of `g n` and `g`.
    """

    def __init__(
        self, tiling: Tiling, sizes: Sizes, part: Part, sums: Sums, strip: Strip, turn: Any, following: Any
    ) -> None:
        self._tiling, self._work, self._part, self._sums = tiling, tiling.work, part, sums
        self._strip, self._turn = strip, turn
        self._next, self._has_next = part.strip(following), following < sizes.strips
        self._share = OPERATIONS["divide"](np.float64(1), cast(sizes.pixels * tiling.work.each, FLOAT64))
        self._statistics = shared_array(tiling, "statistics")

    def run(self, passes: Sequence[str], eps: Any, result: Image, parameters: Any, terms: Any) -> None:
        work, part, strip, is_held = self._work, self._part, self._strip, self._tiling.is_held
        if is_held:
            part.wait()
        if "moments" in passes:
            self._sums.publish(strip, _MOMENTS, self._turn, moments.own_sums(work, part, strip, eps))
            if not is_held:
                return
        self._take_moments(eps, parameters)
        if "sums" in passes:
            self._add_up_gradients(terms)
        if "write" in passes:
            self._write(result)
        elif is_held:
            when(self._has_next, lambda: part.fetch_all(self._next))

    def _gather(self, exchange: int, finish: Callable[..., None]) -> None:
        """After the last one, peers may exit. An arrival at the end would wait for the block's stores."""
        self._sums.gather(self._strip, exchange, self._turn, finish)
        last = _SUMS if self._work.is_gradient and self._work.writes_image else _MOMENTS
        if self._tiling.cluster > 1 and exchange == last:
            when(OPERATIONS["invert"](self._has_next), cluster.arrive)

    def _of_lanes(self, line: int) -> list[Any]:
        """For each lane, its group's entry in that line of the statistics."""
        work, first = self._work, self._part.column * self._work.lanes
        runs = [
            self._statistics[line, divide(first + at, work.each)[0]] for at in range(0, work.lanes, work.run)
        ]
        return [runs[lane // work.run] for lane in range(work.lanes)]

    def _take_moments(self, eps: Any, parameters: Any) -> None:
        """Sets each lane's moments, and the line that takes `near(x)` to the activation's argument."""
        channel, lanes = self._part.channel(self._strip), range(self._work.lanes)
        self._weights, biases = [
            [np.float32(default) if array is None else cast(array[channel + lane], FLOAT32) for lane in lanes]
            for array, default in zip(parameters, (1, 0), strict=True)
        ]

        def finish(group: Any, linear: Any, squares: Any, origin: Any) -> None:
            for line, each in enumerate(moments.finished(linear, squares, origin, self._share, eps)):
                self._statistics[line, group] = each

        self._gather(_MOMENTS, finish)
        self._moments = list(map(Moments, *map(self._of_lanes, range(len(Moments._fields)))))
        self._slopes = [
            multiply(each.scale, weight) for each, weight in zip(self._moments, self._weights, strict=True)
        ]
        offsets = [negative(each.offset) for each in self._moments]
        self._intercepts = list(map(multiply_add, offsets, self._slopes, biases))

    def _affine(self, lane: int, near: Any) -> Any:
        return multiply_add(near, self._slopes[lane], self._intercepts[lane])

    def _sigmoid(self, z: Any) -> Any:
        if self._work.dtype in HALF_DTYPES:
            return OPERATIONS["quick_reciprocal"](add(_ONE, OPERATIONS["quick_exp"](negative(z))))
        return OPERATIONS["divide"](_ONE, add(_ONE, OPERATIONS["exp"](negative(z))))

    def _near_and_gradient(self, x: Sequence[Any], upstream: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        near, gradient = list(map(Moments.near, self._moments, x)), list(upstream)
        for lane in range(self._work.lanes if self._work.has_silu else 0):
            sigmoid = self._sigmoid(z := self._affine(lane, near[lane]))
            slope = multiply_add(multiply(z, sigmoid), subtract(_ONE, sigmoid), sigmoid)
            gradient[lane] = multiply(gradient[lane], slope)
        return near, gradient

    def _add_up_gradients(self, terms: Any) -> None:
        work, part = self._work, self._part

        def add_vector(step: Any, sums: Any, x: Any, upstream: Any) -> Any:
            near, gradient = self._near_and_gradient(x, upstream)
            return tuple(map(add, sums[0], gradient)), tuple(map(multiply_add, gradient, near, sums[1]))

        def add_run(start: Any, totals: Any) -> Any:
            sums = part.sweep(self._strip, 2, add_vector, zeros, (start, minimum(start + _RUN, part.count)))
            return tuple([tuple(map(add, *pair)) for pair in zip(totals, sums, strict=True)])

        zeros = ((np.float32(0),) * work.lanes,) * 2
        if self._tiling.is_held:
            of_bias, with_near = part.sweep(self._strip, 2, add_vector, zeros)
        else:
            of_bias, with_near = loop(0, part.count, _RUN, add_run, zeros)
        of_weight = [
            multiply(multiply_add(negative(each.offset), plain, product), each.scale)
            for each, plain, product in zip(self._moments, of_bias, with_near, strict=True)
        ]
        if work.sums:
            lines = [of_weight if name == "weight" else of_bias for name in work.sums]
            self._sums.write_channels(self._strip, lines, terms)
        if work.writes_image:
            weighted = [
                by_run(work, list(map(multiply, each, self._weights))) for each in (of_bias, of_weight)
            ]
            self._sums.publish(
                self._strip, _SUMS, self._turn, [[cast(each, FLOAT64) for each in line] for line in weighted]
            )

    def _write(self, result: Image) -> None:
        values = self._input_gradient() if self._work.is_gradient else self._activated

        def write_vector(step: Any, _: Any, *vectors: Any) -> None:
            self._part.store(result, self._strip, step, values(*vectors))

        def refill(steps: Sequence[Any]) -> None:
            """The next strip arrives while this one leaves."""
            when(self._has_next, lambda: self._part.fetch(self._next, steps))

        after = refill if self._tiling.is_held else None
        self._part.sweep(self._strip, self._work.inputs, write_vector, after=after)

    def _activated(self, x: Sequence[Any]) -> list[Any]:
        values = [self._affine(lane, self._moments[lane].near(each)) for lane, each in enumerate(x)]
        return [multiply(z, self._sigmoid(z)) for z in values] if self._work.has_silu else values

    def _input_gradient(self) -> Any:
        """Returns the function from vectors of `x` and the upstream to one of the gradient."""
        first_line = len(Moments._fields)

        def finish(group: Any, *sums: Any) -> None:
            for line, each in enumerate(sums, first_line):
                self._statistics[line, group] = cast(multiply(each, self._share), FLOAT32)

        self._gather(_SUMS, finish)
        constants, slopes = [], []
        for each, plain, product in zip(
            self._moments, *map(self._of_lanes, (first_line, first_line + 1)), strict=True
        ):
            slopes.append(negative(multiply(multiply(product, each.scale), each.scale)))
            constants.append(negative(multiply_add(each.offset, slopes[-1], multiply(plain, each.scale))))

        def values(x: Sequence[Any], upstream: Sequence[Any]) -> list[Any]:
            near, gradient = self._near_and_gradient(x, upstream)
            centred = map(multiply_add, gradient, self._slopes, map(multiply_add, near, slopes, constants))
            return list(map(multiply, centred, [each.factor for each in self._moments]))

        return values
