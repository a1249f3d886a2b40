"""Kernels in flight, their clusters and their blocks."""

import functools
import math
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

from credit_numba.errors import CreditError, RaceError
from credit_numba.gpu.inference import TypedFunction
from credit_numba.kernel.launch import Launch
from credit_numba.kernel.limits import WARP_SIZE
from credit_numba.location import is_in_package
from credit_numba.sim import reports
from credit_numba.sim.memory.shared import SharedMemory, StaticLayout
from credit_numba.sim.synchronisation.barriers import BlockBarrier, ClusterBarrier, GridBarrier
from credit_numba.sim.synchronisation.clocks import Clock, behind_proxy_fence, distinct, join
from credit_numba.sim.synchronisation.named_barriers import NamedBarrier
from credit_numba.sim.synchronisation.ordering import GPU, Access
from credit_numba.sim.synchronisation.warp import Warp
from credit_numba.sim.translation.functions import arguments_for

if TYPE_CHECKING:
    from credit_numba.sim.memory.arrays import SimArray
    from credit_numba.sim.scheduling.scheduler import Scheduler
    from credit_numba.sim.scheduling.thread import SimThread
    from credit_numba.sim.synchronisation.mbarrier import MBarrier

FOREVER = 1 << 62
DEVICE = object()  # the widest domain, which outlasts a run


class Dim3(NamedTuple):
    x: int
    y: int
    z: int


