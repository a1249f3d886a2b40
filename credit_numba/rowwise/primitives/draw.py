"""A draw from a row of integer masses, by inverse CDF. The sums are exact, so every schedule draws alike."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from credit_numba.collectives.gather import write_slot
from credit_numba.collectives.scan import scan_lanes, value_of_lane
from credit_numba.intrinsics import cluster
from credit_numba.intrinsics.arithmetic import OPERATIONS, add, minimum, multiply, where
from credit_numba.intrinsics.bits import scalar_dtype
from credit_numba.intrinsics.control import loop, when
from credit_numba.intrinsics.convert import FLOAT32, FLOAT64, INT64, cast
from credit_numba.kernel.limits import WARP_SIZE
from credit_numba.rowwise.frontend.tracer import Tracer, bind, lift
from credit_numba.rowwise.ir.core import Item
from credit_numba.rowwise.ir.steps import Arrays, Collector, Cost, Elements, Instruction, Room, Site, Step
from credit_numba.rowwise.ir.types import Level, Type, broadcast, require
from credit_numba.rowwise.primitives.scan import LaneScan, scan

# Other rows take a whole scan, which lets several share a block, or one take several clusters.
SEARCHED_WIDTHS = range(2049, 2**21)
_ZERO = np.int64(0)


def mass_unit(size: int) -> float:
    """The most mass that each of so many elements may have."""
    return 2.0 ** (62 - size.bit_length())


@dataclass(frozen=True)
class Mass(Instruction):
    """`int(2 ** first * second)`. No subnormal power would count, so the quick exponential will do."""

    instructions = 5

    def infer(self, *types: Type) -> Type:
        return broadcast(INT64, types)

    def compute(self, *values: Any) -> Any:
        power = OPERATIONS["quick_exp2" if scalar_dtype(values[0]) == FLOAT32 else "exp2"](values[0])
        return cast(multiply(power, values[1]), INT64)


@dataclass(frozen=True)
class Share(Instruction):
    """A float64 fraction under 1 of an int64 total, rounded down."""

    instructions = 8

    def infer(self, *types: Type) -> Type:
        return broadcast(INT64, types)

    def compute(self, *values: Any) -> Any:
        fraction, total = values
        return minimum(cast(multiply(fraction, cast(total, FLOAT64)), INT64), add(total, np.int64(-1)))


@dataclass(frozen=True)
class Draw(Step):
    """`draw` as one sweep. The warp whose run holds the answer then sweeps that run again."""

    direction = 1
    resweeps = ends_in_a_barrier = replicates = True
    registers, fills_registers = 64, True
    slack_seconds = 1e-6

    @property
    def description(self) -> str:
        return "draw"

    def infer(self, *types: Type) -> Type:
        require([each.dtype for each in types] == [INT64, FLOAT64, INT64], "bad dtypes")
        require(types[0].level == Level.ELEMENT, "it needs a row")
        return Type(INT64, Level.ROW)

    def reference(self, *arrays: np.ndarray) -> Any:
        masses, fraction, least = arrays
        total = (running := np.cumsum(masses, 1))[:, -1:]
        column = (running <= Share().compute(fraction, total)).sum(1, keepdims=True)
        return np.where(total < least, 0, column), total

    def cost(self, room: Room) -> Cost:
        # The other warps wait while one scans its run.
        return Cost(2, 250 + 12 * room.longest_slice / room.threads / room.blocks, 4, 3)

    def shared(self, room: Room) -> Arrays:
        runs = room.blocks * room.threads // WARP_SIZE
        return {"run_totals": ((runs, 1), INT64), "drawn": ((1, 1), INT64)}

    def collector(self, site: Site) -> Collector:
        return _Drawing(site)


class _Drawing(Collector):
    start = _ZERO

    def __init__(self, site: Site) -> None:
        self._site, self._lane = site, site.lanes.lane
        self._run = site.rank * (site.room.threads // WARP_SIZE) + site.thread // WARP_SIZE

    def visit(self, vectors: Sequence[Elements], state: Any) -> Any:
        for vector in vectors:
            total = functools.reduce(add, [mass for (mass,) in vector.values])
            state = add(state, total if vector.is_real is None else where(vector.is_real, total, _ZERO))
        return state

    def _over_warp(self, value: Any) -> Any:
        mask, lane = self._site.lanes.mask, self._lane
        return value_of_lane(mask, scan_lanes(value, add, mask, lane, lane, WARP_SIZE), WARP_SIZE - 1)

    def _send(self, slots: Any, slot: Any, value: Any) -> None:
        """From a whole warp to every block."""
        lane, blocks = self._lane, self._site.room.blocks
        when(
            lane < blocks,
            lambda: write_slot(cluster.map_shared(slots, lane) if blocks > 1 else slots, slot, (value,)),
        )

    def finish(self, state: Any) -> None:
        site, (_, fraction, least) = self._site, self._site.operands
        slots, drawn, own = site.arrays["run_totals"], site.arrays["drawn"], self._over_warp(state)

        def add_run(run: Any, sums: tuple[Any, Any]) -> tuple[Any, Any]:
            mass = cast(slots[run, 0], INT64)
            return add(sums[0], where(run < self._run, mass, _ZERO)), add(sums[1], mass)

        def search() -> Any:
            self._send(drawn, 0, self._search(before, target))

        def drawn_column() -> Any:
            when((before <= target) & (target < add(before, own)), search)
            site.sync()
            return cast(drawn[0, 0], INT64)

        if site.is_repeated:
            site.sync()  # all have read the last totals, even if no search followed them
        self._send(slots, self._run, own)
        site.sync()
        runs = site.room.blocks * site.room.threads // WARP_SIZE
        before, total = map(self._over_warp, loop(self._lane, runs, WARP_SIZE, add_run, (_ZERO, _ZERO)))
        target = Share().compute(fraction, total)
        self._result = when(total >= least, drawn_column, otherwise=_ZERO), total

    def _search(self, before: Any, target: Any) -> Any:
        """The column in this warp's run at which the running sum passes the target."""

        def find(vectors: Sequence[Elements], so_far: Any) -> Any:
            found = _ZERO
            for vector in vectors:
                sums, so_far = LaneScan("add", 1).across_lanes(self._site.lanes, vector, so_far)
                for lane, (running, (mass,)) in enumerate(zip(sums, vector.values, strict=True)):
                    is_it = (running > target) & (OPERATIONS["subtract"](running, mass) <= target)
                    is_it = is_it if vector.is_real is None else is_it & vector.is_real
                    found = where(is_it, cast(vector.piece.column + lane, INT64), found)
            return found

        def visit(vectors: Sequence[Elements], state: tuple[Any, Any]) -> tuple[Any, Any]:
            start, found = state
            end = add(start, self._over_warp(self.visit(vectors, _ZERO)))
            return end, when(
                (start <= target) & (target < end), lambda: find(vectors, (start,)), otherwise=found
            )

        return self._over_warp(self._site.sweep_run(visit, (before, _ZERO))[1])

    def result(self) -> Any:
        return self._result


def draw(masses: Any, fraction: Any, least: Any = 1) -> tuple[Any, Any]:
    """The first column at which the running sum passes that fraction of the total, and the total.

    `masses` are int64 from 0 to `mass_unit`. A total under `least`, which is 1 or more, gives column 0.
    """
    if masses.size in SEARCHED_WIDTHS:
        return searched_draw(masses, fraction, least)
    total = masses.sum()
    column = (scan("add", masses) <= bind(Share(), fraction, total)).sum()
    return np.where(total < least, 0, column), total


def searched_draw(masses: Any, fraction: Any, least: Any = 1) -> tuple[Any, Any]:
    """`draw` in one pass, by a block or a cluster."""
    graph = masses.graph
    both = bind(Draw(), masses, fraction, Tracer(graph, graph.cast(lift(graph, least).position, INT64)))
    return bind(Item(0, INT64, Level.ROW), both), bind(Item(1, INT64, Level.ROW), both)
