"""The kernels that a pipeline launches: the reset, each stage in its wrapper, and their watchers."""

import functools
import inspect
from typing import Any, Literal

from numba import cuda, int32, int64

from credit_numba.collectives.position import block_size, thread_rank
from credit_numba.intrinsics import cluster, dependent_launch, fence
from credit_numba.intrinsics.clock import nanoseconds
from credit_numba.intrinsics.control import ensure
from credit_numba.intrinsics.definition import macro
from credit_numba.intrinsics.device_function import inlined
from credit_numba.intrinsics.machine import Array
from credit_numba.intrinsics.ordered import add_release, load_acquire
from credit_numba.kernel.backend import Source
from credit_numba.sync.handle import ENDED, STARTED, Context, Handle
from credit_numba.sync.journal import note_start
from credit_numba.sync.semaphores import (
    ALL_EXITED,
    BAND_INCOMPLETE,
    BAND_OVERPOSTED,
    EXITS,
    NO_FAULT,
    NOT_STARTED,
    PER_STAGE,
    TICKETS,
    await_count,
    stop,
)

# The columns of a copy's table of bands. Rows are those of its producer's tiles.
SEMAPHORE, POSTS, FIRST_ROW, LAST_ROW = range(4)


def wait_for_start(
    counters: Array, report: Array, stage: int, label: int, tickets: int, limit: int, copied: Any
) -> None:
    """It ends once every block of a stage has started. Waiting for one would let the rest starve."""
    if await_count(counters, TICKETS + PER_STAGE * stage, tickets, stage, limit) != NO_FAULT:
        stop(counters, report, NOT_STARTED, (label,), copied)


def check_bands(counters: Array, report: Array, label: int, bands: Array, copied: Any) -> None:
    """It follows every stage, so a copy whose band lacks a post by now would wait for ever."""
    for band in range(cuda.threadIdx.x, len(bands), cuda.blockDim.x):
        posts, needed = load_acquire(counters, bands[band, SEMAPHORE]), bands[band, POSTS]
        if posts != needed:
            rows = int64(bands[band, FIRST_ROW]), int64(bands[band, LAST_ROW])
            kind = BAND_INCOMPLETE if posts < needed else BAND_OVERPOSTED
            stop(counters, report, kind, (label, int64(0), int64(0), int64(0), rows[0], rows[1]), copied)


def copy_bands(
    counters: Array, number: int, bands: Array, step: int, source: Array, destination: Array
) -> None:
    """The simulator's copy engine. A row of tiles has `step` elements.

    It runs once the stages have ended, but is ordered only after the posts to each band. So it races with
    any write that a real copy could miss.
    """
    for band in range(len(bands)):
        note_start(number, band)
        load_acquire(counters, bands[band, SEMAPHORE], "system")
        for at in range(bands[band, FIRST_ROW] * step, min((bands[band, LAST_ROW] + 1) * step, len(source))):
            destination[at] = source[at]


WAIT_FOR_START, CHECK_BANDS, COPY_BANDS = Source(wait_for_start), Source(check_bands), Source(copy_bands)


@inlined
def _ticket_of_block(context: Context) -> int:
    """Tickets follow the order in which blocks start, which their indices need not."""
    ticket = cuda.shared.array(1, int32)
    if thread_rank() == 0:
        ticket[0] = cuda.atomic.add(context.counters, TICKETS + PER_STAGE * context.number, 1)
    cuda.syncthreads()
    return int64(ticket[0])


@inlined
def _ticket_of_cluster(context: Context) -> int:
    ticket = cuda.shared.array(1, int32)
    cluster.sync()  # every peer has started
    if thread_rank() == 0 and cluster.rank() == 0:
        taken = cuda.atomic.add(context.counters, TICKETS + PER_STAGE * context.number, 1)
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
        # Another library's kernel may read before its own wait, so that one starts only as our blocks exit.
        if context.is_followed:
            let_next_start()
        if counts_block and len(context.counters) and thread_rank() == 0:
            cuda.atomic.add(context.counters, TICKETS + PER_STAGE * context.number, 1)

    return join


@inlined
def _count_exit(stage: Handle, exited: Array) -> None:
    """The block's last thread counts it. A barrier here could pair with one that others are still at."""
    if stage.context.posts.shape[2]:
        fence.block()
        if cuda.atomic.add(exited, 0, 1) == block_size() - 1:
            fence.block()
            others = cuda.gridDim.x * cuda.gridDim.y * cuda.gridDim.z - 1
            share = 1 if cuda.blockIdx.x + cuda.blockIdx.y + cuda.blockIdx.z else ALL_EXITED - others
            add_release(stage.context.counters, EXITS + PER_STAGE * stage.context.number, share)


@macro
def _run_then_count_exit(run: Any, stage: Handle, arguments: Any, exited: Array) -> None:
    ensure(lambda: run(stage, arguments), lambda: _count_exit(stage, exited))


def _counting_exits(kernel: Any) -> Any:
    """For a kernel that may fail to post a tile, so that its consumers can tell when it never will."""

    @inlined
    def run(stage: Handle, arguments: Any) -> None:
        kernel(stage, *arguments)

    @inlined
    def counted(stage: Handle, arguments: Any) -> None:
        exited = cuda.shared.array(1, int32)
        if thread_rank() == 0:
            exited[0] = 0
        cuda.syncthreads()
        _run_then_count_exit(run, stage, arguments, exited)

    return counted


def stage_source(
    kernel: Any,
    options: dict[str, Any],
    has_dependent_launch: bool,
    taker: Literal["block", "cluster"] | None,
    counts_exits: bool = False,
) -> Source:
    """With no `taker` of tickets, a block's index is its ticket, and the kernel calls `joining` itself.

    That takes a trip to L2 out of each block's start.
    """
    take_ticket = {"block": _ticket_of_block, "cluster": _ticket_of_cluster, None: _index_of_block}[taker]
    join = joining(has_dependent_launch, False) if taker else macro(lambda context: None)
    _, outlast_previous = _dependent_launch(has_dependent_launch)

    counted = _counting_exits(kernel) if counts_exits else None

    def staged(context: Context, arguments: Any) -> None:
        join(context)
        ticket = take_ticket(context)
        note_start(context.number, ticket)
        if len(context.times) and thread_rank() == 0:
            cuda.atomic.max(context.times, (ticket, STARTED), nanoseconds())
        if counted is not None:
            counted(Handle(context, ticket), arguments)
        else:
            kernel(Handle(context, ticket), *arguments)
        if len(context.times):
            cuda.atomic.max(context.times, (ticket, ENDED), nanoseconds())
        # So that later work on the stream follows every stage. Other blocks give up their places at once.
        if ticket == len(context.order) * context.splits - 1:
            outlast_previous()

    staged.__name__ = staged.__qualname__ = kernel.__name__
    vars(staged)["member_names"] = {"arguments": list(inspect.signature(kernel).parameters)[1:]}
    if counts_exits:
        vars(staged)["runs_users_code"] = True
    return Source(staged, options, getattr(kernel, "_source", Source).may_be_saved)
