"""Everything about a call that its shapes, types and alignments decide, worked out once."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from credit_numba.dispatch.libraries import owner_library
from credit_numba.dispatch.placement import run
from credit_numba.errors import ArgumentError
from credit_numba.kernel.backend import Backend, BoundKernel, Source
from credit_numba.kernel.buffer import Buffer, dense_strides
from credit_numba.kernel.launch import Launch
from credit_numba.kernel.limits import Limits
from credit_numba.rowwise import numpy_route
from credit_numba.rowwise.addressing import merge_leading, plan_addressing
from credit_numba.rowwise.arguments import Argument, Batch, Role
from credit_numba.rowwise.choose import choose, prefetch_rows
from credit_numba.rowwise.emit import Extent
from credit_numba.rowwise.schedule import Schedule
from credit_numba.rowwise.trace import Trace
from credit_numba.rowwise.variant import Variant

# The grid's first dimension ends at 2**31 blocks; further rows go to its second.
_ROWS_PER_GRID_LINE = 2**26


class Plan:
    def __init__(
        self,
        trace: Trace,
        batch: Batch,
        backend: Backend | None,
        limits: Limits,
        wanted: Schedule,
        source_of: Callable[[Variant], Source],
    ) -> None:
        self.trace, self.batch = trace, batch
        self._backend, self._limits, self._wanted, self._source_of = backend, limits, wanted, source_of
        program = trace.program
        self._outputs = [self._blank_output(output.dtype, output.role) for output in program.outputs]
        self._is_empty = not any(output.size for output in self._outputs)
        if batch.width == 0 and not self._is_empty:
            raise ArgumentError("the rows have width 0, and so no statistics; pass at least one column")
        with_columns = [
            buffer
            if output.role is Role.ROW
            else buffer._replace(shape=(*buffer.shape, 1), strides=(*buffer.strides, 0))
            for buffer, output in zip(self._outputs, program.outputs, strict=True)
        ]
        self._operands = merge_leading([*(batch.buffers[name] for name in trace.input_names), *with_columns])
        # Results are of the kind of the first array on a device, or else of the first array.
        self._model = max(batch.buffers, key=lambda name: batch.buffers[name].device is not None)
        self._inner = tuple(np.int64(length) for length in self._operands[0].shape[1:-1])
        self._kernel: BoundKernel | None = None

    def _blank_output(self, dtype: np.dtype, role: Role) -> Buffer:
        shape = (*self.batch.leading, self.batch.width) if role is Role.ROW else self.batch.leading
        return Buffer(0, shape, dense_strides(shape, dtype.itemsize), dtype)

    @functools.cached_property
    def variant(self) -> Variant:
        addressing = plan_addressing(self.trace.program, self._operands, self.batch.width)
        return choose(self.trace.program, addressing, self.batch.width, self._limits, self._wanted)

    @functools.cached_property
    def _extent(self) -> Extent:
        reach = prefetch_rows(self.variant, self.batch.width, self._limits)
        return Extent._make(map(np.int64, (self.batch.rows, self.batch.width, *reach)))

    def kernel_arguments(self, arguments: dict[str, Argument]) -> tuple[Any, ...]:
        program = self.trace.program
        kept = {Role.ROW: slice(None), Role.SHARED: slice(-1, None), Role.PER_ROW: slice(-1)}
        arrays = tuple(
            buffer._replace(
                shape=buffer.shape[kept[operand.role]], strides=buffer.strides[kept[operand.role]]
            )
            for buffer, operand in zip(self._operands, (*program.inputs, *program.outputs), strict=True)
        )
        return self._extent, self._inner, arrays, self.trace.parameters(arguments)

    def _bind(self, backend: Backend, arguments: dict[str, Argument]) -> BoundKernel:
        variant, rows = self.variant, self.batch.rows
        launch = Launch(
            grid=(variant.blocks * min(rows, _ROWS_PER_GRID_LINE), -(-rows // _ROWS_PER_GRID_LINE), 1),
            block=(variant.threads, 1, 1),
            cluster=(variant.blocks, 1, 1),
            shared_bytes=variant.shared_layout(self.batch.width)[1],
            starts_early=variant.has_clusters,
        )
        return backend.bind(self._source_of(variant), launch, self.kernel_arguments(arguments))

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
        if self._kernel is None and self._backend is not None and not self._is_empty:
            self._kernel = self._bind(self._backend, arguments)
        model = arguments[self._model]
        library = owner_library(model)
        buffers = [arguments[name]._replace(writable=False) for name in self.trace.input_names]
        results = []
        for blank in self._outputs:
            array, pointer = library.empty(model, blank.shape, blank.dtype)
            results.append(array)
            buffers.append(
                Buffer(pointer, blank.shape, blank.strides, blank.dtype, model.device, True, array)
            )
        launch = functools.partial(self._compute, buffers, self.trace.parameters(arguments))
        return self.trace.pack(results), launch

    def _compute(self, buffers: list[Buffer], parameters: tuple[Any, ...]) -> None:
        if self._is_empty:
            return
        if self._backend is not None and self._kernel is not None:
            run(
                self._backend,
                self._kernel,
                [*self._extent, *self._inner, *buffers, *parameters],
            )
        else:
            placed = [
                operand._replace(pointer=buffer.pointer)
                for operand, buffer in zip(self._operands, buffers, strict=True)
            ]
            numpy_route.evaluate(self.trace.program, self.batch.width, placed, parameters)
