"""Rewrites a traced graph into the operations that a kernel has, choosing the cheaper forms."""

from collections.abc import Collection

from credit_numba.intrinsics.convert import BOOL, FLOAT32, FLOAT64, FLOAT_DTYPES, INT64
from credit_numba.rowwise.builder import Builder
from credit_numba.rowwise.graph import Level, Node, Slope, ancestors

# The quick ones give 0 for a subnormal result. Only half-precision rows need the instructions that saves.
_ORDINARY = {f"quick_{op}": op for op in ("exp", "exp2", "expit")}


def _is_only_summed_beside_one(graph: Builder, position: int) -> bool:
    """Whether this is the `exp` in `exp(x - x.max()).sum()`, to which a subnormal term adds nothing."""
    nodes = graph.nodes
    if nodes[position].op != "exp" or (gap := nodes[nodes[position].operands[0]]).op != "subtract":
        return False
    row, top = gap.operands[0], nodes[gap.operands[1]]
    while top.op == "same":
        top = nodes[top.operands[0]]
    uses = [node for node in nodes[: graph.forward_nodes] if position in node.operands]
    is_largest = (top.op, top.detail, top.operands) == ("reduce", "maximum", (row,))
    return is_largest and [(use.op, use.detail) for use in uses] == [("reduce", "add")]


class Lowered:
    """`graph` is the new graph, and `moved` maps old positions to new ones.

    A value taken over all rows becomes an input, which `totals` maps to the old position.
    """

    def __init__(
        self, old: Builder, roots: Collection[int], addressable: Collection[str], quick: bool
    ) -> None:
        """`addressable` inputs may be read at any column. `quick` lets "quick_" operations be so."""
        self.graph = Builder(old.rows, old.width, ())
        self.moved: dict[int, int] = {}
        self.totals: dict[str, int] = {}
        self._addressable, self._quick = addressable, quick
        for position in ancestors(old.nodes, roots, lambda node: node.op != "over_rows"):
            node = old.nodes[position]
            if node.op == "over_rows":
                name = f"{node.detail} over rows {position}"
                self.totals[name], node = position, node._replace(op="input", operands=(), detail=name)
            if quick and position not in roots and _is_only_summed_beside_one(old, position):
                node = node._replace(op="quick_exp")
            self.moved[position] = self._rewrite(node, *(self.moved[operand] for operand in node.operands))

    def _rewrite(self, node: Node, *operands: int) -> int:
        op = node.op
        if op in _ORDINARY and not (self._quick and node.dtype == FLOAT32 and node.level > Level.CALL):
            op = _ORDINARY[op]
        if op == "same":
            return operands[0]
        if op == "divide":
            return self._divide(*operands)
        if op == "gather":
            return self._gather(node, *operands)
        if op in ("expit", "quick_expit"):
            return self._expit(operands[0], is_quick=op != "expit")
        if node.detail is Slope.OF_GRADIENTS and node.level == Level.ELEMENT:
            for product, addend in (operands, operands[::-1]):
                if (factors := self.graph.nodes[product]).op == "multiply" and factors.level == Level.ELEMENT:
                    return self.graph.apply("multiply_add", *factors.operands, addend)
        if op == "quick_log2" and node.dtype == FLOAT64:
            op = "log2"
        detail = None if isinstance(node.detail, Slope) else node.detail
        return self.graph.add(op, operands, node.dtype, node.level, detail)

    def _gather(self, node: Node, row: int, column: int) -> int:
        graph, source = self.graph, self.graph.nodes[row]
        if source.op == "input" and source.detail in self._addressable:
            return graph.add("gather", (row, column), node.dtype, Level.ROW)
        dtype = INT64 if node.dtype not in FLOAT_DTYPES else FLOAT64 if node.dtype == FLOAT64 else FLOAT32
        masked = graph.apply(
            "where", graph.is_column(column), graph.cast(row, dtype), graph.constant(0, dtype)
        )
        return graph.cast(graph.add("reduce", (masked,), dtype, Level.ROW, "add"), node.dtype)

    def _expit(self, value: int, is_quick: bool) -> int:
        apply, one = self.graph.apply, self.graph.constant(1, self.graph.nodes[value].dtype)
        total = apply("add", one, apply("quick_exp" if is_quick else "exp", apply("negative", value)))
        return apply("quick_reciprocal", total) if is_quick else apply("divide", one, total)

    def _divide(self, dividend: int, divisor: int) -> int:
        """A divisor that is the same along the row has its reciprocal taken once.

        The hardware's division is twice as long, and calls a slow routine for zeros and subnormals.
        """
        nodes, apply = self.graph.nodes, self.graph.apply
        if (
            nodes[divisor].dtype != FLOAT32
            or not nodes[divisor].level < Level.ELEMENT == nodes[dividend].level
        ):
            return apply("divide", dividend, divisor)

        def number(value: float) -> int:
            return self.graph.constant(value, FLOAT32)

        # Scale both sides, so that the divisor is positive and its reciprocal is a normal number.
        size = apply("absolute", divisor)
        scale = apply("where", apply("less", size, number(2.0**-100), dtype=BOOL), number(2.0**64), number(1))
        scale = apply("where", apply("greater", size, number(2.0**100), dtype=BOOL), number(2.0**-64), scale)
        scale = apply("copysign", scale, divisor)
        scaled = apply("multiply", divisor, scale)
        reciprocal = apply("divide", number(1), scaled)
        return apply("quotient", apply("multiply", dividend, scale), scaled, reciprocal)
