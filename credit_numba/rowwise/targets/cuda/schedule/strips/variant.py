"""All that one compiled strip kernel depends on."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from credit_numba.intrinsics.vector import VECTOR_BYTES
from credit_numba.kernel.limits import REGISTERS_PER_BLOCK, WARP_SIZE
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.schedule import Schedule
from credit_numba.rowwise.staging.passes import Pass
from credit_numba.rowwise.staging.program import Program
from credit_numba.rowwise.targets.cuda.schedule.addressing import Access
from credit_numba.rowwise.targets.cuda.schedule.strips.remembered import Remembered, remembered
from credit_numba.rowwise.targets.cuda.schedule.variant import Variant, register_limit

# A thread loads up to so many bytes of each array before it uses any, to hide the latency.
_BATCH_BYTES, MOST_BATCHED = 64, 8
# Up to this many of its rows' partial totals, a thread combines them itself, and saves a barrier.
_MOST_FOLDED_ALONE = 16
_MOST_MOVED_ALONE = 4  # online, since each is first moved to a common origin
# Widths that need the same one of these counts of columns per thread share a kernel.
HELD_COLUMN_BUCKETS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 14, 16, 20, 24, 28, 32)
_WORKING_REGISTERS, _LOOPING_REGISTERS = 32, 16
_LIBRARY_REGISTERS = 16  # more, for float64 exponentials and logarithms, whose loops would spill heavily
_MOST_THREADS_PER_MULTIPROCESSOR, _MOST_BLOCKS_PER_MULTIPROCESSOR = 1536, 16  # on every GPU with clusters


class Total(NamedTuple):
    """One number that a stage finds for each row: a reduction, or a member of a scan's state."""

    node: int
    member: int
    dtype: np.dtype


def _calls_float64_library(program: Program) -> bool:
    return any(
        each.op in ("exp", "log") and each.is_row and each.dtype == np.float64 for each in program.nodes
    )


