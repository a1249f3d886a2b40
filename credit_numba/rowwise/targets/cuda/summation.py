"""Sums an array over some axes, in a fixed order: the last step of a loss or a parameter's gradient."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import cuda

from credit_numba.collectives.reduce import sync_block
from credit_numba.dispatch.allocation import allocate
from credit_numba.dispatch.placement import run
from credit_numba.intrinsics import dependent_launch
from credit_numba.intrinsics.arithmetic import minimum, where
from credit_numba.intrinsics.control import loop, when
from credit_numba.intrinsics.convert import FLOAT64, cast
from credit_numba.intrinsics.definition import macro
from credit_numba.intrinsics.views import dynamic_shared
from credit_numba.kernel.backend import Backend, Source
from credit_numba.kernel.buffer import Buffer, blank
from credit_numba.kernel.launch import Launch
from credit_numba.kernel.limits import MAX_THREADS

# A thread loads this many terms before it uses any, to hide the latency.
_TERMS_AT_ONCE = 8
# A block takes 32 columns, or one sector's worth if that would leave most of the GPU idle.
_WIDE_BLOCK, _NARROW_BLOCK, _BLOCKS_TO_FILL = 32, 8, 128


@functools.cache
def _source(dtypes: tuple[np.dtype, ...], starts_early: bool) -> Source:
    """`totals[a, c] = scale * terms[a, :, c].sum()`, for one pair of arrays in each line of the grid.

    A block's threads are (column, lane of terms).
    """

    def run_thread(
        place: Any, block: Any, sizes: Any, scale: Any, terms: Any, totals: Any, dtype: Any
    ) -> None:
        (across, lane, columns, lanes), (count, inner) = [each + 0 for each in place], sizes
        tiles = (inner + columns - 1) // columns
        outer, column = block // tiles, block % tiles * columns + across

        def add_batch(first: Any, total: Any) -> Any:
            places = [first + step * lanes for step in range(_TERMS_AT_ONCE)]
            loaded = [terms[outer, minimum(at, count - 1), minimum(column, inner - 1)] for at in places]
            for at, term in zip(places, loaded, strict=True):
                total = total + where(at < count, cast(term, FLOAT64), np.float64(0))
            return total

        partials = dynamic_shared(0, (lanes, columns), FLOAT64, "partials")
        partials[lane, across] = loop(lane, count, _TERMS_AT_ONCE * lanes, add_batch, np.float64(0))

        def halve(half: int) -> None:
            def add_partner() -> None:
                partials[lane, across] = partials[lane, across] + partials[lane + half, across]

            sync_block()
            when(lane < half, add_partner)

        for power in reversed(range(MAX_THREADS.bit_length() - 1)):
            when(lanes > 2**power, functools.partial(halve, 2**power))

        def write() -> None:
            totals[outer, column] = cast(partials[0, across] * scale, dtype)

        when((lane < 1) & (column < inner), write)

    def run_line(line: Any, place: Any, block: Any, sizes: Any, scale: Any, terms: Any, totals: Any) -> None:
        if starts_early:
            dependent_launch.wait_for_previous_kernel()
        for number, own in enumerate(zip(terms, totals, dtypes, strict=True)):
            is_own = (line > number - 1) & (line < number + 1)
            when(is_own, functools.partial(run_thread, place, block, sizes, scale, *own))

    body = macro(run_line, returns_nothing=True)

    def sum_over_rows(sizes: Any, scale: Any, terms: Any, totals: Any) -> None:
        place = cuda.threadIdx.x, cuda.threadIdx.y, cuda.blockDim.x, cuda.blockDim.y
        body(cuda.blockIdx.y, place, cuda.blockIdx.x, sizes, scale, terms, totals)

    return Source(sum_over_rows, {"launch_bounds": MAX_THREADS})


def _power_of_two(at_least: int) -> int:
    return 1 << max(0, at_least - 1).bit_length()


class _Step:
    """Sums arrays of `[outer, count, inner]` over their middle axis, one for each of `dtypes`."""

    def __init__(self, backend: Backend, terms: Buffer, dtypes: tuple[np.dtype, ...], scale: float) -> None:
        outer, count, inner = terms.shape
        self._backend, self._terms = backend, terms
        self.totals = tuple(blank((outer, inner), dtype) for dtype in dtypes)
        self._sizes, self._scale = (np.int64(count), np.int64(inner)), np.float64(scale)
        self._is_empty = outer * inner == 0
        if not self._is_empty:
            is_large = outer * inner >= _WIDE_BLOCK * _BLOCKS_TO_FILL
            columns = min(_power_of_two(inner), _WIDE_BLOCK if is_large else _NARROW_BLOCK)
            lanes = min(_power_of_two(-(-count // _TERMS_AT_ONCE)), MAX_THREADS // columns)
            early = backend.limits.has_clusters
            grid = outer * -(-inner // columns), len(dtypes), 1
            launch = Launch(grid, (columns, lanes, 1), shared_bytes=8 * columns * lanes, starts_early=early)
            arguments = self._sizes, self._scale, (terms,) * len(dtypes), self.totals
            self._kernel = backend.bind(_source(dtypes, early), launch, arguments)

    def __call__(self, terms: Sequence[Buffer], totals: Sequence[Buffer]) -> None:
        if self._is_empty:
            return
        terms = [_laid_out(each, self._terms)._replace(writable=False) for each in terms]
        totals = list(map(_laid_out, totals, self.totals))
        run(self._backend, self._kernel, [*self._sizes, self._scale, *terms, *totals])


def _laid_out(buffer: Buffer, like: Buffer) -> Buffer:
    return buffer._replace(shape=like.shape, strides=like.strides)


class Summation:
    def __init__(
        self,
        backend: Backend,
        terms: Buffer,
        summed: Sequence[bool],
        dtypes: tuple[np.dtype, ...],
        scale: float,
    ) -> None:
        """One array like `terms` for each of `dtypes`: dense, or else 2-D with padded rows.

        Each run of `summed` axes is one launch for them all.
        """
        axes = itertools.groupby(zip(summed, terms.shape, strict=True), lambda axis: axis[0])
        runs = [(is_summed, math.prod(length for _, length in alike)) for is_summed, alike in axes]
        lengths = [length for _, length in runs]
        pending = [at for at, (is_summed, _) in enumerate(runs) if is_summed]
        self._steps = []
        for at in pending:
            layout = blank((math.prod(lengths[:at]), lengths[at], math.prod(lengths[at + 1 :])), terms.dtype)
            if terms.order == "A":
                layout = layout._replace(strides=(0, *terms.strides))
            lengths[at] = 1
            if at == pending[-1]:
                self._steps.append(_Step(backend, layout, dtypes, scale))
            else:
                self._steps.append(_Step(backend, layout, (terms.dtype,) * len(dtypes), 1))

    def __call__(self, terms: Sequence[Buffer], results: Sequence[Buffer]) -> None:
        for step in self._steps[:-1]:
            step(terms, terms := [allocate(terms[0], each.shape, each.dtype) for each in step.totals])
        self._steps[-1](terms, results)
