"""Block, cluster and grid barriers. As on hardware, a thread that has exited counts as arrived."""

from types import FrameType
from typing import TYPE_CHECKING

from credit_numba.errors import DeadlockError
from credit_numba.location import is_in_package
from credit_numba.sim import reports
from credit_numba.sim.sites import Site
from credit_numba.sim.synchronisation.clocks import Clock, distinct
from credit_numba.sim.synchronisation.ordering import CLUSTER

if TYPE_CHECKING:
    from credit_numba.sim.scheduling.hierarchy import Block, Cluster
    from credit_numba.sim.scheduling.thread import SimThread


def divergence(what: str, first: "SimThread", site: Site, second: "SimThread", fix: str) -> DeadlockError:
    parts = [f"  {first} is at\n{site}", f"  {second} is at\n{second.site()}"]
    return DeadlockError(reports.report(f"divergent barrier: {what}", parts, fix, second))


def check_attendance(thread: "SimThread", absent: "SimThread | None") -> None:
    """Raises if a thread has exited before a collective. A plain barrier does not need that thread."""
    site = thread.site()
    if absent and thread.block.kernel.options.checks and site.entered_from and is_in_package(site.code):
        headline = f"divergent collective: {absent} has exited without making the call"
        fix = "call it in every thread, before any returns; a thread with no data passes a neutral value"
        raise DeadlockError(reports.report(headline, [f"  {thread} is at\n{site}"], fix, thread))


class Barrier:
    """Threads wait until all of them have come. `generation` is the time of `agent` in the clocks."""

    def __init__(self, agent: object, threads: int) -> None:
        self.generation = 0
        self._agent = agent
        self._expected = threads
        self._waiting: list[SimThread] = []
        self._exited: set[Clock] = set()

    def leave(self, thread: "SimThread") -> None:
        self._expected -= 1
        self._exited.add(thread.order.clock)
        if self._waiting and len(self._waiting) == self._expected:
            self._complete()

    def _complete(self) -> None:
        waiting, self._waiting = self._waiting, []
        self.generation += 1
        orders = [thread.order for thread in waiting]
        known = distinct([order.clock for order in orders] + list(self._exited))
        self._exited.clear()
        clock = Clock({self._agent: self.generation}, known)
        for order in orders:  # `pass_barrier`, without the cost of its call
            order.clock = order.barrier_clock = clock
            if order.keys:
                order.forget_accesses()
        waiting[0].scheduler.ready += waiting


class GridBarrier(Barrier):
    @property
    def has_waiters(self) -> bool:
        return bool(self._waiting)

    def sync(self, thread: "SimThread") -> None:
        self._waiting.append(thread)
        if len(self._waiting) == self._expected:
            self._complete()
        thread.suspend("at a grid barrier")


class BlockBarrier(Barrier):
    def __init__(self, block: "Block", threads: int) -> None:
        super().__init__(block, threads)
        self.last_site: Site | None = None  # of this barrier or the cluster's, for reports
        self._block = block
        self._site: Site | None = None
        self._votes = 0
        self._tally = (0, 0)
        self._first_to_exit: SimThread | None = None

    def sync(self, thread: "SimThread", caller: FrameType, vote: bool = False) -> tuple[int, int]:
        """Returns how many threads voted true, and how many voted."""
        site = self._site
        # The usual case needs no site of its own: the kernel itself makes the same call as the first thread.
        if (
            site is None
            or caller.f_back is not thread.base
            or caller.f_lasti != site.instruction
            or caller.f_code is not site.code
            or site.entered_from is not None
        ):
            site = self._checked_site(thread, caller)
        self._votes += vote
        self._waiting.append(thread)
        if len(self._waiting) == self._expected:
            self._complete()
        thread.waiting = "at a block barrier"  # `suspend`, without the cost of its call
        next(thread.scheduler.next_workers, thread.scheduler.hub).switch()
        thread.waiting = None
        if site.entered_from and self._tally[1] < len(self._block.threads):
            check_attendance(thread, self._first_to_exit)
        return self._tally

    def _checked_site(self, thread: "SimThread", caller: FrameType) -> Site:
        site = thread.site(caller)
        if self._site is None:
            self._site = self.last_site = site
        elif site != self._site and not site.is_same_call(self._site) and self._block.kernel.options.checks:
            fix = "move the barrier out of the branch or loop, so that every thread makes the same calls"
            if str(site) == str(self._site) and site.position == self._site.position:
                fix = "Python compiled this call once for each way out of a `try`; move it after the `try`"
            what = "threads of one block wait at different barriers"
            raise divergence(what, self._waiting[0], self._site, thread, fix)
        return site

    def leave(self, thread: "SimThread") -> None:
        self._first_to_exit = self._first_to_exit or thread
        super().leave(thread)

    def _complete(self) -> None:
        self._tally = (self._votes, len(self._waiting))
        self._votes, self._site = 0, None
        if self._block.has_half_synchronised:
            self._block.pool_fences()
        super()._complete()


