"""Joins a pass with the next, if that only sums exponentials about a maximum or squares about a mean.

A thread measures those sums from the maximum or the mean so far, and moves them when that changes.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from credit_numba.rowwise.ir.node import Node, ancestors
from credit_numba.rowwise.ir.steps import Fold
from credit_numba.rowwise.ir.types import Level, Type
from credit_numba.rowwise.staging.passes import Online, Pass, Recentred, Region, Rescaled


@dataclass(frozen=True)
class Moment(Fold):
    """The sum of a row's gaps to the power 0 or 1, which an online sum of their squares carries along."""

    power: int
    operation = "add"

    def infer(self, *types: Type) -> Type:
        return Type(types[0].dtype, Level.ROW)

    def identity(self, dtype: np.dtype) -> Any:
        return dtype.type(0)


def with_moments(nodes: Sequence[Node]) -> tuple[Node, ...]:
    """They come last. No pass has them until it is joined."""
    gaps = [(gap, node.type) for at, node in enumerate(nodes) if (gap := _squared_gap(nodes, at)) is not None]
    return *nodes, *[Node(Moment(power), (gap,), kind) for gap, kind in gaps for power in (0, 1)]


def joined(nodes: Sequence[Node], region: Region) -> Region:
    """The same region if no two of its passes can be joined."""
    stages: list[Pass] = []
    for stage in region.stages:
        sums = _online_sums(nodes, stages[-1], stage) if stages and not stages[-1].online else None
        if not sums:
            stages.append(stage)
            continue
        first = stages.pop()
        moments = [at for each in sums if isinstance(each, Recentred) for at in (each.counted, each.gaps)]
        second = replace(stage, reductions=(*stage.reductions, *moments))
        inputs, reductions = (
            tuple(sorted({*first.inputs, *second.inputs})),
            first.reductions + second.reductions,
        )
        stages.append(replace(first, inputs=inputs, reductions=reductions, online=Online(second, sums)))
    return region._replace(stages=tuple(stages))


def _online_sums(nodes: Sequence[Node], first: Pass, second: Pass) -> tuple[Rescaled | Recentred, ...] | None:
    """The second pass's reductions that need the first's totals, or None if one cannot do without them."""
    if first.domain != second.domain or any(each.steps or each.direction for each in (first, second)):
        return None
    late = set(first.reductions)  # the nodes that wait for the first pass
    for position, node in enumerate(nodes):
        if not late.isdisjoint(node.operands):
            late.add(position)
    sums = []
    for total in filter(late.__contains__, second.reductions):
        if (found := _rescaled(nodes, total, first) or _recentred(nodes, total, first, late)) is None:
            return None
        sums.append(found)
    # One shift cannot stand for two maxima.
    maxima = {(each.shift, each.maximum) for each in sums if isinstance(each, Rescaled)}
    return tuple(sums) if len(dict(maxima)) == len(maxima) else None


def _reduction_of(nodes: Sequence[Node], stage: Pass, op: str, row: int) -> int | None:
    return next((at for at in stage.reductions if (nodes[at].op, nodes[at].operands) == (op, (row,))), None)


def _rescaled(nodes: Sequence[Node], total: int, first: Pass) -> Rescaled | None:
    """With another factor, masked columns' terms could overflow before a larger maximum makes them 0."""
    term = nodes[nodes[total].operands[0]]
    if nodes[total].op != "reduce add" or term.op not in ("exp", "quick_exp", "coarse_exp"):
        return None
    if (gap := nodes[term.operands[0]]).op != "subtract":
        return None
    row, shift = gap.operands
    maximum = _reduction_of(nodes, first, "reduce maximum", row)
    if maximum is None or nodes[shift].is_row or maximum not in ancestors(nodes, [shift]):
        return None
    return Rescaled(total, maximum, shift)


def _squared_gap(nodes: Sequence[Node], total: int) -> int | None:
    """`x - shift`, if the total is the sum of its squares."""
    if nodes[total].op != "reduce add" or nodes[total].dtype.kind != "f":
        return None
    term = nodes[nodes[total].operands[0]]
    is_square = term.op == "multiply" and term.operands[0] == term.operands[1]
    return term.operands[0] if is_square and nodes[term.operands[0]].op == "subtract" else None


def _recentred(nodes: Sequence[Node], total: int, first: Pass, late: Collection[int]) -> Recentred | None:
    """The shift must be a multiple of the row's sum, so that it is not finite unless that is."""
    if (gap := _squared_gap(nodes, total)) is None:
        return None
    row, shift = nodes[gap].operands
    source = shift
    while nodes[source].op in ("multiply", "divide", "quotient"):
        source, *others = nodes[source].operands
        if any(at in late for at in others):
            return None
    if nodes[shift].is_row or source != _reduction_of(nodes, first, "reduce add", row):
        return None
    counted, gaps = [nodes.index(Node(Moment(power), (gap,), nodes[total].type)) for power in (0, 1)]
    return Recentred(total, source, counted, gaps, shift)
