"""The kernels that a pipeline launches: the reset, each stage inside its wrapper, and the wait kernel."""

import functools
import inspect
from typing import Any, Literal

from numba import cuda, int32, int64

from credit_numba.collectives.position import thread_rank
from credit_numba.intrinsics import cluster, dependent_launch
from credit_numba.intrinsics.clock import nanoseconds
from credit_numba.intrinsics.definition import macro
from credit_numba.intrinsics.device_function import inlined
from credit_numba.intrinsics.machine import Array
from credit_numba.kernel.backend import Source
from credit_numba.sync.handle import ENDED, STARTED, Context, Handle
from credit_numba.sync.semaphores import FIRST_TICKETS, STAGE_NEVER_STARTED, give_up, reaches


def wait_for_start(counters: Array, report: Array, stage: int, tickets: int, limit: int) -> None:
    """It ends once every block of a stage has started. Waiting for one would let the rest starve."""
    if not reaches(counters, FIRST_TICKETS + stage, tickets, limit):
        give_up(counters, report, STAGE_NEVER_STARTED, (stage,))


WAIT_FOR_START = Source(wait_for_start)


@inlined
def _ticket_of_block(context: Context) -> int:
    """Tickets follow the order in which blocks start, which their indices need not."""
    ticket = cuda.shared.array(1, int32)
    if thread_rank() == 0:
        ticket[0] = cuda.atomic.add(context.counters, FIRST_TICKETS + context.number, 1)
    cuda.syncthreads()
    return int64(ticket[0])


@inlined
def _ticket_of_cluster(context: Context) -> int:
    ticket = cuda.shared.array(1, int32)
    cluster.sync()  # every peer has started
    if thread_rank() == 0 and cluster.rank() == 0:
        taken = cuda.atomic.add(context.counters, FIRST_TICKETS + context.number, 1)
        for peer in range(cluster.size()):
            cluster.map_shared(ticket, peer)[0] = taken
    cluster.sync()
    return int64(ticket[0])


@inlined
def _index_of_block(context: Context) -> int:
    return int64(cuda.blockIdx.x)


@inlined
def nothing() -> None:
    pass


def _dependent_launch(is_available: bool) -> tuple[Any, Any]:
    if is_available:
        return dependent_launch.let_next_kernel_start, dependent_launch.wait_for_previous_kernel
    return nothing, nothing


@functools.cache
def reset_source(has_dependent_launch: bool) -> Source:
    """A kernel, so that every replay of a graph starts afresh, and the first stage can start meanwhile."""
    let_next_start, _ = _dependent_launch(has_dependent_launch)

    def zero_counters(counters: Array) -> None:
        let_next_start()
        if cuda.grid(1) < len(counters):
            counters[cuda.grid(1)] = 0

    return Source(zero_counters)


@functools.cache
def joining(has_dependent_launch: bool, counts_block: bool) -> Any:
    """What every thread of a stage runs before it touches a counter."""
    let_next_start, outlast_previous = _dependent_launch(has_dependent_launch)

    @inlined
    def join(context: Context) -> None:
        # Later stages then start after the reset too.
        if context.number == 0:
            outlast_previous()
        let_next_start()
        if counts_block and len(context.counters) and thread_rank() == 0:
            cuda.atomic.add(context.counters, FIRST_TICKETS + context.number, 1)

    return join


def stage_source(
    kernel: Any,
    options: dict[str, Any],
    has_dependent_launch: bool,
    taker: Literal["block", "cluster"] | None,
) -> Source:
    """With no `taker` of tickets, a block's index is its ticket, and the kernel calls `joining` itself.

    That takes a trip to L2 out of each block's start.
    """
    take_ticket = {"block": _ticket_of_block, "cluster": _ticket_of_cluster, None: _index_of_block}[taker]
    join = joining(has_dependent_launch, False) if taker else macro(lambda context: None)
    _, outlast_previous = _dependent_launch(has_dependent_launch)

    def staged(context: Context, arguments: Any) -> None:
        join(context)
        ticket = take_ticket(context)
        if len(context.times) and thread_rank() == 0:
            cuda.atomic.max(context.times, (ticket, STARTED), nanoseconds())
        kernel(Handle(context, ticket), *arguments)
        if len(context.times):
            cuda.atomic.max(context.times, (ticket, ENDED), nanoseconds())
        # So that later work on the stream follows every stage. Other blocks give up their places at once.
        if ticket == len(context.order) * context.splits - 1:
            outlast_previous()

    staged.__name__ = staged.__qualname__ = kernel.__name__
    vars(staged)["member_names"] = {"arguments": list(inspect.signature(kernel).parameters)[1:]}
    return Source(staged, options, getattr(kernel, "_source", Source).may_be_saved)
