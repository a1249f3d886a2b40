"""All that one compiled kernel depends on."""

import functools
from dataclasses import dataclass, field, replace
from typing import Any, Self

from credit_numba.collectives.staging import slice_length
from credit_numba.cost.occupancy import CLUSTERED_BLOCKS_PER_MULTIPROCESSOR, WARP_SCHEDULERS
from credit_numba.intrinsics.vector import VECTOR_BYTES
from credit_numba.kernel.backend import SOFT_REGISTER_LIMIT
from credit_numba.kernel.limits import (
    MAX_REGISTERS_PER_THREAD,
    MAX_THREADS,
    REGISTERS_PER_BLOCK,
    WARP_SIZE,
)
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.schedule import Exchange, Keep, Schedule
from credit_numba.rowwise.staging.program import Program
from credit_numba.rowwise.targets.cuda.schedule import registers
from credit_numba.rowwise.targets.cuda.schedule.addressing import Access, Addressing

# Widths that need the same one of these vector counts per thread share a kernel.
HELD_VECTOR_BUCKETS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_SUMMING_REGISTERS = 40  # beside the sums and the rows held, in a kernel that loops over rows
# With this many operations on a vector, or a load for each of its elements, a kernel would take 70 to 95
# registers, and runs quicker in fewer.
_LONG_PASS, _LONG_PASS_REGISTERS = 112, 64
_RESIDENT_REGISTERS = 32  # beside a part that is held in registers
_MOST_BOUNDED_BLOCKS = 16  # every architecture holds this many on a multiprocessor
_LEAST_REGISTERS, _MOST_BLOCKS = 32, 32  # fewer registers, or room for more blocks, would fit no more
_LEAST_PREFETCHING_TEAM = 8


