"""NumPy's elementwise operations, on operands that the frontend has brought to one dtype."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from credit_numba.intrinsics.arithmetic import OPERATIONS
from credit_numba.intrinsics.convert import BOOL, FLOAT32, FLOAT64, INT64
from credit_numba.rowwise.ir.builder import Builder
from credit_numba.rowwise.ir.core import Spread
from credit_numba.rowwise.ir.primitive import Reach
from credit_numba.rowwise.ir.steps import Instruction
from credit_numba.rowwise.ir.types import Level, Type, broadcast, require
from credit_numba.rowwise.primitives.derivatives import DERIVATIVES, Slope

_TESTS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "signbit")
# The quick ones give 0 for a subnormal result. Only half-precision rows need the instructions that saves.
_ORDINARY = {f"quick_{name}": name for name in ("exp", "exp2", "expit")}
# These last only until the graph is simplified, or mean something more exact on the CPU.
_MEANINGS = {
    "same": lambda x: x,
    **dict.fromkeys(["expit", "quick_expit"], lambda x: 1 / (1 + np.exp(-x))),
    **{f"quick_{name}": getattr(np, name) for name in ("exp", "exp2", "log2")},
}
# The second operand with which an operation changes nothing.
NEUTRAL = {"multiply": 1, "divide": 1, "subtract": 0}
_INSTRUCTIONS = {
    **dict.fromkeys(["exp", "exp2", "quick_exp", "quick_exp2", "quick_log2", "quick_reciprocal"], 3),
    **{
        "coarse_exp": 3,
        "coarse_log_of_normal": 9,
        "coarse_log": 12,
        "short_log_of_normal": 16,
        "short_log": 19,
    },
    "quotient": 5,
    **dict.fromkeys(["divide", "sqrt"], 10),
    **dict.fromkeys(["tanh", "log", "log2", "log10", "log1p", "expm1", "erf", "cbrt", "hypot"], 22),
    **dict.fromkeys(["sin", "cos", "tan", "sinh", "cosh", "arcsin", "arccos", "arctan", "arctan2"], 30),
    **dict.fromkeys(["power", "fmod", "floor_divide", "remainder", "arcsinh", "arccosh", "arctanh"], 60),
    **dict.fromkeys(["logb", "ldexp"], 10),
    **dict.fromkeys(["erfc", "erfcx", "erfinv", "erfcinv", "ndtr", "ndtri"], 45),
    **dict.fromkeys(["gammaln", "gamma"], 80),
}


@dataclass(frozen=True)
class Operation(Instruction):
    name: str
    slope: Slope | None = None

    @property
    def op(self) -> str:
        return self.name

    @property
    def instructions(self) -> int:
        return _INSTRUCTIONS.get(self.name, 1)

    def infer(self, *types: Type) -> Type:
        dtype = types[-1].dtype
        if any([each.dtype != dtype for each in types[self.name == "where" :]]):
            require(False, f"{self.name} has operands of {[str(each.dtype) for each in types]}")
        return broadcast(BOOL if self.name in _TESTS else dtype, types)

    def compute(self, *values: Any) -> Any:
        return OPERATIONS[self.name](*values)

    def reference(self, *arrays: np.ndarray) -> Any:
        return (_MEANINGS.get(self.name) or OPERATIONS[self.name])(*arrays)

    def vjp(self, operand: int, g: Any, y: Any, *xs: Any) -> Any:
        if self.name == "multiply" and xs[0].position == xs[1].position:
            return None if operand else 2 * g * xs[0]
        rule = (DERIVATIVES.get((self.name, self.slope)) or DERIVATIVES[self.name])[operand]
        return rule and rule(g, y, *xs)

    def simplify(self, rewrite: Any, *operands: int) -> int:
        graph, name, node = rewrite.graph, self.name, rewrite.node
        if name in NEUTRAL and rewrite.assumed.get(operands[1]) == NEUTRAL[name]:
            return operands[0]
        if name == "same" or (name == "where" and operands[1] == operands[2]):
            is_lower = name == "where" and graph.nodes[operands[-1]].level < node.level
            extent = graph.nodes[operands[0]].extent
            return graph.add(Spread(node.level, extent), operands[-1]) if is_lower else operands[-1]
        if name == "exp2" or (
            name == "power" and node.dtype != INT64 and constant_of(graph, operands[0]) == 2
        ):
            return _exp2(graph, operands[-1])
        if name == "exp" and rewrite.is_quick and _is_only_summed_beside_one(rewrite):
            name = "quick_exp"
        if name in _ORDINARY and not (rewrite.is_quick and node.dtype == FLOAT32 and node.level > Level.CALL):
            name = _ORDINARY[name]
        if name == "quick_log2" and node.dtype == FLOAT64:
            name = "log2"
        if name in ("expit", "quick_expit"):
            return _expit(graph, operands[0], is_quick=name != "expit")
        if name in ("floor_divide", "remainder") and node.level > Level.CALL:
            return _by_power_of_two(graph, name, *operands)
        return graph.add(Operation(name, self.slope if self.slope is Slope.FUSIBLE else None), *operands)

    def lower(self, rewrite: Any, *operands: int) -> int:
        if self.slope is Slope.FUSIBLE and rewrite.node.is_row:
            for term, addend in (operands, operands[::-1]):
                if (fused := _fused(rewrite.graph, term, addend)) is not None:
                    return fused
        return apply(rewrite.graph, self.name, *operands)


def apply(graph: Builder, name: str, *operands: int, slope: Slope | None = None) -> int:
    return graph.add(Operation(name, slope), *operands)


def constant_of(graph: Builder, position: int) -> Any:
    """Its value if it is a constant, perhaps cast to another type, and otherwise None."""
    node = graph.nodes[position]
    if node.op == "cast" and (value := constant_of(graph, *node.operands)) is not None:
        return node.primitive.compute(np.float64(value) if isinstance(value, int) else value)
    return node.primitive.value if node.op == "constant" and abs(node.primitive.value) < 2**53 else None


@dataclass(frozen=True)
class Variable(Instruction):
    """The same value, as a node of its own that a gradient is taken by. No index moves through it."""

    number: int
    reach = Reach.NONE
    instructions = 0

    def infer(self, *types: Type) -> Type:
        return types[0]

    def compute(self, *values: Any) -> Any:
        return values[0]

    def vjp(self, operand: int, g: Any, y: Any, *xs: Any) -> Any:
        return g

    def simplify(self, rewrite: Any, *operands: int) -> int:
        return operands[0]


def _is_only_summed_beside_one(rewrite: Any) -> bool:
    """Whether this is the `exp` in `exp(x - x.max()).sum()`, to which a subnormal term adds nothing."""
    nodes, position = rewrite.old.nodes, rewrite.position
    if position in rewrite.roots or (gap := nodes[rewrite.node.operands[0]]).op != "subtract":
        return False
    row, top = gap.operands[0], nodes[gap.operands[1]]
    while top.op in ("same", "variable"):
        top = nodes[top.operands[0]]
    if (top.op, top.operands) != ("reduce maximum", (row,)):
        return False
    return [node.op for node in nodes[: rewrite.old.forward_nodes] if position in node.operands] == [
        "reduce add"
    ]


def _exp2(graph: Builder, power: int) -> int:
    """Exact at integers. The hardware gets a subnormal result by squaring, which is not."""
    if graph.nodes[power].dtype != FLOAT32:
        return apply(graph, "exp2", power)
    least, lift, one, drop = (graph.constant(each, FLOAT32) for each in (-126, 64, 1, 2.0**-64))
    is_tiny = apply(graph, "less", power, least)
    lifted = apply(graph, "where", is_tiny, apply(graph, "add", power, lift), power)
    return apply(graph, "multiply", apply(graph, "exp2", lifted), apply(graph, "where", is_tiny, drop, one))


def _expit(graph: Builder, value: int, is_quick: bool) -> int:
    one = graph.constant(1, graph.nodes[value].dtype)
    total = apply(
        graph, "add", one, apply(graph, "quick_exp" if is_quick else "exp", apply(graph, "negative", value))
    )
    return apply(graph, "quick_reciprocal", total) if is_quick else apply(graph, "divide", one, total)


def _by_power_of_two(graph: Builder, name: str, dividend: int, divisor: int) -> int:
    """A 64-bit division takes a hundred instructions."""
    value = graph.nodes[divisor].primitive.value if graph.nodes[divisor].op == "constant" else 0
    if not (0 < value < 2**63 and value.bit_count() == 1):
        return apply(graph, name, dividend, divisor)
    if name == "remainder":
        return apply(graph, "bitwise_and", dividend, graph.constant(value - 1, INT64))
    return apply(graph, "right_shift", dividend, graph.constant(value.bit_length() - 1, INT64))


def _fused(graph: Builder, term: int, addend: int) -> int | None:
    """`term + addend` as one multiply-add, if the term is a product, or in each row a product or 0."""
    node = graph.nodes[term]
    if node.op == "multiply" and node.is_row:
        return apply(graph, "multiply_add", *node.operands, addend)
    if node.op != "where" or graph.nodes[node.operands[0]].is_row:
        return None
    condition, product, other = node.operands
    zero = graph.nodes[other]
    while zero.op == "cast":
        zero = graph.nodes[zero.operands[0]]
    if graph.nodes[product].op != "multiply" or zero.op != "constant" or zero.primitive.value != 0:
        return None
    fused = _fused(graph, product, addend)
    # In this form the assembler can predicate the multiply-add, and needs no selection.
    return None if fused is None else apply(graph, "where", condition, fused, addend)
