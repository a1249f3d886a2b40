"""`check_rowwise`: a row function's kernels against NumPy."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

from hypothesis import assume
from hypothesis import strategies as st

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.kernel.limits import CLUSTER_SIZES, MAX_THREADS, WARP_SIZE
from credit_numba.rowwise.function import row_function
from credit_numba.rowwise.op import Op
from credit_numba.rowwise.schedule import Schedule
from credit_numba.testing import strategies
from credit_numba.testing.arguments import LEADING, In, InOut, Out
from credit_numba.testing.backends import Target
from credit_numba.testing.capacity import capacity_edges, completed, threads_per_row
from credit_numba.testing.cases import Case, Cases, resized
from credit_numba.testing.choices import Names, check_row_function
from credit_numba.testing.reference import Reference, assert_unchanged
from credit_numba.testing.search import describe_arguments, explore

WIDTH = "N"
_MAX_SIMULATED_CAPACITY, _MAX_GPU_CAPACITY = 2**17, 2**22
# The simulator's time goes by threads, so it takes the largest clusters with the fewest rows.
_MAX_SIMULATED_THREADS = 512
_NOTES = {
    "argsort": 'The function orders equal values by column. NumPy does so only with kind="stable".',
    "row_number": "The function draws random numbers, which NumPy's generators do not repeat. Return the "
    "draws as a result of another row function, and use those in the reference.",
}


def check_rowwise(
    function: Op,
    reference: Callable[..., Any],
    *arguments: Any,
    keywords: Mapping[str, Any] | None = None,
    sizes: Mapping[Any, Any] | None = None,
    dtypes: Any = "all",
    values: Names = "normal",
    layouts: Names = "all",
    schedule: Schedule | None = None,
    capacity: bool = False,
    tolerance: float | None = None,
    examples: int = 20,
    seed: int = 0,
    backend: str = "simulator",
    simulator: Mapping[str, Any] | None = None,
    replay: Case | None = None,
) -> None:
    """Run `function` on generated cases, and raise the error of the smallest that fails.

    reference: takes the same arguments, as whole arrays with floats as float64, and returns the same results.
    arguments, keywords: `In` arrays, Hypothesis strategies and constants. With no `arguments`, each parameter
        that has no default is a row, `In(..., "N")`.
    sizes: a length, a list or a strategy for any name in the shapes.
    dtypes, values, layouts: what is drawn for an array that does not give its own.
    schedule: use this one, in place of drawing legal ones.
    capacity: draw "N" at the limits of registers and shared memory.
    tolerance: the relative error in norm, in place of the dtype's.
    examples, seed: how many cases, and which.
    backend: "simulator" or "gpu".
    simulator: options for `credit.simulate`, such as `{"arch": "sm_120"}`.
    replay: run only this case, as a failure prints it.
    """
    __tracebackhide__ = True
    by_name = tuple(keywords or {})
    named = _by_parameter(function, arguments, keywords or {})
    if schedule is not None and not isinstance(schedule, Schedule):
        raise ArgumentTypeError(f"schedule is {schedule!r}; pass a credit.Schedule, or None to draw them")
    expected, target = Reference(reference, tolerance, by_name), Target(backend, simulator)
    cases = Cases(named, sizes, dtypes, values, layouts, target.max_length)
    if capacity and (WIDTH not in cases.size_names or WIDTH in cases.given_sizes):
        raise ArgumentError(
            f"capacity draws the size {WIDTH!r}; give the width that name, and no entry in sizes"
        )
    cases.check_sizes_are_used()
    cases.keep_rows_apart(WIDTH, target.max_length)

    def run(case: Case) -> None:
        __tracebackhide__ = True
        before, after = cases.build(case), cases.build(case)
        try:
            with target.running(case["interleaving"]):
                returned = _with(function, after, by_name)(schedule=Schedule(**case["schedule"]))
            results = {"the result": returned}
            if isinstance(returned, tuple):
                results = {f"result {position}": result for position, result in enumerate(returned)}
            assert_unchanged(before, after)
            expected.compare(before, results, {})
        except Exception as error:
            error.add_note(describe_arguments(before))
            if isinstance(error, AssertionError):
                for note in _advice(function, _with(function, before, by_name)):
                    error.add_note(note)
            raise

    def scheduled(cases: Cases) -> st.SearchStrategy[Case]:
        scheduler = _Scheduler(function, by_name, cases, target, schedule)
        return st.composite(scheduler.at_capacity if capacity else scheduler.anywhere)()

    if replay is None:
        explore(cases, scheduled, run, examples, seed, every_kind=not target.is_gpu)
        expected.require_evidence()
    else:
        cases.check_replay(replay, "schedule")
        run(replay)


def _advice(function: Any, call: functools.partial[Any]) -> list[str]:
    """Why a reference may differ from a function that is right."""
    compiled = row_function(function)
    graph = compiled.compilation(compiled.take(call.args, call.keywords)).traced.graph
    return [note for op, note in _NOTES.items() if any(node.op == op for node in graph.nodes)]


def _by_parameter(function: Any, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> dict[str, Any]:
    check_row_function(function)
    signature = inspect.signature(function)
    arguments = arguments or tuple(
        In(..., WIDTH)
        for name, parameter in signature.parameters.items()
        if parameter.default is parameter.empty and name not in keywords
    )
    axis = {"axis": keywords["axis"]} if "axis" in keywords and "axis" not in signature.parameters else {}
    try:
        own = {name: value for name, value in keywords.items() if name not in axis}
        named = dict(signature.bind(*arguments, **own).arguments) | axis
    except TypeError as error:
        raise ArgumentTypeError(
            f"{function!r}: {error}; describe each argument after the reference"
        ) from None
    for name, argument in named.items():
        if isinstance(argument, Out | InOut):
            raise ArgumentTypeError(f"{name} is written to, but a row function returns its results; use In")
    return named


def _with(
    call: Callable[..., Any], arguments: dict[str, Any], by_name: tuple[str, ...]
) -> functools.partial[Any]:
    positional = [value for name, value in arguments.items() if name not in by_name]
    return functools.partial(call, *positional, **{name: arguments[name] for name in by_name})


@dataclasses.dataclass
class _Scheduler:
    """Draws a case together with a schedule that can run it."""

    function: Op
    by_name: tuple[str, ...]
    cases: Cases
    target: Target
    fixed: Schedule | None

    def anywhere(self, draw: st.DrawFn) -> Case:
        case = draw(self.cases.strategy())
        if self.fixed is not None:
            return _scheduled(case, self.fixed)
        arguments = self.cases.build(case)
        call = _with(self.function, arguments, self.by_name)
        rows = math.prod(case["sizes"].get(LEADING, ()))

        def is_quick(schedule: Schedule) -> bool:
            if self.target.is_gpu:
                return True
            threads = threads_per_row(self.function.schedule(*call.args, schedule=schedule, **call.keywords))
            return threads <= max(_MAX_SIMULATED_THREADS // max(rows, 1), 2 * WARP_SIZE)

        limit = {"max_threads": MAX_THREADS} if self.target.is_gpu else {}
        with self.target.running():
            legal = strategies.schedules(self.function, call.args, call.keywords, **limit)
            return _scheduled(case, draw(legal.filter(is_quick)))

    def at_capacity(self, draw: st.DrawFn) -> Case:
        case = draw(self.cases.strategy())
        if LEADING in case["sizes"] and LEADING not in self.cases.given_sizes and not self.target.is_gpu:
            case["sizes"][LEADING] = ()
        schedule = self.fixed or Schedule(
            cluster=draw(st.sampled_from([*CLUSTER_SIZES, None] if self.target.is_gpu else [1, 2])),
            threads=draw(st.sampled_from([32, 256, MAX_THREADS, None] if self.target.is_gpu else [32, 64])),
            keep=draw(st.sampled_from(["registers", "shared", None])),
        )

        def at_width(width: int) -> Callable[..., Schedule]:
            blanks = self.cases.blanks(resized(case, **{WIDTH: width}))
            return _with(self.function.schedule, blanks, self.by_name)

        widest = _MAX_GPU_CAPACITY if self.target.is_gpu else _MAX_SIMULATED_CAPACITY
        with self.target.running():
            assume(edges := capacity_edges(at_width, schedule, widest))
            case["sizes"][WIDTH] = draw(st.sampled_from(edges)) + draw(st.sampled_from([0, 1, -1]))
            if not completed(_with(self.function.schedule, self.cases.build(case), self.by_name), schedule):
                schedule = dataclasses.replace(
                    schedule, keep=None
                )  # past the limit, something must still run
        return _scheduled(case, schedule)


def _scheduled(case: Case, schedule: Schedule) -> Case:
    fields = {name: value for name, value in dataclasses.asdict(schedule).items() if value is not None}
    return case | {"schedule": fields}
