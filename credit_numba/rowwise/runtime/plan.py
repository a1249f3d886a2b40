"""Everything about a row kernel's launch that shapes, types and alignments decide, worked out once."""

import copy
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from credit_numba.cost import devices
from credit_numba.dispatch.placement import run
from credit_numba.errors import ArgumentError
from credit_numba.gpu.device import Device
from credit_numba.intrinsics.convert import FLOAT8
from credit_numba.kernel.backend import Backend, BoundKernel, Source
from credit_numba.kernel.buffer import Buffer, blank
from credit_numba.kernel.limits import Limits
from credit_numba.rowwise.compile import Compilation
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.frontend.batch import ALONG_ROW
from credit_numba.rowwise.runtime import tuned
from credit_numba.rowwise.schedule import Schedule
from credit_numba.rowwise.targets.cuda.schedule import geometry
from credit_numba.rowwise.targets.cuda.schedule.addressing import (
    in_memory_order,
    merge_leading,
    plan_addressing,
)
from credit_numba.rowwise.targets.cuda.schedule.candidates import Problem
from credit_numba.rowwise.targets.cuda.schedule.choose import Ranking, choose, rank
from credit_numba.rowwise.targets.cuda.schedule.resident import shortage
from credit_numba.rowwise.targets.cuda.schedule.staged.candidates import stageable
from credit_numba.rowwise.targets.cuda.schedule.strips.addressing import arrange
from credit_numba.rowwise.targets.cuda.schedule.strips.variant import Strip
from credit_numba.rowwise.targets.cuda.schedule.variant import Variant


class Target(NamedTuple):
    """The GPU that a plan is for. With no backend, NumPy evaluates it."""

    backend: Backend | None
    limits: Limits
    costs: devices.Source


def target_of(backend: Backend | None) -> Target:
    costs = devices.for_backend(backend)
    return Target(backend, backend.limits if backend else costs.profile.limits, costs)


