"""The launches of one tiling."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from credit_numba.dispatch.allocation import allocate
from credit_numba.dispatch.placement import run
from credit_numba.gpu.compiler import Compiled, compile_kernel
from credit_numba.intrinsics.convert import FLOAT32, FLOAT64
from credit_numba.kernel.backend import Backend, BoundKernel, Source
from credit_numba.kernel.buffer import Buffer, blank
from credit_numba.kernel.launch import Launch
from credit_numba.kernel.limits import Limits
from credit_numba.kernel.nested import leaves
from credit_numba.ops.group_norm.channels_last.kernel import kernel_source
from credit_numba.ops.group_norm.channels_last.tiling import Problem, Tiling
from credit_numba.rowwise.targets.cuda.summation import Summation


class Operands(NamedTuple):
    """`images` are `[images, pixels, channels]`: `x`, any upstream, and then any result."""

    images: Sequence[Buffer]
    parameters: Sequence[Buffer | None]
    eps: float


class Plan:
    """It serves all operands with the layouts of its first."""

    def __init__(self, problem: Problem, tiling: Tiling, limits: Limits, is_tuned: bool = False) -> None:
        self.problem, self.tiling, self.schedule, self.is_tuned = problem, tiling, tiling.schedule, is_tuned
        work, self._limits, self._strips = problem.work, limits, tiling.strips(problem)
        sums = blank((work.inputs, self._strips, 3 * tiling.groups, tiling.parts), FLOAT64)
        terms = blank((problem.images * tiling.parts, problem.groups * work.each), FLOAT32)
        self.scratch = [None if tiling.is_held else sums, *[terms] * len(work.sums)]
        self._kernels: list[BoundKernel] = []
        self._summations: dict[tuple[np.dtype, ...], Summation] = {}

    @functools.cached_property
    def _sources(self) -> list[Source]:
        tiling, passes = self.tiling, self.problem.work.passes
        launches = [passes] if tiling.is_held else [(each,) for each in passes]
        compiled = tiling._replace(parts=tiling.cluster)  # any number of blocks share a kernel
        return [kernel_source(compiled, each, self._limits.has_clusters) for each in launches]

    def arguments(self, operands: Operands, scratch: Sequence[Buffer | None]) -> tuple[Any, ...]:
        tiling, pixels, work = self.tiling, self.problem.pixels, self.problem.work
        across = self.problem.groups // tiling.groups
        sizes = self._strips, across, pixels, tiling.parts, tiling.span(pixels), tiling.steps(pixels)
        images = [_flat(each, is_written=at >= work.inputs) for at, each in enumerate(operands.images)]
        parameters = [each and each._replace(writable=False) for each in operands.parameters]
        return (
            tuple(map(np.int64, sizes)),
            np.float64(operands.eps),
            tuple(images),
            tuple(parameters),
            tuple(scratch),
        )

    def compile(self, operands: Operands, arch: str) -> Compiled:
        """The last kernel."""
        return compile_kernel(self._sources[-1], self.arguments(operands, self.scratch), arch)

    def kernels(self, backend: Backend, operands: Operands) -> list[BoundKernel]:
        if not self._kernels:
            arguments = self.arguments(operands, self.scratch)
            self._kernels = [self._bound(backend, source, arguments) for source in self._sources]
        return self._kernels

    def _bound(self, backend: Backend, source: Source, arguments: tuple[Any, ...]) -> BoundKernel:
        tiling, strips = self.tiling, self._strips

        def launch(strips: int) -> Launch:
            shape = (strips * tiling.parts, 1, 1), (tiling.threads, 1, 1), (tiling.cluster, 1, 1)
            return Launch(*shape, tiling.shared_bytes(self.problem.pixels), self._limits.has_clusters)

        if tiling.is_held:
            strips = min(strips, max(1, backend.resident(source, launch(1), arguments)))
        return backend.bind(source, launch(strips), arguments)

    def start(
        self, backend: Backend, operands: Operands, gradients: Sequence[Buffer], model: Buffer
    ) -> Callable[[], None]:
        """Returns the launch. `gradients` take the parameters' sums."""
        kernels = self.kernels(backend, operands)
        scratch = [each and allocate(model, each.shape, each.dtype) for each in self.scratch]
        values, terms = list(leaves(self.arguments(operands, scratch))), list(filter(None, scratch[1:]))
        if (dtypes := tuple([each.dtype for each in gradients])) and dtypes not in self._summations:
            self._summations[dtypes] = Summation(
                backend, blank(terms[0].shape, FLOAT32), (True, False), dtypes, 1
            )

        def launch() -> None:
            for kernel in kernels:
                run(backend, kernel, values)
            if gradients:
                self._summations[dtypes](terms, gradients)

        return launch


def _flat(image: Buffer, is_written: bool) -> tuple[Buffer, np.int64, np.int64]:
    (low, high), itemsize = image.extent, image.dtype.itemsize
    flat = image._replace(shape=((high - low) // itemsize,), strides=(itemsize,), writable=is_written)
    return flat, np.int64(image.strides[0] // itemsize), np.int64(image.strides[1] // itemsize)
