"""A loop that stays rolled. Its body is the nodes that depend on its state, so the rest is hoisted.

A row in the state is a table, which the last pass of each iteration overwrites.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from credit_numba.intrinsics.convert import BOOL, INT64
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.regions import set_aside
from credit_numba.rowwise.frontend.tracer import Tracer
from credit_numba.rowwise.ir.core import Item
from credit_numba.rowwise.ir.node import ancestors
from credit_numba.rowwise.ir.primitive import Primitive, Reach
from credit_numba.rowwise.ir.types import Level, Type, require
from credit_numba.rowwise.primitives.elementwise import apply
from credit_numba.rowwise.primitives.table import is_table

_USUAL_ITERATIONS = 8


@dataclass(frozen=True)
class Carried(Primitive):
    """One member of the state at the start of an iteration. Its operand is its first value."""

    loop: int
    slot: int
    reach = Reach.NONE
    in_place = True

    def infer(self, *types: Type) -> Type:
        require(types[0].level > Level.CALL, "the host cannot hold a loop's state")
        return types[0]

    def lower(self, rewrite: Any, *operands: int) -> int:
        if rewrite.node.is_row:
            operands = (rewrite.own_table(*operands, rewrite.loop_nodes[self.loop]),)
        return rewrite.graph.add(self, *operands)


@dataclass(frozen=True)
class Loop(Primitive):
    """Its operands: whether to start, whether to go on after an iteration, the state, and its next values.

    The first member of the state counts the iterations.
    """

    number: int
    iterations: int | None = None  # if all rows make so many. Only a gradient needs to know.
    usual: float = _USUAL_ITERATIONS  # for the cost model
    reach = Reach.ROW

    @staticmethod
    def parts(operands: Sequence[Any]) -> tuple[Any, Any, Sequence[Any], Sequence[Any]]:
        middle = len(operands) // 2 + 1
        return operands[0], operands[1], operands[2:middle], operands[middle:]

    def infer(self, *types: Type) -> Type:
        starts, goes_on, state, following = self.parts(types)
        require(
            all(each.dtype == BOOL and each.level < Level.ELEMENT for each in (starts, goes_on)), "bad test"
        )
        require(state == following, "an iteration changes the state's types")
        # A float, so that a gradient that would have to pass through it is refused, and not taken for 0.
        return Type(next((each.dtype for each in state if each.dtype.kind not in "biu"), INT64), Level.ROW)

    def vjp(self, operand: int, g: Any, y: Any, *xs: Any) -> Any:
        raise refusals.refusal(
            "a while_loop, or a fori_loop with per-row bounds, has no gradient of its own; "
            "give it one with credit.custom_grad, "
            "use credit.fori_loop with fixed bounds, or pass its result through credit.stop_gradient"
        )

    def simplify(self, rewrite: Any, *operands: int) -> int:
        return rewrite.graph.add(
            Loop(self.number, usual=self.usual), *operands
        )  # one kernel serves every count

    def lower(self, rewrite: Any, *operands: int) -> int:
        graph, (starts, goes_on, state, following) = rewrite.graph, self.parts(operands)

        def safe(value: int) -> int:
            """The last pass writes the state, so it must read that only at each thread's own columns."""
            swept = ancestors(graph.nodes, [value], lambda node: node.is_row and not is_table(node))
            loads = [at for at in swept if graph.nodes[at].op == "load" and graph.nodes[at].is_row]
            return graph.stored(value) if any(graph.nodes[at].operands[0] in state for at in loads) else value

        position = graph.add(
            self, starts, goes_on, *state, *graph.in_one_direction(list(map(safe, following)))
        )
        rewrite.tables_of[position] = [graph.nodes[each].operands[0] for each in state]
        return position


def loop(
    goes_on: Callable[..., Any],
    iteration: Callable[..., Sequence[Any]],
    graph: Any,
    state: Sequence[Any],
    iterations: int | None = None,
    usual: float = _USUAL_ITERATIONS,
) -> list[Any]:
    """Repeats `state = iteration(count, *state)` while `goes_on(count, *state)`, on flat tracers.

    `count` counts the iterations so far. An iteration keeps each member's type, and `goes_on` gives one bool.
    If that makes one or more `iterations` in every row, say how many, and the loop has a gradient.
    """

    def tracers(positions: Sequence[int]) -> list[Any]:
        return [Tracer(graph, position) for position in positions]

    number = graph.fresh_number()
    first = [graph.per_row(at) for at in (graph.constant(0, INT64), *(each.position for each in state))]
    carried = [graph.add(Carried(number, slot), position) for slot, position in enumerate(first)]
    count, *members = tracers(carried)
    starts = goes_on(*tracers(first))
    with set_aside(graph, **{} if iterations else {"is_conditional": True}) as required:
        following = [graph.per_row(each.position) for each in (count + 1, *iteration(count, *members))]
        test = goes_on(*tracers(following)).position

    # What an iteration requires leaves the loop as a flag in the state, one for each message.
    flags: dict[str, int] = {}
    for condition, message in required:
        if number not in graph.loops[condition]:
            graph.require(condition if iterations else (Tracer(graph, condition) | ~starts).position, message)
            continue
        if (slot := flags.setdefault(message, len(carried))) == len(carried):
            carried.append(graph.add(Carried(number, slot), graph.per_row(graph.constant(True, BOOL))))
            following.append(carried[slot])
        following[slot] = apply(graph, "bitwise_and", following[slot], condition)
    whole = graph.add(Loop(number, iterations, usual), starts.position, test, *carried, *following)
    final = [graph.add(Item(slot, *graph.nodes[at].type), whole) for slot, at in enumerate(carried)]
    for message, slot in flags.items():
        graph.require(final[slot], message)
    return tracers(final[1 : len(first)])
