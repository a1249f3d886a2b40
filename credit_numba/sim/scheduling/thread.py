"""One simulated CUDA thread, as the intrinsics and the scheduler see it."""

from collections.abc import Callable, Iterator, Sequence
from inspect import CO_GENERATOR
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np

from credit_numba.errors import ArgumentError, ArgumentTypeError, OutOfBoundsError
from credit_numba.intrinsics.machine import Index, Scope
from credit_numba.kernel.limits import WARP_SIZE
from credit_numba.sim import reports
from credit_numba.sim.language.scalars import as_dtype
from credit_numba.sim.memory import atomics, copies
from credit_numba.sim.memory.arrays import SimArray
from credit_numba.sim.memory.copy_groups import CopyGroups
from credit_numba.sim.sites import Site, is_at_prompt, kernel_frame, new_site, users_calls
from credit_numba.sim.synchronisation import mbarrier
from credit_numba.sim.synchronisation.clocks import Clock, behind_proxy_fence
from credit_numba.sim.synchronisation.dependent_launch import check_has_waited
from credit_numba.sim.synchronisation.named_barriers import NamedBarrier
from credit_numba.sim.synchronisation.ordering import LEVELS, Ordering

if TYPE_CHECKING:
    from credit_numba.sim.scheduling.hierarchy import Block

# Plain accesses in one turn, on average.
TURN_ACCESSES = 256
MAX_REMEMBERED_POLLS = 4096
NANOSECONDS_PER_ROUND = 1000


