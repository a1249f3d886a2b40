"""What each variant asks of the GPU, as the plain numbers that the cost model takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from credit_numba.cost.features import Features
from credit_numba.cost.occupancy import CLUSTERED_BLOCKS_PER_MULTIPROCESSOR
from credit_numba.cost.persistent import PersistentFeatures
from credit_numba.cost.profile import Profile
from credit_numba.kernel.limits import KIB, REGISTERS_PER_BLOCK, Limits
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.ir.node import Node
from credit_numba.rowwise.staging.program import Program, Sizes
from credit_numba.rowwise.staging.sweeps import StraightLine
from credit_numba.rowwise.targets.cuda.schedule.addressing import Access, Addressing
from credit_numba.rowwise.targets.cuda.schedule.candidates import Problem
from credit_numba.rowwise.targets.cuda.schedule.geometry import looks_ahead, workers_of
from credit_numba.rowwise.targets.cuda.schedule.memory import bulk_of_shared_bytes, room_of
from credit_numba.rowwise.targets.cuda.schedule.variant import Variant

_SPILL_FACTOR = 4  # tables in scratch are reached element by element, and often more than once
_CLUSTER_BARRIER = 3  # exchanges. One that orders memory waits for a fence.
_OF_STEPS = ("instructions", "row_instructions", "stages")
_OF_VARIANT = (
    *("cluster", "threads", "rows_per_block", "split", "two_barriers"),
    *("tile_bytes", "held_vectors", "looks_ahead", "prefetches"),
)


def work_of(problem: Problem) -> dict[str, float]:
    """The features that no schedule changes."""
    program, width, sizes = problem.program, problem.width, problem.sizes
    written = sum(
        each.dtype.itemsize * sizes[each.domain] / width for each in program.outputs if each.role is Role.ROW
    )
    passes = [(each, program.times(each)) for each in program.all_passes]
    swept = [(times * sizes[each.domain or 0] / width, each) for each, times in passes]
    return {
        "rows": problem.rows,
        "width": width,
        "read_bytes": problem.traffic.least - written,
        "written_bytes": written,
        "stages": sum(times * bool(each.reductions) for each, times in passes),
        "words": sum(times * program.words(each) for each, times in passes),
        "instructions": sum(
            share * (len(each.reductions) + sum(_instructions(program, half.body) for half in each.halves))
            for share, each in swept
        ),
        "row_instructions": sum(times * _instructions(program, each.prologue) for each, times in passes),
    }


def features_of(problem: Problem, variants: Sequence[Variant], limits: Limits) -> Features:
    program, width, common = problem.program, problem.width, work_of(problem)
    traffic, sizes = problem.traffic, problem.sizes
    # What the passes read again at other lengths or columns, and what they move to and from their tables.
    reads = program.reads(Role.ROW).items()
    elsewhere = max(
        0, traffic.reread - sum(program.bytes_per_element([at]) * (count - 1) for at, count in reads)
    )
    in_tables = sum(2 * slot.dtype.itemsize * sizes[slot.domain] / width for slot in program.tables.slots)
    by_retention: dict[tuple[tuple[int, ...], int], dict[str, Any]] = {}
    table = []
    for each in variants:
        if (accesses := by_retention.get(key := (each.kept, each.addressing.lanes))) is None:
            accesses = by_retention[key] = _accesses(program, each.addressing, each.kept)
        tile_bytes = bulk_of_shared_bytes(each, sizes)
        if elsewhere or not each.has_tables_on_chip:
            spilled = in_tables * (not each.has_tables_on_chip)
            added = {
                "reread_bytes": elsewhere + spilled * _SPILL_FACTOR,
                "revisited_bytes": min(elsewhere, common["read_bytes"]) + spilled,
            }
            accesses = accesses | {name: accesses[name] + more for name, more in added.items()}
        shape = each.blocks, each.threads, each.rows_per_block, each.split, each.exchange == "barrier"
        staging = tile_bytes, each.held_vectors, looks_ahead(each, tile_bytes, limits), each.may_prefetch
        table.append((*shape, *staging, *accesses.values()))
    names = [*_OF_VARIANT, *next(iter(by_retention.values()))]
    columns = dict(zip(names, np.array(table, float).T, strict=True))
    columns |= {name: np.full(len(table), float(value)) for name, value in common.items()}
    if program.steps:
        for name, added in zip(
            _OF_STEPS, np.array([_of_steps(each, sizes) for each in variants]).T, strict=True
        ):
            columns[name] += added
    return Features(**columns, known_registers=np.full(len(table), float(program.known_registers)))


def persistent_features_of(
    problem: Problem, variants: Sequence[Variant], profile: Profile
) -> PersistentFeatures:
    """For a program with column sums."""
    usable = {each.size: each.multiprocessors for each in profile.by_cluster_size}

    def row(each: Variant) -> tuple[int, ...]:
        blocks = min(
            REGISTERS_PER_BLOCK // (each.summing_registers * each.threads),
            profile.shared_bytes_per_multiprocessor // (bulk_of_shared_bytes(each, problem.sizes) + 2 * KIB),
            profile.threads_per_multiprocessor // each.threads,
            profile.blocks_per_multiprocessor if each.blocks == 1 else CLUSTERED_BLOCKS_PER_MULTIPROCESSOR,
        )
        resident = max(1, blocks) * usable[each.blocks] // each.blocks
        workers = workers_of(each, problem.rows, problem.width, resident, profile)
        kept_shared = problem.program.bytes_per_element(each.loaded_once)
        sums = problem.program.summed_bytes, not each.summed_vectors
        return workers, *sums, each.buffers > 1, kept_shared, each.is_full

    return PersistentFeatures(*np.array(list(map(row, variants)), float).T)


def _instructions(program: Program, code: StraightLine) -> int:
    nodes = [program.nodes[position] for position in code.positions]
    return sum(_count(node) * (2 if node.dtype.itemsize == 8 else 1) for node in nodes)


def _count(node: Node) -> int:
    return 1 if node.op == "load" and not node.is_row else node.primitive.instructions


def _of_steps(variant: Variant, sizes: Sizes) -> tuple[float, ...]:
    """What the collective steps add to `_OF_STEPS`."""
    program, instructions, fixed, barriers = variant.program, 0.0, 0.0, 0.0
    for sweep in program.all_passes:
        times = program.times(sweep)
        for step in () if sweep.iteration else sweep.steps:
            room = room_of(variant, step, sizes, variant.split)
            cost = program.nodes[step].primitive.cost(room)
            instructions += times * cost.instructions * room.extent / sizes[0]
            fixed += times * cost.fixed_instructions
            barriers += times * (
                cost.barriers if room.blocks == 1 else _CLUSTER_BARRIER * cost.cluster_barriers
            )
    return instructions, fixed, barriers * (variant.split == 1)


def _accesses(program: Program, addressing: Addressing, kept: tuple[int, ...]) -> dict[str, float]:
    """The features that follow from what is kept on chip."""
    rows, shared = program.reads(Role.ROW), program.reads(Role.SHARED)
    loads = {position: 1 if position in kept else count for position, count in (rows | shared).items()}
    stores = [
        at
        for at, output in enumerate(program.outputs, len(program.inputs))
        if (output.role, output.domain) == (Role.ROW, 0)
    ]
    accesses = loads | dict.fromkeys(stores, 1)

    def nbytes(counts: dict[int, float]) -> float:
        return sum(program.bytes_per_element([position]) * count for position, count in counts.items())

    return {
        "lanes": addressing.lanes,
        "has_edges": addressing.has_edges,
        "kept_arrays": len(kept),
        "kept_bytes": program.bytes_per_element(kept),
        "replayed_bytes": nbytes({position: (rows | shared)[position] for position in kept}),
        "reread_bytes": nbytes({position: loads[position] - 1 for position in rows}),
        "revisited_bytes": program.bytes_per_element(at for at in rows if loads[at] > 1),
        "broadcast_bytes": nbytes({position: loads[position] for position in shared}),
        "loading_passes": sum(
            any(at not in kept for at in each.inputs) or bool(each.body.loads) for each in program.all_passes
        ),
        "wide_accesses": sum(n for at, n in accesses.items() if addressing.accesses[at] is Access.WIDE),
        "narrow_accesses": sum(n for at, n in accesses.items() if addressing.accesses[at] is not Access.WIDE),
    }
