"""Which arrays of a call can be staged, and the schedules worth ranking."""

from collections.abc import Iterator, Sequence
from itertools import product

from credit_numba.intrinsics.convert import FLOAT8
from credit_numba.intrinsics.vector import VECTOR_BYTES
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.limits import MAX_THREADS, WARP_SIZE, Limits
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.schedule import TEAM_SIZES, Keep, Schedule
from credit_numba.rowwise.staging.program import Program
from credit_numba.rowwise.targets.cuda.schedule.addressing import Addressing
from credit_numba.rowwise.targets.cuda.schedule.staged.variant import Staged
from credit_numba.rowwise.targets.cuda.schedule.variant import HELD_VECTOR_BUCKETS

# With so many rows, every block's run starts on a vector.
LEAST_ROWS = VECTOR_BYTES
_BLOCK_SIZES = (128, 256)
_LEAST_ELEMENTS = 6  # for each thread, if a smaller team would give it more
_MOST_SHARED_SHARE = 1 / 4


def stageable(program: Program, buffers: Sequence[Buffer], width: int) -> tuple[int, ...]:
    """The operands whose rows follow each other with no gap. There are none unless all the results' do."""
    is_simple = program.domains == 1 and program.packs and not program.tables.slots
    if not is_simple or program.column_sums or program.skip_flag is not None or len(buffers[0].shape) > 2:
        return ()

    def is_unbroken(position: int) -> bool:
        buffer, itemsize = buffers[position], buffers[position].dtype.itemsize
        axes = zip(buffer.shape, buffer.strides, (width * itemsize, itemsize), strict=True)
        is_dense = buffer.shape[1] == width and all(n == 1 or own == dense for n, own, dense in axes)
        is_plain = program.operands[position].dtype != FLOAT8  # the kernel sees those as bytes
        return is_dense and is_plain and buffer.pointer % VECTOR_BYTES == 0

    written = [at for at, each in enumerate(program.outputs, len(program.inputs)) if each.role is Role.ROW]
    if not all(map(is_unbroken, written)):
        return ()
    return *filter(is_unbroken, program.reads(Role.ROW)), *written


def variants(
    program: Program,
    addressing: Addressing,
    staged: tuple[int, ...],
    width: int,
    limits: Limits,
    wanted: Schedule,
) -> Iterator[Staged]:
    kept = tuple(sorted(program.reread(Role.ROW)[: wanted.retain]))
    for threads, team in product([wanted.threads] if wanted.threads else _block_sizes(wanted), TEAM_SIZES):
        rows, elements = threads // team, -(-width // team)
        if rows < LEAST_ROWS or rows.bit_count() > 1 or wanted.rows_per_block not in (None, rows):
            continue
        held = elements if kept else 0
        keep: Keep = "registers" if kept else "reread"
        options = keep, wanted.exchange or "async", kept, held, True, rows
        one_by_one = Addressing(1, addressing.accesses, False, None)
        variant = Staged(program, one_by_one, 1, threads, *options, staged=staged)
        is_busy = (team == 1 or elements >= _LEAST_ELEMENTS) and elements <= HELD_VECTOR_BUCKETS[-1]
        is_small = variant.tile_bytes(width) <= _MOST_SHARED_SHARE * limits.shared_bytes
        if wanted.rows_per_block or (is_busy and is_small):
            yield variant


def _block_sizes(wanted: Schedule) -> Sequence[int]:
    if wanted.rows_per_block is None:
        return _BLOCK_SIZES
    sizes = [wanted.rows_per_block * team for team in TEAM_SIZES]
    return [size for size in sizes if WARP_SIZE <= size <= MAX_THREADS]


def is_ragged(program: Program, staged: Sequence[int], width: int) -> bool:
    """Whether some rows would not start on a vector."""
    return any(width * program.operands[at].dtype.itemsize % VECTOR_BYTES for at in staged)
