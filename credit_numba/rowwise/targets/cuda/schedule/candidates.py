"""The schedules worth ranking: every way to lay out the rows, less those that leave threads idle.

A field that the user has set takes that value, whatever it is.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple, TypeVar

from credit_numba.errors import ArgumentError
from credit_numba.kernel.limits import MAX_THREADS, WARP_SIZE, Limits, cluster_sizes
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.schedule import MAX_SPLIT, TEAM_SIZES, Exchange, Keep, Schedule
from credit_numba.rowwise.staging.program import Program, Traffic
from credit_numba.rowwise.targets.cuda.schedule.addressing import Access, Addressing
from credit_numba.rowwise.targets.cuda.schedule.memory import shared_bytes
from credit_numba.rowwise.targets.cuda.schedule.staged import candidates as staging
from credit_numba.rowwise.targets.cuda.schedule.strips.addressing import Across
from credit_numba.rowwise.targets.cuda.schedule.variant import (
    HELD_VECTOR_BUCKETS,
    Variant,
    granule_of,
    register_limit,
    slice_vectors,
)

Value = TypeVar("Value")
Kept = tuple[int, ...]

_BLOCK_SIZES = (32, 64, 128, 256, 512, 1024)
_PACKED_BLOCK_SIZES = (64, 256)
_SPLIT_BLOCK_SIZES = (256, 512)
_SPLITS = tuple(2**power for power in range(1, MAX_SPLIT.bit_length()))
# Blocks that would give a thread more vectors than these are left out, where larger ones exist.
_LONGEST_SWEEP = {"shared": 64, "reread": 64, "registers": 16}
_MOST_SPLIT_BLOCKS = 2**17
_SUMMED_VECTORS = (1, 2, 3, 4, 6, 8)


class Problem(NamedTuple):
    program: Program
    addressing: Addressing
    rows: int
    sizes: tuple[int, ...]
    across: Across | None = None  # how the arrays lie across the rows, if strips are to be ranked
    saves_reads: bool = True  # whether resident and online schedules are ranked for wide rows
    staged: tuple[int, ...] = ()  # the operands that a block could copy to shared memory as one run
    may_keep_a_row: bool = True  # whether those that keep a computed row are ranked unasked

    @property
    def width(self) -> int:
        return self.sizes[0]

    @property
    def traffic(self) -> Traffic:
        return self.program.traffic(self.sizes)


def candidates(problem: Problem, limits: Limits, wanted: Schedule) -> list[Variant]:
    """Never empty. Some may be illegal, and the last of a kind needs the least room on chip."""
    space = _Space(problem, limits, wanted)
    if (wanted.rows_per_block or 1) > 1:
        return list(space.staged() if wanted.keep == "shared" else space.packed())
    if (wanted.split or 1) > 1:
        return list(space.split())
    may_pack = wanted.cluster is None and wanted.rows_per_block is None and wanted.keep != "shared"
    may_split = wanted.cluster is None and wanted.split is None and wanted.keep in (None, "reread")
    packed = space.packed() if may_pack and problem.program.packs else ()
    split = space.split() if may_split and problem.program.splits else ()
    is_ragged = staging.is_ragged(problem.program, problem.staged, problem.width)
    staged = space.staged() if may_pack and wanted.keep is None and is_ragged else ()
    return [*staged, *packed, *split, *space.whole()]


def either(given: Value | None, options: Sequence[Value]) -> Sequence[Value]:
    return options if given is None else [given]


class _Space:
    def __init__(self, problem: Problem, limits: Limits, wanted: Schedule) -> None:
        self._program, self._addressing, self._rows, self._sizes, *_ = problem
        self._width, self._granule, self._retained = (
            problem.width,
            granule_of(problem.program),
            problem.traffic.retained,
        )
        self._limits, self._wanted = limits, wanted
        self._staged = problem.staged if limits.has_clusters and not wanted.batch_invariant else ()
        self._vectors = max(1, self._width // self._addressing.lanes)

    def whole(self) -> Iterator[Variant]:
        """A cluster to a row."""
        sizes = cluster_sizes(self._limits)
        useful = [size for size in sizes if size == 1 or self._vectors >= size * WARP_SIZE]
        for keep, kept in self._retentions(("registers", "shared", "reread")):
            for blocks in either(self._wanted.cluster, useful):
                vectors = slice_vectors(self._width, self._addressing.lanes, blocks, self._granule)
                # The paper's exchange is seldom the quicker, so it is ranked only in the paper's design.
                both = keep == "shared" and blocks > 1
                exchanges: Sequence[Exchange] = ("async", "barrier") if both else ("async",)
                sizes_of_block = either(self._wanted.threads, self._block_sizes(vectors, keep))
                for threads, exchange in product(sizes_of_block, either(self._wanted.exchange, exchanges)):
                    yield self._variant(blocks, threads, keep, exchange, kept)

    def packed(self) -> Iterator[Variant]:
        """Several rows to a block."""
        rows, threads = self._wanted.rows_per_block, self._wanted.threads
        for keep, kept in self._retentions(("registers", "reread")):
            longest = _LONGEST_SWEEP["registers"]
            useful = [team for team in TEAM_SIZES if team / 2 < self._vectors <= team * longest]
            if rows is None:
                shapes = [(size, team) for size in either(threads, _PACKED_BLOCK_SIZES) for team in useful]
            else:
                shapes = [(rows * team, team) for team in TEAM_SIZES if threads in (None, rows * team)]
                shapes = [(size, team) for size, team in shapes if WARP_SIZE <= size <= MAX_THREADS]
                shapes = [(size, team) for size, team in shapes if team in useful] or shapes
            for size, team in shapes:
                if size > team and size.bit_count() == 1:
                    yield self._variant(1, size, keep, self._wanted.exchange or "async", kept, size // team)

    def staged(self) -> Sequence[Variant]:
        """Several rows to a block, through shared memory."""
        options = self._staged, self._width, self._limits, self._wanted
        found = list(staging.variants(self._program, self._addressing, *options)) if self._staged else []
        if self._wanted.keep and not found:
            raise ArgumentError(
                f'keep="shared" with rows_per_block needs sm_90, {staging.LEAST_ROWS} rows a block or more, '
                "results that are contiguous and aligned to 16 bytes, a function that stores no row and "
                'sums no column, and no batch_invariant; use keep="registers" or "reread"'
            )
        return found

    def split(self) -> Iterator[Variant]:
        """Many clusters to a row."""
        blocks, exchange = self._wanted.cluster or 1, self._wanted.exchange or "async"
        keep, kept = next(self._retentions(("reread",)))
        for threads in either(self._wanted.threads, _SPLIT_BLOCK_SIZES):
            most = min(self._vectors // threads, _MOST_SPLIT_BLOCKS // max(1, self._rows))
            for split in either(self._wanted.split, [split for split in _SPLITS if split <= most]):
                yield self._variant(blocks, threads, keep, exchange, kept, split=split)

    def _variant(
        self,
        blocks: int,
        threads: int,
        keep: Keep,
        exchange: Exchange,
        kept: Kept,
        rows_per_block: int = 1,
        split: int = 1,
    ) -> Variant:
        team, steps = threads // rows_per_block, 0
        addressing = self._addressing.for_team(team)
        holds = keep == "registers" and bool(kept)
        sums = keep != "reread" and bool(self._program.column_sums)
        if holds or sums:
            vectors = self._width // addressing.lanes
            if blocks * split > 1:
                vectors = slice_vectors(self._width, addressing.lanes, blocks * split, self._granule)
            steps = -(-vectors // team)
            steps = next((bucket for bucket in HELD_VECTOR_BUCKETS if bucket >= steps), steps)
        options = keep, exchange, kept, steps * holds, self._limits.has_clusters, rows_per_block, split
        program = self._program
        if split > 1 and program.column_sums:
            # Each cluster sums its own columns, so none can take a whole unusual row.
            program = program.fallback or program
        plain = Variant(program, addressing, blocks, threads, *options)
        if program.tables.slots and (
            split > 1 or shared_bytes(plain, self._sizes) > self._limits.shared_bytes
        ):
            plain = replace(plain, has_tables_on_chip=False)
        if not sums or steps > _SUMMED_VECTORS[-1]:
            return plain
        is_full = rows_per_block == 1 and self._width == blocks * threads * steps * addressing.lanes
        summing = replace(plain, summed_vectors=steps, is_full=is_full)
        return summing if summing.summing_registers <= register_limit(threads) else plain

    def _block_sizes(self, vectors: int, keep: Keep) -> list[int]:
        if self._program.column_sums:  # unused vectors would waste registers, so the block fits the slice
            fitted = {-(-vectors // (steps * WARP_SIZE)) * WARP_SIZE for steps in _SUMMED_VECTORS}
            return sorted({min(max(size, WARP_SIZE), MAX_THREADS) for size in fitted})
        busy = [size for size in _BLOCK_SIZES if size == WARP_SIZE or size / 2 < vectors]
        useful = [size for size in busy if vectors <= size * _LONGEST_SWEEP[keep]]
        if keep != "registers":
            # Every warp repeats a step's fixed work, so a small block may be the best even for a long sweep.
            return sorted({*useful, *busy[-3 if self._program.known_registers else -2 :]})
        return busy if self._wanted.keep else useful or busy[-1:]

    def _retentions(self, keeps: Sequence[Keep]) -> Iterator[tuple[Keep, Kept]]:
        """Rows that are read most often go on chip first, and then arrays shared by all rows.

        Those are in L2 anyway, but each pass would wait for them. One that is out of phase costs more to
        stage than it saves.
        """
        program, reads = self._program, self._program.reads(Role.ROW)
        rows = sorted(program.reread(Role.ROW), key=lambda position: -reads[position])
        shared = [at for at in program.reread(Role.SHARED) if self._addressing.accesses[at] is Access.WIDE]
        if program.column_sums:  # all of the next row loads ahead, and the other arrays load only once
            rows, shared = (
                sorted(reads, key=lambda position: -reads[position]),
                list(program.reads(Role.SHARED)),
            )
        counts = [len(rows) + len(shared), len(rows)]
        room = (self._wanted.cluster or self._limits.max_cluster) * self._limits.shared_bytes
        if self._wanted.keep is None and 2 * self._width * self._retained > room:
            counts += range(len(rows) - 1, 0, -1)
        arrays = [*rows, *shared]
        choices = dict.fromkeys(
            tuple(sorted(arrays[:count])) for count in either(self._wanted.retain, counts)
        )
        for keep in either(self._wanted.keep, keeps):
            if keep == "reread":
                yield keep, ()
            else:
                options = list(choices)
                if keep == "registers" and program.column_sums and self._wanted.retain is None:
                    options = [
                        kept for kept in options if set(kept) <= set(rows)
                    ]  # they would load for each row
                yield from ((keep, kept) for kept in options if kept or self._wanted.keep)
