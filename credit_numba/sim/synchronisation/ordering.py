"""What one thread knows to have happened, and how fences, releases and acquires pass that on."""

import sys
from types import FrameType
from typing import TYPE_CHECKING

from credit_numba.sim.sites import MACHINERY, Site, is_at_prompt, kernel_frame
from credit_numba.sim.synchronisation.clocks import Clock, Key, behind_proxy_fence, join

if TYPE_CHECKING:
    from credit_numba.sim.scheduling.thread import SimThread

# A scope's level indexes a block's `domains`. With one device, "system" adds nothing to "gpu".
BLOCK, CLUSTER, GPU = range(3)
LEVELS = {"block": BLOCK, "cluster": CLUSTER, "gpu": GPU, "system": GPU}

READ, WRITE = "read", "write"

# What has been released to each domain (a block, a cluster or the device) through one address.
Channels = dict[object, Clock]


class Access:
    """A memory access, as far as ordering and reports need it."""

    __slots__ = (
        "agent",
        "code",
        "entered_from",
        "instruction",
        "is_debuggers",
        "keys",
        "level",
        "thread",
        "verb",
    )

    def __init__(
        self,
        thread: "SimThread",
        verb: str,
        keys: tuple[Key, ...],
        frame: FrameType,
        entered_from: Site | None,
    ) -> None:
        self.thread = thread
        self.agent: SimThread | None = thread  # None if asynchronous: program order does not cover it
        self.verb = verb
        self.keys = keys
        self.code = frame.f_code
        self.instruction = frame.f_lasti
        self.entered_from = entered_from
        self.level = GPU
        self.is_debuggers = False

    @property
    def site(self) -> Site:
        return Site(self.code, self.instruction, self.entered_from)


