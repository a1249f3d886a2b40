"""`if` on per-row values. The code runs once for each way through it, and each row selects its own result."""

import dis
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from credit_numba.errors import CreditError
from credit_numba.intrinsics.convert import BOOL, FLOAT8, INT64
from credit_numba.kernel.nested import check_nesting, map_leaves
from credit_numba.rowwise.control import captured
from credit_numba.rowwise.control.nesting import are_alike, flatten, own_copy, shown, unflatten
from credit_numba.rowwise.frontend import refusals, samples
from credit_numba.rowwise.frontend.graph import MOST_OPERATIONS, Graph, current_graph
from credit_numba.rowwise.frontend.made import settled
from credit_numba.rowwise.frontend.namespace import adapted
from credit_numba.rowwise.frontend.outside.owners import Owner, owner_of_module
from credit_numba.rowwise.frontend.promotion import is_float, result_dtype, working_dtype
from credit_numba.rowwise.frontend.purity import unwatched
from credit_numba.rowwise.frontend.regions import Region, entered
from credit_numba.rowwise.frontend.tracer import Tracer, implements, lift
from credit_numba.rowwise.ir.types import Level
from credit_numba.rowwise.primitives.branch import Branch
from credit_numba.rowwise.primitives.index import pick

MOST_PATHS = 128
_TOO_MANY_PATHS = (
    f"conditions on per-row values give this code over {MOST_PATHS} paths, which is the limit; write a "
    "`while` on data as credit.while_loop, a long loop with an `if` as credit.fori_loop, or use np.where"
)
_WHOLE_ROW = (
    "the truth value of an array with more than one element is ambiguous; use .any() or .all() for one "
    "answer, or np.where, np.maximum and the operators & | ~ for one in each element"
)
_UNREPEATABLE = (
    "this code runs once for each path through its conditions, and came to another condition this time; "
    "it must not change values outside itself"
)
_MOST_MESSAGE_CHARACTERS = 400
Decisions = tuple[bool, ...]


@implements("bool")
@unwatched
def truth(value: Tracer) -> bool:
    """A scalar's is known now, and the function is traced again for a call with the other answer."""
    graph, condition = value.graph, as_condition(value).position
    if graph.nodes[condition].level == Level.CALL:
        return bool(graph.value_of(condition))
    if graph.region is None or graph.region.path is None:
        raise value.refusal(refusals.NEEDS_NUMBER)
    is_negated = graph.nodes[condition].op == "invert"
    condition = graph.nodes[condition].operands[0] if is_negated else condition
    graph.region.path.count_test()
    if condition not in graph.region.decided:
        graph.region.narrow(condition, graph.region.path.decide(condition))
    return graph.region.decided[condition] != is_negated


def as_condition(value: Tracer) -> Any:
    """One flat bool."""
    graph = value.graph
    if value.is_masked or value.size != 1:
        raise value.refusal(_WHOLE_ROW)
    flat = Tracer(graph, value.position)
    flat = pick(flat, Tracer(graph, graph.constant(0, INT64))) if flat.is_row else flat
    return Tracer(graph, graph.cast(flat.position, BOOL))


class _Outcome(NamedTuple):
    value: Any
    draws: dict[Any, Any]


class _Paths:
    """Forks near the start are run first, and a run keeps to its last answer, so too many show early."""

    def __init__(self, graph: Graph, run: Callable[[], Any]) -> None:
        self._graph, self._run = graph, run
        self._starts: list[Decisions] = [()]  # of each path that is known of
        self._conditions: dict[Decisions, int] = {}  # the one that follows these decisions
        self._start: Decisions = ()
        self._made: Decisions = ()
        self._tests = 0  # in the run in progress
        self.errors: list[Exception] = []

    def count_test(self) -> None:
        """A `while` that never changes its condition would meet no other limit."""
        self._tests += 1
        if self._tests > MOST_OPERATIONS:
            self._graph.refusal = refusals.refusal(_TOO_MANY_PATHS)
            raise self._graph.refusal

    def decide(self, condition: int) -> bool:
        graph, made, start = self._graph, self._made, self._start
        is_true = start[min(len(made), len(start) - 1)] if start else True
        if len(made) >= len(start):
            self._starts.append((*made, not is_true))
        is_repeated = self._conditions.setdefault(made, condition) == condition
        if len(self._starts) > MOST_PATHS or not is_repeated:
            graph.refusal = refusals.refusal(_TOO_MANY_PATHS if is_repeated else _UNREPEATABLE)
            raise graph.refusal
        self._made = (*made, is_true)
        graph.step(is_true)
        return is_true

    def outcome(self) -> _Outcome | None:
        """That of all paths together, or None if all of them raise."""
        site, outcomes = self._graph.site, dict[Decisions, _Outcome | None]()
        for start in self._starts:  # it grows as they run
            self._start, self._made, self._tests, self._graph.site = start, (), 0, site
            outcome = self._one()
            if len(self._made) < len(start):
                raise refusals.refusal(_UNREPEATABLE)
            outcomes[self._made] = outcome
        for made in sorted(self._conditions, key=len, reverse=True):
            first, second = outcomes[*made, True], outcomes[*made, False]
            outcomes[made] = (
                self._merged(self._conditions[made], first, second) if first and second else first or second
            )
        return outcomes[()]

    def _one(self) -> _Outcome | None:
        with entered(self._graph, path=self) as region:
            try:
                return _Outcome(self._run(), region.draws)
            except Exception as error:
                if not self._made or self._graph.refusal or (message := _raised_by_user(error)) is None:
                    raise
                self._graph.require(self._graph.constant(False, BOOL), message)
                self.errors.append(error)
                return None

    @unwatched
    def _merged(self, condition: int, first: _Outcome, second: _Outcome) -> _Outcome:
        graph = self._graph
        (left, structure), (right, other) = flatten(first.value), flatten(second.value)
        left, right = ([lift(graph, leaf) for leaf in side] for side in (left, right))
        if not (are_alike(structure, other) and all(map(have_one_shape, left, right))):
            raise refusals.refusal(
                f"one path through the function's conditions gives {shown(first.value)}, and another "
                f"{shown(second.value)}; every row needs the same shapes, so return np.zeros_like(x) for 0, "
                "or np.nan for None"
            )
        test = Tracer(graph, condition)
        draws = {
            key: chosen(test, first.draws[key], second.draws[key])
            for key in (graph.region.draws if graph.region else ())
        }
        return _Outcome(
            unflatten([chosen(test, *pair) for pair in zip(left, right, strict=True)], structure), draws
        )


