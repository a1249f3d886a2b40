"""Running sums, products, extremes and recurrences, forwards or backwards.

Each warp owns a run of the row. One pass finds the runs' totals, and so what comes before each. After that a
scan is part of any pass that needs it, and takes only shuffles. In a strip each thread owns a run.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from credit_numba.collectives.gather import write_slot
from credit_numba.collectives.scan import scan_lanes, value_of_lane
from credit_numba.intrinsics import cluster
from credit_numba.intrinsics.arithmetic import OPERATIONS, add, maximum, minimum, multiply, where
from credit_numba.intrinsics.bits import scalar_dtype
from credit_numba.intrinsics.control import loop, when
from credit_numba.intrinsics.convert import FLOAT32, FLOAT64, cast
from credit_numba.kernel.limits import WARP_SIZE
from credit_numba.rowwise.frontend.tracer import Tracer, bind
from credit_numba.rowwise.ir.primitive import Primitive, Reach
from credit_numba.rowwise.ir.steps import Arrays, Collector, Cost, Elements, Lanes, LaneStep, Room, Site, Step
from credit_numba.rowwise.ir.types import Level, Type, elements, require, require_elements
from credit_numba.rowwise.primitives.index import Ramp, Take, as_ramp
from credit_numba.rowwise.primitives.reduce import identity
from credit_numba.rowwise.primitives.window import shifted

State = tuple[Any, ...]  # its last member is the scan's value
_RUNS_AT_ONCE = 8  # that a lane loads the totals of
_INSTRUCTIONS = {"logaddexp": 120, "linear": 24}


def _log_sum(earlier: State, later: State) -> State:
    high, low = maximum(*earlier, *later), minimum(*earlier, *later)
    # Two infinities have no difference.
    gap = where(OPERATIONS["equal"](high, low), scalar_dtype(high).type(0), OPERATIONS["subtract"](low, high))
    return (add(high, OPERATIONS["log1p"](OPERATIONS["exp"](gap))),)


def _strong_product(left: Any, right: Any) -> Any:
    """A zero beats an infinity or a NaN, so that it cuts a recurrence off."""
    zero, equal = scalar_dtype(left).type(0), OPERATIONS["equal"]
    return where(equal(left, zero) | equal(right, zero), zero, multiply(left, right))


def _composed(earlier: State, later: State) -> State:
    return _strong_product(earlier[0], later[0]), add(later[1], _strong_product(later[0], earlier[1]))


def _combiner(kind: str) -> Callable[[State, State], State]:
    return {"logaddexp": _log_sum, "linear": _composed}.get(kind, lambda a, b: (OPERATIONS[kind](*a, *b),))


def _neutral(kind: str, dtype: np.dtype) -> State:
    if kind == "linear":
        return dtype.type(1), dtype.type(0)
    return (
        dtype.type(-0.0) if kind == "add" else identity("maximum" if kind == "logaddexp" else kind, dtype),
    )


@dataclass(frozen=True)
class Scan(Primitive):
    """`kind` is a ufunc's name. "linear" takes two rows, and gives `y[i] = a[i] * y[i - 1] + b[i]`."""

    kind: str
    direction: int
    reach = Reach.PREFIX

    def infer(self, *types: Type) -> Type:
        require(len({each.dtype for each in types}) == 1 and types[0].dtype.itemsize >= 4, "bad dtypes")
        return elements(types[0].dtype, require_elements(*types))

    def reference(self, *arrays: np.ndarray) -> Any:
        dtype = arrays[0].dtype
        rows = [
            array[:, :: self.direction].astype(FLOAT64 if dtype.kind == "f" else dtype) for array in arrays
        ]
        if self.kind != "linear":
            return getattr(np, self.kind).accumulate(rows[0], 1)[:, :: self.direction].astype(dtype)
        for distance in [2**power for power in range((rows[0].shape[1] - 1).bit_length())]:
            joined = _composed(
                *[tuple(row[:, part] for row in rows) for part in (np.s_[:-distance], np.s_[distance:])]
            )
            rows[0][:, distance:], rows[1][:, distance:] = joined
        return rows[1][:, :: self.direction].astype(dtype)

    def vjp(self, operand: int, g: Any, y: Any, *xs: Any) -> Any:
        x, onward = xs[0], self.direction
        if self.kind == "add":
            return scan("add", g, -onward)
        if self.kind == "linear":
            total = recurrence(shifted(x, onward), g, -onward)
            return total if operand else total * shifted(y, -onward)
        if self.kind == "multiply":  # with no division, which a zero would spoil
            return recurrence(shifted(x, onward), g, -onward) * shifted(y, -onward, 1)
        if self.kind == "logaddexp":
            return _share(x, y) * recurrence(_share(y, shifted(y, onward, np.inf)), g, -onward)
        is_record = (x == y) | (x != x)  # as in PyTorch, the latest of a tie
        return np.where(
            is_record, recurrence(np.where(shifted(is_record, onward, True), 0.0, 1.0), g, -onward), 0
        )

    def reindexed(self, graph: Any, operands: tuple[int, ...], index: int) -> int | None:
        extent = graph.nodes[operands[0]].extent
        if as_ramp(graph.nodes[index]) != Ramp(extent - 1, -1, extent):
            return None
        flipped = [Take().moved(graph, operand, index, sees_all=True) for operand in operands]
        return graph.add(replace(self, direction=-self.direction), *flipped)

    def lower(self, rewrite: Any, *operands: int) -> int:
        carry = rewrite.graph.add(Carry(self.kind, self.direction), *operands)
        return rewrite.graph.add(LaneScan(self.kind, self.direction), *operands, carry)