class Plan:
    def __init__(
        self,
        compilation: Compilation,
        target: Target,
        wanted: Schedule,
        source_of: Callable[[Variant], Source],
        out: Sequence[Buffer | None] = (),
    ) -> None:
        """`out` has the layouts of any results that the caller provides."""
        self.compilation, self.batch = compilation, compilation.batch
        self.target, self.wanted = target, wanted
        self.source_of, self.sizes, self.width = source_of, compilation.sizes, compilation.sizes[0]
        self.program = (
            compilation.program.with_shared_as_rows() if wanted.batch_invariant else compilation.program
        )
        batch, count = self.batch, len(compilation.results)
        written = [self._written(at, given) for at, given in enumerate(out or [None] * count)]
        self.layouts = [layout for layout, _ in written]
        self.is_empty = not any(view.size for _, view in written)
        if batch.width == 0 and not self.is_empty:
            raise ArgumentError("the rows have width 0, and so no statistics; pass at least one column")
        inputs = [batch.buffers[name] for name in compilation.input_names]
        views = [*inputs, *(view for _, view in written)]
        self._operands = merge_leading(self._in_row_order(views))
        self._for_strips = None if self.is_empty else arrange(self.program, views, wanted)
        self.is_tuned = False
        self._variant: Variant | None = None
        self._workers: int | None = None

    def _in_row_order(self, views: list[Buffer]) -> list[Buffer]:
        """Rows are taken as they lie in memory, unless their numbers matter.

        They do for random numbers, and in a pipeline's stage, which always asks for `rows_per_block=1`.
        """
        rows = [views[at] for at, each in enumerate(self.program.operands) if each.role is Role.ROW]
        if not rows or self.program.numbers_rows or self.wanted.rows_per_block == 1:
            return views
        return in_memory_order(views, next((each for each in rows if all(each.strides[:-1])), rows[0]))

    def is_direct(self, position: int) -> bool:
        """Whether the kernel writes this result itself, and not terms that are summed to make it."""
        is_summed = self.program.outputs[position].role is Role.SHARED
        return not is_summed and self.batch.has_every_row(self.compilation.results[position].labels)

    def _written(self, position: int, given: Buffer | None) -> tuple[Buffer, Buffer]:
        """The array that the kernel writes for a result, and its view as rows."""
        batch, (_, dtype, role, domain, *_) = self.batch, self.program.outputs[position]
        if self.is_direct(position):
            labels = self.compilation.results[position].labels
        else:
            labels = (ALONG_ROW,) if role is Role.SHARED else batch.full_labels(role, (self.sizes[domain],))
            given = None
        layout = blank(batch.shape_of(labels), dtype) if given is None else given._replace(owner=None)
        view = batch.view(layout, labels, role)
        return layout, view._replace(dtype=np.dtype(np.uint8)) if dtype == FLOAT8 else view

    @functools.cached_property
    def problem(self) -> Problem:
        problem = self._problem(self.wanted.batch_invariant)
        if self.wanted.keep == "registers" and problem.addressing.lanes == 1:
            try:
                rank(problem, self.target.costs.profile, self.target.limits, self.wanted)
            except ArgumentError:  # a thread holds more of a strided row if it takes whole vectors of it
                return self._problem(by_column=True)
        return problem

    def _problem(self, by_column: bool) -> Problem:
        addressing = plan_addressing(self.program, self._operands, self.sizes, by_column)
        across = self._for_strips.across if self._for_strips else None
        staged = stageable(self.program, self._operands, self.width)
        return Problem(self.program, addressing, self.batch.rows, self.sizes, across, staged=staged)

    @property
    def _arranged(self) -> tuple[list[Buffer], tuple[Any, ...]]:
        """The operands as the kernel indexes them, and the sizes from which it finds a row's indices."""
        operands, numbering = self._operands, tuple[int, ...]()
        if self._for_strips and isinstance(self.variant, Strip):
            _, operands, numbering = self._for_strips
        return operands, tuple(map(np.int64, (*operands[0].shape[1:-1], *numbering)))

    def ranking(self) -> Ranking:
        return rank(self.problem, self.target.costs.profile, self.target.limits, self.wanted)

    @property
    def variant(self) -> Variant:
        if self._variant is None:
            self._variant = self._tuned_variant() or choose(
                self.problem, self.target.costs.profile, self.target.limits, self.wanted
            )
        return self._variant

    @property
    def can_run(self) -> bool:
        """Whether any schedule like the wanted one can."""
        try:
            return self.is_empty or bool(self.variant)
        except ArgumentError:
            return False

    @property
    def stored(self) -> tuned.Tuned | None:
        """What `tune` picked for a call like this one, in any process."""
        device = self.target.backend
        return tuned.load(device, self.problem, self.wanted) if isinstance(device, Device) else None

    def _tuned_variant(self) -> Variant | None:
        if (stored := self.stored) is None:
            return None
        variant = next(
            (each for each in self.ranking().legal if each.schedule(False) == stored.schedule), None
        )
        self.is_tuned = variant is not None
        return variant

    @property
    def schedule(self) -> Schedule:
        return self.variant.schedule(self.wanted.batch_invariant)

    def using(self, variant: Variant) -> "Plan":
        """The same call under one of its ranking's variants, which a timing has picked."""
        other = copy.copy(self)
        other._variant, other._workers = variant, None
        other.is_tuned = True
        return other

    def without_scratch(self) -> "Plan":
        """With whole strips or rows, unless the call would need scratch with plain rows too."""
        has_sums = self.compilation.earlier or not all(map(self.is_direct, range(len(self.layouts))))
        if self.is_empty or has_sums or self.wanted.split or not self.scratch:
            return self
        device = self.target.costs.profile, self.target.limits
        rows = self.problem._replace(across=None, saves_reads=False)
        if self.using(choose(rows, *device, Schedule())).scratch:
            return self
        if self.program.tables.slots:  # a strip keeps them in scratch
            return self if self.wanted.strip else self.using(choose(rows, *device, self.wanted))
        return self.using(choose(self.problem, *device, replace(self.wanted, split=1)))

    @property
    def source(self) -> Source:
        return self.source_of(self.variant.as_compiled)

    @property
    def has_kernel(self) -> bool:
        return self.target.backend is not None and not self.is_empty

    @property
    def workers(self) -> int:
        """For a kernel that loops this compiles it, since its registers decide how many fit on the GPU."""
        rows, width = self.batch.rows, self.width
        if self.target.backend is None or self.is_empty:
            return min(rows, 1)
        if not self.variant.loops:
            return -(-rows // self.variant.rows_per_worker)
        if self._workers is None:
            resident = self._resident_clusters()
            if self.variant.is_resident and (reason := shortage(self.variant, resident)):
                raise ArgumentError(f"schedule {self.schedule} cannot run rows of width {width}: {reason}")
            self._workers = geometry.workers_of(
                self.variant, rows, width, resident, self.target.costs.profile
            )
        return self._workers

    @property
    def fits(self) -> bool:
        """False if the GPU holds fewer of a resident row's clusters than its profile promised."""
        return not self.variant.is_resident or shortage(self.variant, self._resident_clusters()) is None

    def _resident_clusters(self) -> int:
        backend, variant = self.target.backend, self.variant
        assert backend is not None
        if variant.is_resident and backend.device is None:
            return variant.split + 1  # the fewest that make a simulation's clusters change parts
        launch = geometry.launch_of(variant, 1, self.sizes)
        return backend.resident(self.source, launch, self.kernel_arguments(workers=1))

    @property
    def outputs(self) -> list[Buffer]:
        """The layouts of what the kernel writes."""
        return [
            geometry.partial_sums(self.workers, self.batch.width, output.dtype)
            if output.role is Role.SHARED
            else layout
            for output, layout in zip(self.program.outputs, self.layouts, strict=True)
        ]

    @property
    def scratch(self) -> list[Buffer]:
        return geometry.scratch_of(self.variant, self.batch.rows, self.sizes)

    def _extents(self, workers: int) -> list[geometry.Extent]:
        rows, width = self.batch.rows, self.width
        # Arrays of segments all have the same number.
        segments = next((self._operands[at].shape[-1] for at in self.program.reads(Role.SEGMENTS)), 0)
        is_summed = any(
            not self.is_direct(at) and math.prod(self.batch.shape_of(result.labels))
            for at, result in enumerate(self.compilation.results)
        )
        return geometry.extents(
            self.variant,
            rows,
            workers,
            width,
            segments,
            self.target.limits,
            self.target.costs.profile,
            is_summed,
        )

    def kernel_arguments(self, workers: int = 1) -> tuple[Any, ...]:
        """Of the right types and layouts, without pointers or the parameters' values."""
        program, (operands, inner) = self.program, self._arranged
        kept = {Role.SHARED: slice(-1, None), Role.PER_ROW: slice(-1)}

        def array(position: int, role: Role) -> Buffer:
            buffer, axes = operands[position], kept.get(role, slice(None))
            if position in program.column_sums:
                return geometry.partial_sums(workers, self.batch.width, buffer.dtype)
            return buffer._replace(shape=buffer.shape[axes], strides=buffer.strides[axes])

        arrays = [array(at, operand.role) for at, operand in enumerate(program.operands)]
        parameters = tuple(program.nodes[at].dtype.type(0) for at in program.parameters)
        parameters += (np.int64(0),) * (len(self.sizes) - 1)
        return self._extents(workers)[0], inner, (*arrays, *self.scratch), parameters

    def _bound(self, backend: Backend) -> tuple[BoundKernel, list[list[Any]]]:
        """The kernel, and the first values of each of its launches."""
        launch = geometry.launch_of(self.variant, self.workers, self.sizes)
        kernel = backend.bind(self.source, launch, self.kernel_arguments(self.workers))
        return kernel, [[*extent, *self._arranged[1]] for extent in self._extents(self.workers)]

    def bind(self, backend: Backend) -> BoundKernel:
        """All of a call's launches. They take the inputs, the outputs, the scratch, and the parameters."""
        kernel, sizes = self._bound(backend)

        def launch_all(values: Sequence[Any], stream: Any) -> None:
            for of_launch in sizes:
                kernel([*of_launch, *values], stream)

        return launch_all

    def launcher(self) -> Callable[[list[Buffer], Sequence[Any]], None]:
        """It takes the inputs, outputs and scratch, and the parameters. Any compiling is done by then."""
        if self.is_empty or (backend := self.target.backend) is None:
            return lambda buffers, parameters: None
        # A shortcut is quickest with the kernel itself, but host arrays are copied once for all launches.
        kernel, (sizes,) = self._bound(backend) if self.variant.launches == 1 else (self.bind(backend), [[]])
        return lambda buffers, parameters: run(backend, kernel, [*sizes, *buffers, *parameters])
