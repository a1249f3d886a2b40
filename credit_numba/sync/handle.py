"""The `stage` that a kernel is given: its tile, and the waits and posts. This is Python-CUDA."""

from typing import Any, NamedTuple

from numba import cuda, int64

from credit_numba.collectives.position import block_size, thread_rank
from credit_numba.intrinsics.arithmetic import where
from credit_numba.intrinsics.clock import nanoseconds
from credit_numba.intrinsics.definition import macro
from credit_numba.intrinsics.device_function import inlined
from credit_numba.intrinsics.indices import divide
from credit_numba.intrinsics.machine import Array, Scalar
from credit_numba.intrinsics.methods import method_of
from credit_numba.intrinsics.ordered import add_release
from credit_numba.intrinsics.views import address
from credit_numba.sync.semaphores import NO_SUCH_TILE, OWN_TILES, TILE_NEVER_CAME, give_up, reaches

# The columns of a stage's times.
STARTED, WAITED, LAST_WAIT_ENDED, ENDED = range(4)


class Context(NamedTuple):
    """What the host gives a stage."""

    number: Scalar
    splits: Scalar
    limit: Scalar  # nanoseconds
    counters: Array
    report: Array
    times: Array  # one row for each ticket, or none if it is not traced
    order: Array
    posts: Array
    # For each dependency, and then for none: its table, and its array with the bytes around its start.
    waits: tuple[Array, ...]
    sources: tuple[tuple[Array, Scalar, Scalar], ...]


class Handle(NamedTuple):
    context: Context
    ticket: int


@macro
def _source_of(array: Array, sources: Any) -> int:
    """The dependency whose memory the array starts in, or -1."""
    found = -1
    for number, (source, before, after) in enumerate(sources):
        offset = address(array) - address(source)
        found = where((offset > -1 - before) & (offset < after), number, found)
    return found


@method_of(Handle)
def tile(stage: Handle) -> tuple[int, int]:
    """This block's (row, column). It is the same in every call, and in every block of a cluster."""
    position = divide(stage.ticket, stage.context.splits)[0]
    return int64(stage.context.order[position, 0]), int64(stage.context.order[position, 1])


@method_of(Handle)
def split(stage: Handle) -> int:
    """Which of its tile's `splits` this block is."""
    return divide(stage.ticket, stage.context.splits)[1]


@inlined
def _fail(stage: Handle, kind: int, source: int, row: int, column: int) -> None:
    own_row, own_column = tile(stage)
    details = stage.context.number, own_row, own_column, int64(source), int64(row), int64(column)
    give_up(stage.context.counters, stage.context.report, kind, details)


@inlined
def await_tile(stage: Handle, source: int, row: int, column: int) -> None:
    context = stage.context
    table = context.waits[source]
    if not (0 <= row < table.shape[0] and 0 <= column < table.shape[1]):
        _fail(stage, NO_SUCH_TILE, source, row, column)
        return
    began = nanoseconds() if len(context.times) else 0
    for entry in range(table.shape[2]):
        if not reaches(
            context.counters, table[row, column, entry, 0], table[row, column, entry, 1], context.limit
        ):
            _fail(stage, TILE_NEVER_CAME, source, row, column)
    if len(context.times):
        cuda.atomic.add(context.times, (stage.ticket, WAITED), nanoseconds() - began)
        cuda.atomic.max(context.times, (stage.ticket, LAST_WAIT_ENDED), nanoseconds())


@method_of(Handle)
def wait_alone(stage: Handle, array: Array, row: int, column: int) -> None:
    """`wait` for the calling thread only, with no barrier."""
    source = _source_of(array, stage.context.sources)
    if source >= 0:
        await_tile(stage, source, row, column)


@method_of(Handle)
def wait(stage: Handle, array: Array, row: int, column: int) -> None:
    """Wait until the producer of `array` has posted its tile (row, column). Every thread calls it."""
    source = _source_of(array, stage.context.sources)
    if source >= 0:
        if thread_rank() == 0:
            await_tile(stage, source, row, column)
        cuda.syncthreads()


@inlined
def wait_for_row(stage: Handle, row: int) -> None:
    """For every tile in this row of every producer. The block's threads share the columns."""
    for source in range(len(stage.context.waits) - 1):
        for column in range(thread_rank(), stage.context.waits[source].shape[1], block_size()):
            await_tile(stage, source, row, column)
    cuda.syncthreads()


@method_of(Handle)
def post_alone(stage: Handle, row: int, column: int) -> None:
    """`post` from one thread of the block, which a barrier has ordered after the tile's writers."""
    posts = stage.context.posts
    if not (0 <= row < posts.shape[0] and 0 <= column < posts.shape[1]):
        _fail(stage, NO_SUCH_TILE, OWN_TILES, row, column)
        return
    for consumer in range(posts.shape[2]):
        add_release(stage.context.counters, posts[row, column, consumer], 1)


@method_of(Handle)
def post(stage: Handle, row: int, column: int) -> None:
    """Publish what the block has written, as tile (row, column). Every thread calls it."""
    cuda.syncthreads()
    if thread_rank() == 0:
        post_alone(stage, row, column)
