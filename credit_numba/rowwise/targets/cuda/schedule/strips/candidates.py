"""The strip schedules worth ranking, and what each asks of the GPU.

A field that the user has set takes that value, whatever it is.
"""

import functools
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from credit_numba.cost.strips import StripFeatures
from credit_numba.intrinsics.vector import VECTOR_BYTES
from credit_numba.kernel.limits import LINE_BYTES, SECTOR_BYTES, WARP_SIZE, Limits, cluster_sizes
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.primitives.scan import LaneScan
from credit_numba.rowwise.schedule import MAX_STRIP, Keep, Schedule
from credit_numba.rowwise.staging.passes import Pass
from credit_numba.rowwise.targets.cuda.schedule.addressing import Access, Addressing
from credit_numba.rowwise.targets.cuda.schedule.candidates import Problem, either
from credit_numba.rowwise.targets.cuda.schedule.features import operations_of, work_of
from credit_numba.rowwise.targets.cuda.schedule.memory import shared_bytes
from credit_numba.rowwise.targets.cuda.schedule.strips.addressing import MOST_LANES, Across, Spacing
from credit_numba.rowwise.targets.cuda.schedule.strips.remembered import remembered
from credit_numba.rowwise.targets.cuda.schedule.strips.variant import HELD_COLUMN_BUCKETS, Strip

_BLOCK_SIZES = (128, 256, 512, 1024)
_SPLIT_BLOCK_SIZE, _SPLIT_CLUSTERS = 256, (1, 8)
_SPLITS = (2, 4, 8, 16, 32, 64, 128, 256, 512)
_MOST_SPLIT_BLOCKS = 2**13
_LONGEST_USEFUL_RUN = 512  # bytes. A strip is wider only so that each thread has enough columns.
_LEAST_COLUMNS = 8  # for each thread, if a narrower team would give it more
_LONGEST_SCAN = 512  # columns that a thread adds up one by one, so that rounding errors do not pile up
_SERIAL_SHARE = 1 / 4  # of the instructions that a scan declares, which count its shuffles
_OF_VARIANT = (
    "cluster",
    "threads",
    "split",
    "two_barriers",
    "held_vectors",
    "shared_bytes",
    "bounded_blocks",
)


def candidates(problem: Problem, limits: Limits, wanted: Schedule) -> list[Strip]:
    """Never empty. Some may be illegal, and the last needs the least room on chip."""
    assert problem.across is not None
    variants = list(_Space(problem, problem.across, limits, wanted).variants())
    scanned = max([problem.sizes[at or 0] for at in problem.program.ordered_domains], default=0)
    return [each for each in variants if scanned <= _LONGEST_SCAN * each.spacing * each.split] or variants