class Ordering:
    """One thread's place in the happens-before order."""

    __slots__ = (
        "arrivals",
        "barrier_clock",
        "clock",
        "fenced",
        "keys",
        "observed",
        "recent_reads",
        "recent_writes",
        "thread",
        "time",
        "unfenced_inits",
    )

    def __init__(self, thread: "SimThread", start: Clock) -> None:
        self.thread = thread
        self.clock = self.barrier_clock = start
        self.time = 1
        self.arrivals = 0  # at the cluster barrier
        self.keys: tuple[Key, ...] = ()
        # By instruction, while `keys` stay the same: a loop's accesses share one record.
        self.recent_reads: dict[int, Access] = {}
        self.recent_writes: dict[int, Access] = {}
        # By level: what the last fence lets a relaxed write release, and what the next one will acquire.
        self.fenced: dict[int, Clock] = {}
        self.observed: dict[int, Clock] = {}
        self.unfenced_inits: tuple[object, ...] = ()

    def current_keys(self) -> tuple[Key, ...]:
        if not self.keys:
            block = self.thread.block
            self.keys = (
                (block, block.barrier.generation + 1),
                (block.cluster, self.arrivals + 1),
                (self.thread, self.time),
                (block.kernel, block.kernel.barrier.generation + 1),
            )
        return self.keys

    def access(self, verb: str, frame: FrameType | None = None) -> Access:
        """A plain access by the line of kernel source that is running, in `frame` or one of its callers."""
        frame = frame or sys._getframe(2)
        thread = self.thread
        recent = self.recent_reads if verb is READ else self.recent_writes if verb is WRITE else {}
        if frame.f_back is thread.base:  # the kernel itself
            access = Access(thread, verb, self.keys or self.current_keys(), frame, None)
            recent[access.instruction] = access
            return access
        if frame.f_globals.get("__package__") in MACHINERY:
            frame = kernel_frame(frame)
        entered_from = thread.callers(frame)
        # A helper's record holds only for the same callers, so it goes where arrays do not look.
        slot = frame.f_lasti if entered_from is None else ~frame.f_lasti
        last = recent.get(slot)
        if last is not None and last.code is frame.f_code and last.entered_from is entered_from:
            return last
        access = Access(thread, verb, self.keys or self.current_keys(), frame, entered_from)
        if access.code.co_name[0] == "<" and is_at_prompt(frame):
            access.is_debuggers = True
        else:
            recent[slot] = access
        return access

    def record(self, verb: str, frame: FrameType) -> Access:
        """A plain access by the translated function in `frame`, which keeps the record itself."""
        thread = self.thread
        entered_from = None if frame.f_back is thread.base else thread.callers(frame)
        return Access(thread, verb, self.keys or self.current_keys(), frame, entered_from)

    def forget_accesses(self) -> None:
        """Clears the cached access records, so that later accesses get new keys."""
        self.keys = ()
        if self.recent_reads or self.recent_writes:
            self.recent_reads, self.recent_writes = {}, {}

    def observable_access(self, verb: str, key: Key) -> Access:
        """An access that also happens before any thread that sees its effect, and so reaches `key`."""
        frame = kernel_frame()
        return Access(self.thread, verb, (*self.current_keys(), key), frame, self.thread.callers(frame))

    def asynchronous_access(self, verb: str, key: Key) -> Access:
        """An access that happens only before threads that reach `key`, and before the kernel's end."""
        thread, frame = self.thread, kernel_frame()
        access = Access(thread, verb, (key, thread.block.kernel.end), frame, thread.callers(frame))
        access.agent = None
        return access

    def follows(self, access: Access) -> bool:
        return access.agent is self.thread or self.knows(access.keys)

    def knows(self, keys: tuple[Key, ...]) -> bool:
        block = self.thread.block
        agent, time = keys[0]
        if agent is block and time <= block.barrier.generation:
            return True
        shared = self.barrier_clock
        return shared.covers(keys) or (self.clock is not shared and self.clock.covers(keys))

    def lacks_only_a_fence(self, access: Access) -> bool:
        """Whether `access` was released to a relaxed read in this thread, or its block before a barrier."""
        seen = (*self.observed.values(), *self.thread.block.observed.values())
        return any(clock.covers(access.keys) for clock in seen)

    def advance(self) -> int:
        """End the current stretch of accesses, and return its time."""
        self.time += 1
        if self.keys:
            self.forget_accesses()
        return self.time - 1

    def snapshot(self) -> Clock:
        """Everything up to now, to hand to other threads. Time 0 of a block says that it has started."""
        return Clock({self.thread: self.advance(), self.thread.block: 0}, (self.clock,))

    def learn(self, clock: Clock) -> None:
        self.clock = Clock({}, (clock, self.clock))

    def pass_barrier(self, clock: Clock) -> None:
        """`clock` must include this thread's own."""
        self.clock = self.barrier_clock = clock
        if self.keys:
            self.forget_accesses()

    def fence(self, level: int) -> None:
        block = self.thread.block
        for inner in range(level + 1):
            for clock in (self.observed.pop(inner, None), block.observed.get(inner)):
                if clock is not None:
                    self.learn(clock)
        self.fenced.update(dict.fromkeys(range(level + 1), self.snapshot()))
        block.has_half_synchronised = True

    def fence_proxy(self) -> None:
        self.clock = behind_proxy_fence(self.snapshot())

    def fence_inits(self) -> None:
        inits = Clock(dict.fromkeys(self.unfenced_inits, 0))
        self.unfenced_inits = ()
        self.fenced[CLUSTER] = join((inits, self.fenced.get(CLUSTER)))

    def fenced_at(self, level: int) -> Clock | None:
        """What a relaxed write releases to the domain of this level."""
        own, block = self.fenced.get(level), self.thread.block.fenced.get(level)
        return join((own, block)) if own and block else own or block

    def publish(self, channels: Channels, level: int, release: Clock | None) -> None:
        """Add a write of scope `level` to `channels`. A relaxed one has no `release` of its own."""
        if release is None and not self.fenced and not self.thread.block.fenced:
            return
        for inner, domain in enumerate(self.thread.block.domains[: level + 1]):
            if clock := release or self.fenced_at(inner):
                channels[domain] = join((clock, channels.get(domain)))

    def acquirable(self, channels: Channels, level: int) -> list[Clock]:
        return [channels[domain] for domain in self.thread.block.domains[: level + 1] if domain in channels]

    def observe(self, channels: Channels) -> None:
        """Stores the clocks that a relaxed read saw, for a later fence to acquire."""
        for level, domain in enumerate(self.thread.block.domains):
            clock, earlier = channels.get(domain), self.observed.get(level)
            if clock is not None and not (earlier and clock in earlier.parents):
                self.observed[level] = join((clock, earlier))
                self.thread.block.has_half_synchronised = True
