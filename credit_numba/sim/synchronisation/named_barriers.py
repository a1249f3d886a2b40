"""Named barriers, which count the arrivals of whole warps."""

from typing import TYPE_CHECKING

from credit_numba.errors import ArgumentError, DeadlockError, RaceError
from credit_numba.kernel.limits import ALL_LANES, WARP_SIZE
from credit_numba.sim import reports
from credit_numba.sim.synchronisation.clocks import Clock
from credit_numba.sim.synchronisation.ordering import Access

if TYPE_CHECKING:
    from credit_numba.sim.scheduling.thread import SimThread


class _Use:
    """One use of a barrier, from its first arrival to its last."""

    def __init__(self, number: int, threads: int) -> None:
        self.number = number  # from 1
        self.threads = threads
        self.arrivals: dict[object, Access] = {}  # by warp
        self.known: list[Clock] = []
        self.waiting: list[SimThread] = []
        self.clock: Clock | None = None  # once it is complete


class NamedBarrier:
    """Its time in the clocks is the number of uses known to be complete."""

    def __init__(self, name: int) -> None:
        self._name = name
        self._complete: _Use | None = None
        self._current: _Use | None = None

    def arrive(self, thread: "SimThread", threads: int, waits: bool) -> None:
        if threads > (most := WARP_SIZE * len(thread.block.warps)):
            raise ArgumentError(f"threads is {threads}, over the {most} in this block's warps; use fewer")
        call = f"block.{'sync' if waits else 'arrive'}({self._name}, {threads})"
        access = thread.order.access(call)
        meeting = thread.warp.gather(thread, call, ALL_LANES)
        if meeting.results is None:  # the first lane to go on arrives for its warp
            assert meeting.clock is not None
            meeting.results = self._count(access, threads, meeting.clock)
        use = meeting.results
        if waits:
            if use.clock is None:
                use.waiting.append(thread)
                thread.suspend(
                    lambda: (
                        f"at barrier {self._name}, where {WARP_SIZE * len(use.arrivals)} "
                        f"of {threads} threads have arrived"
                    )
                )
            thread.order.pass_barrier(use.clock)

    def _count(self, access: Access, threads: int, known: Clock) -> _Use:
        thread, last = access.thread, self._complete
        use = self._current = self._current or _Use(last.number + 1 if last else 1, threads)
        if thread.block.kernel.options.checks:
            self._check_turn(use, access, known)
        if threads != use.threads:
            headline = f"divergent barrier: barrier {self._name} is given {use.threads} and {threads} threads"
            fix = "give every sync and arrive of one use the same count, of all the threads that make either"
            raise DeadlockError(reports.fault(headline, [next(iter(use.arrivals.values())), access], fix))
        use.arrivals[access if thread.warp in use.arrivals else thread.warp] = access
        use.known.append(known)
        if WARP_SIZE * len(use.arrivals) == threads:
            use.clock = Clock({self: use.number}, use.known)
            self._complete, self._current = use, None
            thread.scheduler.ready += use.waiting
        return use

    def _check_turn(self, use: _Use, access: Access, known: Clock) -> None:
        """Hardware only counts, so an arrival joins whichever use is open when it comes."""
        rival, last = use.arrivals.get(access.thread.warp), self._complete
        if rival is None and last is not None and not known.covers(((self, last.number),)):
            rival = next((each for each in last.arrivals.values() if not known.covers(each.keys)), None)
        if rival is not None:
            headline = (
                f"barrier {self._name} may count this arrival in the wrong use: nothing shows that "
                "the use before it is over"
            )
            fix = (
                "count all the threads that sync or arrive there, give each group of warps its own barrier, "
                "and arrive again only after a second barrier shows that the waiters have passed"
            )
            raise RaceError(reports.fault(headline, [rival, access], fix))
