"""What each variant asks of the GPU, as the plain numbers that the cost model takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from credit_numba.cost.features import Features
from credit_numba.cost.occupancy import CLUSTERED_BLOCKS_PER_MULTIPROCESSOR
from credit_numba.cost.profile import Profile
from credit_numba.kernel.limits import CLUSTER_SIZES, KIB, REGISTERS_PER_BLOCK, Limits
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.ir.node import Node
from credit_numba.rowwise.staging.program import Program, Sizes
from credit_numba.rowwise.staging.sweeps import StraightLine
from credit_numba.rowwise.targets.cuda.schedule import resident
from credit_numba.rowwise.targets.cuda.schedule.addressing import Access, Addressing
from credit_numba.rowwise.targets.cuda.schedule.candidates import Problem
from credit_numba.rowwise.targets.cuda.schedule.geometry import looks_ahead, workers_of
from credit_numba.rowwise.targets.cuda.schedule.memory import bulk_of_shared_bytes, room_of
from credit_numba.rowwise.targets.cuda.schedule.staged.variant import Staged
from credit_numba.rowwise.targets.cuda.schedule.variant import Variant

_SPILL_FACTOR = 4  # tables in scratch are reached element by element, and often more than once
_CLUSTER_BARRIER = 3  # exchanges. One that orders memory waits for a fence.
_OF_STEPS = ("step_instructions", "step_row_instructions", "step_stages")
_OF_VARIANT = (
    *("cluster", "threads", "rows_per_block", "split", "two_barriers"),
    *("tile_bytes", "held_vectors", "looks_ahead", "prefetches", "registers", "bounded_blocks"),
)
_OF_LOOP = ("rows_at_once", "loads_ahead", "sums_in_memory", "is_full")
_MANY_ROWS = 2**40


def work_of(problem: Problem) -> dict[str, float]:
    """The features that no schedule changes."""
    program, width, sizes = problem.program, problem.width, problem.sizes
    written = sum(
        each.dtype.itemsize * sizes[each.domain] / width for each in program.outputs if each.role is Role.ROW
    )
    passes = [(each, program.times(each)) for each in program.all_passes]
    swept = [(times * sizes[each.domain or 0] / width, each) for each, times in passes]
    instructions, functions, double_functions = operations_of(
        program, [(share, half.body) for share, each in swept for half in each.halves]
    )
    row_instructions, _, row_double_functions = operations_of(
        program, [(n, each.prologue) for each, n in passes]
    )
    return {
        "rows": problem.rows,
        "width": width,
        "read_bytes": problem.traffic.least - written,
        "written_bytes": written,
        "has_halves": any(program.inputs[at].dtype.itemsize == 2 for at in program.reads(Role.ROW)),
        "stages": sum(times * bool(each.reductions) for each, times in passes),
        "words": sum(times * program.words(each) for each, times in passes),
        "instructions": instructions + sum(share * len(each.reductions) for share, each in swept),
        "functions": functions,
        "double_functions": double_functions,
        "row_instructions": row_instructions,
        "row_double_functions": row_double_functions,
        "is_online": program.is_online,
    }


def features_of(problem: Problem, variants: Sequence[Variant], profile: Profile, limits: Limits) -> Features:
    program, width, common = problem.program, problem.width, work_of(problem)
    common |= {
        "summed_bytes": program.summed_bytes,
        "is_ordered": bool(program.ordered_domains),
        **dict.fromkeys(_OF_STEPS, 0),
    }
    traffic, sizes = problem.traffic, problem.sizes
    # What the passes read again at other lengths or columns, and what they move to and from their tables.
    reads = program.reads(Role.ROW).items()
    elsewhere = max(
        0, traffic.reread - sum(program.bytes_per_element([at]) * (count - 1) for at, count in reads)
    )
    in_tables = sum(2 * slot.dtype.itemsize * sizes[slot.domain] / width for slot in program.tables.slots)
    by_retention: dict[tuple[Any, ...], dict[str, Any]] = {}
    table = []
    for each in variants:
        staged = each.staged if isinstance(each, Staged) else ()
        if (accesses := by_retention.get(key := (each.kept, each.addressing.lanes, staged))) is None:
            accesses = by_retention[key] = _accesses(program, each.addressing, each.kept, staged)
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
        if each.persistent:  # it loads those tiles for all of its rows
            once = program.bytes_per_element(each.loaded_once)
            accesses = accesses | {"broadcast_bytes": accesses["broadcast_bytes"] - once}
        room = each.expected_registers, each.bounded_blocks
        table.append((*shape, *staging, *room, *_of_loop(each, problem, profile), *accesses.values()))
    names = [*_OF_VARIANT, *_OF_LOOP, *next(iter(by_retention.values()))]
    columns = dict(zip(names, np.array(table, float).T, strict=True))
    columns |= {name: np.full(len(table), float(value)) for name, value in common.items()}
    if program.steps:
        for name, added in zip(
            _OF_STEPS, np.array([_of_steps(each, sizes) for each in variants]).T, strict=True
        ):
            columns[name] += added
    columns["stages"] += columns["step_stages"]
    return Features(**columns)


def _of_loop(variant: Variant, problem: Problem, profile: Profile) -> tuple[int, ...]:
    if variant.is_resident:
        return resident.clusters(variant, problem, profile) // variant.split, variant.loads_ahead, 0, 0
    if not variant.persistent:
        return 0, 0, 0, 0
    blocks = min(
        REGISTERS_PER_BLOCK // (variant.summing_registers * variant.threads),
        profile.shared_bytes_per_multiprocessor // (bulk_of_shared_bytes(variant, problem.sizes) + 2 * KIB),
        profile.threads_per_multiprocessor // variant.threads,
        profile.blocks_per_multiprocessor if variant.blocks == 1 else CLUSTERED_BLOCKS_PER_MULTIPROCESSOR,
    )
    usable = profile.by_cluster_size[CLUSTER_SIZES.index(variant.blocks)].multiprocessors
    workers = workers_of(
        variant, _MANY_ROWS, problem.width, max(1, blocks) * usable // variant.blocks, profile
    )
    return workers, variant.buffers > 1, not variant.summed_vectors, variant.is_full


def operations_of(
    program: Program, codes: Sequence[tuple[float, StraightLine]]
) -> tuple[float, float, float]:
    """Of code that runs so many times: its instructions, its long operations, and those in float64."""
    instructions = functions = double_functions = 0.0
    for times, code in codes:
        for node in map(program.nodes.__getitem__, code.positions):
            count, is_double = _count(node), node.dtype.itemsize == 8
            instructions += times * count * (1 + is_double)
            functions += times * (count > 1)
            double_functions += times * (count > 1 and node.dtype == np.float64)
    return instructions, functions, double_functions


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


def _accesses(
    program: Program, addressing: Addressing, kept: tuple[int, ...], staged: tuple[int, ...]
) -> dict[str, float]:
    """The features that follow from what is kept on chip."""
    rows, shared = program.reads(Role.ROW), program.reads(Role.SHARED)
    loads = {position: 1 if position in kept else count for position, count in (rows | shared).items()}
    stores = [
        at
        for at, output in enumerate(program.outputs, len(program.inputs))
        if (output.role, output.domain) == (Role.ROW, 0)
    ]
    accesses = loads | dict.fromkeys(stores, 1)
    staged_accesses = sum(map(accesses.pop, staged))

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
        "staged_accesses": staged_accesses,
        "wide_accesses": sum(n for at, n in accesses.items() if addressing.accesses[at] is Access.WIDE),
        "narrow_accesses": sum(n for at, n in accesses.items() if addressing.accesses[at] is not Access.WIDE),
    }
