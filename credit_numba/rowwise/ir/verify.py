"""Checks a graph's invariants. The tests run it after each stage."""

from collections.abc import Iterable, Sequence

from credit_numba.rowwise.ir.builder import loops_around
from credit_numba.rowwise.ir.core import Source
from credit_numba.rowwise.ir.node import Node, ancestors
from credit_numba.rowwise.ir.primitive import Reach
from credit_numba.rowwise.ir.show import show
from credit_numba.rowwise.ir.steps import Fold, Instruction, LaneStep, Step
from credit_numba.rowwise.ir.types import Level, MalformedGraphError, require

# The emitter itself supplies these.
_EMITTED = (
    "input",
    "parameter",
    "columns",
    "row_number",
    "is_column",
    "load",
    "literal",
    "changed",
    "carried",
    "loop",
)


def verify(stage: str, nodes: Sequence[Node], roots: Iterable[int], is_lowered: bool = False) -> None:
    loops: list[frozenset[int]] = []
    needed = set(ancestors(nodes, roots := list(roots)))
    for position, node in enumerate(nodes):
        try:
            require(all(at < position for at in node.operands), "an operand comes later")
            loops.append(loops_around(node, loops))
            if position in needed:
                _check(node, [nodes[at] for at in node.operands], is_lowered)
            require(not (loops[-1] and position in roots), "a result is inside a loop")
        except MalformedGraphError as error:
            raise MalformedGraphError(f"after {stage}, at %{position}: {error}\n{show(nodes)}") from None


def _check(node: Node, operands: Sequence[Node], is_lowered: bool) -> None:
    primitive = node.primitive
    require(isinstance(primitive.reach, Reach), "it declares no reach")
    require(node.type == primitive.infer(*[each.type for each in operands]), "its type breaks its rule")
    if node.level == Level.CALL:
        require(isinstance(primitive, Instruction | Source), "the host cannot compute it")
    elif is_lowered:
        is_form = isinstance(primitive, Instruction | LaneStep | Fold | Step) or node.op in _EMITTED
        require(is_form, "a kernel has no such form")