class SimThread:
    """Implements `intrinsics.machine.Thread`."""

    __slots__ = (
        "arrived_at",
        "base",
        "block",
        "block_index",
        "block_shape",
        "bulk_stores",
        "cluster_shape",
        "fuel",
        "grid_shape",
        "groups",
        "helper",
        "lane",
        "last_time",
        "loops",
        "order",
        "polled",
        "repeats",
        "runs_users_kernel",
        "scheduler",
        "thread_index",
        "waiting",
        "warp",
        "watched",
        "worker",
    )

    def __init__(self, block: "Block", position: int) -> None:
        kernel = block.kernel
        self.block = block
        self.scheduler = kernel.scheduler
        self.warp = block.warps[position // WARP_SIZE]
        self.lane = position % WARP_SIZE
        self.thread_index = kernel.thread_indices[position]
        self.block_index = block.index
        self.block_shape = kernel.block_shape
        self.grid_shape = kernel.grid_shape
        self.cluster_shape = kernel.cluster_shape
        self.order = Ordering(self, kernel.start)
        self.worker: Any = None  # its greenlet, while it has one
        self.base: FrameType | None = None  # the worker's frame, which calls the kernel
        self.helper: tuple[FrameType, Site | None] | None = None  # the last answer of `callers`
        self.waiting: str | Callable[[], str] | None = None
        self.arrived_at: Site | None = None  # between a cluster arrive and its wait
        self.bulk_stores: tuple[copies.Copy, ...] = ()
        self.groups: CopyGroups | None = None
        self.runs_users_kernel = kernel.is_users
        # Spin loops: accesses left in this turn, what polls have seen, and how many in a row saw nothing new.
        self.fuel = TURN_ACCESSES
        self.polled: set[object] | None = None
        self.repeats = 0
        self.last_time = -1  # what it last read from the clock
        self.watched: tuple[SimArray, Any, bytes] | None = None
        self.loops: dict[tuple[int, int], Iterator[int]] = {}  # the latest of each `for` statement

    def __str__(self) -> str:
        kernel = f" of {self.block.kernel.name}" if len(self.scheduler.kernels) > 1 else ""
        return f"thread {reports.coordinates(self.thread_index, self.block_shape)} of {self.block}{kernel}"

    @property
    def parcels(self) -> list[Any]:
        return self.block.cluster.parcels

    def site(self, caller: FrameType | None = None) -> Site:
        """The line that the thread is at, whether it is running or not. `caller` shortens the search."""
        frame = kernel_frame(caller or self.worker.gr_frame)
        return new_site((frame.f_code, frame.f_lasti, self.callers(frame)))

    def callers(self, frame: FrameType) -> Site | None:
        """The user's lines that led to `frame`. They are cached, except for a generator's frame."""
        if not self.runs_users_kernel or frame.f_back is self.base:
            return None
        if self.helper is None or self.helper[0] is not frame or frame.f_code.co_flags & CO_GENERATOR:
            self.helper = (frame, users_calls(frame, self.base))
        return self.helper[1]

    def suspend(self, reason: str | Callable[[], str]) -> None:
        """Sleep until something puts this thread back among the ready ones."""
        self.waiting = reason
        next(self.scheduler.next_workers, self.scheduler.hub).switch()
        self.waiting = None

    def give_way(self) -> None:
        self.scheduler.ready.append(self)
        next(self.scheduler.next_workers, self.scheduler.hub).switch()

    def poll(self, array: SimArray | None, index: Any = None, address: int = 0) -> None:
        """End the turn before an access, noting whether it finds anything that this thread has not seen."""
        frame = kernel_frame()
        if is_at_prompt(frame):
            return
        seen: object = frame.f_lasti
        if array is not None and index is not None:
            value = array.data[index].tobytes()
            self.watched = (array, index, value)
            seen = (frame.f_lasti, array.memory, address, value)
        if self.polled is None or len(self.polled) > MAX_REMEMBERED_POLLS:
            self.polled = set()
        if seen in self.polled:
            self.repeats += 1
        else:
            self.polled.add(seen)
            self.repeats = 0
            self.scheduler.watchdog.saw_progress = True
        # A random length, or every turn of a loop could end on the same access.
        self.fuel = int(self.scheduler.random.random() * 2 * TURN_ACCESSES)
        self.scheduler.polling.append(self)
        next(self.scheduler.next_workers, self.scheduler.hub).switch()

    def finish(self) -> None:
        block = self.block
        self.worker = self.base = self.helper = self.polled = self.watched = self.groups = None
        self.order.forget_accesses()
        self.loops.clear()
        self.warp.leave(self)
        block.barrier.leave(self)
        block.cluster.barrier.leave(self)
        block.kernel.barrier.leave(self)
        block.unfinished_threads -= 1
        if not block.unfinished_threads:
            block.finish(self)
            self.scheduler.finish_block(block)
            if not block.kernel.unfinished_clusters:
                check_has_waited(block.kernel, self)

    def call(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        return self.scheduler.binder.device_function(function)(*arguments)

    def address(self, array: SimArray) -> int:
        return array.memory.address + array.start

    def dynamic_shared(self, offset: int, count: int, dtype: np.dtype, name: str) -> SimArray:
        return self.block.shared.dynamic(int(offset), int(count), as_dtype(dtype), name)

    def map_shared(self, array: SimArray, rank: int) -> SimArray:
        owner = array.memory.owner if isinstance(array, SimArray) else None
        if owner is None:
            raise ArgumentTypeError("only a shared array can be mapped to a peer")
        blocks = self.block.cluster.blocks
        if not 0 <= rank < len(blocks):
            headline = f"rank {rank} is out of bounds for a cluster of {len(blocks)} blocks"
            raise OutOfBoundsError(array.fault(headline, "take the rank modulo credit.cluster.size()"))
        return array if blocks[rank] is owner else blocks[rank].shared.counterpart(array, owner.shared)

    def cluster_arrive(self, release: bool) -> None:
        self._need(90, "a cluster barrier")
        self.block.cluster.barrier.arrive(self, release)

    def cluster_sync(self) -> None:
        barrier = self.block.cluster.barrier
        if not barrier.generation:
            self._need(90, "a cluster barrier")
        barrier.arrive(self, True, True)
        barrier.wait(self)

    def cluster_wait(self) -> None:
        self.block.cluster.barrier.wait(self)

    def named_barrier(self, barrier: int, threads: int, waits: bool) -> None:
        self.block.named_barriers.setdefault(barrier, NamedBarrier(barrier)).arrive(self, threads, waits)

    def let_next_kernel_start(self) -> None:
        self._need(90, "a dependent launch")
        self.block.kernel.has_let_next_start = True
        self.block.let_next_kernel_start(self)

    def wait_for_previous_kernel(self) -> None:
        self._need(90, "a dependent launch")
        self.block.kernel.has_waited = True
        if (previous := self.block.kernel.previous) is not None:
            if previous.unfinished_clusters:
                previous.awaited_by.append(self)
                self.suspend(f"for the end of {previous.name}")
            self.order.learn(behind_proxy_fence(previous.whole_stream))

    def nanoseconds(self) -> int:
        if self.last_time == NANOSECONDS_PER_ROUND * self.scheduler.rounds:
            self.poll(None)  # or a loop that waits for the clock would never let it move
        self.last_time = NANOSECONDS_PER_ROUND * self.scheduler.rounds
        return self.last_time

    def fence(self, scope: Scope) -> None:
        self.order.fence(LEVELS[scope])

    def fence_proxy_async(self) -> None:
        self.order.fence_proxy()

    def fence_mbarrier_init(self) -> None:
        self.order.fence_inits()

    def load_acquire(self, array: SimArray, index: Index, scope: Scope) -> Any:
        return atomics.load_acquire(self, array, index, LEVELS[scope])

    def store_release(self, array: SimArray, index: Index, value: Any, scope: Scope) -> None:
        atomics.release(self, array, index, value, LEVELS[scope], add=False)

    def add_release(self, array: SimArray, index: Index, value: Any, scope: Scope) -> None:
        atomics.release(self, array, index, value, LEVELS[scope], add=True)

    def load_vector(self, array: SimArray, index: int, count: int) -> tuple[Any, ...]:
        return copies.load_vector(self, array, index, int(count))

    def store_vector(self, array: SimArray, index: int, values: Sequence[Any]) -> None:
        copies.store_vector(self, array, index, values)

    def mbarrier_init(self, barriers: SimArray, slot: int, arrivals: int) -> None:
        mbarrier.initialise(self, barriers, slot, arrivals)

    def mbarrier_arrive(self, barriers: SimArray, slot: int, expected_bytes: int, scope: Scope) -> None:
        if expected_bytes:
            self._need(90, "an mbarrier's byte count")
        mbarrier.find(self, barriers, slot, "mbarrier arrive").arrive(
            self, int(expected_bytes), LEVELS[scope]
        )

    def mbarrier_wait(self, barriers: SimArray, slot: int, parity: int, scope: Scope) -> None:
        mbarrier.find(self, barriers, slot, "mbarrier wait", local=True).wait(
            self, int(parity), LEVELS[scope]
        )

    def store_async(self, array: SimArray, index: Index, value: Any, barriers: SimArray, slot: int) -> None:
        copies.store_async(self, array, index, value, barriers, slot)

    def bulk_load(self, destination: SimArray, source: SimArray, barriers: SimArray, slot: int) -> None:
        self._need(90, "a bulk copy")
        copies.bulk_load(self, destination, source, barriers, slot)

    def bulk_copy_peer(self, destination: SimArray, source: SimArray, barriers: SimArray, slot: int) -> None:
        self._need(90, "a bulk copy")
        copies.bulk_copy_peer(self, destination, source, barriers, slot)

    def copy_groups(self) -> CopyGroups:
        if self.groups is None:
            self._need(80, "copy_async")
            self.groups = CopyGroups(self)
        return self.groups

    def bulk_store(self, destination: SimArray, source: SimArray) -> None:
        self._need(90, "a bulk copy")
        self.bulk_stores += (copies.bulk_store(self, destination, source),)

    def bulk_wait(self) -> None:
        for copy in self.bulk_stores:
            copy.land()
        self.order.learn(Clock(dict.fromkeys(self.bulk_stores, 0)))
        self.bulk_stores = ()

    def load_rows(
        self,
        destination: SimArray,
        source: SimArray,
        rows: Sequence[Any],
        column: int,
        barriers: SimArray,
        slot: int,
    ) -> None:
        self._need(90, "a bulk copy")
        copies.load_rows(self, destination, source, rows, column, barriers, slot)

    def across_warp(self, operation: str, value: Any, combine: Callable[[list[Any]], Any]) -> Any:
        return self.warp.combine(self, operation, value, combine)

    def redux(self, name: str, mask: int, value: Any, reduce: Callable[[np.dtype, list[int]], int]) -> Any:
        self._need(80, "redux")
        return self.warp.redux(self, name, mask, value, reduce)

    def warpgroup(self) -> Any:
        return self.warp.products(self)

    def _need(self, arch: int, what: str) -> None:
        limits = self.scheduler.limits
        if limits.capability < divmod(arch, 10):
            raise ArgumentError(f"{what} needs sm_{arch} or later, and the simulated GPU is {limits.arch}")
