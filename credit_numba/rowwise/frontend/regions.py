"""Parts of a body that run in only some rows, or more than once. What they require holds only there."""

import contextlib
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.graph import Graph
from credit_numba.rowwise.frontend.tracer import Tracer, call
from credit_numba.rowwise.ir.primitive import Primitive


@dataclass
class Region:
    graph: Graph
    guard: Any = None  # a bool that is true in the rows that come here, or None if all do
    is_conditional: bool = False  # some rows may not come here
    is_repeated: bool = False  # it is in a loop, or in a custom gradient
    decided: dict[int, bool] = field(default_factory=dict)  # the conditions that led here
    draws: dict[Any, Any] = field(default_factory=dict)  # how many each random generator has made
    path: Any = None  # it decides a new condition

    def narrow(self, condition: int, is_true: bool) -> None:
        """From here on, only rows in which the condition has this value take part."""
        test: Any = Tracer(self.graph, condition)
        test = test if is_true else ~test
        self.guard = test if self.guard is None else self.guard & test
        self.is_conditional, self.decided[condition] = True, is_true

    def guarded(self, condition: int) -> int:
        """True also in the rows that do not come here."""
        return condition if self.guard is None else (Tracer(self.graph, condition) | ~self.guard).position

    def checked(self, primitive: Any, operands: tuple[int, ...]) -> Primitive:
        """An index is checked where it is used, since its NaN might never leave a branch or a loop."""
        is_index = getattr(getattr(primitive, "slope", None), "name", None) == "INDEXED"
        if not (is_index and (self.is_conditional or self.is_repeated)):
            return primitive
        is_inside = Tracer(self.graph, operands[0])
        is_inside = call("all", is_inside) if is_inside.is_row else is_inside
        self.graph.require(is_inside.position, refusals.INDEX_OUTSIDE)
        return dataclasses.replace(primitive, slope=None)


@contextlib.contextmanager
def entered(graph: Graph, **changes: Any) -> Iterator[Region]:
    """A region inside the present one, which it leaves as it was."""
    outer = graph.region
    start = outer or Region(graph)
    graph.region = dataclasses.replace(
        start, **{"decided": dict(start.decided), "draws": dict(start.draws)} | changes
    )
    try:
        yield graph.region
    finally:
        graph.region = outer


@contextlib.contextmanager
def set_aside(graph: Graph, **changes: Any) -> Iterator[list[tuple[int, str]]]:
    """A repeated region, whose requirements go to the list that this yields, and not to the graph."""
    outer, graph.requirements = graph.requirements, []
    try:
        with entered(graph, is_repeated=True, path=None, **changes):
            yield graph.requirements
    finally:
        graph.requirements = outer