def explore(graph: Graph, run: Callable[[], Any]) -> Any:
    """What `run` returns in each row. It must start afresh each time, on its own copies of arrays."""
    site, paths = graph.site, _Paths(graph, run)
    outcome = paths.outcome()
    graph.site = site
    graph.step("explored")
    if outcome is None:
        raise paths.errors[0]
    outer: Region | None = graph.region
    if outer is not None:
        outer.draws = {key: outcome.draws[key] for key in outer.draws}
    return outcome.value


def explore_apart(graph: Graph, function: Any, run: Callable[[], Any]) -> Any:
    """For a call of `function` in a body, so that its paths do not multiply the caller's.

    If it could write the caller's arrays, then only the caller can start afresh.
    """
    return run() if captured.has_arrays(function) else explore(graph, run)


@implements("along_every_path")
def _call(function: Any, given: tuple[Any, ...], named: dict[str, Any], is_inlined: bool) -> Any:
    """A user's row function, called from outside or from another."""

    def run() -> Any:
        own = {name: map_leaves(own_copy, value) for name, value in named.items()}
        returned = adapted(function)(*[map_leaves(own_copy, value) for value in given], **own)
        check_nesting("the row function's result", returned)
        return map_leaves(result, returned)

    def result(value: Any) -> Any:
        value = lift(graph, value) if type(value := settled(value)) is np.ndarray else value
        if not is_inlined and isinstance(value, Tracer) and graph.loops[lift(graph, value).position]:
            raise value.refusal("a value has left a loop's body by a side effect; return it in the state")
        return value

    graph: Any = current_graph()
    return explore_apart(graph, function, run) if is_inlined else explore(graph, run)


def have_one_shape(first: Tracer, second: Tracer) -> bool:
    """A `[..., 1]` argument has the shape (1,), and passes for a number."""
    return first.shape == second.shape or not (first.is_row or second.is_row)


def chosen(condition: Tracer, when_true: Any, when_false: Any) -> Tracer:
    """One of two values of one shape, by a flat per-row bool."""
    graph = condition.graph
    sides = first, second = [lift(graph, when_true), lift(graph, when_false)]
    if first.position == second.position:
        return first
    if FLOAT8 in (first.dtype, second.dtype):
        if not all(side.dtype == FLOAT8 and side.node.op == "cast" for side in sides):
            raise refusals.refusal("a float8 value can only be returned; cast to it last, on every path")
        wide = chosen(condition, *[side.at(side.node.operands[0]) for side in sides])
        return in_dtype(wide, FLOAT8)
    dtype = common_dtype(first, second)
    operands = [graph.cast(side.position, working_dtype(dtype)) for side in sides]
    position = graph.cast(graph.add(Branch(), condition.position, *operands), dtype)
    like = max(sides, key=lambda side: (side.is_row, _strength(side, dtype)))
    result = like.at(graph.spread(position, like.size) if like.is_row else position)
    is_cast = like.was_cast and all(side.dtype == like.dtype or side.level == Level.CALL for side in sides)
    return in_dtype(result, like.dtype) if is_cast and is_float(like) == is_float(result) else result


def common_dtype(*values: Tracer) -> np.dtype:
    """That in which a row can hold any of them."""
    dtype = result_dtype(values)
    is_of_scalars = all(value.level == Level.CALL for value in values)
    return values[0].graph.arithmetic if is_of_scalars and dtype.kind == "f" else dtype


def in_dtype(value: Tracer, dtype: np.dtype) -> Tracer:
    """As after the user's own `astype`."""
    result = value.at(value.graph.cast(value.position, dtype))
    result.was_cast = True
    return result


def _strength(value: Tracer, dtype: np.dtype) -> tuple[bool, ...]:
    """NumPy's type for the merged value is that of the stronger side."""
    is_of_kind = is_float(value) or (dtype.kind != "f" and (value.dtype == BOOL) == (dtype == BOOL))
    return is_of_kind, not samples.is_python_number(value.sample), value.dtype == dtype, value.was_cast


def _raised_by_user(error: Exception) -> str | None:
    """The message for an error from the user's own `raise` or `assert`. Any other is a fault in the body."""
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    if last is None or isinstance(error, CreditError):
        return None
    frame = last.tb_frame
    is_users = owner_of_module(frame.f_globals.get("__name__")) is Owner.USER
    if not is_users or dis.opname[frame.f_code.co_code[last.tb_lasti]] != "RAISE_VARARGS":
        return None
    text = traceback.format_exception_only(error)[0].strip()[:_MOST_MESSAGE_CHARACTERS]
    place = f"{frame.f_code.co_filename}:{last.tb_lineno}, in {frame.f_code.co_name}"
    return "".join(
        each if each.isprintable() else ascii(each)[1:-1] for each in f"{place}: a row raised {text}"
    )
