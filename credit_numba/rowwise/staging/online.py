"""Joins the pass that finds a maximum with the next one, if that sums exponentials which are shifted by it.

A thread keeps its sums against the largest value so far, and rescales them when that grows.
"""

from collections.abc import Sequence
from dataclasses import replace

from credit_numba.rowwise.ir.node import Node, ancestors
from credit_numba.rowwise.staging.passes import Online, Pass, Region, Rescaled


def joined(nodes: Sequence[Node], region: Region) -> Region:
    """The same region if no two of its passes can be joined."""
    stages: list[Pass] = []
    for stage in region.stages:
        sums = _rescaled(nodes, stages[-1], stage) if stages and not stages[-1].online else None
        if not sums:
            stages.append(stage)
            continue
        first = stages.pop()
        inputs, reductions = (
            tuple(sorted({*first.inputs, *stage.inputs})),
            first.reductions + stage.reductions,
        )
        stages.append(replace(first, inputs=inputs, reductions=reductions, online=Online(stage, sums)))
    return region._replace(stages=tuple(stages))


def _rescaled(nodes: Sequence[Node], first: Pass, second: Pass) -> tuple[Rescaled, ...] | None:
    """The second pass's reductions that need the first's totals, or None if one cannot do without them."""
    if first.domain != second.domain or any(each.steps or each.direction for each in (first, second)):
        return None
    late = set(first.reductions)  # the nodes that wait for the first pass
    for position, node in enumerate(nodes):
        if not late.isdisjoint(node.operands):
            late.add(position)
    maxima = {nodes[at].operands[0]: at for at in first.reductions if nodes[at].op == "reduce maximum"}
    sums = []
    for total in filter(late.__contains__, second.reductions):
        if (gap := _exponent(nodes, total)) is None or nodes[gap].op != "subtract":
            return None
        row, shift = nodes[gap].operands
        if row not in maxima or nodes[shift].is_row or maxima[row] not in ancestors(nodes, [shift]):
            return None
        sums.append(Rescaled(total, maxima[row], shift))
    # One shift cannot stand for two maxima.
    is_clear = len({each.shift for each in sums}) == len({(each.shift, each.maximum) for each in sums})
    return tuple(sums) if is_clear else None


def _exponent(nodes: Sequence[Node], total: int) -> int | None:
    """`z`, if the total is `exp(z).sum()`.

    With another factor, the terms of masked columns could overflow before a larger maximum makes them 0.
    """
    term = nodes[nodes[total].operands[0]]
    is_exponential = term.op in ("exp", "quick_exp", "coarse_exp")
    return term.operands[0] if nodes[total].op == "reduce add" and is_exponential else None
