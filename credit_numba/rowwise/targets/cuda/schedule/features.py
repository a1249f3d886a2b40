"""What each variant asks of the GPU, as the plain numbers that the cost model takes."""

from collections.abc import Sequence

import numpy as np

from credit_numba.cost.demand import Demand
from credit_numba.cost.looped import Turns
from credit_numba.cost.occupancy import CLUSTERED_BLOCKS_PER_MULTIPROCESSOR
from credit_numba.cost.profile import Profile
from credit_numba.kernel.limits import KIB, REGISTERS_PER_BLOCK, Limits
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.ir.node import StraightLine
from credit_numba.rowwise.staging.program import Program
from credit_numba.rowwise.targets.cuda.schedule.addressing import Access, Addressing
from credit_numba.rowwise.targets.cuda.schedule.candidates import Problem
from credit_numba.rowwise.targets.cuda.schedule.geometry import looks_ahead, workers_of
from credit_numba.rowwise.targets.cuda.schedule.variant import Variant

# Roughly, the float32 instructions of the operations that take more than one.
_INSTRUCTIONS = {
    **dict.fromkeys(["exp", "exp2", "quick_exp", "quick_exp2", "quick_log2", "quick_reciprocal"], 3),
    "quotient": 5,
    **dict.fromkeys(["divide", "sqrt"], 10),
    **dict.fromkeys(["tanh", "log", "log2", "log10", "log1p", "expm1", "erf", "cbrt", "hypot"], 22),
    **dict.fromkeys(["sin", "cos", "tan", "sinh", "cosh", "arcsin", "arccos", "arctan", "arctan2"], 30),
    **dict.fromkeys(["power", "fmod", "floor_divide", "remainder", "arcsinh", "arccosh", "arctanh"], 60),
}
_OF_VARIANT = (
    *("cluster", "threads", "rows_per_block", "split", "two_barriers"),
    *("tile_bytes", "held_vectors", "looks_ahead", "prefetches"),
)


def demand_of(problem: Problem, variants: Sequence[Variant], limits: Limits) -> Demand:
    program, width = problem.program, problem.width
    read = program.bytes_per_element(program.reads(Role.ROW))
    common = {
        "rows": problem.rows,
        "width": width,
        "read_bytes": read,
        "written_bytes": program.traffic.least - read,
        "stages": len(program.stages),
        "words": sum(program.stage_words),
        "instructions": sum(
            len(each.reductions) + _instructions(program, each.body) for each in program.passes
        ),
        "row_instructions": sum(_instructions(program, each.prologue) for each in program.passes),
    }
    by_retention: dict[tuple[tuple[int, ...], int], dict[str, int]] = {}
    table = []
    for each in variants:
        if (accesses := by_retention.get(key := (each.kept, each.addressing.lanes))) is None:
            accesses = by_retention[key] = _accesses(program, each.addressing, each.kept)
        tile_bytes = each.tile_bytes(width)
        shape = each.blocks, each.threads, each.rows_per_block, each.split, each.exchange == "barrier"
        staging = tile_bytes, each.held_vectors, looks_ahead(each, tile_bytes, limits), each.may_prefetch
        table.append((*shape, *staging, *accesses.values()))
    names = [*_OF_VARIANT, *next(iter(by_retention.values()))]
    columns = dict(zip(names, np.array(table, float).T, strict=True))
    return Demand(**{name: np.full(len(table), float(value)) for name, value in common.items()}, **columns)


def turns_of(problem: Problem, variants: Sequence[Variant], profile: Profile) -> Turns:
    """For a program with column sums."""
    usable = {each.size: each.multiprocessors for each in profile.by_cluster_size}

    def row(each: Variant) -> tuple[int, ...]:
        blocks = min(
            REGISTERS_PER_BLOCK // (each.summing_registers * each.threads),
            profile.shared_bytes_per_multiprocessor // (each.tile_bytes(problem.width) + 2 * KIB),
            profile.threads_per_multiprocessor // each.threads,
            profile.blocks_per_multiprocessor if each.blocks == 1 else CLUSTERED_BLOCKS_PER_MULTIPROCESSOR,
        )
        resident = max(1, blocks) * usable[each.blocks] // each.blocks
        workers = workers_of(each, problem.rows, problem.width, resident, profile)
        kept_shared = problem.program.bytes_per_element(each.loaded_once)
        sums = problem.program.summed_bytes, not each.summed_vectors
        return workers, *sums, each.buffers > 1, kept_shared, each.is_full

    return Turns(*np.array(list(map(row, variants)), float).T)


def _instructions(program: Program, code: StraightLine) -> int:
    nodes = [program.nodes[position] for position in code.positions]
    return sum(_INSTRUCTIONS.get(node.op, 1) * (2 if node.dtype.itemsize == 8 else 1) for node in nodes)


def _accesses(program: Program, addressing: Addressing, kept: tuple[int, ...]) -> dict[str, int]:
    """The figures of a `Demand` that follow from what is kept on chip."""
    rows, shared = program.reads(Role.ROW), program.reads(Role.SHARED)
    loads = {position: 1 if position in kept else count for position, count in (rows | shared).items()}
    stores = [at for at, output in enumerate(program.outputs, len(program.inputs)) if output.role is Role.ROW]
    accesses = loads | dict.fromkeys(stores, 1)

    def nbytes(counts: dict[int, int]) -> int:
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
        "loading_passes": sum(any(at not in kept for at in each.inputs) for each in program.passes),
        "wide_accesses": sum(n for at, n in accesses.items() if addressing.accesses[at] is Access.WIDE),
        "narrow_accesses": sum(n for at, n in accesses.items() if addressing.accesses[at] is not Access.WIDE),
    }
