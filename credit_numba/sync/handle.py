"""The `stage` that a kernel is given: its tile, and the waits and posts. This is Python-CUDA."""

from typing import Any, NamedTuple

from numba import cuda, int64

from credit_numba.collectives.position import block_size, thread_rank
from credit_numba.collectives.reduce import sync_block
from credit_numba.intrinsics.arithmetic import where
from credit_numba.intrinsics.clock import nanoseconds
from credit_numba.intrinsics.definition import macro
from credit_numba.intrinsics.device_function import inlined
from credit_numba.intrinsics.indices import divide
from credit_numba.intrinsics.machine import Array, Scalar
from credit_numba.intrinsics.methods import method_of
from credit_numba.intrinsics.ordered import add_release, load_acquire
from credit_numba.intrinsics.views import address
from credit_numba.kernel.limits import ALL_LANES, WARP_SIZE
from credit_numba.sync.journal import note_post, note_wait
from credit_numba.sync.semaphores import NO_FAULT, NO_SUCH_TILE, OWN_TILES, await_count, stop

# The columns of a stage's times.
TIMES = 4
STARTED, WAITED, LAST_WAIT_ENDED, ENDED = range(TIMES)


class Context(NamedTuple):
    """What the host gives a stage."""

    number: Scalar
    label: Scalar  # by which a report names the stage
    is_followed: Scalar  # by a stage that starts early
    splits: Scalar
    limit: Scalar  # nanoseconds
    first_own_counter: Scalar
    counters: Array
    report: Array
    times: Array  # one row for each ticket, or none if it is not traced
    order: Array
    posts: Array
    # For each dependency, and then for none: its producer's number, its table, and its array with the
    # bytes around its start.
    producers: tuple[Scalar, ...]
    waits: tuple[Array, ...]
    sources: tuple[tuple[Array, Scalar, Scalar], ...]
    copied: tuple[Scalar, ...]  # the start and end of the counters that copies wait on, or nothing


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
    details = stage.context.label, own_row, own_column, int64(source), int64(row), int64(column)
    stop(stage.context.counters, stage.context.report, kind, details, stage.context.copied)


@inlined
def _await_entry(stage: Handle, source: int, row: int, column: int, entry: int) -> None:
    context = stage.context
    table = context.waits[source]
    semaphore, posts = table[row, column, entry, 0], table[row, column, entry, 1]
    note_wait(source, row, column)
    fault = await_count(context.counters, semaphore, posts, context.producers[source], context.limit)
    if fault != NO_FAULT:
        _fail(stage, fault, source, row, column)


@inlined
def _await_certain_entry(stage: Handle, source: int, row: int, column: int, entry: int) -> None:
    table = stage.context.waits[source]
    semaphore, posts = table[row, column, entry, 0], table[row, column, entry, 1]
    while load_acquire(stage.context.counters, semaphore) < posts:
        pass


@inlined
def _time_if_traced(stage: Handle) -> int:
    return nanoseconds() if len(stage.context.times) else 0


@inlined
def _time_wait(stage: Handle, began: int) -> None:
    if len(stage.context.times):
        cuda.atomic.add(stage.context.times, (stage.ticket, WAITED), nanoseconds() - began)
        cuda.atomic.max(stage.context.times, (stage.ticket, LAST_WAIT_ENDED), nanoseconds())


@inlined
def await_tile(stage: Handle, source: int, row: int, column: int) -> None:
    table = stage.context.waits[source]
    if not (0 <= row < table.shape[0] and 0 <= column < table.shape[1]):
        _fail(stage, NO_SUCH_TILE, source, row, column)
        return
    began = _time_if_traced(stage)
    for entry in range(table.shape[2]):
        _await_entry(stage, source, row, column, entry)
    _time_wait(stage, began)


@inlined
def _await_rectangle(
    stage: Handle, source: int, rows: Any, columns: Any, team: Any, meet: Any, await_entry: Any
) -> None:
    """For a rectangle of the producer's tiles, as (first, last) each way. It must hold only real tiles.

    Each acquire is a trip to L2, so a `team` of (rank, threads) shares them, and then calls `meet`.
    """
    began, entries = _time_if_traced(stage), stage.context.waits[source].shape[2]
    position, per_column = int64(team[0]), (rows[1] - rows[0] + 1) * entries
    while position < (columns[1] - columns[0] + 1) * per_column:
        across, in_column = divide(position, per_column)
        down, entry = divide(in_column, entries)
        await_entry(stage, source, rows[0] + down, columns[0] + across, entry)
        position += team[1]
    meet()
    if team[0] == 0:
        _time_wait(stage, began)


def await_tiles(stage: Handle, source: int, rows: Any, columns: Any, team: Any, meet: Any) -> None:
    """For the ops' macros. Their producers post every tile, so the wait has no checks and no time limit."""
    _await_rectangle(stage, source, rows, columns, team, meet, _await_certain_entry)


@inlined
def columns_ready(stage: Handle, rows: Any, first_column: int, lane: int) -> int:
    """Each lane of a warp looks at one semaphore, and all learn how many columns are complete."""
    table, is_missing = stage.context.waits[0], 0
    per_column = (rows[1] - rows[0] + 1) * table.shape[2]
    across, in_column = divide(lane, per_column)
    down, entry = divide(in_column, table.shape[2])
    if first_column + across < table.shape[1]:
        place = table[rows[0] + down, first_column + across, entry]
        is_missing = int(load_acquire(stage.context.counters, place[0]) < place[1])
    missing = cuda.ballot_sync(ALL_LANES, is_missing)
    cuda.syncwarp(ALL_LANES)
    lanes = cuda.ffs(missing) - 1 if missing else WARP_SIZE
    return divide(lanes, per_column)[0]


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
        columns = 0, stage.context.waits[source].shape[1] - 1
        team = thread_rank(), block_size()
        _await_rectangle(stage, source, (row, row), columns, team, sync_block, _await_entry)


@macro
def _add_post(counters: Array, semaphore: int, copied: Any) -> None:
    """The copy engine lies outside the scope of the GPU's threads."""
    add_release(counters, semaphore, 1, "system" if copied else "gpu")


@method_of(Handle)
def post_alone(stage: Handle, row: int, column: int) -> None:
    """`post` from one thread of the block, which a barrier has ordered after the tile's writers."""
    posts = stage.context.posts
    if not (0 <= row < posts.shape[0] and 0 <= column < posts.shape[1]):
        _fail(stage, NO_SUCH_TILE, OWN_TILES, row, column)
        return
    note_post(row, column)
    for consumer in range(posts.shape[2]):
        _add_post(stage.context.counters, posts[row, column, consumer], stage.context.copied)


@method_of(Handle)
def post(stage: Handle, row: int, column: int) -> None:
    """Publish what the block has written, as tile (row, column). Every thread calls it."""
    cuda.syncthreads()
    if thread_rank() == 0:
        post_alone(stage, row, column)


@inlined
def sole_semaphore(stage: Handle) -> int:
    """The tile's, in a stage with one consumer or none. Looked up early, it does not delay the post."""
    row, column = tile(stage)
    return int64(stage.context.posts[row, column, 0]) if stage.context.posts.shape[2] else -1


@inlined
def post_to(stage: Handle, semaphore: int) -> None:
    if stage.context.posts.shape[2]:
        cuda.syncthreads()
        if thread_rank() == 0:
            _add_post(stage.context.counters, semaphore, stage.context.copied)