class _Space:
    def __init__(self, problem: Problem, across: Across, limits: Limits, wanted: Schedule) -> None:
        self._problem, self._across, self._limits, self._wanted = problem, across, limits, wanted
        rows = [at for at, operand in enumerate(problem.program.operands) if operand.role is Role.ROW]
        self._step = min([step for at in rows if (step := across.spacings[at].across)], default=SECTOR_BYTES)

    def variants(self) -> Iterator[Strip]:
        wanted, sizes = self._wanted, cluster_sizes(self._limits)
        if wanted.split is None and wanted.cluster is None and wanted.keep in (None, "reread"):
            threads = wanted.threads or _SPLIT_BLOCK_SIZE
            for rows, blocks, split in product(self._widths(threads), _SPLIT_CLUSTERS, _SPLITS):
                is_needed = self._problem.rows * blocks * split <= _MOST_SPLIT_BLOCKS * rows
                if is_needed and blocks in sizes and self._is_busy(rows, threads, blocks * split):
                    yield self._variant(rows, blocks, threads, "reread", (), split)
        split = wanted.split or 1
        for (keep, kept), threads in product(self._retentions(split), either(wanted.threads, _BLOCK_SIZES)):
            for rows, blocks in product(self._widths(threads), either(wanted.cluster, sizes)):
                if blocks == (wanted.cluster or 1) or self._is_busy(rows, threads, blocks * split):
                    yield self._variant(rows, blocks, threads, keep, kept, split)

    def _is_busy(self, rows: int, threads: int, slices: int) -> bool:
        return self._problem.width * rows >= _LEAST_COLUMNS * slices * threads * self._lanes(rows)

    def _lanes(self, rows: int) -> int:
        return min(rows, self._across.addressing.lanes)

    def _widths(self, threads: int) -> Sequence[int]:
        """From a sector's worth of rows, or all that lie together, to where threads have enough columns."""
        if self._wanted.strip:
            return [self._wanted.strip]
        lanes, across = self._across.addressing.lanes, self._across
        least = max(lanes, min(SECTOR_BYTES // self._step, across.run))
        busy = 2 * _LEAST_COLUMNS * threads * lanes // self._problem.width
        most = max(least, min(_LONGEST_USEFUL_RUN // self._step, across.run), busy)
        powers = [2**power for power in range(1, MAX_STRIP.bit_length())]
        legal = [rows for rows in powers if threads % (rows // self._lanes(rows)) == 0]
        useful = [rows for rows in legal if max(least, busy // 8) <= rows < 2 * most]
        return useful or legal[-1:]

    def _retentions(self, split: int) -> Iterator[tuple[Keep, tuple[int, ...]]]:
        """Arrays that a strip's rows share stay in cache."""
        program, accesses = self._problem.program, self._across.addressing.accesses
        rows = [at for at in program.reread(Role.ROW) if accesses[at] is not Access.REPEATED]
        rows.sort(key=lambda at: -program.reads(Role.ROW)[at])
        kept = tuple(sorted(rows[: self._wanted.retain]))
        keeps: Sequence[Keep] = ("registers", "shared", "reread") if kept and split == 1 else ("reread",)
        if program.tables.slots:  # its many passes, unrolled, would take long to compile
            keeps = [each for each in keeps if each != "registers"]
        for keep in either(self._wanted.keep, keeps):
            yield keep, () if keep == "reread" else kept

    def _fitted(self, rows: int) -> int:
        """A strip that is a little wider than a short run takes just that, so that it shares no sectors."""
        program, run = self._problem.program, self._across.run
        is_near = rows / 2 < run < rows <= WARP_SIZE * self._lanes(rows) and run % self._lanes(rows) == 0
        return run if is_near and not (program.ordered_domains or program.column_sums) else rows

    def _variant(
        self, rows: int, blocks: int, threads: int, keep: Keep, kept: tuple[int, ...], split: int
    ) -> Strip:
        program, lanes, held = self._problem.program, self._lanes(rows), 0
        if split > 1 and program.column_sums:
            # Each cluster sums its own columns, so none can take a whole unusual row.
            program = program.fallback or program
        rows = self._fitted(rows)
        if keep == "registers" and kept:
            steps = -(-self._problem.width // (blocks * max(1, threads * lanes // rows)))
            held = next((bucket for bucket in HELD_COLUMN_BUCKETS if bucket >= steps), steps)
        addressing = Addressing(lanes, self._across.addressing.accesses, False, None)
        options = keep, self._wanted.exchange or "async", kept, held, self._limits.has_clusters
        flags: dict[str, Any] = {"has_tables_on_chip": False, "is_short": self._across.is_short}
        return Strip(program, addressing, blocks, threads, *options, rows, split, **flags)


def features_of(problem: Problem, variants: Sequence[Strip]) -> StripFeatures:
    assert problem.across is not None
    across, program = problem.across, problem.program
    operands, all_reads = program.operands, program.reads(Role.ROW) | program.reads(Role.SHARED)
    stores = {at: 1 for at in range(len(program.inputs), len(operands)) if operands[at].role is Role.ROW}
    rows = [at for at in (*program.reads(Role.ROW), *stores) if all(across.spacings[at])]
    step = min([across.spacings[at].across for at in rows], default=SECTOR_BYTES)
    common = work_of(problem) | {"sums": len(program.column_sums)}

    @functools.cache
    def saved(held: tuple[int, ...]) -> float:
        rests = remembered(program, held).rests.items()
        return operations_of(
            program, [each for sweep, rest in rests for each in ((1, sweep.body), (-1, rest))]
        )[0]

    def of_accesses(each: Strip) -> dict[str, float]:
        passes = [sweep for sweep in program.all_passes if not each.skips(sweep)]
        reads = {at: max(1, sum(at in sweep.inputs for sweep in passes)) for at in all_reads}
        lanes, in_warp = each.addressing.lanes, min(each.across, WARP_SIZE)
        loads = {at: 1 if at in each.kept else count for at, count in reads.items()}
        accesses = {
            at: count * (lanes if each.addressing.accesses[at] is Access.STRIDED else 1)
            for at, count in (loads | stores).items()
        }
        touched = {
            at: _touched(across, across.spacings[at], operands[at].dtype.itemsize, in_warp, each)
            for at in accesses
        }
        fetched = [nbytes for sweep in passes for nbytes in each.fetched_bytes(sweep)]
        stored = [program.nodes[at].dtype.itemsize for sweep in passes for at in each.stores(sweep)]
        is_whole = across.is_dense and each.rows_per_block >= across.run
        return common | {
            "stages": len(passes) - len(program.region.writes),
            "words": each.words,
            "written_bytes": common["written_bytes"] + sum(stored),
            "instructions": common["instructions"]
            + sum(_for_scans(problem, each, sweep) for sweep in passes),
            "strip": each.rows_per_block,
            "lanes": lanes,
            "batch": each.batch,
            "loading_passes": sum(
                any(at not in each.kept for at in sweep.inputs) or any(each.fetched_bytes(sweep))
                for sweep in passes
            ),
            "kept_bytes": each.kept_bytes,
            "is_copied": bool(each.tiled) and all(map(each.is_copied, each.tiled)),
            "remembered": saved(each.kept) / max(1, common["instructions"]) if each.held_vectors else 0,
            "reread_bytes": sum(fetched)
            + sum(operands[at].dtype.itemsize * (loads[at] - 1) for at in rows if at in loads),
            "run_bytes": step * min(each.rows_per_block, across.run) * (problem.width if is_whole else 1),
            "accesses": len(fetched + stored)
            + sum(accesses.values())
            + sum(reads[at] + 1 for at in each.tiled),
            "lines": sum(count * touched[at][0] for at, count in accesses.items()),
            "read_sector_bytes": sum(fetched) + sum(loads.get(at, 0) * touched[at][1] for at in rows),
            "written_sector_bytes": sum(stored) + sum(touched[at][1] for at in rows if at in stores),
            "is_misaligned": not is_whole
            and lanes * step < min(VECTOR_BYTES, MOST_LANES * step)
            and lanes < each.rows_per_block,
            "run": min(each.rows_per_block, across.run),
        }

    known: dict[tuple[Any, ...], dict[str, float]] = {}
    table = []
    for each in variants:
        key = each.rows_per_block, each.keep, each.kept, each.spacing * each.split == 1, each.split > 1
        accesses = known.get(key) or known.setdefault(key, of_accesses(each))
        shape = each.blocks, each.threads, each.split, each.exchange == "barrier", each.held_vectors
        table.append((*shape, shared_bytes(each, problem.sizes), each.bounded_blocks, *accesses.values()))
    columns = dict(zip([*_OF_VARIANT, *accesses], np.array(table, float).T, strict=True))
    return StripFeatures(**columns)


def _for_scans(problem: Problem, strip: Strip, sweep: Pass) -> float:
    """The instructions for each element that a pass's scans take, beyond what `work_of` counts."""
    nodes = problem.program.nodes
    scans, totals = [
        sum(
            LaneScan(nodes[at].primitive.kind, 1).instructions * nodes[at].dtype.itemsize / 4
            for at in positions
        )
        for positions in (sweep.body.lane_steps, strip.scans(sweep))
    ]
    return (_SERIAL_SHARE * (scans + totals) - scans) * problem.sizes[sweep.domain or 0] / problem.width


def _touched(
    across: Across, spacing: Spacing, itemsize: int, threads: int, strip: Strip
) -> tuple[float, float]:
    """The cache lines that a warp touches in one access, and the bytes of sectors for each element.

    `threads` of the warp lie across the rows.
    """
    rows, columns = threads * strip.addressing.lanes, WARP_SIZE // threads
    adjacent = 1 if strip.has_runs else columns
    if not spacing.across:
        return max(columns / adjacent, columns * spacing.along / LINE_BYTES), 0
    if 0 < spacing.along < spacing.across:
        return WARP_SIZE / adjacent, max(spacing.along, SECTOR_BYTES / adjacent)
    together = min(rows, across.run) * (adjacent if across.is_dense and rows >= across.run else 1)
    lines = rows * columns / together * max(1, together * spacing.across / LINE_BYTES)
    return min(WARP_SIZE, lines), max(itemsize, spacing.across, SECTOR_BYTES / together)