class ClusterBarrier:
    """Split into arrive and wait. Only what came before a releasing arrive is passed on."""

    def __init__(self, cluster: "Cluster", threads: int) -> None:
        self.generation = 0
        self._cluster = cluster
        self._live = self._missing = threads
        self._waiting: list[SimThread] = []
        self._released: dict[object, int] = {}
        self._known: set[Clock | None] = set()
        self._all_released = True
        self._clock = Clock({})
        self._joined: dict[Clock, Clock] = {}
        self._sited: set[Block] = set()  # whose `last_site` is this use of the barrier

    def arrive(self, thread: "SimThread", release: bool, then_waits: bool = False) -> None:
        order, barrier = thread.order, thread.block.barrier
        if thread.arrived_at is not None:
            fix = "pair each credit.cluster.arrive() with one credit.cluster.wait()"
            what = "a thread arrives at the cluster barrier twice without waiting"
            raise divergence(what, thread, thread.arrived_at, thread, fix)
        # A site is slow to find. A thread that waits at once needs none of its own.
        if not then_waits or thread.block not in self._sited:
            barrier.last_site = thread.site()
            self._sited.add(thread.block)
        thread.arrived_at = barrier.last_site
        time = order.advance()
        order.arrivals += 1
        if release:
            self._released[thread] = time
            self._known.add(order.clock)
        else:
            self._all_released = False
            self._known.add(order.fenced_at(CLUSTER))
        self._count(thread)

    def wait(self, thread: "SimThread") -> None:
        order = thread.order
        if thread.arrived_at is None:
            # The barrier needs this thread's arrival too.
            thread.suspend("at a cluster wait, with no arrive before it")
        if self.generation < order.arrivals:
            self._waiting.append(thread)
            thread.suspend("at a cluster barrier")
        thread.arrived_at = None
        if (clock := self._joined.get(order.clock)) is None:
            clock = self._joined[order.clock] = Clock(self._clock.times, (self._clock, order.clock))
        order.pass_barrier(clock)

    def leave(self, thread: "SimThread") -> None:
        self._live -= 1
        if self._live and thread.order.arrivals <= self.generation:
            self._known.add(thread.order.clock if self._all_released else None)
            self._count(thread)

    def _count(self, thread: "SimThread") -> None:
        self._missing -= 1
        if self._missing:
            return
        self.generation += 1
        # Even a relaxed barrier shows that the blocks have started, and which mbarrier phases are over.
        times: dict[object, int] = {each: each.seen_phases for each in self._cluster.mbarriers.values()}
        times = {each: phases for each, phases in times.items() if phases}
        if self._all_released:
            times[self._cluster] = self.generation
        else:
            times |= self._released
            times[self._cluster] = 0
        self._clock = Clock(times, distinct(self._known))
        thread.scheduler.ready += self._waiting
        self._waiting, self._released, self._known, self._joined = [], {}, set(), {}
        self._missing, self._all_released, self._sited = self._live, True, set()
