"""A pass's reductions as one value: how elements make it, and how two combine. This is macro code."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from credit_numba.collectives.fold import fold_team
from credit_numba.intrinsics.arithmetic import OPERATIONS, multiply_add
from credit_numba.intrinsics.convert import FLOAT32, HALF_DTYPES
from credit_numba.intrinsics.definition import Intrinsic, macro
from credit_numba.intrinsics.extremes import extreme_of_halves, first_place
from credit_numba.rowwise.ir.node import Node
from credit_numba.rowwise.staging.passes import Pass, Recentred
from credit_numba.rowwise.staging.sweeps import StraightLine
from credit_numba.rowwise.targets.cuda.emit.online import Sum, finished, moved, moving, origin_of

Values = dict[int, Any]  # by node


@functools.cache
def combiner(operations: tuple[str, ...], online: tuple[Sum, ...] = ()) -> Intrinsic:
    """`online` names totals by their places.

    Cached, so that stages with the same reductions share Numba's compiled collectives.
    """

    def combine(left: Any, right: Any) -> Any:
        results = [OPERATIONS[name](a, b) for name, a, b in zip(operations, left, right, strict=True)]
        for each in online:
            origin = origin_of(each, results)
            first, second = [moved(each, side, origin) for side in (left, right)]
            for at in first:
                results[at] = OPERATIONS["add"](first[at], second[at])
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


def _by_places(each: Sum, stage: Pass) -> Sum:
    """Its shift, which comes last, is no total."""
    return type(each)(*[*map(stage.reductions.index, each[:-1]), -1])


class Folds:
    """Totals are a tuple, with one for each of the stage's reductions."""

    def __init__(self, nodes: Sequence[Node], stage: Pass) -> None:
        self._nodes, self._stage = nodes, stage
        self._online = tuple(
            [_by_places(each, stage) for each in (stage.online.sums if stage.online else ())]
        )
        self._operations = tuple([nodes[at].primitive.operation for at in stage.reductions])
        self.combine = combiner(self._operations, self._online)
        self.start = tuple([nodes[at].primitive.identity(nodes[at].dtype) for at in stage.reductions])

    def of(self, elements: Sequence[Values], compute: Callable[[StraightLine, Values], list[Values]]) -> Any:
        """The totals of these elements. `compute(body, assumed)` runs other code on them."""
        nodes, reductions, online = self._nodes, self._stage.reductions, self._stage.online

        def total(node: Node, elements: Sequence[Values]) -> Any:
            if node.op == "moment" and node.primitive.power == 0:
                return node.dtype.type(len(elements))
            return folded(nodes, node.primitive.operation, node.operands[0], elements)

        def fold(positions: Sequence[int], elements: Sequence[Values]) -> Values:
            return {at: total(nodes[at], elements) for at in positions}

        if online is None:
            return tuple(fold(reductions, elements).values())
        totals = fold([at for at in reductions if at not in online.second.reductions], elements)
        counts = fold([each.counted for each in online.sums if isinstance(each, Recentred)], elements)
        shifts = {each.shift: origin_of(each, totals | counts) for each in online.sums}
        return *totals.values(), *fold(online.second.reductions, compute(online.second.body, shifts)).values()

    def over_lanes(self, totals: Sequence[Any], lanes: int, apart: int = 1) -> tuple[Any, ...]:
        """As `fold_team`, for a whole warp. The origins go first, so that each sum is moved only once."""
        found = dict(enumerate(totals))

        def fold(places: Sequence[int]) -> None:
            combine = combiner(tuple([self._operations[at] for at in places]))
            folded = fold_team(tuple([found[at] for at in places]), combine, lanes, apart=apart)
            found.update(zip(places, folded, strict=True))

        sums = [at for each in self._online for at in moving(each)]
        fold([at for at in found if at not in sums])
        for each in self._online:
            found.update(moved(each, totals, origin_of(each, found)))
        fold(sums)
        return tuple(found.values())

    def over_parts(self, parts: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
        """`combine` of them all, in order, with each sum moved only once."""
        columns = list(zip(*parts, strict=True))

        def fold(place: int) -> Any:
            return functools.reduce(OPERATIONS[self._operations[place]], columns[place])

        for each in self._online if len(parts) > 1 else ():
            origin = origin_of(each, list(map(fold, range(len(columns)))))
            sums = [moved(each, part, origin) for part in parts]
            for at in moving(each):
                columns[at] = tuple([of_part[at] for of_part in sums])
        return tuple(map(fold, range(len(columns))))

    def finish(self, values: Values, load: Callable[[int, Any], Any]) -> None:
        """Once `values` has the row's totals: move each online sum to the shift that the function uses."""
        if (online := self._stage.online) is None:
            return
        online.second.prologue.run(values, load)
        for each in online.sums:
            values[each.total] = finished(each, values)
