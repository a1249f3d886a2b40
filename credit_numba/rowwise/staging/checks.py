"""What a call must check as it runs, so that no bad index gives a plausible result."""

import functools
from collections.abc import Callable, Collection, Sequence
from operator import or_
from typing import Any

from credit_numba.intrinsics.convert import FLOAT8, FLOAT_DTYPES
from credit_numba.rowwise.frontend.refusals import INDEX_OUTSIDE
from credit_numba.rowwise.frontend.trace import Traced
from credit_numba.rowwise.ir.host_part import HostPart
from credit_numba.rowwise.ir.node import Node, ancestors
from credit_numba.rowwise.ir.primitive import Reach
from credit_numba.rowwise.ir.types import Level
from credit_numba.rowwise.primitives.derivatives import Slope


def run_time_checks(traced: Traced) -> tuple[list[Callable[[Any], None]], list[tuple[int, str]]]:
    """Functions that the host runs on each call's arguments, and the bools that its kernel tests."""
    nodes = traced.graph.nodes
    checks = [*traced.requirements, *_swallowed_indices(nodes, [output.node for output in traced.outputs])]
    of_scalars = [check for check in checks if nodes[check[0]].level == Level.CALL]
    on_host = [*traced.graph.checks, *HostPart.requiring(nodes, of_scalars)]
    return on_host, [check for check in checks if check not in of_scalars]


def _swallowed_indices(nodes: Sequence[Node], roots: Collection[int]) -> list[tuple[int, str]]:
    """The tests of those `x[index]` whose NaN for an index outside the row would not show in every result."""
    order = ancestors(nodes, roots, lambda node: node.op != "over_rows")
    indexed = [at for at in order if getattr(nodes[at].primitive, "slope", None) is Slope.INDEXED]
    if not indexed:
        return []
    own = {at: 1 << number for number, at in enumerate(indexed)}
    # As bits: the nodes that each depends on, and those whose NaN it passes on.
    depends, carries = dict.fromkeys(order, 0), dict.fromkeys(order, 0)
    for at in order:
        node = nodes[at]
        carried = node.operands[:1] if node.op == "copysign" else node.operands
        carried = carried[1:] if node.op == "custom_result" else carried
        depends[at] = functools.reduce(or_, [depends.get(each, 0) for each in node.operands], own.get(at, 0))
        is_passing = node.primitive.reach in (Reach.NONE, Reach.OWN) or node.op.startswith("reduce")
        if node.dtype in (*FLOAT_DTYPES, FLOAT8) and is_passing and node.op not in ("fmax", "fmin"):
            carries[at] = functools.reduce(or_, [carries.get(each, 0) for each in carried], own.get(at, 0))
        if node.op == "branch":  # a NaN that decides the path may be left on the other
            carries[at] &= ~depends.get(node.operands[0], 0)
    lost = functools.reduce(or_, [depends[root] & ~carries[root] for root in roots], 0)
    return [(nodes[at].operands[0], INDEX_OUTSIDE) for at in indexed if own[at] & lost]
