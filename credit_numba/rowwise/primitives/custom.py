"""Values whose gradient the user wrote. Both primitives are gone once the graph is simplified."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import FLOAT32, FLOAT_DTYPES
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.tracer import Tracer
from credit_numba.rowwise.ir.primitive import Primitive, Reach
from credit_numba.rowwise.ir.template import Template
from credit_numba.rowwise.ir.types import Level, Type


@dataclass(frozen=True)
class Custom(Primitive):
    """A call. Its operands are its results, its arguments, what it closes over, and what `backward` reads.

    `backward` takes the upstream gradients, the results, the arguments and what it reads. Its roots are the
    gradients that it gives, and then the conditions that it requires.
    """

    results: int
    gradients: tuple[int | None, ...]  # for each argument, the number of its root, or None for 0
    refusals: tuple[str | None, ...]  # for each argument and closed value, why it can have no gradient
    messages: tuple[str, ...]
    backward: Template
    reach = Reach.NONE

    def parts(self, operands: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any], Sequence[Any]]:
        """The results, the arguments, and what `backward` reads."""
        first = self.results
        return (
            operands[:first],
            operands[first:][: len(self.gradients)],
            operands[first + len(self.refusals) :],
        )

    def infer(self, *types: Type) -> Type:
        return Type(FLOAT32, Level.ROW)

    def reference(self, *arrays: np.ndarray) -> Any:
        return None

    def simplify(self, rewrite: Any, *operands: int) -> int:
        return operands[0]

    def pulled_back(self, upstreams: dict[int, Any], call: Tracer, wanted: Sequence[int]) -> dict[int, Any]:
        """The gradients of the `wanted` operands, all from one run of `backward`."""
        graph, (values, arguments, read) = call.graph, self.parts(call.node.operands)
        for number, reason in enumerate(self.refusals, self.results):
            if reason is not None and number in wanted:
                raise refusals.refusal(reason)
        results = [graph.add(CustomResult(number), call.position, at) for number, at in enumerate(values)]
        seeds = [_seed(graph, upstreams.get(number), at) for number, at in enumerate(results)]
        roots = self.backward.added_to(graph, [*seeds, *results, *arguments, *read])
        for condition, message in zip(roots[len(roots) - len(self.messages) :], self.messages, strict=True):
            graph.require(condition, message)
        return {
            number: Tracer(graph, roots[root])
            for number, root in enumerate(self.gradients, self.results)
            if root is not None and number in wanted
        }


@dataclass(frozen=True)
class CustomResult(Primitive):
    """Its second operand, whose gradient goes to its first, a `Custom`."""

    number: int
    reach = Reach.NONE

    def infer(self, *types: Type) -> Type:
        return types[1]

    def reference(self, *arrays: np.ndarray) -> Any:
        return arrays[1]

    def vjp(self, operand: int, g: Any, y: Any, *xs: Any) -> Any:
        return None if operand else {self.number: g}

    def simplify(self, rewrite: Any, *operands: int) -> int:
        return operands[1]


def upstream_like(graph: Any, position: int, result: int) -> int:
    """A value in the type that `backward` takes for the upstream gradient of this result."""
    node = graph.nodes[result]
    is_wide = node.dtype in FLOAT_DTYPES and node.dtype.itemsize >= 4
    position = graph.cast(position, node.dtype if is_wide else graph.arithmetic)
    return graph.spread(position, node.extent) if node.is_row else graph.per_row(position)


def _seed(graph: Any, upstream: Any, result: int) -> int:
    return upstream_like(graph, graph.constant(0, FLOAT32) if upstream is None else upstream.position, result)
