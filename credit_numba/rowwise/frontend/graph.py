"""The graph that a body is traced into, with what the frontend notes on the way."""

from collections.abc import Callable, Collection
from contextvars import ContextVar
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import FLOAT32, FLOAT64, FLOAT_DTYPES, INT64
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.ir.builder import Builder
from credit_numba.rowwise.ir.core import RowNumber, Spread
from credit_numba.rowwise.ir.node import Node, ancestors
from credit_numba.rowwise.ir.primitive import Primitive, Reach
from credit_numba.rowwise.ir.types import Level

MOST_OPERATIONS = 4096
MOST_CHAINED_REDUCTIONS = 128
_MOST_RECOMPUTING_PASSES = 8
GRADIENT_FACTOR = 3  # a gradient, with the body that it repeats, may be so many times as large
_SHORTER = {
    "body": "roll its loop up with credit.fori_loop or credit.while_loop",
    "gradient": "give its loop a credit.custom_grad, since a gradient unrolls the loop",
}
# Flat arguments of a call on part of a batch, which then draws the random numbers that the whole would: the
# number of its first row, and the names of arrays that have one element here, but several in the whole.
FIRST_ROW, VARYING = "first row", "varying arguments"
Ask = Callable[[list[Node], int], Any]
tracing: ContextVar[Any] = ContextVar("tracing", default=None)


def current_graph() -> "Graph | None":
    """That of the user's function which this thread is tracing."""
    return tracing.get()


def _is_float(node: Node) -> bool:
    return node.dtype in FLOAT_DTYPES


