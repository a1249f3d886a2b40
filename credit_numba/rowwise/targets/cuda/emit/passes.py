"""One thread's work on a loaded row: each stage and its steps, and then the writes. This is macro code."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from credit_numba.collectives.fold import lane_number, team_mask
from credit_numba.intrinsics.control import either, repeat, when
from credit_numba.intrinsics.machine import Array
from credit_numba.kernel.limits import ALL_LANES, WARP_SIZE
from credit_numba.rowwise.ir.steps import Collector, Elements, Lanes, Site
from credit_numba.rowwise.staging.passes import Pass, Region
from credit_numba.rowwise.staging.program import Sizes
from credit_numba.rowwise.staging.sweeps import StraightLine, swept_operands, table_operands
from credit_numba.rowwise.targets.cuda.emit.reduction import ClusterReduction
from credit_numba.rowwise.targets.cuda.emit.sweep import Computed, Sweeper, Values, on_real_pieces
from credit_numba.rowwise.targets.cuda.emit.table_barriers import TableBarriers
from credit_numba.rowwise.targets.cuda.emit.tables import (
    Distributed,
    InMemory,
    Private,
    Replicated,
)
from credit_numba.rowwise.targets.cuda.emit.writes import Writer
from credit_numba.rowwise.targets.cuda.schedule.geometry import Extent
from credit_numba.rowwise.targets.cuda.schedule.memory import room_of, scratch_layout, step_prefix
from credit_numba.rowwise.targets.cuda.schedule.variant import Variant


class Row(NamedTuple):
    number: Any
    indices: tuple[Any, ...]
    slices: list[Any]  # a `RowSlice` for each domain
    exists: Any  # None if it is certain to

    @property
    def slice(self) -> Any:
        return self.slices[0]


class Kernel(NamedTuple):
    """What a thread has from its launch."""

    extent: Extent
    sizes: Sizes
    arrays: Sequence[Array]  # inputs, outputs and scratch
    shared: dict[str, Array]
    thread: Any
    rank: Any  # of its block, in the cluster
    part: Any  # of its cluster, in a split row
    sums: Any  # its column sums, if it has any


class Passes:
    def __init__(self, variant: Variant, kernel: Kernel, row: Row, iteration: Any, values: Values) -> None:
        """`iteration` counts the cluster's finished rows. `values` has what the row starts with."""
        self.variant, self.program, self.kernel, self.row, self.iteration = (
            variant,
            variant.program,
            kernel,
            row,
            iteration,
        )
        self.values, self.split = values, kernel.extent.split if variant.split > 1 else 1
        self._barriers = TableBarriers(variant)
        run, lane = min(WARP_SIZE, variant.team), lane_number() if self.program.ordered_domains else None
        mask = team_mask(run) if lane is not None and variant.teams_may_diverge else ALL_LANES
        tables = [self._table(number) for number in range(len(self.program.tables.slots))]
        self.sweeper = Sweeper(
            self.program, row.slices, tables, Lanes(lane, kernel.thread & run - 1, run, mask), values
        )

    def run(self, held: Any, fall_back: Callable[[], Any] | None = None) -> Any:
        """It returns the new `held` column sums, as `fall_back` does, which computes an unusual row."""
        self._run_stages(self.program.region)
        writer = Writer(self.variant, self.kernel, self.row, self.sweeper)

        def finish() -> Any:
            if self.program.fallback is None:
                return writer.run(held)
            return either(self.values[self.program.is_usual], lambda: writer.run(held), fall_back)

        if not self.variant.relaunches:
            return finish()
        return when(self.kernel.extent.phase > len(self.program.stages) - 1, finish, otherwise=held)

    @property
    def scratch(self) -> dict[str, Array]:
        """This row's."""
        kernel = self.kernel
        arrays = zip(
            scratch_layout(self.variant, kernel.sizes, self.split),
            kernel.arrays[len(self.program.operands) :],
            strict=False,
        )
        return {name: array[self.row.number] for name, array in arrays}

    def _table(self, number: int) -> Any:
        (dtype, domain, is_private), name = self.program.tables.slots[number], f"table_{number}"
        if not self.variant.has_tables_on_chip:
            return InMemory(self.scratch[name], self.kernel.sizes[domain], dtype)
        if is_private:
            return Private(
                self.kernel.shared[name], self.kernel.sizes[domain], dtype, self.row.slices[domain]
            )
        blocks = self.variant.blocks_in(domain)
        return Distributed(self.kernel.shared[name], self.kernel.sizes[domain], dtype, blocks)

    def _run_stages(self, region: Region) -> None:
        for number, stage in enumerate((*region.stages, region.writes[0])):
            stage.prologue.run(self.values, self.sweeper.load)
            may_reverse = self.variant.relaunches and not (self.kernel.sums or self.program.ordered_domains)
            self.row.slice.backwards = may_reverse and number % 2 == 1
            if stage.iteration:
                self._barriers.share_tables(stage)
                self._loop(stage.steps[0], stage.iteration)
            elif number < len(region.stages):
                self._barriers.await_readers(stage)
                self._stage(number, stage)
                self._barriers.share_tables(stage)

    def _loop(self, position: int, iteration: Region) -> None:
        nodes, values, sweeper = self.program.nodes, self.values, self.sweeper
        starts, goes_on, state, following = nodes[position].primitive.parts(nodes[position].operands)
        is_shared = any(
            not self.program.tables.slots[self.program.tables.slot_of[at]].is_private
            for at in state
            if nodes[at].is_row
        )

        def members(positions: Sequence[int]) -> tuple[Any, ...]:
            return tuple([None if nodes[at].is_row else values[at] for at in positions])

        def update(sweep: Pass, pieces: Sequence[Computed], nothing: None) -> None:
            for piece, elements in pieces:
                for slot in sweep.writes:
                    sweeper.table(state[slot]).store_own(piece, [each[following[slot]] for each in elements])

        def one_iteration(current: tuple[Any, ...]) -> tuple[Any, Any]:
            values.update(zip(state, current, strict=True))
            self._run_stages(iteration)
            if is_shared and iteration.writes[0].prologue.loads:
                self._barriers.sync()  # all have read the elements that they pick
            for sweep in filter(lambda sweep: sweep.writes, iteration.writes):
                sweeper.sweep(sweep, on_real_pieces(functools.partial(update, sweep)))
            if is_shared or any(map(self.program.tables.needs_barrier, iteration.writes)):
                self._barriers.sync()
            return values[goes_on], members(following)

        first = members([nodes[at].operands[0] for at in state])
        values[position] = when(values[starts], lambda: repeat(one_iteration, first), otherwise=first)

    def _stage(self, number: int, stage: Pass) -> None:
        """If rows are relaunched, one launch runs each stage, and only the later ones know its results."""
        kernel, phase = self.kernel, self.kernel.extent.phase
        scratch = self.scratch if self.variant.split > 1 else {}
        reduction = ClusterReduction(
            self.variant, number, stage, kernel.shared, kernel.thread, self.iteration
        )
        collectors = {
            at: self.program.nodes[at].primitive.collector(self._site(stage, at)) for at in stage.steps
        }
        active = {at: each for at, each in collectors.items() if not each.is_idle}

        def reduce_part() -> None:
            of_part = self._collect(stage, reduction, active)
            if stage.reductions:
                when(
                    kernel.thread + kernel.rank < 1,
                    lambda: reduction.publish(of_part, scratch, kernel.part),
                )

        def results(of_reductions: Callable[[], Any]) -> tuple[Any, ...]:
            return *of_reductions(), *[each.result() for each in collectors.values()]

        if self.variant.split == 1:
            known = results(lambda: self._collect(stage, reduction, active))
        elif self.variant.is_resident:
            known = reduction.over_parts(
                self._collect(stage, reduction, {}), scratch, kernel.part, kernel.rank
            )
        else:
            when((phase > number - 1) & (phase < number + 1), reduce_part)
            blank = *reduction.start, *[each.start for each in collectors.values()]
            known = when(
                phase > number, lambda: results(lambda: reduction.collect(scratch, self.split)), blank
            )
        self.values.update(zip((*stage.reductions, *stage.steps), known, strict=True))
        reduction.folds.finish(self.values, self.sweeper.load)

    def _site(self, stage: Pass, position: int) -> Site:
        program, kernel, sweeper, node = self.program, self.kernel, self.sweeper, self.program.nodes[position]
        room = room_of(self.variant, position, kernel.sizes, self.split)
        prefix, swept = (
            step_prefix(program, stage, position),
            swept_operands(program.nodes, node.primitive, node.operands),
        )
        arrays = {name: kernel.shared[prefix + name] for name in node.primitive.shared(room)}
        arrays |= {name: self.scratch[f"{name}_{position}"] for name in node.primitive.scratch(room)}
        operands = [
            sweeper.table(at) if at in table_operands(node) else self.values.get(at) for at in node.operands
        ]

        def alone() -> tuple[Any, list[int], Callable[[Sequence[Any]], list[Elements]]]:
            row_slice, inputs, compute = sweeper.alone(swept[0])
            return (
                row_slice,
                inputs,
                lambda pieces: [Elements(each, list(zip(compute(each))), each.is_real) for each in pieces],
            )

        def sweep(visit: Callable[[Sequence[Elements]], None]) -> None:
            row_slice, inputs, vectors = alone()
            row_slice.sweep_again(inputs, lambda pieces, _: visit(vectors(pieces)))

        def sample(
            fractions: Sequence[Any], function: Callable[[Sequence[Elements]], Any], other: Any
        ) -> Any:
            row_slice, inputs, vectors = alone()
            return row_slice.sample(fractions, inputs, lambda pieces: function(vectors(pieces)), other)

        def sweep_run(visit: Callable[[Sequence[Elements], Any], Any], state: Any) -> Any:
            row_slice, inputs, vectors = alone()
            return row_slice.sweep_in_step(
                inputs, lambda pieces, state: visit(vectors(pieces), state), state, 1
            )

        table = sweeper.table(position) if node.is_row else None
        if table is not None and self._barriers.is_sent_to_all(stage, position):
            table = Replicated(table.part, table.extent, table.dtype, self.variant.blocks)
        users = [
            at for each in program.all_passes for at in each.steps if step_prefix(program, each, at) == prefix
        ]
        is_repeated = self.variant.loops or stage.is_in_loop or position != users[0]
        rank = 0 if self.variant.replicates(stage.domain) else kernel.rank
        place, sync = (
            (kernel.thread, rank, kernel.part, sweeper.lanes),
            functools.partial(self._barriers.sync, stage.domain),
        )
        return Site(room, operands, table, arrays, *place, is_repeated, sync, sweep, sample, sweep_run)

    def _collect(
        self, stage: Pass, reduction: ClusterReduction, collectors: dict[int, Collector]
    ) -> tuple[Any, ...]:
        """Sweeps the row, finishes the steps, and returns the reductions' totals."""
        nodes, count = self.program.nodes, len(stage.reductions)

        def add_folds(pieces: Sequence[Computed], partials: Any) -> Any:
            def compute(body: StraightLine, assumed: Values) -> list[Values]:
                again = [self.sweeper.computed(body, each.piece, assumed=assumed) for each in pieces]
                return [values for each in again for values in each.elements]

            elements = [values for each in pieces for values in each.elements]
            return reduction.combine(partials, reduction.folds.of(elements, compute))

        def visit(position: int, pieces: Sequence[Computed], state: Any) -> Any:
            return collectors[position].visit(
                [self.sweeper.operands_of(position, each) for each in pieces], state
            )

        def accumulate(pieces: Sequence[Computed], state: Any) -> Any:
            partials = on_real_pieces(add_folds)(pieces, state[:count]) if count else ()
            visits: list[Any] = [functools.partial(visit, at) for at in collectors]
            visits = [
                each if nodes[at].primitive.direction else on_real_pieces(each)
                for at, each in zip(collectors, visits, strict=True)
            ]
            return *partials, *[each(pieces, own) for each, own in zip(visits, state[count:], strict=True)]

        def merge(first: Any, second: Any) -> Any:
            pairs = zip(collectors.values(), first[count:], second[count:], strict=True)
            return *reduction.combine(first[:count], second[:count]), *[
                each.merge(a, b) for each, a, b in pairs
            ]

        for each in collectors.values():
            each.begin()
        state = *reduction.start, *[each.start for each in collectors.values()]
        if state and stage.domain is not None:
            state = self.sweeper.sweep(stage, accumulate, state, merge)
        for each, own in zip(collectors.values(), state[count:], strict=True):
            each.finish(own)
        return reduction.over_cluster(state[:count]) if count else ()