def _share(part: Any, whole: Any) -> Any:
    """`exp(part - whole)`, which is 0 if the part is -inf."""
    is_empty = part == -np.inf
    return np.where(is_empty, 0, np.exp(np.where(is_empty, 0, part - whole)))


def scan(kind: str, row: Any, direction: int = 1) -> Any:
    """Of int64, float32 or float64."""
    if kind == "multiply" and row.dtype == FLOAT32:
        # A run's own product can overflow where the running one does not.
        wide = scan(kind, Tracer(row.graph, row.graph.cast(row.position, FLOAT64)), direction)
        return Tracer(row.graph, row.graph.cast(wide.position, FLOAT32))
    return bind(Scan(kind, direction), row) if row.size else row


def recurrence(factors: Any, terms: Any, direction: int = 1) -> Any:
    """`y[i] = factors[i] * y[i - direction] + terms[i]`, in floats. A factor of 0 starts afresh."""
    graph, dtype = terms.graph, FLOAT64 if FLOAT64 in (factors.dtype, terms.dtype) else FLOAT32
    rows = [graph.spread(graph.cast(each.position, dtype), terms.size) for each in (factors, terms)]
    return Tracer(graph, graph.add(Scan("linear", direction), *rows)) if terms.size else terms


@dataclass(frozen=True)
class LaneScan(LaneStep):
    """Its last operand is what comes before the warp's run."""

    kind: str
    direction: int
    reach = Reach.PREFIX

    @property
    def description(self) -> str:
        return "scan" if self.direction > 0 else "reversed scan"

    @property
    def instructions(self) -> int:
        return _INSTRUCTIONS.get(self.kind, 8)

    def infer(self, *types: Type) -> Type:
        return types[0]

    def start(self, *values: Any) -> Any:
        return values[0]

    def across_lanes(self, lanes: Lanes | None, elements: Elements, state: Any) -> tuple[Sequence[Any], Any]:
        """With no `lanes`, the thread has the run to itself, and takes one element at a time."""
        combine, direction = _combiner(self.kind), self.direction
        if lanes is None:
            state = combine(state, *elements.values)
            return state[-1:], state
        neutral = _neutral(self.kind, scalar_dtype(elements.values[0][0]))
        running = list(itertools.accumulate(elements.values[::direction], combine))
        own = running[-1] if elements.is_real is None else _either(elements.is_real, running[-1], neutral)
        if lanes.size == 1:
            return [combine(state, each)[-1] for each in running][::direction], combine(state, own)
        before = lanes.place if direction > 0 else lanes.size - 1 - lanes.place
        so_far = scan_lanes(own, combine, lanes.mask, lanes.lane, before, lanes.size, direction)
        prefix = combine(
            state, _either(before > 0, value_of_lane(lanes.mask, so_far, lanes.lane - direction), neutral)
        )
        total = value_of_lane(lanes.mask, so_far, lanes.lane + direction * (lanes.size - 1 - before))
        return [combine(prefix, each)[-1] for each in running][::direction], combine(state, total)


