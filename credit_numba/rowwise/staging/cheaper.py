"""Chooses shorter forms of the float32 exponential, logarithm and division, for a simplified graph.

An element that a function picks out is a node of its own by now, but must still equal its place in the row.
So a form that changes any bits is taken by all of a function's nodes of that kind, or by none.
"""

from collections import defaultdict
from collections.abc import Sequence

from credit_numba.intrinsics.convert import FLOAT32
from credit_numba.rowwise.ir.builder import Builder
from credit_numba.rowwise.ir.node import ancestors
from credit_numba.rowwise.ir.types import Level
from credit_numba.rowwise.primitives.elementwise import constant_of
from credit_numba.rowwise.staging.division import Division
from credit_numba.rowwise.staging.ranges import ranges_of

_FAR_FROM_SUBNORMAL = 2.0**-100  # adding a subnormal number to it changes nothing
_WIDEST_NARROW_ROW = 512


class CheaperForms:
    def __init__(self, graph: Builder, roots: Sequence[int], is_coarse: bool) -> None:
        """`is_coarse` allows errors of about 1e-6."""
        live = ancestors(graph.nodes, roots)
        self._nodes, self._roots, self._is_coarse = graph.nodes, set(roots), is_coarse
        self._graph, self._ranges = graph, ranges_of(graph, live)
        self._users, self._by_op = defaultdict[int, list[int]](list), defaultdict[str, list[int]](list)
        for at in live:
            node = graph.nodes[at]
            for operand in node.operands:
                self._users[operand].append(at)
            if node.dtype == FLOAT32 and node.level > Level.CALL:
                self._by_op[node.op].append(at)
        self.is_narrow = max([graph.nodes[at].extent for at in live], default=0) <= _WIDEST_NARROW_ROW
        self.names = self._exponentials() | self._logarithms()  # of the operations that replace nodes

    def _has_rows(self, positions: Sequence[int]) -> bool:
        """Otherwise they take no time, and stay as exact as they can be."""
        return any(self._nodes[at].is_row for at in positions)

    def _exponentials(self) -> dict[int, str]:
        found = self._by_op["exp"]
        quick = [at for at in found if self._is_swamped(at)]
        if self._is_coarse and self._has_rows(list(set(found) - set(quick))):
            return dict.fromkeys(found, "coarse_exp")
        return dict.fromkeys(quick, "quick_exp")

    def _is_swamped(self, position: int) -> bool:
        """Whether it is only ever added to numbers beside which a subnormal one is nothing."""
        return position not in self._roots and all(
            self._nodes[user].op == "add"
            and max(self._ranges[at].low for at in self._nodes[user].operands) >= _FAR_FROM_SUBNORMAL
            for user in self._users[position]
        )

    def _logarithms(self) -> dict[int, str]:
        if not self._has_rows(found := self._by_op["log"]):
            return {}
        name = "coarse_log" if self._is_coarse else "short_log"
        lowest = {at: self._ranges[self._nodes[at].operands[0]].low for at in found}
        return {at: name + "_of_normal" * (low >= _FAR_FROM_SUBNORMAL) for at, low in lowest.items()}

    def division(self, position: int) -> Division:
        nodes, (dividend, divisor) = self._nodes, self._nodes[position].operands
        above, below = self._ranges[dividend], self._ranges[divisor]
        if nodes[divisor].is_row or nodes[divisor].dtype != FLOAT32:
            return Division.GENERAL
        if not nodes[dividend].is_row:
            is_one = constant_of(self._graph, dividend) == 1  # bounds of 1 and 1 would allow NaN
            return Division.RECIPROCAL if is_one and below.is_positive else Division.GENERAL
        dividends = [nodes[at].operands[0] for at in self._users[divisor] if nodes[at].op == "divide"]
        may_differ = self._is_coarse and all(nodes[at].is_row for at in dividends)
        if not (above.low >= 0 and above.high <= 1 and below.low >= 1 and below.is_positive):
            return Division.SPLIT if may_differ else Division.GENERAL
        # A softmax's exponential is less exact than the product, which is 1 only where it should be.
        is_softmax = dividends == [dividend] and nodes[dividend].op == "exp"
        return Division.PRODUCT if may_differ and is_softmax else Division.BOUNDED
