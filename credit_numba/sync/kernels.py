"""The kernels that a pipeline launches: each stage inside its wrapper, and the wait kernel."""

from typing import Any

from numba import cuda, int32, int64

from credit_numba.collectives.position import thread_rank
from credit_numba.intrinsics import cluster, dependent_launch
from credit_numba.intrinsics.clock import nanoseconds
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
def nothing() -> None:
    pass


def stage_source(
    kernel: Any, options: dict[str, Any], is_clustered: bool, has_dependent_launch: bool
) -> Source:
    take_ticket = _ticket_of_cluster if is_clustered else _ticket_of_block
    let_next_start: Any = dependent_launch.let_next_kernel_start if has_dependent_launch else nothing
    outlast_previous: Any = dependent_launch.wait_for_previous_kernel if has_dependent_launch else nothing

    def staged(context: Context, arguments: Any) -> None:
        let_next_start()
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
    return Source(staged, options)
