"""Everything about a call that its shapes, types and alignments decide, worked out once."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from credit_numba.cost import devices
from credit_numba.dispatch.libraries import owner_library
from credit_numba.dispatch.placement import run
from credit_numba.errors import ArgumentError
from credit_numba.gpu.device import Device
from credit_numba.kernel.backend import Backend, BoundKernel, Source
from credit_numba.kernel.buffer import Buffer, dense_strides
from credit_numba.kernel.limits import Limits
from credit_numba.rowwise import geometry, numpy_route
from credit_numba.rowwise.addressing import merge_leading, plan_addressing
from credit_numba.rowwise.arguments import Argument, Batch, Role
from credit_numba.rowwise.candidates import Problem
from credit_numba.rowwise.choose import Ranking, rank
from credit_numba.rowwise.schedule import Schedule
from credit_numba.rowwise.trace import Trace
from credit_numba.rowwise.variant import Variant


class Target(NamedTuple):
    """The GPU that a plan is for. With no backend, NumPy evaluates it."""

    backend: Backend | None
    limits: Limits
    costs: devices.Source


def target_of(backend: Backend | None) -> Target:
    costs = devices.for_gpu(backend) if isinstance(backend, Device) else devices.reference()
    return Target(backend, backend.limits if backend else costs.profile.limits, costs)


class Plan:
    def __init__(
        self,
        trace: Trace,
        batch: Batch,
        target: Target,
        wanted: Schedule,
        source_of: Callable[[Variant], Source],
    ) -> None:
        self.trace, self.batch, self.target, self.wanted = trace, batch, target, wanted
        self._source_of = source_of
        self.program = trace.program.with_shared_as_rows() if wanted.batch_invariant else trace.program
        self.outputs = [self._blank_output(output.dtype, output.role) for output in self.program.outputs]
        self.is_empty = not any(output.size for output in self.outputs)
        if batch.width == 0 and not self.is_empty:
            raise ArgumentError("the rows have width 0, and so no statistics; pass at least one column")
        with_columns = [
            buffer
            if output.role is Role.ROW
            else buffer._replace(shape=(*buffer.shape, 1), strides=(*buffer.strides, 0))
            for buffer, output in zip(self.outputs, self.program.outputs, strict=True)
        ]
        self._operands = merge_leading([*(batch.buffers[name] for name in trace.input_names), *with_columns])
        # Results are of the kind of the first array on a device, or else of the first array.
        self._model = max(batch.buffers, key=lambda name: batch.buffers[name].device is not None)
        self._inner = tuple(np.int64(length) for length in self._operands[0].shape[1:-1])
        self.is_tuned = False
        self._variant: Variant | None = None
        self._kernel: BoundKernel | None = None
        self._scratch: list[Buffer] = []

    def _blank_output(self, dtype: np.dtype, role: Role) -> Buffer:
        shape = (*self.batch.leading, self.batch.width) if role is Role.ROW else self.batch.leading
        return Buffer(0, shape, dense_strides(shape, dtype.itemsize), dtype)

    @property
    def problem(self) -> Problem:
        addressing = plan_addressing(
            self.program, self._operands, self.batch.width, self.wanted.batch_invariant
        )
        return Problem(self.program, addressing, self.batch.rows, self.batch.width)

    def ranking(self) -> Ranking:
        return rank(self.problem, self.target.costs.profile, self.target.limits, self.wanted)

    @property
    def variant(self) -> Variant:
        if self._variant is None:
            self._variant = self.ranking().legal[0]
        return self._variant

    @property
    def schedule(self) -> Schedule:
        return self.variant.schedule(self.wanted.batch_invariant)

    def using(self, variant: Variant) -> "Plan":
        """The same call under one of its ranking's variants, which a timing has picked."""
        other = copy.copy(self)
        other._variant, other._kernel, other._scratch = variant, None, []
        other.is_tuned = True
        return other

    @property
    def source(self) -> Source:
        return self._source_of(self.variant.as_compiled)

    @property
    def scratch(self) -> list[Buffer]:
        return geometry.scratch_of(self.variant, self.batch.rows)

    def _extents(self) -> list[geometry.Extent]:
        return geometry.extents(self.variant, self.batch.rows, self.batch.width, self.target.limits)

    def kernel_arguments(self, arguments: dict[str, Argument]) -> tuple[Any, ...]:
        kept = {Role.ROW: slice(None), Role.SHARED: slice(-1, None), Role.PER_ROW: slice(-1)}
        arrays = [
            buffer._replace(
                shape=buffer.shape[kept[operand.role]], strides=buffer.strides[kept[operand.role]]
            )
            for buffer, operand in zip(
                self._operands, (*self.program.inputs, *self.program.outputs), strict=True
            )
        ]
        return self._extents()[0], self._inner, (*arrays, *self.scratch), self.trace.parameters(arguments)

    def bind(self, backend: Backend, arguments: dict[str, Argument]) -> BoundKernel:
        """All of a call's launches. They take the inputs, the outputs, the scratch, and the parameters."""
        launch = geometry.launch_of(self.variant, self.batch.rows, self.batch.width)
        kernel = backend.bind(self.source, launch, self.kernel_arguments(arguments))
        sizes = [[*extent, *self._inner] for extent in self._extents()]

        def launch_all(values: Sequence[Any], stream: Any) -> None:
            for of_launch in sizes:
                kernel([*of_launch, *values], stream)

        return launch_all

    def _check_indices(self, arguments: dict[str, Any]) -> None:
        """Only on the host: reading a device's indices would wait for its stream."""
        width = self.batch.width
        for name in self.trace.index_names:
            value = arguments[name]
            if getattr(value, "device", None) is None:
                indices = np.asarray(value.as_numpy() if isinstance(value, Buffer) else value)
                if (outside := indices[(indices < -width) | (indices >= width)]).size:
                    raise ArgumentError(
                        f"{name} holds {outside[0]}, outside rows of width {width}; use 0 to {width - 1}, "
                        "or replace an ignored index with np.where before indexing"
                    )

    def prepare(self, arguments: dict[str, Any]) -> tuple[Any, Callable[[], None]]:
        """The call's results, still unwritten, and the launch that writes them."""
        self._check_indices(arguments)
        if self._kernel is None and self.target.backend is not None and not self.is_empty:
            self._scratch = self.scratch
            self._kernel = self.bind(self.target.backend, arguments)
        model = arguments[self._model]
        library = owner_library(model)
        buffers = [arguments[name]._replace(writable=False) for name in self.trace.input_names]
        results = []
        for blank in (*self.outputs, *self._scratch):
            array, pointer = library.empty(model, blank.shape, blank.dtype)
            results.append(array)
            buffers.append(
                Buffer(pointer, blank.shape, blank.strides, blank.dtype, model.device, True, array)
            )
        launch = functools.partial(self._compute, buffers, self.trace.parameters(arguments))
        return self.trace.pack(results[: len(self.outputs)]), launch

    def _compute(self, buffers: list[Buffer], parameters: tuple[Any, ...]) -> None:
        if self.is_empty:
            return
        if self.target.backend is not None and self._kernel is not None:
            run(self.target.backend, self._kernel, [*buffers, *parameters])
        else:
            placed = [
                operand._replace(pointer=buffer.pointer)
                for operand, buffer in zip(self._operands, buffers, strict=True)
            ]
            numpy_route.evaluate(self.program, self.batch.width, placed, parameters)