def unravel(position: int, shape: tuple[int, int, int]) -> Dim3:
    return Dim3(position % shape[0], position // shape[0] % shape[1], position // (shape[0] * shape[1]))


class Request(NamedTuple):
    function: Callable[..., Any]
    launch: Launch
    arguments: tuple[Any, ...]
    stream: Hashable | None
    # Launches on other streams, by their places in the queue, that must end first.
    after: tuple[int, ...] = ()
    watcher: Callable[[], AbstractContextManager[Any]] = nullcontext  # surrounds the run
    typed: TypedFunction | None = None  # without it, `function` runs as source


class Kernel:
    """One launch. It starts once those before it on its stream have ended.

    Under programmatic dependent launch it may start once every block of `previous` has allowed that.
    """

    def __init__(self, scheduler: "Scheduler", request: Request, previous: "Kernel | None") -> None:
        self.scheduler = scheduler
        self.options = scheduler.options
        self.name = request.function.__name__
        wraps_users = hasattr(request.function, "runs_users_code")
        self.is_users = wraps_users or not is_in_package(request.function.__code__)
        self.arguments = scheduler.memory.wrap_all(request.function, request.arguments, scheduler.binder)
        if request.typed is None:
            self.function = scheduler.binder.bind(request.function)
        else:
            self.function = request.typed.translation
            self.arguments = arguments_for(request.typed, self.arguments)
        self.launch = launch = request.launch
        self.previous = previous
        self._after = [scheduler.kernels[place] for place in request.after]
        self.grid_shape, self.block_shape = Dim3(*launch.grid), Dim3(*launch.block)
        self.cluster_shape = Dim3(*launch.cluster)
        self.cluster_grid = Dim3(
            *(blocks // n for blocks, n in zip(launch.grid, launch.cluster, strict=True))
        )
        self.thread_indices = [unravel(position, launch.block) for position in range(launch.threads)]
        self.clusters = self.unfinished_clusters = math.prod(self.cluster_grid)
        self.admitted_clusters = 0
        self.layout = StaticLayout(launch, self.options.limits)
        self.barrier = GridBarrier(self, math.prod(launch.grid) * launch.threads)
        self.end = (self, FOREVER)
        self.withholding_blocks = math.prod(launch.grid)  # they keep the next kernel from starting early
        self.consents_after_previous = False
        self.has_waited = self.has_let_next_start = False  # in any thread
        self.awaited_by: list[SimThread] = []
        self.whole_stream: Clock = Clock({self: FOREVER}, (previous.whole_stream,) if previous else ())

    @functools.cached_property
    def start(self) -> Clock:
        """Its threads' first clock. After an early start, it has only what the previous kernel waited for."""
        ended = previous = self.previous
        if previous is not None and self.launch.starts_early:
            if not previous.consents_after_previous:
                return previous.start
            ended = previous.previous
        return behind_proxy_fence(ended.whole_stream) if ended else Clock({})

    @property
    def may_start(self) -> bool:
        if any(kernel.unfinished_clusters for kernel in self._after):
            return False
        if self.previous is not None and self.launch.starts_early:
            return not self.previous.withholding_blocks
        earlier = self.previous
        while earlier is not None and not earlier.unfinished_clusters:
            earlier = earlier.previous
        return earlier is None

    def definition(self) -> str:
        code = self.function.__code__
        return f"    {code.co_filename}:{code.co_firstlineno}, the kernel {code.co_name}"


class Cluster:
    def __init__(self, kernel: Kernel, position: int) -> None:
        self.kernel = kernel
        launch = kernel.launch
        self.barrier = ClusterBarrier(self, launch.cluster_size * launch.threads)
        self.mbarriers: dict[tuple[object, int], MBarrier] = {}
        self.suspicion: CreditError | None = None
        self.parcels: list[object] = []
        x, y, z = (i * n for i, n in zip(unravel(position, kernel.cluster_grid), launch.cluster, strict=True))
        offsets = [unravel(rank, launch.cluster) for rank in range(launch.cluster_size)]
        self.blocks = [Block(self, Dim3(x + each.x, y + each.y, z + each.z)) for each in offsets]
        self.unfinished_blocks = len(self.blocks)

    def free(self) -> None:
        """Drops what is large, since access records keep threads and blocks alive."""
        self.mbarriers.clear()
        self.parcels.clear()
        for block in self.blocks:
            block.shared.free()
            block.threads, block.warps, block.named_barriers = [], [], {}


class Block:
    def __init__(self, cluster: Cluster, index: Dim3) -> None:
        self.cluster = cluster
        self.kernel = kernel = cluster.kernel
        self.index = index
        self.label: str | None = None  # a pipeline names its blocks by their tiles
        self.domains = (self, cluster, DEVICE)
        self.unfinished_threads = count = kernel.launch.threads
        self.threads: list[SimThread] = []
        self.warps = [Warp(min(WARP_SIZE, count - first)) for first in range(0, count, WARP_SIZE)]
        self.barrier = BlockBarrier(self, count)
        self.named_barriers: dict[int, NamedBarrier] = {}
        self.shared = SharedMemory(self)
        # Its threads' `fenced` and `observed` as of the last barrier, which any of them may now use.
        self.fenced: dict[int, Clock] = {}
        self.observed: dict[int, Clock] = {}
        self.has_half_synchronised = False
        # Accesses to its shared memory that the block has to outlive.
        self._visitors: dict[object, tuple[Access, SimArray, int]] = {}
        self._start = ((cluster, 0), (self, 0), (kernel, 1))
        self._last_thread: SimThread | None = None
        self._is_withholding = True

    def __str__(self) -> str:
        return self.label or f"block {reports.coordinates(self.index, self.kernel.grid_shape)}"

    def let_next_kernel_start(self, thread: "SimThread") -> None:
        if self._is_withholding:
            self._is_withholding = False
            if (previous := self.kernel.previous) is not None and thread.order.knows((previous.end,)):
                self.kernel.consents_after_previous = True
            self.kernel.withholding_blocks -= 1
            if not self.kernel.withholding_blocks:
                self.kernel.scheduler.residency.fill()

    def pool_fences(self) -> None:
        """Merges the threads' fences at a barrier. On hardware, one thread's then covers another's atomic."""
        self.has_half_synchronised = False
        orders = [thread.order for thread in self.threads]
        for level in range(GPU + 1):
            if fenced := distinct(order.fenced.get(level) for order in orders):
                self.fenced[level] = join(fenced)
            if observed := distinct(order.observed.pop(level, None) for order in orders):
                self.observed[level] = join((*observed, self.observed.get(level)))

    def admit_visitor(self, access: Access, array: "SimArray", address: int) -> None:
        """Check an access by a peer or by an asynchronous copy against this block's lifetime."""
        thread = access.thread
        # A thread's last plain access stands for its earlier ones, but an atomic may be seen on its own.
        visitor = (access.agent or access.keys[0], access.keys[-1][0])
        # Any cluster barrier shows that the peers have started.
        has_met = self.cluster in thread.order.barrier_clock.times
        is_new_peer = not has_met and visitor not in self._visitors and thread.block is not self
        if is_new_peer and not thread.order.knows(self._start):
            headline = f"access to {array.place(address)}, a peer that may not have started"
            fix = "run credit.cluster.sync(), or an arrive and a wait, before the first access to a peer"
            start = f"  start of {self}\n{self.kernel.definition()}"
            raise RaceError(reports.report(headline, [reports.describe(access), start], fix, thread))
        if not self.unfinished_threads:
            raise self._exit_fault(access, array, address)
        self._visitors[visitor] = (access, array, address)

    def finish(self, last_thread: "SimThread") -> None:
        self._last_thread = last_thread
        self.let_next_kernel_start(last_thread)
        if self._visitors:
            known = join(thread.order.clock for thread in self.threads)
            for access, array, address in self._visitors.values():
                if not known.covers(access.keys):
                    raise self._exit_fault(access, array, address)
            self._visitors.clear()

    def _exit_fault(self, access: Access, array: "SimArray", address: int) -> RaceError:
        fix = "run credit.cluster.sync() after the last access to a peer, before any block returns"
        if access.agent is None:
            fix = (
                "wait for the copy before the block returns, and check the wait's parity and scope "
                "and the expected byte count"
            )
        headline = f"access to {array.place(address)}, a block that may have exited"
        end = f"  exit of {self._last_thread}\n{self.kernel.definition()}"
        if self.barrier.last_site:
            end += f"\n  whose last barrier was\n{self.barrier.last_site}"
        return RaceError(reports.report(headline, [reports.describe(access), end], fix, access.thread))
