"""Catches a forgotten `per_row`: an array that is as long as the batch, and so may be shared or not."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from credit_numba.errors import ArgumentError, CreditError
from credit_numba.rowwise.frontend.arguments import Argument
from credit_numba.rowwise.frontend.batch import Batch, broadcast, per_row_hint
from credit_numba.rowwise.frontend.graph import Ask
from credit_numba.rowwise.frontend.questions import Questions
from credit_numba.rowwise.frontend.trace import Traced, trace
from credit_numba.rowwise.ir.node import Node
from credit_numba.rowwise.ir.primitive import Reach


def traced_unless_per_row(
    body: Callable[..., Any], arguments: dict[str, Argument], batch: Batch, per_row: Collection[str], ask: Ask
) -> Traced:
    """An array counts as shared once the body pairs it with another row, reduces it or rearranges it."""
    names = _ambiguous_names(batch)
    try:
        traced = trace(body, arguments, batch, ask)
    except (CreditError, ValueError, IndexError):
        # If it traces with those arrays as one value per row, that was the mistake.
        if names and _traces(body, arguments, [*per_row, *names]):
            raise _refusal(names[0], batch) from None
        raise
    for name in _ambiguous_names(batch, counts_squares=True):
        # An array as long as a square batch's rows is a row, unless it is only an index.
        uses = {*traced.graph.index_vectors, *(output.node for output in traced.outputs if name in names)}
        if uses & _rows_from_only(traced.graph.nodes, name):
            raise _refusal(name, batch)
    return traced


def _traces(body: Callable[..., Any], arguments: dict[str, Argument], per_row: Collection[str]) -> bool:
    try:
        trace(body, arguments, broadcast(arguments, per_row, widens=True), Questions(arguments))
    except (CreditError, ValueError, IndexError, TypeError):
        return False
    return True


def _ambiguous_names(batch: Batch, counts_squares: bool = False) -> list[str]:
    """The arrays whose shape is that of another without its last axis. In a square, that is as long."""
    shapes = {name: batch.shape_of(labels) for name, labels in batch.labels.items()}
    rows = {name: shape for name, shape in shapes.items() if batch.extent_of(batch.labels[name]) is not None}
    return [
        name
        for name, shape in rows.items()
        if any(other[:-1] == shape and (counts_squares or other[-1] != shape[-1]) for other in rows.values())
    ]


def _refusal(name: str, batch: Batch) -> ArgumentError:
    return ArgumentError(
        f"{name} has shape {batch.shape_of(batch.labels[name])}, which could be one value per row or an "
        f"array that rows share{per_row_hint(name, True)}. If it is shared, pass {name}[None]"
    )


def _rows_from_only(nodes: Sequence[Node], name: str) -> set[int]:
    """The rows that would be one value per row if this array were."""
    found: set[int] = set()
    for at, node in enumerate(nodes):
        rows = [each for each in node.operands if nodes[each].is_row and nodes[each].op != "spread"]
        rows = rows[1:] if node.op == "take" else rows if node.primitive.reach is Reach.OWN else []
        if (rows and found.issuperset(rows)) or (node.op == "input" and node.primitive.name == name):
            found.add(at)
    return found
