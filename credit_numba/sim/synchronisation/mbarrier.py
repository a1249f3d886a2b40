"""mbarriers: their phases, arrival counts and byte counts, and the checks on each."""

from typing import TYPE_CHECKING, NamedTuple

from credit_numba.errors import ArgumentError, ArgumentTypeError, RaceError
from credit_numba.sim import reports
from credit_numba.sim.memory.arrays import SimArray
from credit_numba.sim.synchronisation.clocks import Clock, join
from credit_numba.sim.synchronisation.ordering import Access, Channels

if TYPE_CHECKING:
    from credit_numba.sim.scheduling.thread import SimThread

MAX_COUNT = (1 << 20) - 1


def _address(barriers: SimArray, slot: int, local_to: "SimThread | None") -> int:
    owner = barriers.memory.owner
    if owner is None or barriers.itemsize != 8:
        raise ArgumentTypeError("an mbarrier is an element of a shared uint64 array")
    if local_to is not None and owner is not local_to.block:
        raise ArgumentError("only its own block can initialise an mbarrier or wait on it; do not map it")
    return barriers.element(slot)[1]


def initialise(thread: "SimThread", barriers: SimArray, slot: int, arrivals: int) -> None:
    address = _address(barriers, slot, thread)
    if not 1 <= arrivals <= MAX_COUNT:
        raise ArgumentError(f"an mbarrier cannot expect {arrivals} arrivals; use 1 to {MAX_COUNT}")
    token = object()
    access = thread.order.observable_access(reports.MBARRIER_INIT, (token, 0))
    thread.order.unfenced_inits += (token,)
    if barriers.memory.checked:
        barriers.memory.write(access, barriers, address, barriers.itemsize)
    thread.block.cluster.mbarriers[barriers.memory, address] = MBarrier(
        barriers, address, int(arrivals), access
    )