def _either(condition: Any, chosen: State, other: State) -> State:
    return tuple([where(condition, *pair) for pair in zip(chosen, other, strict=True)])


@dataclass(frozen=True)
class Carry(Step):
    """For each warp, the combination of all the runs before its own."""

    kind: str
    direction: int
    packs = splits = replicates = True

    @property
    def description(self) -> str:
        return "totals for a scan"

    @property
    def op(self) -> str:
        return f"scan {self.kind}"

    def infer(self, *types: Type) -> Type:
        require_elements(*types)
        return Type(types[0].dtype, Level.ROW)

    def combine(self, earlier: State, later: State) -> State:
        return _combiner(self.kind)(earlier, later)

    def neutral(self, dtype: np.dtype) -> State:
        return _neutral(self.kind, dtype)

    def cost(self, room: Room) -> Cost:
        each, runs = _INSTRUCTIONS.get(self.kind, 8), room.split * room.blocks * room.threads // WARP_SIZE
        # A warp adds up half of the runs on average, and a batch of loads takes about two steps' time.
        steps = runs / (2 * WARP_SIZE * (_RUNS_AT_ONCE // 2 if room.is_split else 1))
        return Cost(each / 2, 20 * each * (1 + steps), 2, 2)

    def _slots(self, room: Room) -> Arrays:
        runs = room.split * (room.blocks * room.threads // WARP_SIZE)
        return {"run_totals": ((runs, len(_neutral(self.kind, room.dtype))), room.dtype)}

    def shared(self, room: Room) -> Arrays:
        return {} if room.is_split or room.blocks * room.threads <= WARP_SIZE else self._slots(room)

    def scratch(self, room: Room) -> Arrays:
        return self._slots(room) if room.is_split else {}

    def collector(self, site: Site) -> Collector:
        return _Carrying(self, site)


class _Carrying(Collector):
    def __init__(self, carry: Carry, site: Site) -> None:
        room, self._site, self._scan = site.room, site, LaneScan(carry.kind, carry.direction)
        self.start, self.is_idle = _neutral(carry.kind, room.dtype), not site.arrays
        warps = room.threads // WARP_SIZE
        run = (site.part * room.blocks + site.rank) * warps + site.thread // WARP_SIZE
        self._place = run if carry.direction > 0 else room.split * (room.blocks * warps) - 1 - run

    def visit(self, vectors: Sequence[Elements], state: Any) -> Any:
        for vector in vectors:
            _, state = self._scan.across_lanes(self._site.lanes, vector, state)
        return state

    def finish(self, state: Any) -> None:
        site, slots, lane = self._site, self._site.arrays["run_totals"], self._site.lanes.lane
        if site.room.is_split:
            return when(lane < 1, lambda: write_slot(slots, self._place, state))
        if site.is_repeated:
            site.sync()  # all have read the last totals
        if site.room.blocks > 1:
            when(
                lane < site.room.blocks,
                lambda: write_slot(cluster.map_shared(slots, lane), self._place, state),
            )
        else:
            when(lane < 1, lambda: write_slot(slots, self._place, state))
        site.sync()

    def result(self) -> Any:
        if self.is_idle:
            return self.start
        slots, lanes, dtype = self._site.arrays["run_totals"], self._site.lanes, self._site.room.dtype
        in_order, room = replace(self._scan, direction=1), self._site.room
        # Each step waits for its loads, and a split row has thousands of runs.
        count = _RUNS_AT_ONCE if room.is_split else 1

        def total_of(run: Any) -> State:
            at = minimum(run, self._place - 1)
            total = tuple([cast(slots[at, member], dtype) for member in range(len(self.start))])
            return _either(run < self._place, total, self.start)

        def add_runs(first: Any, state: Any) -> Any:
            totals = [total_of(first + lanes.place * count + step) for step in range(count)]
            return in_order.across_lanes(lanes, Elements(None, totals, None), state)[1]

        return loop(0, self._place, WARP_SIZE * count, add_runs, self.start)
