"""Shuffles, votes and syncwarp: meetings of the lanes named in a mask. Only syncwarp orders memory."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from credit_numba.errors import ArgumentError, DeadlockError
from credit_numba.kernel.limits import WARP_SIZE
from credit_numba.sim import reports
from credit_numba.sim.language.scalars import INT32, UINT32, cast_to, typed
from credit_numba.sim.memory.storage import poisoned
from credit_numba.sim.sites import Site
from credit_numba.sim.synchronisation.barriers import check_attendance, divergence
from credit_numba.sim.synchronisation.clocks import Clock, distinct
from credit_numba.sim.synchronisation.warpgroup import Products

if TYPE_CHECKING:
    from credit_numba.sim.scheduling.scheduler import Scheduler
    from credit_numba.sim.scheduling.thread import SimThread

FULL_MASK = (1 << WARP_SIZE) - 1
CONVERGENCE_TURNS = 16
SPLIT_CHANCE = 0.5


class Meeting:
    __slots__ = ("clock", "missing", "operation", "results", "threads", "values")

    def __init__(self, operation: str, missing: int) -> None:
        self.operation = operation
        self.missing = missing
        self.threads: list[SimThread] = []
        self.values: dict[int, Any] = {}  # by lane
        self.clock: Clock | None = None
        self.results: Any = None  # by lane


class Warp:
    def __init__(self, lanes: int) -> None:
        self._live = (1 << lanes) - 1
        self._meetings: dict[int, Meeting] = {}  # by mask
        self._converging: dict[Site, dict[int, int]] = {}  # each lane's mask, once it is known
        self._exited: list[SimThread] = []
        self._products: Products | None = None

    def meet(self, thread: "SimThread", operation: str, mask: int, value: Any) -> Meeting:
        mask = int(mask) & FULL_MASK
        lane = thread.lane
        if not mask >> lane & 1:
            headline = f"lane {lane} calls {operation} with mask {mask:#010x}, which leaves it out"
            fix = "give every calling lane a bit in the mask"
            raise DeadlockError(reports.fault(headline, [thread.order.access("call")], fix))
        meeting = self._meetings.get(mask)
        if meeting is None:
            meeting = self._meetings[mask] = Meeting(operation, mask & self._live)
        elif meeting.operation != operation:
            first = meeting.threads[0]
            what = f"lanes of one mask call {meeting.operation} and {operation}"
            raise divergence(what, first, first.site(), thread, "make the same call in each lane")
        meeting.values[lane] = value
        meeting.missing &= ~(1 << lane)
        if meeting.missing:
            meeting.threads.append(thread)
            thread.suspend("for the other lanes in its mask")
        else:
            del self._meetings[mask]
            thread.scheduler.ready += meeting.threads
        return meeting

    def leave(self, thread: "SimThread") -> None:
        self._live &= ~(1 << thread.lane)
        self._exited.append(thread)
        for mask, meeting in list(self._meetings.items()) if self._meetings else ():
            meeting.missing &= self._live
            if not meeting.missing:
                del self._meetings[mask]
                thread.scheduler.ready += meeting.threads

    def sync(self, thread: "SimThread", mask: int) -> None:
        clock = self.gather(thread, "syncwarp", mask).clock
        assert clock is not None
        thread.order.pass_barrier(clock)

    def gather(self, thread: "SimThread", operation: str, mask: int) -> Meeting:
        """A meeting whose clock has all that its lanes have done."""
        order = thread.order
        meeting = self.meet(thread, operation, mask, (thread, order.advance(), order.clock))
        if meeting.clock is None:
            gone = [each for each in self._exited if int(mask) >> each.lane & 1]
            lanes = [*meeting.values.values(), *((each, each.order.time, each.order.clock) for each in gone)]
            meeting.clock = Clock(
                {each: time for each, time, _ in lanes}, distinct(each[2] for each in lanes)
            )
        return meeting

    def shuffle(self, thread: "SimThread", operation: str, mask: int, value: Any, source: int) -> Any:
        values = self.meet(thread, operation, mask, value).values
        if source in values:
            return values[source]
        if not 0 <= source < WARP_SIZE:
            return value
        if int(mask) >> source & 1:
            check_attendance(thread, next((each for each in self._exited if each.lane == source), None))
        if not isinstance(value, int | float | complex | np.generic):  # an unassigned variable
            return value
        # Undefined on hardware, and harmless as long as the kernel discards it.
        dtype = typed(value).dtype
        return cast_to(dtype)(poisoned(dtype.itemsize).view(dtype)[0])

    def vote(self, thread: "SimThread", operation: str, mask: int, predicate: Any) -> tuple[int, int]:
        """The masks of the lanes that voted true, and of all that voted."""
        votes = self.meet(thread, operation, mask, bool(predicate)).values
        return sum(vote << lane for lane, vote in votes.items()), sum(1 << lane for lane in votes)

    def match(self, thread: "SimThread", operation: str, mask: int, value: Any) -> tuple[Any, bool]:
        """The mask of the lanes whose value has the same bits, and whether that is all of them."""
        bits = np.asarray(value).tobytes()
        values = self.meet(thread, operation, mask, bits).values
        same = [lane for lane, theirs in values.items() if theirs == bits]
        return INT32(sum(1 << lane for lane in same)), len(same) == len(values)

    def redux(
        self, thread: "SimThread", name: str, mask: int, value: Any, reduce: Callable[[Any, list[int]], int]
    ) -> Any:
        dtype = typed(value).dtype
        meeting = self.meet(thread, f"{name} of {dtype}", mask, value)
        if meeting.results is None:
            meeting.results = cast_to(dtype)(reduce(dtype, [int(each) for each in meeting.values.values()]))
        return meeting.results

    def combine(
        self, thread: "SimThread", operation: str, value: Any, function: Callable[[list[Any]], Any]
    ) -> Any:
        """Applies `function` to the values of all 32 lanes, and returns this lane's result."""
        meeting = self.meet(thread, operation, FULL_MASK, value)
        if meeting.results is None:
            if len(meeting.values) < WARP_SIZE:
                headline = f"only {len(meeting.values)} lanes of a warp call {operation}"
                fix = f"call it in all {WARP_SIZE}"
                raise DeadlockError(reports.fault(headline, [thread.order.access("call")], fix))
            meeting.results = function([meeting.values[lane] for lane in range(WARP_SIZE)])
        return meeting.results[thread.lane]

    def products(self, thread: "SimThread") -> Products:
        if self._products is None:
            if (limits := thread.scheduler.limits).capability != (9, 0):
                raise ArgumentError(f"wgmma needs sm_90, and the simulated GPU is {limits.arch}")
            self._products = Products(thread.block.warps.index(self))
        return self._products

    def active_mask(self, thread: "SimThread") -> Any:
        """Some of the lanes that reach this call at about the same time. Hardware promises no more."""
        site = thread.site()
        masks = self._converging.setdefault(site, {})
        masks[thread.lane] = 0
        for _ in range(CONVERGENCE_TURNS):
            if masks[thread.lane] or len(masks) == self._live.bit_count():
                break
            thread.give_way()
        if not masks[thread.lane]:
            del self._converging[site]
            for group in _groups(list(masks), thread.scheduler):
                masks.update(dict.fromkeys(group, sum(1 << lane for lane in group)))
        return UINT32(masks[thread.lane])


def _groups(lanes: list[int], scheduler: "Scheduler") -> list[list[int]]:
    """The default seed keeps lanes together, so that a run with no GPU gives what a GPU usually does."""
    random = scheduler.random
    if len(lanes) == 1 or not scheduler.options.seed or random.random() >= SPLIT_CHANCE:
        return [lanes]
    random.shuffle(lanes)
    cut = random.randrange(1, len(lanes))
    return [lanes[:cut], lanes[cut:]]
