"""Rewrites a traced graph into the operations that a kernel has, choosing the cheaper forms."""

import functools
from collections.abc import Collection, Sequence
from operator import or_
from typing import NamedTuple

import numpy as np

from credit_numba.intrinsics.convert import BOOL, FLOAT8, FLOAT32, FLOAT64, FLOAT_DTYPES, INT64
from credit_numba.rowwise.ir.builder import Builder
from credit_numba.rowwise.ir.node import Level, Node, Slope, ancestors

# The quick ones give 0 for a subnormal result. Only half-precision rows need the instructions that saves.
_ORDINARY = {f"quick_{op}": op for op in ("exp", "exp2", "expit")}
# The second operand with which an operation changes nothing.
_NEUTRAL = {"multiply": 1, "divide": 1, "subtract": 0}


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


def _swallowed_indices(nodes: Sequence[Node], order: Sequence[int], roots: Collection[int]) -> list[int]:
    """The `x[index]` nodes whose NaN for an index outside the row would not show in every result."""
    indexed = [at for at in order if nodes[at].detail is Slope.INDEXED]
    own = {at: 1 << number for number, at in enumerate(indexed)}
    # As bits: the nodes that each depends on, and those whose NaN it passes on.
    depends, carries = dict.fromkeys(order, 0), dict.fromkeys(order, 0)
    for at in order if indexed else ():
        node = nodes[at]
        carried = node.operands[:1] if node.op == "copysign" else node.operands
        depends[at] = functools.reduce(or_, [depends.get(each, 0) for each in node.operands], own.get(at, 0))
        if node.dtype in (*FLOAT_DTYPES, FLOAT8) and node.op not in ("fmax", "fmin"):
            carries[at] = functools.reduce(or_, [carries.get(each, 0) for each in carried], own.get(at, 0))
    lost = functools.reduce(or_, [depends[root] & ~carries[root] for root in roots], 0)
    return [at for at in indexed if own[at] & lost]


class Form(NamedTuple):
    """Positions in the lowered graph, for the usual rows or for the fallback."""

    roots: list[int]
    index_checks: list[int]
    is_usual: int | None = None


class Lowered:
    """`graph` is the new graph. `usual` has the roots' places in it, and so has `fallback`, if any is needed.

    A value taken over all rows becomes an input, which `totals` maps to the old position.
    """

    def __init__(self, old: Builder, roots: Sequence[int], addressable: Collection[str], quick: bool) -> None:
        """`addressable` inputs may be read at any column. `quick` lets "quick_" operations be so."""
        self.graph = Builder(old.rows, old.width, ())
        self.totals: dict[str, int] = {}
        self._old, self._roots, self._addressable, self._quick = old, roots, addressable, quick
        self._order = ancestors(old.nodes, roots, lambda node: node.op != "over_rows")
        self._checked = _swallowed_indices(old.nodes, self._order, roots)
        self.usual = self._form(is_fallback=False)
        self.fallback = None if self.usual.is_usual is None else self._form(is_fallback=True)

    def _form(self, is_fallback: bool) -> Form:
        old, moved, conditions = self._old, dict[int, int](), []
        assumed: dict[int, float] = {}  # the constants that stand for "usually" nodes
        for position in self._order:
            node = old.nodes[position]
            if node.op == "over_rows":
                name = f"{node.detail} over rows {position}"
                self.totals[name], node = position, node._replace(op="input", operands=(), detail=name)
            if self._quick and position not in self._roots and _is_only_summed_beside_one(old, position):
                node = node._replace(op="quick_exp")
            operands = [moved[operand] for operand in node.operands]
            if node.op == "usually":
                condition, usual, otherwise = operands
                moved[position] = otherwise if is_fallback else usual
                if not is_fallback:
                    conditions.append(condition)
                    assumed[usual] = np.frombuffer(self.graph.nodes[usual].detail, node.dtype).item()
            elif node.op in _NEUTRAL and assumed.get(operands[1]) == _NEUTRAL[node.op]:
                moved[position] = operands[0]
            else:
                moved[position] = self._rewrite(node, *operands)
        checks = [moved[old.nodes[at].operands[0]] for at in self._checked]
        both = functools.partial(self.graph.apply, "bitwise_and")
        is_usual = functools.reduce(both, dict.fromkeys(conditions)) if conditions else None
        return Form([moved[root] for root in self._roots], checks, is_usual)

    def _rewrite(self, node: Node, *operands: int) -> int:
        op = node.op
        if op in _ORDINARY and not (self._quick and node.dtype == FLOAT32 and node.level > Level.CALL):
            op = _ORDINARY[op]
        if op == "same" or (op == "where" and operands[1] == operands[2]):
            return operands[-1]
        if op == "divide":
            return self._divide(*operands)
        if op == "gather":
            return self._gather(node, *operands)
        if op in ("expit", "quick_expit"):
            return self._expit(operands[0], is_quick=op != "expit")
        if node.detail is Slope.OF_GRADIENTS and node.level == Level.ELEMENT:
            for term, addend in (operands, operands[::-1]):
                if (fused := self._fused(term, addend)) is not None:
                    return fused
        if op == "quick_log2" and node.dtype == FLOAT64:
            op = "log2"
        detail = None if isinstance(node.detail, Slope) else node.detail
        return self.graph.add(op, operands, node.dtype, node.level, detail)

    def _fused(self, term: int, addend: int) -> int | None:
        """`term + addend` as one multiply-add, if the term is a product, or in each row a product or 0."""
        graph, node = self.graph, self.graph.nodes[term]
        if node.op == "multiply" and node.level == Level.ELEMENT:
            return graph.apply("multiply_add", *node.operands, addend)
        if node.op != "where" or graph.nodes[node.operands[0]].level == Level.ELEMENT:
            return None
        condition, product, other = node.operands
        if graph.nodes[product].op != "multiply" or not self._is_zero(other):
            return None
        fused = self._fused(product, addend)
        # In this form the assembler can predicate the multiply-add, and needs no selection.
        return None if fused is None else graph.apply("where", condition, fused, addend)

    def _is_zero(self, position: int) -> bool:
        node = self.graph.nodes[position]
        return (
            self._is_zero(node.operands[0])
            if node.op == "cast"
            else node.op == "constant" and not any(node.detail)
        )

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
