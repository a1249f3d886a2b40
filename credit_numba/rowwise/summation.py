"""Sums an array over some axes, in a fixed order: the last step of a loss or a parameter's gradient."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import cuda

from credit_numba.collectives.reduce import sync_block
from credit_numba.dispatch.libraries import allocate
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
def _source(dtype: np.dtype, starts_early: bool) -> Source:
    """`totals[a, c] = scale * terms[a, :, c].sum()`. A block's threads are (column, lane of terms)."""

    def run_thread(place: Any, block: Any, sizes: Any, terms: Any, totals: Any, scale: Any) -> None:
        (across, lane, columns, lanes), (count, inner) = [each + 0 for each in place], sizes
        tiles = (inner + columns - 1) // columns
        outer, column = block // tiles, block % tiles * columns + across
        if starts_early:
            dependent_launch.wait_for_previous_kernel()
            dependent_launch.let_next_kernel_start()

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

    body = macro(run_thread, returns_nothing=True)

    def sum_over_rows(sizes: Any, terms: Any, totals: Any, scale: Any) -> None:
        place = cuda.threadIdx.x, cuda.threadIdx.y, cuda.blockDim.x, cuda.blockDim.y
        body(place, cuda.blockIdx.x, sizes, terms, totals, scale)

    return Source(sum_over_rows, {"launch_bounds": MAX_THREADS})


def _power_of_two(at_least: int) -> int:
    return 1 << max(0, at_least - 1).bit_length()


class _Step:
    """Sums `[outer, count, inner]` over its middle axis."""

    def __init__(self, backend: Backend | None, terms: Buffer, dtype: np.dtype, scale: float) -> None:
        outer, count, inner = terms.shape
        self._backend, self._terms, self.totals = backend, terms, blank((outer, inner), dtype)
        self._sizes, self._scale = (np.int64(count), np.int64(inner)), np.float64(scale)
        if backend is not None and self.totals.size:
            is_large = outer * inner >= _WIDE_BLOCK * _BLOCKS_TO_FILL
            columns = min(_power_of_two(inner), _WIDE_BLOCK if is_large else _NARROW_BLOCK)
            lanes = min(_power_of_two(-(-count // _TERMS_AT_ONCE)), MAX_THREADS // columns)
            early = backend.limits.has_clusters
            grid, shared_bytes = (outer * -(-inner // columns), 1, 1), columns * lanes * FLOAT64.itemsize
            launch = Launch(grid, (columns, lanes, 1), shared_bytes=shared_bytes, starts_early=early)
            self._kernel = backend.bind(
                _source(dtype, early), launch, (self._sizes, terms, self.totals, self._scale)
            )

    def __call__(self, terms: Buffer, totals: Buffer) -> None:
        if not self.totals.size:
            return
        terms = terms._replace(shape=self._terms.shape, strides=self._terms.strides, writable=False)
        totals = totals._replace(shape=self.totals.shape, strides=self.totals.strides)
        if self._backend is not None:
            return run(self._backend, self._kernel, [*self._sizes, terms, totals, self._scale])
        with np.errstate(all="ignore"):
            totals.as_numpy()[...] = cast(terms.as_numpy().sum(1, FLOAT64) * self._scale, totals.dtype)


class Summation:
    def __init__(
        self, backend: Backend | None, terms: Buffer, summed: Sequence[bool], dtype: np.dtype, scale: float
    ) -> None:
        """Each run of `summed` axes is one launch. `terms` is dense, or else 2-D with padded rows."""
        runs = [
            (is_summed, math.prod(length for _, length in axes))
            for is_summed, axes in itertools.groupby(
                zip(summed, terms.shape, strict=True), lambda axis: axis[0]
            )
        ]
        lengths = [length for _, length in runs]
        pending = [at for at, (is_summed, _) in enumerate(runs) if is_summed]
        self._steps = []
        for at in pending:
            layout = blank((math.prod(lengths[:at]), lengths[at], math.prod(lengths[at + 1 :])), terms.dtype)
            if terms.order == "A":
                layout = layout._replace(strides=(0, *terms.strides))
            is_last, lengths[at] = at == pending[-1], 1
            self._steps.append(_Step(backend, layout, *((dtype, scale) if is_last else (terms.dtype, 1))))

    def __call__(self, terms: Buffer, result: Buffer) -> None:
        for step in self._steps[:-1]:
            step(terms, terms := allocate(terms, step.totals.shape, step.totals.dtype))
        self._steps[-1](terms, result)