@dataclass(unsafe_hash=True)
class Strip(Variant):
    """A cluster takes `rows_per_block` neighbouring rows.

    A block's threads form a grid. Each of the `across` in a line has `lanes` of the rows, and the lines
    of all the blocks take the columns in turn. If the rows are scanned, each line takes an unbroken run.
    """

    is_short: bool = False  # a column's offset is the product of two 32-bit numbers

    def schedule(self, batch_invariant: bool = False) -> Schedule:
        staging: dict[str, Any] = {"keep": self.keep, "exchange": self.exchange, "retain": len(self.kept)}
        return Schedule(
            self.blocks,
            self.threads,
            split=self.split,
            strip=1 << (self.rows_per_block - 1).bit_length(),
            online=self.program.is_online,
            **staging,
        )

    @property
    def across(self) -> int:
        return self.rows_per_block // self.addressing.lanes

    @property
    def is_fitted(self) -> bool:
        """Its rows are one run that is no power of two. Its lines then cross from warp to warp."""
        return self.rows_per_block.bit_count() > 1

    @property
    def team(self) -> int:
        return self.threads // self.across

    @property
    def spacing(self) -> int:
        """The cluster's lines. Unless it has a run, a thread's columns are so far apart."""
        return self.team * self.blocks

    @property
    def has_runs(self) -> bool:
        return self.domain in self.program.ordered_domains

    def skips(self, sweep: Pass) -> bool:
        """A thread that has whole rows needs no totals for their scans."""
        is_alone = self.spacing * self.split == 1
        return is_alone and bool(sweep.steps) and not (sweep.reductions or self.stores(sweep))

    def stores(self, stage: Pass) -> list[int]:
        """Its steps that store a row. The others total scans."""
        return [at for at in stage.steps if self.program.nodes[at].is_row]

    def scans(self, stage: Pass) -> list[int]:
        return [at for at in stage.steps if at not in self.stores(stage)]

    def table_position(self, node: int) -> int:
        """Among the kernel's arrays. Each table is scratch of `[columns, rows, 1]`."""
        return len(self.program.operands) + self.program.tables.slot_of[node]

    def totals(self, stage: Pass) -> list[Total]:
        """Those of its reductions, and then those of its scans."""
        nodes = self.program.nodes
        counts = dict.fromkeys(stage.reductions, 1)
        counts |= {at: len(nodes[at].primitive.neutral(nodes[at].dtype)) for at in self.scans(stage)}
        return [Total(at, each, nodes[at].dtype) for at, count in counts.items() for each in range(count)]

    @functools.cached_property
    def totals_by_dtype(self) -> dict[np.dtype, list[Total]]:
        totals = [each for stage in self.program.stages for each in self.totals(stage)]
        return {one.dtype: [each for each in totals if each.dtype == one.dtype] for one in totals}

    @property
    def scratch(self) -> dict[np.dtype | Total, tuple[tuple[int, ...], np.dtype]]:
        """For each row of a split strip: its parts' totals, its own, and what precedes a run in its part."""
        groups = self.totals_by_dtype.items() if self.split > 1 else ()
        scanned = [each for _, group in groups for each in group if each.node in self.program.steps]
        return {
            **{dtype: ((len(group), self.split + 1), dtype) for dtype, group in groups},
            **{each: ((self.split, self.spacing), each.dtype) for each in scanned},
        }

    @property
    def exchanges(self) -> int:
        return len(self.program.stages) * (self.blocks > 1)

    @property
    def words(self) -> int:
        """Of 32 bits, that all a row's totals fill."""
        return sum(dtype.itemsize * len(group) for dtype, group in self.totals_by_dtype.items()) // 4

    @property
    def certain_vectors(self) -> int:
        """Of those that it holds, every thread has so many, or the kernel would be the next smaller one."""
        return max([count for count in HELD_COLUMN_BUCKETS if count < self.held_vectors], default=0)

    @functools.cached_property
    def remembered(self) -> Remembered:
        """For the certain vectors. The others are under branches, and are computed again."""
        return remembered(self.program, self.kept if self.certain_vectors else ())

    @property
    def layers(self) -> int:
        """How many warps of a block work on each row."""
        return self.threads // max(WARP_SIZE, self.across)

    @property
    def ends_in_a_warp(self) -> bool:
        """Whether shuffles alone give each thread its block's totals."""
        return self.layers == 1 and not self.is_fitted

    @property
    def workers_per_block(self) -> int:
        """Each warp of a line keeps column sums of its own."""
        return max(1, self.across // WARP_SIZE)

    def in_domain(self, domain: int) -> "Strip":
        return replace(self, keep="reread", kept=(), held_vectors=0, domain=domain) if domain else self

    @property
    def bulk_loaded(self) -> tuple[int, ...]:
        return ()

    @property
    def loaded_once(self) -> tuple[int, ...]:
        return ()

    @property
    def prefetched(self) -> tuple[int, ...]:
        """A cluster that waits for its peers leaves memory idle, unless it fetches a later strip."""
        return self.kept if self.blocks > 1 and not self.loops else ()

    @property
    def batch(self) -> int:
        """The vectors that a thread loads at once, in a sweep that reads memory."""
        program = self.program
        smallest = min([program.inputs[at].dtype.itemsize for at in program.reads(Role.ROW)], default=4)
        batch = min(MOST_BATCHED, _BATCH_BYTES // (smallest * self.addressing.lanes))
        if self._loads_little:
            batch *= 2
        fetched = self.addressing.lanes * max(sum(self.fetched_bytes(each)) for each in program.all_passes)
        while batch > 1 and batch * fetched > 2 * _BATCH_BYTES:
            batch //= 2
        return 1 if self.is_fallback else batch

    @property
    def _loads_little(self) -> bool:
        """Whether each pass loads one register for a column, so that the usual batch leaves memory idle."""
        program = self.program
        loaded = [[program.inputs[at].dtype.itemsize for at in each.inputs] for each in program.all_passes]
        is_small = all(len(each) < 2 and sum(each) * self.addressing.lanes <= 4 for each in loaded)
        return is_small and self.keep == "reread" and not (program.column_sums or program.tables.slots)

    def is_copied(self, position: int) -> bool:
        """Whether `cp.async` fills this input's tile, with all of a thread's loads in flight at once."""
        lanes, itemsize = self.addressing.lanes, self.program.inputs[position].dtype.itemsize
        is_dense = lanes == 1 or self.addressing.accesses[position] is Access.WIDE
        return self.has_clusters and is_dense and 4 <= lanes * itemsize <= VECTOR_BYTES

    def fetched_bytes(self, sweep: Pass) -> list[int]:
        """Of each element that a pass of a scan's function reads from a table, or at another column."""
        fetched = (*sweep.body.tables, *sweep.body.loads) if self.program.ordered_domains else ()
        return [self.program.nodes[at].dtype.itemsize for at in fetched]

    @functools.cached_property
    def needed_registers(self) -> int:
        """A thread's rows, their totals, and the widest batch of loads."""
        program, lanes = self.program, self.addressing.lanes

        def words(positions: Any) -> int:
            inputs = [program.inputs[at] for at in positions]
            return sum(
                -(-each.dtype.itemsize * (lanes if each.role is Role.ROW else 1) // 4) for each in inputs
            )

        held = self.kept if self.held_vectors else ()
        # The compiler widens a held row once, and keeps that.
        widened = lanes * sum(max(1, program.inputs[at].dtype.itemsize // 4) for at in held)
        loaded = max(
            words(set(each.inputs) - set(held)) + lanes * sum(self.fetched_bytes(each)) // 4
            for each in program.all_passes
        )
        batch = min(self.batch, self.held_vectors or self.batch)
        given = [each.dtype.itemsize for each in program.inputs if each.role is Role.PER_ROW]
        per_row = 2 + self.words + sum(-(-nbytes // 4) for nbytes in given)
        summed = batch * len(program.column_sums) + _LOOPING_REGISTERS * self.loops
        working = _WORKING_REGISTERS + _LIBRARY_REGISTERS * (not held and _calls_float64_library(program))
        return working + self.held_vectors * widened + batch * loaded + summed + lanes * per_row

    @property
    def bounded_blocks(self) -> int:
        """So many fit on a multiprocessor, as far as registers go."""
        registers = min(-(-self.needed_registers // 8) * 8, register_limit(self.threads))
        most = _MOST_THREADS_PER_MULTIPROCESSOR if self.has_clusters else 1024
        blocks = min(REGISTERS_PER_BLOCK // registers, most) // self.threads
        return max(1, min(blocks, _MOST_BLOCKS_PER_MULTIPROCESSOR))

    @property
    def compiler_options(self) -> dict[str, Any]:
        return {"launch_bounds": (self.threads, self.bounded_blocks)}

    def slice_elements(self, extent: Any) -> Any:
        return (extent + (self.spacing - 1)) // self.spacing * (self.threads * self.addressing.lanes)

    def folds_alone(self, count: int) -> bool:
        """Whether each thread combines `count` partial totals for each of its own rows."""
        most = _MOST_MOVED_ALONE if self.program.is_online else _MOST_FOLDED_ALONE
        return count * self.addressing.lanes <= most

    def slots(self) -> Iterator[tuple[str, tuple[Any, ...], np.dtype]]:
        """The shared arrays of its reductions. Each holds a strip's partial totals, one set after another."""
        sets = {"warp": self.layers * (self.blocks > 1 or not self.ends_in_a_warp)}
        sets["block"] = self.blocks * (self.blocks > 1) * (self.slot_sets if self.exchange == "async" else 1)
        sets["row"] = not (self.folds_alone(self.layers) and self.folds_alone(self.blocks))
        for stage in self.program.stages:
            for total in self.totals(stage):
                for level in filter(sets.__getitem__, sets):
                    shape = (sets[level] * self.rows_per_block,)
                    yield self.slot_name(level, total), shape, total.dtype
        if self.fallback:
            yield from self.fallback.slots()

    def slot_name(self, level: str, total: Total) -> str:
        return f"{'fallback_' * self.is_fallback}{level}_totals_{total.node}_{total.member}"