class Graph(Builder):
    """It refuses a body, as it is traced, once that is too large to compile."""

    def __init__(
        self, rows: int, width: int, float_dtypes: Collection[np.dtype], ask: Ask | None = None
    ) -> None:
        super().__init__()
        self._ask = ask
        self.rows, self.width = rows, width
        self.has_floats = bool(float_dtypes)
        self.arithmetic = FLOAT64 if FLOAT64 in float_dtypes or not float_dtypes else FLOAT32
        self.host_indices: set[tuple[str, int]] = set()  # arguments, each with the length that it indexes
        self.shared_arguments: set[str] = set()  # arrays of one element
        self.fixed_floats: set[str] = set()  # arguments that have become constants, and so have no gradient
        self.checks: list[Callable[[dict[str, Any]], None]] = []  # each raises for a call's bad arguments
        self.requirements: list[tuple[int, str]] = []  # bools that must be true in every row, with messages
        self.is_users = False  # and not a shipped op's
        self.arrays_of_scalars: Collection[str] = ()  # the arguments of shape [...], with one value per row
        self.index_vectors: set[int] = set()  # the rows that the body has indexed with
        self.refusal: Exception | None = None  # one that the body may have caught
        self.has_stationary_gradient = False  # one that passed a `Slope.NONE_TO_FIRST_ORDER`
        self.forward_nodes: int | None = None  # how many there were before the first gradient
        self.region: Any = None  # the `Region` of a user's body that is being traced
        self.site = 0  # how far the body has come, and by which path
        self._sites: dict[tuple[int, Any], int] = {}
        self._numbers: dict[int, int] = {}
        self._is_bounded = True
        self._integer_data: set[int] = set()
        self._depths: list[int] = []  # for each node, the most collective steps on one path to it

    @property
    def is_long(self) -> bool:
        """Whether it has too many passes for each to compute its rows from the inputs again."""
        return max(self._depths, default=0) > _MOST_RECOMPUTING_PASSES

    def finish(self) -> None:
        """The limits do not count the nodes that the compiler adds from now on."""
        self._is_bounded = False

    def forget_the_body(self) -> None:
        """Drops what refers to the user's code and arrays, so that the graph can be pickled."""
        self._ask, self._sites = None, {}

    @property
    def index_arguments(self) -> set[tuple[str, int]]:
        """The host checks these. It cannot tell which rows take a branch, so what is added there is lost."""
        return set() if self.region is not None and self.region.is_conditional else self.host_indices

    def add(self, primitive: Primitive, *operands: int) -> int:
        if self.region is not None:
            primitive = self.region.checked(primitive, operands)
        return super().add(primitive, *operands)

    def renumber_rows(self, position: int) -> None:
        """From now on this node stands for the row's number."""
        self._positions[RowNumber(), ()] = position

    def per_row(self, position: int) -> int:
        """A scalar as a value that the kernel holds, and not the host."""
        return position if self.nodes[position].level > Level.CALL else self.add(Spread(Level.ROW), position)

    def step(self, event: Any) -> None:
        self.site = self._sites.setdefault((self.site, event), len(self._sites) + 1)

    def fresh_number(self) -> int:
        """For a node that must merge with no other, except with itself when the body runs again to here.

        It is above those of all earlier nodes.
        """
        self.step("number")
        return self._numbers.setdefault(self.site, len(self.nodes))

    def require(self, condition: int, message: str) -> None:
        """A call fails with `message` unless this bool is true in every row that comes here.

        On a GPU that stops all work.
        """
        if self.region is not None:
            condition = self.region.guarded(condition)
        if (condition, message) not in self.requirements:
            self.requirements.append((condition, message))

    def value_of(self, position: int) -> Any:
        """A scalar as a Python number. The trace then holds only for calls in which it has that value."""
        if self._ask is None or self.nodes[position].level > Level.CALL or self.loops[position]:
            self.refusal = refusals.refusal(refusals.NEEDS_NUMBER)
            raise self.refusal
        floats = [self.nodes[at] for at in ancestors(self.nodes, [position], _is_float)]
        if any(node.op == "variable" and _is_float(node) for node in floats):
            self.refusal = refusals.refusal("a Python number would lose its gradient; use NumPy's functions")
            raise self.refusal
        self.fixed_floats |= {
            node.primitive.name for node in floats if node.op == "scalar" and _is_float(node)
        }
        return self._ask(self.nodes, position)

    def is_integer_data(self, position: int) -> bool:
        """Other integers are scalars, column numbers and counts, which are small enough for float32."""
        return position in self._integer_data

    def take_as_integer_data(self, position: int) -> None:
        self._integer_data.add(position)

    def _append(self, node: Node) -> None:
        is_collective = node.primitive.reach in (Reach.ROW, Reach.PREFIX)
        depth = max([self._depths[at] for at in node.operands], default=0) + is_collective
        whose, factor = ("body", 1) if self.forward_nodes is None else ("gradient", GRADIENT_FACTOR)
        for count, most, what in (
            (len(self.nodes) + 1, MOST_OPERATIONS, "operations"),
            (depth, MOST_CHAINED_REDUCTIONS, "reductions that each need the one before"),
        ):
            if self._is_bounded and count > most * factor:
                raise refusals.refusal(
                    f"this {whose} has over {most * factor:,} {what}, which is the limit; "
                    f"split it into several row functions, or {_SHORTER[whose]}"
                )
        if node.dtype.kind in "iu" and node.level > Level.CALL and self._is_data(node):
            self._integer_data.add(len(self.nodes))
        self._depths.append(depth)
        super()._append(node)

    def _is_data(self, node: Node) -> bool:
        if node.op in ("input", "to_key", "ranked", "argsort", "length", "random_bits"):
            return node.op == "input"
        if node.op == "item" and (whole := self.nodes[node.operands[0]]).op == "loop":
            members = whole.primitive.parts(whole.operands)[2:]
            return any(each[node.primitive.number] in self._integer_data for each in members)
        if self.is_users and node.op in ("add", "subtract"):
            terms = [self.nodes[at] for at in node.operands]
            if any(_is_large(term) for term in terms):
                return True
        operands = node.operands[:1] if node.op == "take" else node.operands
        return any(at in self._integer_data or self.nodes[at].dtype in FLOAT_DTYPES for at in operands)


def _is_large(node: Node) -> bool:
    """Whether it is an integer constant past those that float32 can count to."""
    return node.op == "constant" and node.dtype == INT64 and abs(node.primitive.value) > 2**24