# Never changed, but not frozen: the chooser makes hundreds, and frozen ones take five times as long.
@dataclass(unsafe_hash=True)
class Variant:
    program: Program
    addressing: Addressing
    blocks: int
    threads: int
    keep: Keep
    exchange: Exchange
    kept: tuple[int, ...]  # the inputs that stay on chip
    held_vectors: int  # per thread, when it keeps registers
    has_clusters: bool
    rows_per_block: int = 1
    split: int = 1
    summed_vectors: int = 0  # per thread, when its column sums are in registers
    is_full: bool = False  # every thread has exactly that many, so its sweeps need no branch
    is_fallback: bool = False  # it runs on a rare branch of another variant's kernel
    has_tables_on_chip: bool = True  # and not in scratch
    domain: int = 0  # the rows that `addressing` and `kept` are about
    retain_with_row: int = 0  # if it keeps a computed row, the `retain` that asks for that
    kept_bytes: int = field(init=False, repr=False)  # per element

    def __post_init__(self) -> None:
        self.kept_bytes = self.program.bytes_per_element(self.kept) if self.kept else 0

    def schedule(self, batch_invariant: bool = False) -> Schedule:
        layout = self.rows_per_block, self.split, self.retain_with_row or len(self.kept)
        return Schedule(
            self.blocks,
            self.threads,
            self.keep,
            self.exchange,
            *layout,
            batch_invariant,
            online=self.program.is_online,
        )

    @property
    def as_compiled(self) -> "Variant":
        """One kernel that rereads serves every `split` above 1, which it learns at run time."""
        return replace(self, split=2) if self.split > 2 and self.relaunches else self

    @property
    def is_resident(self) -> bool:
        """A split row stays on chip, and its clusters run together."""
        return self.split > 1 and self.keep != "reread"

    @property
    def relaunches(self) -> bool:
        """Each pass over a split row is a launch of its own."""
        return self.split > 1 and not self.is_resident

    @functools.cached_property
    def fallback(self) -> Self | None:
        """For unusual rows. One cluster rereads the whole row, so that the usual rows need no more room."""
        if (program := self.program.fallback) is None:
            return None
        staging: dict[str, Any] = {"keep": "reread", "kept": (), "held_vectors": 0, "exchange": "barrier"}
        return replace(self, program=program, split=1, is_fallback=True, **staging)

    def in_domain(self, domain: int) -> "Variant":
        """For the rows of another length, which no block keeps."""
        if domain == self.domain:
            return self
        nothing: dict[str, Any] = {
            "keep": "reread",
            "kept": (),
            "held_vectors": 0,
            "summed_vectors": 0,
            "is_full": False,
        }
        addressing, blocks = self.addressing.others[domain - 1], self.blocks_in(domain)
        return replace(self, addressing=addressing, blocks=blocks, domain=domain, **nothing)

    def blocks_in(self, domain: int | None) -> int:
        """How many blocks share out each row of that length."""
        return 1 if self.replicates(domain) else self.blocks

    def replicates(self, domain: int | None) -> bool:
        """Whether each block of the cluster has those rows in full."""
        is_clustered = self.blocks > 1 and self.split == 1 and self.has_tables_on_chip
        return is_clustered and domain in self.program.replicated_domains

    @property
    def team(self) -> int:
        """The threads of a block that work on one row."""
        return self.threads // self.rows_per_block

    @property
    def teams_may_diverge(self) -> bool:
        """Then each of a warp's teams shuffles under its own mask, and the hardware takes them in turn."""
        if self.team >= WARP_SIZE:
            return False
        has_loop = self.loops or any(each.iteration for each in self.program.all_passes)
        # Rows with edges differ in their numbers of vectors.
        is_uneven = self.addressing.has_edges and not self.unrolled_vectors
        others = any(each.has_edges for each in self.addressing.others)
        return self.is_fallback or has_loop or is_uneven or others

    @property
    def workers_per_block(self) -> int:
        """A worker takes its rows in turn, and keeps their column sums."""
        return self.rows_per_block

    @property
    def rows_per_worker(self) -> int:
        """At one time."""
        return self.rows_per_block // self.workers_per_block

    @property
    def persistent(self) -> bool:
        """Only the clusters that fit start, and they keep column sums as they take the rows in turn.

        Kernels without such sums measured 2 to 20% slower this way.
        """
        return bool(self.program.column_sums)

    @property
    def loops(self) -> bool:
        """A kernel that may have nothing to do also starts few clusters, so that it can exit quickly."""
        return self.persistent or self.program.may_exit or self.is_resident

    @property
    def takes_rows_backwards(self) -> bool:
        """The last row is the end of its input that the previous kernel left in L2."""
        return self.persistent or self.program.may_exit

    @property
    def unrolled_vectors(self) -> int:
        """A thread's sweeps are unrolled if it keeps anything in registers, which have no run-time index."""
        return self.held_vectors or self.summed_vectors

    @property
    def certain_vectors(self) -> int:
        """Of a narrow row, every thread holds so many, or the kernel would be the next smaller one."""
        is_even = not (self.addressing.has_edges or self.loops or self.program.ordered_domains)
        smaller = [count for count in HELD_VECTOR_BUCKETS if count < self.held_vectors]
        return max(smaller, default=0) if is_even and self.rows_per_block > 1 else 0

    @property
    def summing_registers(self) -> int:
        """About what a thread needs, if the kernel has column sums."""
        # The compiler widens a held row once, and keeps that.
        held_bytes = sum(max(4, self.program.inputs[position].dtype.itemsize) for position in self.kept)
        vector_bytes = self.summed_vectors * self.program.summed_bytes + self.held_vectors * held_bytes
        return _SUMMING_REGISTERS + -(-vector_bytes * self.addressing.lanes // 32) * 8

    @property
    def _bounded_registers(self) -> int | None:
        """Left alone, the assembler spends registers that would have held another block."""
        is_long = self.program.longest_pass * self.addressing.lanes >= _LONG_PASS
        held = self.held_vectors * self.addressing.lanes * self.kept_bytes // 4
        if self.summed_vectors:
            return self.summing_registers
        if self.loads_ahead:
            return _RESIDENT_REGISTERS + held
        if declared := self.program.declared_registers:
            return declared + held
        # No regression knows these kernels' registers, and how many resident clusters fit must be certain.
        if self.is_resident or self.retain_with_row or self.program.is_online:
            return _LONG_PASS_REGISTERS + held
        if self.keep == "shared" and (is_long or Access.DENSE in self.addressing.accesses):
            return _LONG_PASS_REGISTERS
        return None

    @functools.cached_property
    def expected_registers(self) -> float:
        """What the assembler would take, if left alone."""
        lanes, edges = self.addressing.lanes, self.addressing.has_edges
        if not self.held_vectors:
            return registers.when_sweeping(self.program, lanes, self.keep == "shared", self.split > 1)
        slots = max(self.blocks, self.threads // WARP_SIZE * (self.rows_per_block == 1))
        held = self.held_vectors * lanes * self.kept_bytes // 4
        return registers.when_holding(self.program, self.held_vectors, lanes, held, slots, edges)

    @property
    def bounded_blocks(self) -> int:
        """Its bounds leave registers for so many on a multiprocessor."""
        if bound := self._bounded_registers:
            most = min(_MOST_BOUNDED_BLOCKS, MAX_THREADS // self.threads)
        else:
            bound = max(_LEAST_REGISTERS, 8 * round(self.expected_registers / 8))
            most = CLUSTERED_BLOCKS_PER_MULTIPROCESSOR if self.blocks > 1 else _MOST_BLOCKS
        return max(1, min(REGISTERS_PER_BLOCK // (bound * self.threads), most))

    @property
    def may_run_alone(self) -> bool:
        """If its soft bound is dropped, no second block works while this one fills its shared memory."""
        return (
            self.keep == "shared"
            and SOFT_REGISTER_LIMIT in self.compiler_options
            and self.bounded_blocks == 2
        )

    @property
    def compiler_options(self) -> dict[str, Any]:
        """A bound that rests on the regression is soft: it is dropped if the kernel would spill."""
        if self._bounded_registers:
            return {"launch_bounds": (self.threads, self.bounded_blocks)}
        # It overrides the launch bounds, and a block takes registers for the same number of warps in each
        # scheduler. With more than those leave, the kernel could not launch.
        charged = -(-self.threads // (WARP_SCHEDULERS * WARP_SIZE)) * WARP_SCHEDULERS * WARP_SIZE
        most = register_limit(max(charged, self.threads * self.bounded_blocks))
        return {"launch_bounds": self.threads, SOFT_REGISTER_LIMIT: most // 8 * 8}

    @property
    def buffers(self) -> int:
        """With two sets of tiles, the next row loads while this one is worked on."""
        return 2 if self.persistent and self.bulk_loaded else 1

    @property
    def slot_sets(self) -> int:
        """In a loop over rows a peer may be one row ahead, so rows alternate between two sets of slots."""
        return 2 if self.loops else 1

    @property
    def launches(self) -> int:
        """A resident row's first launch clears its semaphores."""
        return len(self.program.stages) + 1 if self.relaunches else 1 + self.is_resident

    @property
    def tiled(self) -> tuple[int, ...]:
        """The inputs in shared memory."""
        if self.loads_ahead:
            return tuple(filter(self._suits_copy_engine, self.kept))
        return self.kept if self.keep == "shared" else ()

    @property
    def loads_ahead(self) -> bool:
        """A resident part is in registers, and the cluster's next part lands in shared memory meanwhile."""
        return self.keep == "registers" and self.split > 1

    @functools.cached_property
    def loaded_once(self) -> tuple[int, ...]:
        """The tiles that serve all of a persistent block's rows."""
        shared = self.program.reads(Role.SHARED)
        return tuple([position for position in self.tiled if self.persistent and position in shared])

    @functools.cached_property
    def bulk_loaded(self) -> tuple[int, ...]:
        return tuple([at for at in self.tiled if self._suits_copy_engine(at) and at not in self.loaded_once])

    @property
    def may_prefetch(self) -> bool:
        """Tiny teams would spend more on the instruction than it saves."""
        return self.has_clusters and self.team >= _LEAST_PREFETCHING_TEAM

    @functools.cached_property
    def prefetched(self) -> tuple[int, ...]:
        """The rows that the block reads first."""
        first = {*self.kept, *self.program.all_passes[0].inputs} if self.may_prefetch else ()
        return tuple(
            [at for at in self.program.reads(Role.ROW) if at in first and self._suits_copy_engine(at)]
        )

    @property
    def may_look_ahead(self) -> bool:
        """Whether its kernel can prefetch a later row."""
        is_worth_it = self.kept and (self.rows_per_block == 1 or self.persistent)
        return bool(is_worth_it and self.prefetched and self.buffers == 1)

    def _suits_copy_engine(self, position: int) -> bool:
        vector_bytes = self.addressing.lanes * self.program.inputs[position].dtype.itemsize
        is_wide = self.addressing.accesses[position] is Access.WIDE
        return self.has_clusters and is_wide and vector_bytes % VECTOR_BYTES == 0

    @property
    def exchanges(self) -> int:
        return len(self.program.stages) if self.blocks > 1 and any(self.program.stage_words) else 0

    @property
    def meets_first(self) -> bool:
        """Whether a cluster's blocks wait for each other at the start, and not at their first exchange."""
        has_steps = any(stage.steps for stage in self.program.stages)
        return self.blocks > 1 and (has_steps or (self.loops and self.exchanges > 0))

    @property
    def barrier_count(self) -> int:
        """Those of the asynchronous exchanges, and then those of the bulk loads."""
        return (
            self.exchanges * (self.exchange == "async") * self.slot_sets
            + bool(self.bulk_loaded) * self.buffers
        )

    def slice_elements(self, extent: Any) -> Any:
        """The most that one block takes of a row, beside its edges."""
        lanes, blocks = self.addressing.lanes, self.blocks * (self.split if self.is_resident else 1)
        return slice_vectors(extent, lanes, blocks, granule_of(self.program, self.domain)) * lanes

    def tile_bytes(self, width: int) -> int:
        if self.loads_ahead:
            return self.slice_elements(width) * self.program.bytes_per_element(self.tiled)
        if self.keep != "shared":
            return 0
        second_set = self.program.bytes_per_element(self.bulk_loaded) if self.persistent else 0
        return self.slice_elements(width) * (self.kept_bytes + second_set)


def register_limit(threads: int) -> int:
    return min(MAX_REGISTERS_PER_THREAD, REGISTERS_PER_BLOCK // threads)


def granule_of(program: Program, domain: int = 0) -> int:
    """Slices start at multiples of so many vectors: 128 bytes, or a step of a warp that sweeps in order."""
    return WARP_SIZE if domain in program.ordered_domains else 8


def slice_vectors(width: Any, lanes: int, blocks: int, granule: int) -> Any:
    """The most vectors that one block takes of a row."""
    return slice_length(width // lanes, blocks, granule)
