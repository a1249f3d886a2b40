"""A pass's reductions as one value: how elements make it, and how two combine. This is macro code."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from credit_numba.collectives.fold import fold_team
from credit_numba.intrinsics.arithmetic import OPERATIONS, multiply_add
from credit_numba.intrinsics.convert import FLOAT32, HALF_DTYPES
from credit_numba.intrinsics.definition import Intrinsic, macro
from credit_numba.intrinsics.extremes import extreme_of_halves, first_place
from credit_numba.rowwise.ir.node import Node
from credit_numba.rowwise.staging.passes import Pass
from credit_numba.rowwise.staging.sweeps import StraightLine

Values = dict[int, Any]  # by node


def _finite(maximum: Any, dtype: np.dtype) -> Any:
    """What an online sum's exponents are measured from: the finite number nearest to the maximum.

    Infinity less infinity would make them NaN. From any other number, the move to the function's own shift
    could multiply 0 by infinity.
    """
    largest = np.finfo(dtype).max
    return OPERATIONS["minimum"](OPERATIONS["maximum"](maximum, -largest), largest)


def _rescaled(total: Any, old: Any, new: Any) -> Any:
    return OPERATIONS["multiply"](total, OPERATIONS["exp"](OPERATIONS["subtract"](old, new)))


@functools.cache
def combiner(operations: tuple[str, ...], online: tuple[tuple[int, int, np.dtype], ...] = ()) -> Intrinsic:
    """`online` has the places of each rescaled sum and its maximum, and their dtype.

    Cached, so that stages with the same reductions share Numba's compiled collectives.
    """

    def combine(left: Any, right: Any) -> Any:
        results = [OPERATIONS[name](a, b) for name, a, b in zip(operations, left, right, strict=True)]
        for total, maximum, dtype in online:
            base = _finite(results[maximum], dtype)
            results[total] = OPERATIONS["add"](
                *[_rescaled(of[total], of[maximum], base) for of in (left, right)]
            )
        return tuple(results)

    return macro(combine)


def combined(nodes: Sequence[Node], operation: str, total: Any, term: int, values: Values) -> Any:
    """`total` with the node `term` folded in. A product is added with one rounding."""
    node = nodes[term]
    if (operation, node.op, node.dtype.kind) == ("add", "multiply", "f"):
        return multiply_add(*[values[factor] for factor in node.operands], total)
    return OPERATIONS[operation](total, values[term])


def _is_widened_half(nodes: Sequence[Node], node: Node) -> bool:
    return (node.op, node.dtype) == ("cast", FLOAT32) and nodes[node.operands[0]].dtype in HALF_DTYPES


def folded(nodes: Sequence[Node], operation: str, term: int, elements: Sequence[Values]) -> Any:
    """The node `term` of each element, folded in order."""
    node = nodes[term]
    if (operation, node.op) == ("minimum", "ranked") and len(elements) > 1:
        ranked, places = [[values[at] for values in elements] for at in node.operands]
        extreme = folded(nodes, node.primitive.extreme, node.operands[0], elements)
        return node.primitive.compute(extreme, first_place(extreme, ranked, places))
    if operation in ("maximum", "minimum") and _is_widened_half(nodes, node):
        return extreme_of_halves(operation, [values[node.operands[0]] for values in elements])
    total = elements[0][term]
    for values in elements[1:]:
        total = combined(nodes, operation, total, term, values)
    return total


class Folds:
    """Totals are a tuple, with one for each of the stage's reductions."""

    def __init__(self, nodes: Sequence[Node], stage: Pass) -> None:
        self._nodes, self._stage, place = nodes, stage, stage.reductions.index
        sums = stage.online.sums if stage.online else ()
        online = tuple([(place(each.total), place(each.maximum), nodes[each.total].dtype) for each in sums])
        self._online, self._operations = (
            online,
            tuple([nodes[at].primitive.operation for at in stage.reductions]),
        )
        self.combine = combiner(self._operations, online)
        self.start = tuple([nodes[at].primitive.identity(nodes[at].dtype) for at in stage.reductions])

    def of(self, elements: Sequence[Values], compute: Callable[[StraightLine, Values], list[Values]]) -> Any:
        """The totals of these elements. `compute(body, assumed)` runs other code on them."""
        nodes, reductions, online = self._nodes, self._stage.reductions, self._stage.online

        def fold(positions: Sequence[int], elements: Sequence[Values]) -> Values:
            return {
                at: folded(nodes, nodes[at].primitive.operation, nodes[at].operands[0], elements)
                for at in positions
            }

        if online is None:
            return tuple(fold(reductions, elements).values())
        totals = fold([at for at in reductions if at not in online.second.reductions], elements)
        shifts = {each.shift: _finite(totals[each.maximum], nodes[each.shift].dtype) for each in online.sums}
        return *totals.values(), *fold(online.second.reductions, compute(online.second.body, shifts)).values()

    def over_lanes(self, totals: Sequence[Any], lanes: int) -> tuple[Any, ...]:
        """As `fold_team`, for a whole warp. The maxima go first, so that each sum is rescaled only once."""
        found = dict(enumerate(totals))

        def fold(places: Sequence[int]) -> None:
            combine = combiner(tuple([self._operations[at] for at in places]))
            found.update(
                zip(places, fold_team(tuple([found[at] for at in places]), combine, lanes), strict=True)
            )

        sums = [total for total, _, _ in self._online]
        fold([at for at in found if at not in sums])
        for total, maximum, dtype in self._online:
            found[total] = _rescaled(totals[total], totals[maximum], _finite(found[maximum], dtype))
        fold(sums)
        return tuple(found.values())

    def finish(self, values: Values, load: Callable[[int, Any], Any]) -> None:
        """Once `values` has the row's totals: move each online sum to the shift that the function uses."""
        if (online := self._stage.online) is None:
            return
        online.second.prologue.run(values, load)
        for total, maximum, shift in online.sums:
            base = _finite(values[maximum], self._nodes[total].dtype)
            values[total] = _rescaled(values[total], base, values[shift])
