"""Rewrites a simplified graph into the forms that a kernel has, and decides which rows it stores."""

from collections.abc import Collection, Sequence

from credit_numba.rowwise.ir.builder import Builder
from credit_numba.rowwise.ir.node import Node
from credit_numba.rowwise.ir.primitive import Primitive, Reach
from credit_numba.rowwise.ir.rewrite import Rewrite
from credit_numba.rowwise.ir.steps import LaneStep
from credit_numba.rowwise.primitives.elementwise import Operation
from credit_numba.rowwise.primitives.table import Store, is_table
from credit_numba.rowwise.staging.cheaper import CheaperForms
from credit_numba.rowwise.staging.division import divide
from credit_numba.rowwise.staging.sweeps import ends_a_pass, swept_operands

# Each pass computes its rows from the inputs again. A long function stores a row once its operations belong
# to so many passes, so that work and code grow linearly.
_LONGEST_RECOMPUTATION = 2


class KernelBuilder(Builder):
    """Gives a node a stored copy of any operand that its pass could not, or should not, compute."""

    def __init__(self, is_long: bool) -> None:
        super().__init__()
        self._is_long = is_long
        self._depths: list[int] = []  # the passes that must come first
        self._spans: list[int] = []  # how many passes the operations of a computed row belong to
        self._directions: list[int] = []  # the order in which a sweep must compute it, or 0
        self._even: list[bool] = []
        self._in_step: list[bool] = []  # computing it takes the whole warp

    def is_even(self, position: int) -> bool:
        """Whether neighbouring elements are equal, so that a thread computes it once for its vector."""
        return self._even[position]

    def stored(self, position: int) -> int:
        node = self.nodes[position]
        return position if is_table(node) else super().add(Store(node.extent), position)

    def in_one_direction(self, values: Sequence[int]) -> list[int]:
        """Values that one sweep can compute."""
        if not any(self._directions[at] > 0 for at in values):
            return list(values)
        return [self.stored(at) if self._directions[at] < 0 else at for at in values]

    def add(self, primitive: Primitive, *operands: int) -> int:
        swept = swept_operands(self.nodes, primitive, operands)
        directions = [getattr(primitive, "direction", 0), *(self._directions[at] for at in swept)]
        direction, depth = (
            next(filter(None, directions), 0),
            max([self._depths[at] for at in operands], default=0),
        )

        def needs_storing(at: int) -> bool:
            is_old = self._spans[at] >= _LONGEST_RECOMPUTATION and self._depths[at] < depth
            is_repeated = self._in_step[at] and getattr(primitive, "resweeps", False)
            return (self._is_long and is_old) or is_repeated or self._directions[at] * direction < 0

        return super().add(
            primitive, *[self.stored(at) if at in swept and needs_storing(at) else at for at in operands]
        )

    def _append(self, node: Node) -> None:
        depth = max([self._depths[at] for at in node.operands], default=0)
        is_computed = node.is_row and not is_table(node)
        swept = swept_operands(self.nodes, node.primitive, node.operands) if is_computed else []
        directions = [
            getattr(node.primitive, "direction", 0) * is_computed,
            *(self._directions[at] for at in swept),
        ]
        spans = [max(1, self._spans[at] + (self._depths[at] < depth)) for at in swept]
        self._depths.append(depth + ends_a_pass(node))
        self._spans.append(max(spans, default=0))
        self._directions.append(next(filter(None, directions), 0))
        self._in_step.append(isinstance(node.primitive, LaneStep) or any(self._in_step[at] for at in swept))
        is_of_even = node.primitive.reach is Reach.OWN and all(self._even[at] for at in swept)
        self._even.append(not node.is_row or is_of_even or getattr(node.primitive, "group", 1) > 2)
        super()._append(node)


class Lower(Rewrite):
    graph: KernelBuilder

    def __init__(
        self, old: Builder, addressable: Collection[str], is_long: bool, cheaper: CheaperForms
    ) -> None:
        """The `addressable` inputs may be read at any column."""
        super().__init__(old, KernelBuilder(is_long))
        self.addressable, self._cheaper = addressable, cheaper
        self.loop_nodes = {
            node.primitive.number: at for at, node in enumerate(old.nodes) if node.op == "loop"
        }
        self.tables_of: dict[int, list[int]] = {}  # for a lowered node with several results

    def rule(self, position: int, *operands: int) -> int:
        self.position, self.node = position, self.old.nodes[position]
        if self.node.op == "divide":
            return divide(self.graph, self._cheaper.division(position), self._cheaper.is_narrow, *operands)
        name = self._cheaper.names.get(position)
        return (Operation(name) if name else self.node.primitive).lower(self, *operands)

    def own_table(self, value: int, user: int) -> int:
        """A table that the old node `user` may change in place. It is filled again each time that runs."""
        loops = self.old.loops[user]
        counts = [self.moved[self.old.nodes[self.loop_nodes[max(loops)]].operands[2]]] if loops else []
        return self.graph.add(
            Store(self.graph.nodes[value].extent, owner=len(self.graph.nodes)), value, *counts
        )
