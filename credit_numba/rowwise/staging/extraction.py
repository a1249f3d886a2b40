"""Cuts a kernel's program out of a lowered graph. Lengths and the host's values become parameters."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from credit_numba.intrinsics.convert import INT64
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.frontend.batch import Batch
from credit_numba.rowwise.ir.core import Parameter
from credit_numba.rowwise.ir.node import Node, ancestors
from credit_numba.rowwise.ir.types import Level
from credit_numba.rowwise.staging.forms import Form, Forms
from credit_numba.rowwise.staging.program import Operand, Program
from credit_numba.rowwise.staging.sweeps import swept_operands

# A row up to this length, and so many times shorter than the width, takes little of a kernel's time.
_LONGEST_SHORT_ROW, _SHORT = 2048, 16


class Extracted(NamedTuple):
    program: Program
    sizes: tuple[int, ...]
    input_names: tuple[str, ...]
    parameters: list[int]  # in the lowered graph: the program's own, and then its sizes but the first


def extract(lowered: Forms, batch: Batch, in_place: bool) -> Extracted:
    graph, nodes = lowered.graph, lowered.graph.nodes

    def needed_by(roots: Sequence[int]) -> list[int]:
        return ancestors(nodes, roots, lambda node: node.level != Level.CALL)

    needed, outputs = needed_by(lowered.roots), lowered.forms[0].outputs
    inputs = [at for at in needed if nodes[at].op == "input"]
    parameters = [at for at in needed if nodes[at].level == Level.CALL]
    written = [nodes[each.node].extent // each.every for each in outputs if each.role is not Role.PER_ROW]
    extents = [*(nodes[at].extent for at in needed if nodes[at].is_row), *written]
    domains = {
        extent: at for at, extent in enumerate(dict.fromkeys([_width(lowered, needed, batch), *extents]))
    }
    windows = [at for at in inputs if nodes[at].primitive.start is not None]
    sizes = (*domains, *(nodes[at].primitive.start for at in windows))
    longest_short = min(_LONGEST_SHORT_ROW, sizes[0] // _SHORT)

    def program_of(form: Form, fallback: Program | None) -> Program:
        live = sorted({*needed_by(form.roots), *inputs, *parameters})
        renumbered = {position: number for number, position in enumerate(live)}

        def rewritten(position: int) -> Node:
            primitive, operands, kind = nodes[position]
            if kind.level == Level.CALL:
                return Node(Parameter(kind.dtype), (), kind)
            if kind.level == Level.ELEMENT:
                kind = kind._replace(extent=domains[kind.extent])
                primitive = (
                    replace(primitive, extent=kind.extent) if hasattr(primitive, "extent") else primitive
                )
            if position in windows:
                primitive = replace(primitive, start=len(domains) + windows.index(position))
            return Node(primitive, tuple(renumbered[operand] for operand in operands), kind)

        def domain_of(position: int, every: int = 1) -> int:
            return domains[nodes[position].extent // every] if nodes[position].is_row else 0

        return Program(
            tuple(map(rewritten, live)),
            tuple(
                Operand(renumbered[at], nodes[at].dtype, batch.roles[nodes[at].primitive.name], domain_of(at))
                for at in inputs
            ),
            tuple(
                Operand(
                    renumbered[at],
                    dtype,
                    role,
                    domain_of(at, every),
                    every,
                    tuple(map(renumbered.__getitem__, patch)),
                )
                for at, dtype, role, every, patch in form.outputs
            ),
            tuple(renumbered[position] for position in parameters),
            len(domains),
            in_place,
            tuple((renumbered[at], message) for at, message in form.checks),
            None if form.is_usual is None else renumbered[form.is_usual],
            fallback,
            short_domains=frozenset(at for extent, at in domains.items() if extent <= longest_short),
        )

    usual, *others = lowered.forms
    program = program_of(usual, program_of(others[0], None) if others else None)
    names = tuple(nodes[at].primitive.name for at in inputs)
    return Extracted(
        program, sizes, names, [*parameters, *(graph.constant(size, INT64) for size in sizes[1:])]
    )


def _width(lowered: Forms, needed: Sequence[int], batch: Batch) -> int:
    """The length at which most is swept. Only rows of that length can stay on chip, or be summed there."""
    nodes, outputs = lowered.graph.nodes, lowered.forms[0].outputs
    if any(each.role is Role.SHARED for each in outputs) or Role.SEGMENTS in batch.roles.values():
        return batch.width
    swept = {each for at in needed for each in swept_operands(nodes, nodes[at].primitive, nodes[at].operands)}
    weights = Counter[int]()
    for at in [*swept, *(each.node for each in outputs if nodes[each.node].is_row)]:
        weights[nodes[at].extent] += nodes[at].extent * (8 if nodes[at].op == "input" else 1)
    return max(weights, key=lambda extent: (weights[extent], extent), default=0) or batch.width
