"""`credit.fori_loop` and `credit.while_loop`, which stay loops in the kernel."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from credit_numba.errors import ArgumentError, ArgumentTypeError, RowFunctionError
from credit_numba.intrinsics.convert import FLOAT8, INT64
from credit_numba.rowwise.control import captured
from credit_numba.rowwise.control.nesting import are_alike, copied, flatten, shown, unflatten
from credit_numba.rowwise.control.paths import as_condition, common_dtype, explore, have_one_shape, in_dtype
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.graph import Graph, current_graph
from credit_numba.rowwise.frontend.namespace import adapted
from credit_numba.rowwise.frontend.promotion import is_float
from credit_numba.rowwise.frontend.tracer import Tracer, lift
from credit_numba.rowwise.ir.types import Level
from credit_numba.rowwise.primitives.loop import loop

State = TypeVar("State")
_MOST_IDLE_ITERATIONS = 4096  # of an unrolled loop that adds no operations, and so meets no other limit
_MOST_NESTED_RETRIES = 3
_SIDE_EFFECT = (
    "the loop's function changes a value from outside itself, but it is traced once for all iterations; "
    "put that value in the state, and return it"
)


def fori_loop(lower: Any, upper: Any, body: Callable[[Any, State], State], state: State) -> State:
    """`for i in range(lower, upper): state = body(i, state)`, compiled once however long it runs.

    `state` is any nesting of arrays and numbers. The bounds may differ from row to row, but a gradient
    needs bounds that do not. Outside a row function it runs in Python.
    """
    _check_callable("body", body)
    graph, body = current_graph(), adapted(body)
    lower, upper = _bound("lower", lower), _bound("upper", upper)
    if graph is None:
        return _in_python(lower, upper, body, state)
    if isinstance(lower, int) and isinstance(upper, int):
        return _counted(graph, lower, upper, body, state)
    lower, upper = (Tracer(graph, lift(graph, bound).position) for bound in (lower, upper))
    return _Loop(graph, [body], state).run(
        lambda count, state: body(_as_int(lower + count), state), lambda count, *_: lower + count < upper
    )


def while_loop(
    cond: Callable[[State], Any], body: Callable[[State], State], state: State, max_steps: Any = 1000
) -> State:
    """`while cond(state): state = body(state)`, in which each row stops by itself.

    It is an error if `cond` still holds after `max_steps`. For a gradient, use `credit.custom_grad`.
    Outside a row function it runs in Python.
    """
    _check_callable("cond", cond)
    _check_callable("body", body)
    graph, cond, body = current_graph(), adapted(cond), adapted(body)
    max_steps = _bound("max_steps", max_steps)
    if isinstance(max_steps, int) and max_steps < 0:
        raise ArgumentError(f"max_steps is {max_steps}; use 0 or more")
    message = (
        f"a row's while_loop has not ended after max_steps{f'={max_steps}' * isinstance(max_steps, int)}; "
        "raise max_steps, or to stop there quietly, count the steps in the state and test that in cond"
    )
    if graph is None:
        for _ in range(max_steps):
            if not cond(copied(state)):
                return copied(state)
            state = body(copied(state))
        if cond(copied(state)):
            raise ArgumentError(message)
        return state

    def wanted(state: Any) -> Tracer:
        return explore(graph, lambda: _as_test(graph, cond(copied(state))))

    def iteration(count: Any, pair: Any) -> Any:
        following = explore(graph, lambda: body(copied(pair[0])))
        _check_alike(pair[0], following)
        return following, wanted(following)

    before = captured.contents(cond)
    starts = wanted(state)
    if captured.contents(cond) != before:
        raise starts.refusal(_SIDE_EFFECT)
    last = len(flatten(state)[0])
    state, is_unfinished = _Loop(graph, [cond, body], (state, starts)).run(
        iteration, lambda count, *members: members[last] & (count < max_steps)
    )
    graph.require((~is_unfinished).position, message)
    return state


def _check_callable(name: str, function: Any) -> None:
    if not callable(function):
        raise ArgumentTypeError(f"{name} is {function!r}; pass a function")


def _bound(name: str, value: Any) -> Any:
    """A Python int, or else a flat per-row int64."""
    if not isinstance(value, Tracer):
        try:
            bound = operator.index(value.item() if np.shape(value) == (1,) else value)
        except TypeError:
            raise ArgumentTypeError(f"{name} is {value!r}; pass an integer") from None
        if abs(bound) >= 2**62:
            raise ArgumentError(f"{name} is {bound}; the limit is 2**62")
        return bound
    if value.is_row or value.dtype.kind not in "iu":
        hint = f', and name it in credit.rowwise(per_row=["{value.argument}"])' * bool(value.argument)
        raise refusals.refusal(f"{name} is {value!r}; pass one integer for each row{hint * value.is_row}")
    graph, position = value.graph, value.graph.cast(value.position, INT64)
    return _bound(name, graph.value_of(position)) if value.level == Level.CALL else Tracer(graph, position)


def _as_test(graph: Graph, value: Any) -> Tracer:
    if not isinstance(value, Tracer | bool | int | float | np.generic | np.ndarray):
        raise refusals.refusal(f"cond returns {shown(value)}; return one bool")
    return as_condition(lift(graph, value))


def _as_int(value: Any) -> Tracer:
    """What `range` would give."""
    return lift(value.graph, 0).at(value.position)


def _in_python(lower: int, upper: int, body: Callable[..., Any], state: Any) -> Any:
    for number in range(lower, upper):
        state = body(number, copied(state))
    return copied(state)


def _counted(graph: Graph, lower: int, upper: int, body: Callable[..., Any], state: Any) -> Any:
    """Iterations that cannot be rolled, as when they index a list with `i` or change shapes, are unrolled."""

    def unrolled(number: int, state: Any) -> Any:
        before = captured.contents(body)
        following = explore(graph, lambda: body(number, copied(state)))
        if captured.contents(body) != before:
            raise _SideEffect(str(refusals.refusal(_SIDE_EFFECT)))
        if not are_alike(flatten(state)[1], flatten(following)[1]):
            _check_alike(state, following)
        return following

    def rolled(start: int, state: Any) -> Any:
        return _Loop(graph, [body], state, upper - start).run(
            lambda count, state: body(_as_int(count + start), state), lambda count, *_: count < upper - start
        )

    earlier, retries = graph.refusal, 0
    # The first iteration may settle the shapes, as when a sum of rows starts at 0.
    for number in range(lower, upper):
        if number < lower + 2:
            try:
                return rolled(number, state)
            except RowFunctionError as error:
                # Each loop that tries again doubles the time that a refusal takes.
                retries = vars(error).get("retries", 0)
                if isinstance(error, _SideEffect) or retries >= _MOST_NESTED_RETRIES:
                    raise
                graph.refusal = earlier
        size = len(graph.nodes)
        try:
            state = unrolled(number, state)
        except RowFunctionError as error:
            vars(error)["retries"] = retries + 1
            raise
        if len(graph.nodes) == size and number - lower > _MOST_IDLE_ITERATIONS:
            raise refusals.refusal(
                f"this loop needs `i` as a Python int, and so runs in Python, for over "
                f"{_MOST_IDLE_ITERATIONS:,} iterations; index an array with it, and not a list"
            )
    return copied(state)


class _SideEffect(RowFunctionError):
    """No other way to trace the loop can follow, since the value has been changed."""


class _Widened(Exception):
    """An iteration needs a wider dtype for the state than it was given."""


def _check_alike(state: Any, following: Any) -> None:
    (old, structure), (new, other) = flatten(state), flatten(following)
    graph: Any = current_graph()
    old, new = ([lift(graph, leaf) for leaf in side] for side in (old, new))
    if not (are_alike(structure, other) and all(map(have_one_shape, old, new))):
        raise refusals.refusal(
            f"the loop's state is {shown(state)}, and its body returns {shown(following)}; return the same "
            "nesting and shapes, and start a row as np.zeros_like(x) and not as 0"
        )


class _Loop:
    """Its members are the state's leaves, and then each random generator's count of draws."""

    def __init__(
        self, graph: Graph, functions: Sequence[Any], state: Any, iterations: int | None = None
    ) -> None:
        self._graph, self._functions, self._iterations = graph, functions, iterations
        leaves, self._structure = flatten(state)
        self._generators = list(graph.region.draws)
        self._first = [lift(graph, leaf).renewed() for leaf in (*leaves, *graph.region.draws.values())]
        self._held = [self._held_as(each, each) for each in self._first]
        self._following: list[Tracer] = []
        self._is_constant: list[bool] = []

    def run(self, body: Callable[[Any, Any], Any], goes_on: Callable[..., Any]) -> Any:
        """`goes_on` takes the count of iterations and the flat members."""
        graph, before = self._graph, captured.contents(*self._functions)
        # A row that is not on this path may hold anything, and might never stop.
        guard = graph.region.guard if self._iterations is None else None
        while True:
            try:
                final = loop(
                    goes_on if guard is None else lambda *members: goes_on(*members) & guard,
                    lambda count, *members: self._iteration(body, count, members),
                    graph,
                    self._held,
                    self._iterations,
                )
            except _Widened:
                continue
            finally:
                if captured.contents(*self._functions) != before:
                    graph.refusal = _SideEffect(str(refusals.refusal(_SIDE_EFFECT)))
                    raise graph.refusal
            return self._state([self._result(slot, each.position) for slot, each in enumerate(final)])

    def _state(self, members: Sequence[Tracer]) -> Any:
        count = len(members) - len(self._generators)
        self._graph.region.draws.update(zip(self._generators, members[count:], strict=True))
        return unflatten(members[:count], self._structure)

    def _held_as(self, held: Tracer, following: Tracer) -> Tracer:
        """The first value, in a dtype that holds the next too."""
        if following.dtype == FLOAT8:
            raise refusals.refusal("a float8 value can only be returned; cast to it after the loop")
        is_kept = held.dtype == following.dtype and held.was_cast and following.was_cast
        dtype = held.dtype if is_kept and held.level > Level.CALL else common_dtype(held, following)
        like = held if dtype == held.dtype or following.is_row != held.is_row else following
        result = like.at(self._graph.cast(held.position, dtype))
        result.was_cast = like.was_cast and dtype == like.dtype
        return result

    def _iteration(self, body: Callable[..., Any], count: Any, flat: Sequence[Tracer]) -> list[Tracer]:
        graph, members = self._graph, []
        for held, each in zip(self._held, flat, strict=True):
            members.append(
                in_dtype(held.at(each.position), held.dtype) if held.was_cast else held.at(each.position)
            )
        state = self._state(members)
        following = explore(graph, lambda: body(count, copied(state)))
        _check_alike(state, following)
        leaves = *flatten(following)[0], *[graph.region.draws[each] for each in self._generators]
        self._following = [lift(graph, leaf).renewed() for leaf in leaves]
        self._is_constant = [
            old.position == new.position for old, new in zip(flat, self._following, strict=True)
        ]
        dtypes = [self._held_as(*pair) for pair in zip(members, self._following, strict=True)]
        if any(wide.dtype != held.dtype for wide, held in zip(dtypes, self._held, strict=True)):
            self._held = [
                wide.at(graph.cast(first.position, wide.dtype)) if wide.dtype != held.dtype else held
                for wide, held, first in zip(dtypes, self._held, self._first, strict=True)
            ]
            raise _Widened
        return [
            Tracer(graph, graph.cast(new.position, held.dtype))
            for new, held in zip(self._following, self._held, strict=True)
        ]

    def _result(self, slot: int, position: int) -> Tracer:
        first, held, following = self._first[slot], self._held[slot], self._following[slot]
        if self._is_constant[slot]:
            return first
        is_of_kind = is_float(following) == is_float(held) and following.level > Level.CALL
        result = (following if is_of_kind else held).at(position)
        keeps_cast = following.was_cast and (self._iterations is not None or first.dtype == following.dtype)
        return in_dtype(result, following.dtype) if keeps_cast else result
