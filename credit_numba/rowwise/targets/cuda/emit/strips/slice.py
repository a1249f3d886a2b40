"""One thread's part of a strip: loading it, keeping it on chip, and sweeping along it.

The thread has `lanes` neighbouring rows, and evenly spaced columns of them, or for a scan an unbroken run.
No other thread touches those elements, so it may read what it staged without a barrier.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from credit_numba.intrinsics.arithmetic import minimum, where
from credit_numba.intrinsics.control import loop, short_loop, when
from credit_numba.intrinsics.convert import FLOAT64, INT32, INT64, cast
from credit_numba.intrinsics.copy_groups import copy_async, copy_commit, copy_wait
from credit_numba.intrinsics.indices import as_index, long_divide
from credit_numba.intrinsics.machine import Array
from credit_numba.intrinsics.neighbours import neighbours, prefetch_start
from credit_numba.intrinsics.vector import load_vector, store_vector
from credit_numba.intrinsics.views import window
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.staging.passes import Pass
from credit_numba.rowwise.targets.cuda.emit.passes import Kernel
from credit_numba.rowwise.targets.cuda.schedule.addressing import Access
from credit_numba.rowwise.targets.cuda.schedule.strips.variant import MOST_BATCHED, Strip

# A long sweep is summed in runs of this many batches, so that rounding errors do not pile up.
_RUN_BATCHES = 64
_TILE_BATCH = 16  # elements. Shared memory has little latency to hide.


class Rows(NamedTuple):
    """A thread's neighbouring rows."""

    indices: tuple[Any, ...]  # of the first, along the leading axes
    position: Any  # of the first, in the order of the strips
    exists: Any  # false past the last row. The indices are then those of some other rows.
    line: Any  # the thread's place among those of its block that have these rows
    chosen: tuple[Any, ...] | None = None  # on a rare branch: whether it is to touch each row

    def is_active(self, lane: int) -> Any:
        return self.exists if self.chosen is None else self.chosen[lane]

    def at(self, lane: int) -> tuple[Any, ...]:
        return *self.indices[:-1], self.indices[-1] + lane


class Step(NamedTuple):
    """Which of a thread's columns: the sum of these. A batch has one base, and works out its address once."""

    base: Any
    offset: Any = 0


class Column(NamedTuple):
    """One column of a thread's rows."""

    number: Any
    step: Step
    inputs: dict[
        int, tuple[Any, ...]
    ]  # tables too, by position among the arrays. Each has a value for each row.
    extra: Any = None  # what the sweep's `also_load` gave
    register: int | None = None  # which of the held columns it is, if every thread has that one


# Takes columns and the state so far, and returns the new state.
Visit = Callable[[Sequence[Column], Any], Any]
AlsoLoad = Callable[[Sequence[Any]], Sequence[Any]]


class _Sweep(NamedTuple):
    inputs: Sequence[int]
    visit: Visit
    also_load: AlsoLoad | None
    batch: int  # a power of two
    condition: Any = None  # for its loads
    is_reversed: bool = False
    ragged: int = MOST_BATCHED  # what is left after the batches is halved down to this, and then guarded


