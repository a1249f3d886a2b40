"""A graph as text, for whoever debugs the compiler."""

from collections.abc import Sequence

from credit_numba.rowwise.ir.node import Node


def show(nodes: Sequence[Node]) -> str:
    def line(position: int, node: Node) -> str:
        extent = f"[{node.extent}]" if node.is_row else f" per {node.level.name.lower()}"
        operands = " ".join(f"%{at}" for at in node.operands)
        return f"%{position}: {node.dtype}{extent} = {repr(node.primitive)[:120]} {operands}".rstrip()

    return "\n".join(line(*each) for each in enumerate(nodes))
