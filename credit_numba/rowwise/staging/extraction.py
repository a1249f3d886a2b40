"""Cuts a kernel's program out of a lowered graph. Each value that the host computes becomes a parameter."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.ir.node import Level, Node, ancestors
from credit_numba.rowwise.staging.lower import Form, Lowered
from credit_numba.rowwise.staging.program import Operand, Program


def extract(
    lowered: Lowered, outputs: Sequence[Operand], roles: Mapping[str, Role]
) -> tuple[Program, tuple[str, ...], list[int]]:
    """The program, its inputs' names, and its parameters' positions in the lowered graph.

    The first of the lowered roots are the `outputs`.
    """
    nodes = lowered.graph.nodes

    def needed_by(form: Form) -> list[int]:
        roots = [*form.roots, *form.index_checks, *([] if form.is_usual is None else [form.is_usual])]
        return ancestors(nodes, roots, lambda node: node.level != Level.CALL)

    needed = sorted({at for form in (lowered.usual, lowered.fallback) if form for at in needed_by(form)})
    inputs = {nodes[at].detail: at for at in needed if nodes[at].op == "input"}
    parameters = [at for at in needed if nodes[at].level == Level.CALL]

    def program_of(form: Form) -> Program:
        live = sorted({*needed_by(form), *inputs.values(), *parameters})
        renumbered = {position: number for number, position in enumerate(live)}

        def rewritten(node: Node) -> Node:
            if node.level == Level.CALL:
                return Node("parameter", (), node.dtype, Level.CALL)
            return node._replace(operands=tuple(renumbered[operand] for operand in node.operands))

        return Program(
            tuple(rewritten(nodes[position]) for position in live),
            tuple(Operand(renumbered[at], nodes[at].dtype, roles[name]) for name, at in inputs.items()),
            tuple(each._replace(node=renumbered[at]) for each, at in zip(outputs, form.roots, strict=False)),
            tuple(renumbered[position] for position in parameters),
            index_checks=tuple(renumbered[at] for at in form.index_checks),
            is_usual=None if form.is_usual is None else renumbered[form.is_usual],
        )

    fallback = lowered.fallback and program_of(lowered.fallback)
    return replace(program_of(lowered.usual), fallback=fallback), tuple(inputs), parameters
