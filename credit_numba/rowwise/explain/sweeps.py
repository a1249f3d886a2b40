"""What each pass of a kernel does besides reductions, and which rows the kernel stores."""

from collections.abc import Sequence
from typing import Any

from credit_numba.rowwise.runtime.plan import Plan
from credit_numba.rowwise.staging.passes import Pass


def sweeps_of(plan: Plan) -> list[dict[str, Any]]:
    """One for each pass, with those of a loop after the loop."""
    return _described(plan, (*plan.program.region.stages, *plan.program.region.writes), 0)


def _described(plan: Plan, passes: Sequence[Pass], depth: int) -> list[dict[str, Any]]:
    nodes, described = plan.program.nodes, []
    for each in passes:
        steps = [*each.body.lane_steps, *(() if each.iteration else each.steps)]
        arrays = [nodes[nodes[at].operands[0]] for at in each.body.loads]
        described.append(
            {
                "length": None if each.domain is None else plan.sizes[each.domain],
                "gathers": sorted({array.primitive.name for array in arrays if array.op == "input"}),
                "tables": sorted(_tables_read(plan, each)),
                "steps": ["loop"] if each.iteration else [nodes[at].primitive.description for at in steps],
                "loop_depth": depth,
                "writes": not (each.steps or each.reductions),
            }
        )
        if each.iteration:
            described += _described(plan, (*each.iteration.stages, *each.iteration.writes), depth + 1)
    return described


def _tables_read(plan: Plan, sweep: Pass) -> set[int]:
    nodes, slot_of = plan.program.nodes, plan.program.tables.slot_of
    loaded = [nodes[at].operands[0] for at in sweep.body.loads]
    return {slot_of[at] for at in (*sweep.body.tables, *loaded) if at in slot_of}


def tables_of(plan: Plan) -> list[dict[str, Any]]:
    """A later row may take over the table of one that is no longer needed."""
    place = "shared memory" if plan.variant.has_tables_on_chip else "device memory"
    return [
        {"length": plan.sizes[slot.domain], "dtype": slot.dtype.name, "place": place}
        for slot in plan.program.tables.slots
    ]