def find(thread: "SimThread", barriers: SimArray, slot: int, verb: str, local: bool = False) -> "MBarrier":
    """The mbarrier that `thread` is about to use, once it is known to be there."""
    address = _address(barriers, slot, thread if local else None)
    memory, cluster = barriers.memory, thread.block.cluster
    if (memory, address) not in cluster.mbarriers:
        access = thread.order.access(verb)
        headline = f"{barriers.place(address)} is used as an mbarrier before it is initialised"
        error = RaceError(
            reports.fault(headline, [access], reports.publish_init_fix(memory.owner is thread.block))
        )
        if not memory.checked:
            raise error
        # An init that is still to come will race with this read, and that report names both lines.
        cluster.suspicion = cluster.suspicion or error
        memory.read(access, barriers, address, barriers.itemsize)
        thread.suspend("on an mbarrier that is not initialised")
    mbarrier = cluster.mbarriers[memory, address]
    if memory.checked:
        write = memory.writes[address // memory.cell_bytes]
        if write is not mbarrier.init:
            headline = f"the mbarrier {mbarrier} is used after being overwritten"
            fix = "keep mbarriers and data in separate bytes of shared memory"
            raise RaceError(reports.fault(headline, [write, thread.order.access(verb)], fix))
    return mbarrier


class Phase(NamedTuple):
    """The arrivals and copies that one phase has counted, and what their threads knew."""

    accesses: list[Access]
    causes: list[Clock]


class MBarrier:
    """One mbarrier. Its time in the clocks is the number of phases known to be complete."""

    def __init__(self, array: SimArray, address: int, arrivals: int, init: Access) -> None:
        self.init = init
        self.phase = 0
        self.seen_phases = 0  # by some wait
        self._array, self._address = array, address
        self._checked = array.memory.checked
        self._arrivals = self._missing = arrivals
        self._expected_bytes = self._landed_bytes = 0
        self._expectation: Access | None = None
        self._last_copy: Access | None = None
        self._sleepers: list[SimThread] = []
        # Of the phase in progress: what it will release, and what its participants knew.
        self.channels: Channels = {}
        self._current = Phase([], [])
        self.recent: dict[int, Phase] = {}  # the last two complete phases, by number
        self._waited: dict[SimThread, int] = {}  # how many phases were complete at each thread's last wait
        # Of the last complete phase.
        self._released: Channels = {}
        self._joined: dict[tuple[Clock, int], Clock] = {}
        self._waits: list[Access] = []

    def __str__(self) -> str:
        return self._array.place(self._address)

    def waiting_reason(self) -> str:
        text = f"on the mbarrier {self}, whose phase {self.phase} has had "
        text += f"{self._arrivals - self._missing} of {self._arrivals} arrivals"
        if self._expected_bytes or self._landed_bytes:
            text += f" and {self._landed_bytes} of {self._expected_bytes} expected bytes"
        return text + " (check both counts, and that use k waits on parity k & 1)"

    def record(self, access: Access) -> None:
        if self._checked:
            memory = self._array.memory
            location = memory.location(access.thread.block, self._address, self._array.itemsize)
            memory.atomic(access, self._array, self._address, location, reads=False, writes=True)

    def arrive(self, thread: "SimThread", expected_bytes: int, level: int) -> None:
        if not 0 <= expected_bytes <= MAX_COUNT - self._expected_bytes + self._landed_bytes:
            raise ArgumentError(
                f"the mbarrier {self} cannot expect {expected_bytes} more bytes; "
                f"keep the pending count between 0 and {MAX_COUNT}"
            )
        access = thread.order.observable_access("mbarrier arrive", (self, self.phase + 1))
        self.record(access)
        if not self._missing:
            fix = "initialise it with the number of arrivals in one phase, and wait before arriving again"
            self._fail(f"has more than its {self._arrivals} arrivals in phase {self.phase}", access, fix)
        known = thread.order.snapshot()
        thread.order.publish(self.channels, level, known)
        self._missing -= 1
        if expected_bytes:
            self._expected_bytes += expected_bytes
            self._expectation = access
        self._contribute(access, known)

    def land(self, copy: Access, size: int, known: Clock) -> None:
        """Counts the bytes of a finished copy. `known` is the clock of the thread that issued it."""
        self._landed_bytes += size
        self._last_copy = copy
        self._contribute(copy, known)

    def wait(self, thread: "SimThread", parity: int, level: int) -> None:
        if parity not in (0, 1):
            raise ArgumentError(f"parity is {parity}; use k & 1 for use k of the mbarrier")
        order = thread.order
        access = order.access("mbarrier wait")
        self.record(access)
        if self.phase & 1 != parity:
            # A loop around a wait that always passes must still let other threads run.
            thread.fuel -= 1
            if thread.fuel < 0:
                thread.poll(self._array, None, self._address)
        while self.phase & 1 == parity:
            self._sleepers.append(thread)
            thread.suspend(self.waiting_reason)
        if self._checked and self._waited.get(thread, 0) < self.phase - 1:
            self._check_cannot_return_early(access, parity)
        self.seen_phases = self._waited[thread] = self.phase
        self._waits.append(access)
        key = (order.clock, level)
        if key not in self._joined:
            acquired = order.acquirable(self._released, level)
            self._joined[key] = Clock({self: self.phase}, (*acquired, order.clock))
        order.pass_barrier(self._joined[key])
        order.observe(self._released)

    def _check_cannot_return_early(self, wait: Access, parity: int) -> None:
        """Until the phase before the awaited one is complete, the same parity lets a wait pass at once."""
        order, before = wait.thread.order, self.phase - 2
        is_over = ((self, before + 1),)
        if order.knows(is_over):
            return
        unknown = [access for access in self.recent[before].accesses if not order.follows(access)]
        if not unknown:
            return
        # A bulk copy releases nothing, but its end does show that its thread got as far as starting it.
        for other in wait.thread.block.cluster.mbarriers.values():
            for number, phase in other.recent.items():
                if order.knows(((other, number + 1),)) and join(phase.causes).covers(is_over):
                    return
        headline = (
            f"a wait on the mbarrier {self} for phase {before + 1} can return early: nothing shows that "
            f"phase {before} is over, and until then a wait on parity {parity} passes at once"
        )
        fix = "wait for every phase of an mbarrier in turn, or pass a barrier with a thread that has"
        raise RaceError(reports.fault(headline, [unknown[-1], wait], fix))

    def _contribute(self, access: Access, known: Clock) -> None:
        if self._checked and self.phase and not known.covers(((self, self.phase),)):
            fix = (
                "make the expected bytes and arrivals match what one phase gets, and start the next phase "
                "only after a wait has seen this one end"
            )
            self._fail(f"may count this {access.verb} in phase {self.phase - 1} or {self.phase}", access, fix)
        self._current.accesses.append(access)
        self._current.causes.append(known)
        if self._missing:
            return
        if self._landed_bytes == self._expected_bytes:
            self._complete(access)
        elif self._checked and self._landed_bytes > self._expected_bytes:
            problem = f"expects {self._expected_bytes} bytes in phase {self.phase}, and gets more"
            self._fail(problem, self._last_copy or access, "expect the total size of the phase's copies")

    def _complete(self, access: Access) -> None:
        if self._checked:
            self._check_no_wait_is_overtaken(access)
        self.recent[self.phase] = self._current
        self.recent.pop(self.phase - 2, None)
        self.phase += 1
        self._missing = self._arrivals
        self._expected_bytes = self._landed_bytes = 0
        # Phases complete in order, so waiting for one also acquires those before it.
        self._released, self.channels = self.channels, dict(self.channels)
        self._current, self._waits, self._joined = Phase([], []), [], {}
        access.thread.scheduler.ready += self._sleepers
        self._sleepers = []

    def _check_no_wait_is_overtaken(self, access: Access) -> None:
        known = join(self._current.causes)
        cluster = access.thread.block.cluster
        for wait in self._waits:
            # A relaxed cluster barrier orders no memory, but it does show that the wait had returned.
            if not known.covers(wait.keys) and dict(wait.keys)[cluster] > cluster.barrier.generation:
                headline = (
                    f"the mbarrier {self} can complete phase {self.phase} before a wait for the phase "
                    "before it: that wait can hang, or has returned early if it was meant for a later phase"
                )
                fix = (
                    "wait on parity k & 1 for use k, wait for every phase in turn, and start a phase only "
                    "after all waits on the last"
                )
                raise RaceError(reports.fault(headline, [wait, access], fix))

    def _fail(self, problem: str, access: Access, fix: str) -> None:
        other = self._expectation if self._expectation not in (None, access) else self.init
        raise RaceError(reports.fault(f"the mbarrier {self} {problem}", [other or self.init, access], fix))