class StripSlice:
    def __init__(self, variant: Strip, kernel: Kernel, rows: Rows) -> None:
        self._variant, self._kernel, self._rows = variant, kernel, rows
        self._lanes, self._spacing = variant.addressing.lanes, variant.spacing
        start, length = 0, kernel.sizes[variant.domain]
        if variant.split > 1:
            granule = kernel.extent.split * self._spacing
            share = long_divide(length + granule - 1, granule)[0] * self._spacing
            start = minimum(kernel.part * share, length + 0)
            length = minimum(share, length - start)
        own = kernel.rank * variant.team + rows.line
        self._first, self._count = start + own, (length - own + (self._spacing - 1)) // self._spacing
        if variant.has_runs:  # of the same counts, so the first runs have one column more
            self._first = start + own * (length // self._spacing) + minimum(own, length % self._spacing)
            self._spacing = 1
        self._batch = variant.batch if rows.chosen is None else 1
        self._held: list[dict[int, tuple[Any, ...]]] = []
        self._tiles: dict[int, Array] = {}

    def _vector(self, position: int, offsets: Sequence[Any], lane: int, count: int) -> Array:
        """In the column that `offsets` add up to."""
        program, kernel = self._variant.program, self._kernel
        array = kernel.arrays[position]
        if position >= len(program.operands):
            return neighbours(array, (sum(offsets), self._rows.position + lane), (), count, False)
        operand = program.operands[position]
        if operand.role is Role.SEGMENTS:
            # Exact from the column's middle, and far quicker than an integer division.
            middle = cast(sum(offsets), FLOAT64) + 0.5
            offsets = (cast(middle * kernel.extent.segments_per_column, INT64),)
        elif position < len(program.inputs) and program.nodes[operand.node].primitive.start is not None:
            offsets = kernel.sizes[program.nodes[operand.node].primitive.start], *offsets
        if operand.role is Role.SHARED:
            return window(array, sum(offsets), 1)
        return neighbours(array, self._rows.at(lane), offsets, count, self._variant.is_short)

    def element(self, position: int, lane: int, column: Any) -> Any:
        return load_vector(self._vector(position, (column,), lane, 1), 0, 1)[0]

    def _zero(self, position: int) -> Any:
        program = self._variant.program
        dtypes = [each.dtype for each in program.operands] + [each.dtype for each in program.tables.slots]
        return cast(np.float32(0), dtypes[position])

    def _access(self, position: int) -> Access:
        is_table = position >= len(self._variant.program.operands)
        return Access.WIDE if is_table else self._variant.addressing.accesses[position]

    def _read_by(self, sweep: Pass) -> tuple[int, ...]:
        return *sweep.inputs, *map(self._variant.table_position, sweep.body.tables)

    def _own(self, position: int, step: Step, lane: int, count: int) -> Array:
        offsets = self._first + step.base * self._spacing, step.offset * self._spacing
        return self._vector(position, offsets, lane, count)

    def _load(self, position: int, step: Step) -> tuple[Any, ...]:
        def elements(lane: int, count: int) -> tuple[Any, ...]:
            return load_vector(self._own(position, step, lane, count), 0, count)

        if position in self._tiles:
            return load_vector(self._tiles[position], self._tile_index(step), self._lanes)
        access, chosen = self._access(position), self._rows.chosen
        if access is Access.REPEATED:
            return elements(0, 1) * self._lanes
        if chosen is not None:  # another cluster may be replacing the other rows
            zero = (self._zero(position),)
            loads = [functools.partial(elements, lane, 1) for lane in range(self._lanes)]
            return tuple([when(*pair, otherwise=zero)[0] for pair in zip(chosen, loads, strict=True)])
        if access is Access.WIDE:
            return elements(0, self._lanes)
        return tuple([elements(lane, 1)[0] for lane in range(self._lanes)])

    def _load_all(
        self, positions: Sequence[int], steps: Sequence[Step], condition: Any = None
    ) -> list[dict[int, tuple[Any, ...]]]:
        """Under one branch at most, so that the loads overlap."""

        def load() -> tuple[Any, ...]:
            return tuple([tuple([self._load(at, step) for at in positions]) for step in steps])

        if condition is None or not positions:
            loaded = load()
        else:
            zeros = tuple([(self._zero(at),) * self._lanes for at in positions])
            loaded = when(condition, load, otherwise=(zeros,) * len(steps))
        return [dict(zip(positions, each, strict=True)) for each in loaded]

    def store(self, position: int, column: Column, values: Sequence[Any]) -> None:
        def put(lane: int, count: int) -> None:
            store_vector(self._own(position, column.step, lane, count), 0, values[lane : lane + count])

        if self._rows.chosen is not None:
            for lane, is_chosen in enumerate(self._rows.chosen):
                when(is_chosen, functools.partial(put, lane, 1))
            return
        count = self._lanes if self._access(position) is Access.WIDE else 1
        for lane in range(0, self._lanes, count):
            put(lane, count)

    def _tile_index(self, step: Step) -> Any:
        return ((step.base + step.offset) * self._variant.threads + self._kernel.thread) * self._lanes

    def _guarded(self, first: Any, steps: Sequence[int], certain: int) -> list[tuple[Any, Step]]:
        """Whether each step after `first` exists, and one that does: a branch would hold up its load.

        The first `certain` are known to.
        """
        left = cast(self._count - first, INT32)

        def guarded(step: int) -> tuple[Any, Step]:
            exists = left > np.int32(step)
            return exists, Step(first, as_index(where(exists, np.uint32(step), np.uint32(0))))

        return [(True, Step(first, step)) if step < certain else guarded(step) for step in steps]

    def stage(self) -> None:
        """Load what stays on chip."""
        variant = self._variant
        if variant.held_vectors:
            steps = self._guarded(0, range(variant.held_vectors), variant.certain_vectors)
            self._held = self._load_all(variant.kept, [step for _, step in steps], self._has_any)
        elif variant.tiled:
            tiles = {at: self._kernel.shared[f"tile_{at}"][0] for at in variant.tiled}
            copied = {at: tile for at, tile in tiles.items() if variant.is_copied(at)}
            loaded = [at for at in tiles if at not in copied]

            def copy(columns: Sequence[Column], state: None) -> None:
                for column, (at, tile) in itertools.product(columns, copied.items()):
                    nbytes = self._lanes * variant.program.inputs[at].dtype.itemsize
                    source = self._own(at, column.step, 0, self._lanes)
                    copy_async(tile, self._tile_index(column.step), source, 0, nbytes)

            def keep(columns: Sequence[Column], state: None) -> None:
                for column in columns:
                    for at, values in column.inputs.items():
                        store_vector(tiles[at], self._tile_index(column.step), values)

            batch = self._batch * (2 if len(loaded) == 1 else 1)
            sweeps = [_Sweep((), copy, None, MOST_BATCHED, ragged=1)] * bool(copied)
            sweeps += [_Sweep(loaded, keep, None, batch, ragged=batch)] * bool(loaded)
            for sweep in sweeps:
                when(self._rows.exists, functools.partial(self._sweep_range, sweep, None, 0, self._count))
            self._tiles = tiles

    def await_tiles(self) -> None:
        if any(map(self._variant.is_copied, self._tiles)):
            copy_commit()
            copy_wait(0)

    @property
    def _has_any(self) -> Any:
        return self._rows.exists if self._variant.certain_vectors else self._rows.exists & (self._count > 0)

    def prefetch(self) -> None:
        def one_column(step: Any, state: None) -> None:
            for at in self._variant.prefetched:
                prefetch_start(self._own(at, Step(step), 0, 1))

        when(self._rows.exists, lambda: short_loop(0, self._count, 1, one_column))

    def sweep(self, of: Pass, visit: Visit, start: Any = None, merge: Any = None) -> Any:
        """Visit this thread's columns, if it has rows. `merge` combines two states that began as `start`."""
        sweep = self._sweep_of(of, visit)
        run = _RUN_BATCHES * sweep.batch

        def one_run(first: Any, total: Any) -> Any:
            return merge(total, self._sweep_range(sweep, start, first, minimum(first + run, self._count)))

        if self._held and of in self._variant.remembered.stages:
            return self._sweep_all(sweep, start)  # idle threads too, since values cannot leave a branch
        if merge is None or of.direction or self._held or self._tiles:
            return when(self._has_any, lambda: self._sweep_all(sweep, start), otherwise=start)
        return when(self._has_any, lambda: loop(0, self._count, run, one_run, start), otherwise=start)

    def sweep_together(self, of: Pass, visit: Visit, start: Any, also_load: AlsoLoad) -> None:
        """With all the threads of a line, even those that have no rows, whose inputs are zeros.

        `also_load` takes a batch's column numbers before any is visited, and returns an `extra` for each.
        """
        sweep = self._sweep_of(of, visit, also_load, self._rows.exists)
        when(self._count > 0, lambda: self._sweep_all(sweep, start), otherwise=start)

    def sweep_numbers(self, visit: Visit) -> None:
        """Visit this thread's columns with no inputs, even if it has no rows."""
        self._sweep_range(_Sweep((), visit, None, self._batch), None, 0, self._count)

    def _sweep_of(
        self, of: Pass, visit: Visit, also_load: AlsoLoad | None = None, condition: Any = None
    ) -> _Sweep:
        is_on_chip = self._tiles and all(at in self._tiles for at in of.inputs)
        is_on_chip = is_on_chip and not self._variant.fetched_bytes(of)
        batch = min(self._batch, _TILE_BATCH // self._lanes) if is_on_chip else self._batch
        # Guarded steps wait for memory once, but are visited one by one, and online each visit is costly.
        ragged = 1 if of.online or (is_on_chip and not also_load) else MOST_BATCHED
        return _Sweep(self._read_by(of), visit, also_load, batch, condition, of.direction < 0, ragged)

    def _sweep_all(self, sweep: _Sweep, state: Any) -> Any:
        if not self._held:
            return self._sweep_range(sweep, state, 0, self._count)
        for first in range(0, len(self._held), sweep.batch)[:: -1 if sweep.is_reversed else 1]:
            steps = range(first, min(first + sweep.batch, len(self._held)))
            state = self._ragged_batch(sweep, 0, steps, self._variant.certain_vectors, state)
        return state

    def _sweep_range(self, sweep: _Sweep, state: Any, first: Any, end: Any) -> Any:
        def whole(count: int, base: Any, state: Any) -> Any:
            return sweep.visit(self._columns(sweep, [Step(base, each) for each in range(count)]), state)

        size, rest = sweep.batch, end & -sweep.batch
        # What fits in shared memory is counted in 32 bits.
        repeat = short_loop if self._variant.tiled else loop
        state = repeat(first, rest, size, functools.partial(whole, size), state)
        while size > sweep.ragged:
            size //= 2
            state = when(end & size > 0, functools.partial(whole, size, rest, state), otherwise=state)
            rest = end & -size
        if size == 1:
            return state
        steps = range(size - 1)
        return when(rest < end, lambda: self._ragged_batch(sweep, rest, steps, 1, state), otherwise=state)

    def _ragged_batch(self, sweep: _Sweep, first: Any, steps: Sequence[int], certain: int, state: Any) -> Any:
        guarded, columns = self._guarded(first, steps, certain), []
        for step, column in zip(steps, self._columns(sweep, [safe for _, safe in guarded]), strict=True):
            held = self._held[step] if self._held else {}
            inputs = column.inputs | {at: held[at] for at in sweep.inputs if at in held}
            place = self._in_order(sweep, Step(first, step))
            register = step if self._held and step < certain else None
            columns.append(Column(self._number(place), place, inputs, column.extra, register))
        count, order = sum(step < certain for step in steps), -1 if sweep.is_reversed and self._held else 1
        groups = [(True, columns[:count])] if count else []
        groups += [(exists, [each]) for (exists, _), each in zip(guarded, columns, strict=True)][count:]
        for exists, group in groups[::order]:
            visit = functools.partial(sweep.visit, group[::order], state)
            state = visit() if exists is True else when(exists, visit, otherwise=state)
        return state

    def _in_order(self, sweep: _Sweep, step: Step) -> Step:
        """Which column a sweep takes at that step. Registers have no run-time index, so their steps stay."""
        is_reversed = sweep.is_reversed and not self._held
        return Step(self._count - 1 - step.base, -step.offset) if is_reversed else step

    def _number(self, step: Step) -> Any:
        return self._first + step.base * self._spacing + step.offset * self._spacing

    def _columns(self, sweep: _Sweep, steps: Sequence[Step]) -> list[Column]:
        """With all their inputs but those in registers."""
        held, steps = self._held[0] if self._held else {}, [self._in_order(sweep, each) for each in steps]
        loaded = self._load_all([at for at in sweep.inputs if at not in held], steps, sweep.condition)
        numbers = list(map(self._number, steps))
        extras = sweep.also_load(numbers) if sweep.also_load else [None] * len(steps)
        return [Column(*each) for each in zip(numbers, steps, loaded, extras, strict=True)]
