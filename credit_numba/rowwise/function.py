"""`credit.rowwise`: one row's mathematics, callable on whole arrays."""

import copy
import functools
from collections.abc import Callable, Collection, Sequence
from types import FunctionType
from typing import Any, overload

import numpy as np

from credit_numba.cost import devices
from credit_numba.dispatch.launch_cache.recording import Numbers
from credit_numba.dispatch.placement import select_backend
from credit_numba.errors import ArgumentError, DeviceError
from credit_numba.gpu.compiler import Compiled, compile_kernel
from credit_numba.gpu.device import Device
from credit_numba.kernel.backend import Backend, Source
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.cache import BoundedCache
from credit_numba.kernel.limits import limits_of
from credit_numba.kernel.nested import leaves
from credit_numba.location import is_in_package
from credit_numba.rowwise.autodiff.derivative import Derivative
from credit_numba.rowwise.compile import Compilation, compile_body
from credit_numba.rowwise.explain.facts import Explanation
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.arguments import Argument, Static, take
from credit_numba.rowwise.frontend.batch import Batch
from credit_numba.rowwise.frontend.definition import Definition, Rules, Taken, Written
from credit_numba.rowwise.frontend.outside.recorded import Recorded
from credit_numba.rowwise.frontend.outside.watch import OUTSIDE, Snapshot, Watched
from credit_numba.rowwise.frontend.questions import Answered, agree
from credit_numba.rowwise.frontend.trace import SKIP, trace
from credit_numba.rowwise.frontend.tracer import Tracer, on_copies
from credit_numba.rowwise.op import Arguments, Op, Origin
from credit_numba.rowwise.runtime import pickling
from credit_numba.rowwise.runtime.call import Call, Pending
from credit_numba.rowwise.runtime.layout import Layout
from credit_numba.rowwise.runtime.out import take_out
from credit_numba.rowwise.runtime.plan import Plan, Target, target_of
from credit_numba.rowwise.runtime.tuning import seconds_per_call
from credit_numba.rowwise.schedule import Schedule, checked
from credit_numba.rowwise.targets.cuda.emit.kernel import kernel_source
from credit_numba.rowwise.targets.cuda.schedule.addressing import ADDRESS_PERIOD
from credit_numba.rowwise.targets.cuda.schedule.variant import Variant


@overload
def rowwise(function: Callable[..., Any], *, per_row: str | Collection[str] = ()) -> "RowFunction": ...
@overload
def rowwise(*, per_row: str | Collection[str] = ()) -> Callable[[Callable[..., Any]], "RowFunction"]: ...
def rowwise(function: Callable[..., Any] | None = None, *, per_row: str | Collection[str] = ()) -> Any:
    """Compile a NumPy function of one row into one clustered kernel over all rows.

    `[..., N]` arguments are rows, `[N]` is shared by all rows, and `[..., 1]` is one value per row.
    Arguments named in `per_row` are one value per row as `[...]` too.
    """
    decorate = row_op(per_row=(per_row,) if isinstance(per_row, str) else tuple(per_row), widens=True)
    return decorate if function is None else decorate(function)


def row_op(**rules: Any) -> Callable[[Callable[..., Any]], "RowFunction"]:
    """`rowwise` with any of the `Rules`."""

    def decorate(function: Callable[..., Any]) -> RowFunction:
        is_shipped = isinstance(function, FunctionType) and is_in_package(function.__code__)
        op = RowFunction((Written if is_shipped else Watched)(function, Rules(**rules)))
        vars(op).update(getattr(function, "__dict__", {}) | vars(op))
        functools.update_wrapper(op, function, updated=())
        return op

    return decorate


class RowFunction(Op):
    """Its methods that `Op` lacks take `taken` arguments: buffers, numbers and `Static` values."""

    def __init__(self, definition: Definition, origin: Origin | None = None) -> None:
        super().__init__(definition.name, definition.signature, origin)
        self._definition = definition
        if isinstance(definition, Watched):
            self._watched = definition
        self._calls: BoundedCache[Call] = BoundedCache()
        self._layouts: BoundedCache[Layout] = BoundedCache()
        self._tuned: dict[Any, tuple[Any, Call]] = {}  # each with the recorded body that it was timed with
        self._sources: BoundedCache[Source] = BoundedCache()

    def __deepcopy__(self, memo: Any) -> Op:
        """A copied model's method reads the copy's attributes. A plain function is its own copy."""
        if not isinstance(definition := self._definition, Watched):
            return super().__deepcopy__(memo)
        function = copy.deepcopy(definition.function, memo)
        return (
            self if function is definition.function else rowwise(function, per_row=definition.rules.per_row)
        )

    def __reduce__(self) -> Any:
        if not isinstance(definition := self._definition, Watched):
            return super().__reduce__()
        return pickling.reduce(self, definition.function, tuple(definition.rules.per_row))

    @functools.cached_property
    def _alias(self) -> pickling.Alias:
        return pickling.Alias(vars(self)["__wrapped__"])

    def _start(self, arguments: Arguments, schedule: Schedule | None, out: Any, skip: Any = None) -> Pending:
        taken = self._taken(arguments, schedule)
        call, given = self._prepared(taken, schedule, out, skip)
        return call.start(taken, given)

    def _prepared(
        self, taken: Taken, schedule: Schedule | None, out: Any, skip: Any = None
    ) -> tuple[Call, Sequence[Buffer | None]]:
        """The call, and its `out` as buffers. It adds `skip` to `taken`."""
        given, overwritten = ((), ()) if out is None else take_out(out, self._layout_of(taken), taken)
        if skip is not None:
            taken[SKIP] = take("skip", skip)
        return self._call(taken, schedule, given, overwritten), given

    def _numbers(self, arguments: Arguments) -> Numbers | None:
        rules, given = self._definition.rules, _take_all(arguments)
        if any(isinstance(each, Buffer) and not each.size for each in given.values()):
            return None  # with no kernel, no formula would check an index
        given |= {name: each._replace(owner=None) for name, each in given.items() if isinstance(each, Buffer)}
        is_number = {name: isinstance(each, int | float) for name, each in rules.apply(given.copy()).items()}
        answered = () if self._watched is None else _recorded(self._watched, arguments[OUTSIDE], given)[1]

        def checked_with(numbers: Taken) -> Taken | None:
            taken = rules.apply(given | numbers)
            if [isinstance(value, int | float) for value in taken.values()] != [*is_number.values()]:
                return None  # one of them specialises
            return taken if agree(answered, taken) else None

        return Numbers([name for name in is_number if is_number[name]], checked_with)

    def _layout(self, arguments: Arguments) -> Layout:
        return self._layout_of(self._taken(arguments))

    def _main(self, arguments: Arguments, schedule: Schedule | None) -> tuple["RowFunction", Taken]:
        return self, self._taken(arguments, schedule)

    def _inline(self, arguments: Arguments, out: Any) -> Any:
        if out is not None:
            raise refusals.refusal(
                f"{self._name} takes no `out` inside a row function; use the returned value"
            )
        returned = on_copies(functools.partial(self._definition.body, is_inlined=True), arguments)
        if any(isinstance(value, Tracer) and value.node.op == "over_rows" for value in leaves(returned)):
            raise refusals.refusal(f'the body sees one row, so call {self._name} with reduction="none"')
        return returned

    def _differentiate(self, origin: Origin) -> "RowFunction":
        return RowFunction(Derivative(self._definition, origin), origin)

    def _take(self, given: tuple[Any, ...], named: dict[str, Any]) -> Taken:
        return self._taken(self._bind(given, named)[0])

    def _taken(self, arguments: Arguments, schedule: Schedule | None = None) -> Taken:
        rules = self._definition.rules
        if schedule is not None and checked(schedule).batch_invariant:
            # One row's value, `values[row]`, must take the path that the whole array takes.
            names = [*rules.per_row, *rules.per_row_if_integer]
            lone = {
                name: np.asarray(arguments[name]) for name in names if isinstance(arguments[name], np.generic)
            }
            arguments = arguments | lone
        taken = rules.apply(_take_all(arguments))
        if self._watched is not None:
            taken[OUTSIDE] = Static(_recorded(self._watched, arguments[OUTSIDE], taken)[0])
        return taken

    def _layout_of(self, taken: Taken) -> Layout:
        key = tuple([(name, _what_a_layout_depends_on(value)) for name, value in taken.items()])
        if (layout := self._layouts.get(key)) is not None:
            return layout
        traced = trace(self._definition.body, taken, self._batch(taken))
        batch, results = traced.batch, [(result.labels, result.dtype) for result in traced.results]
        labels = {name: each for name, each in batch.labels.items() if name in taken}
        shapes = [batch.shape_of(each) for each, _ in results]
        return self._layouts.add(key, Layout(labels, results, traced.pack, shapes, batch.row_labels))

    def _call(
        self,
        taken: Taken,
        schedule: Schedule | None,
        out: Sequence[Buffer | None] = (),
        overwritten: Sequence[str] = (),
    ) -> Call:
        backend = select_backend({name: value for name, value in taken.items() if isinstance(value, Buffer)})
        wanted = checked(schedule)
        key = _key(taken, wanted, backend)
        run, calls = None, self._calls
        if OUTSIDE in taken:
            run = taken[OUTSIDE].value
            calls = run.calls.setdefault(self, BoundedCache())
        timed_with, tuned = self._tuned.get(key, (None, None)) if self._tuned else (None, None)
        if out or timed_with is not run:
            wanted = tuned.plan.schedule if tuned else wanted
            key = (key, wanted, *overwritten, *[each and _what_a_plan_depends_on(each) for each in out])
        elif tuned:
            return tuned
        if (call := calls.get(key)) is not None:
            return call
        compilation, target = self._compilation(taken, overwritten), target_of(backend)
        plan = Plan(compilation, target, wanted, self._source, out)
        if (tuned or SKIP in taken) and not _can_run(plan):
            # The schedule was chosen for a kernel that needs a little less room.
            plan = Plan(compilation, target, Schedule(), self._source, out)
        return calls.add(key, Call(plan))

    def _batch(self, taken: Taken) -> Batch:
        batch = self._definition.batch(taken)
        return batch.with_passive(SKIP, taken[SKIP]) if SKIP in taken else batch

    def _compilation(self, taken: Taken, overwritten: Collection[str] = ()) -> Compilation:
        return compile_body(self._definition.body, taken, self._batch(taken), overwritten)

    def _plan(self, taken: Taken, schedule: Schedule | None) -> Plan:
        return self._call(taken, schedule).plan

    def _new_plan(self, taken: Taken, wanted: Schedule, target: Target) -> Plan:
        return Plan(self._compilation(taken), target, wanted, self._source)

    def _source(self, variant: Variant) -> Source:
        return self._sources.get(variant) or self._sources.add(variant, kernel_source(variant, self._name))

    def _explain(self, name: str, taken: Taken, schedule: Schedule | None, device: Any) -> Explanation:
        if device is None:
            return Explanation(name, self._plan(taken, schedule))
        costs = devices.named(device)
        target = Target(None, costs.profile.limits, costs)
        return Explanation(name, self._new_plan(taken, checked(schedule), target))

    def _compile(self, taken: Taken, schedule: Schedule | None, arch: str) -> Compiled:
        plan = self._new_plan(taken, checked(schedule), Target(None, limits_of(arch), devices.reference()))
        return compile_kernel(plan.source, plan.kernel_arguments(), arch)

    def _tune(self, taken: Taken, schedule: Schedule | None, candidates: int) -> Schedule:
        call = self._call(taken, schedule)
        plan = call.plan
        if not isinstance(device := plan.target.backend, Device):
            raise DeviceError(
                f"{self._name}.tune times kernels, so it needs a GPU, outside credit.simulate(); "
                f"{self._name}.explain predicts their times"
            )
        if not plan.is_empty:
            with_totals, launches = call.totals(taken)
            for launch in launches:
                launch()
            rivals = [plan.using(variant) for variant in plan.ranking().legal[:candidates]]
            seconds = seconds_per_call(device, rivals, with_totals)
            plan = rivals[seconds.index(min(seconds))]
            run = taken[OUTSIDE].value if OUTSIDE in taken else None
            self._tuned[_key(taken, plan.wanted, device)] = run, Call(plan)
        return plan.schedule


def _take_all(arguments: Arguments) -> Taken:
    return {name: take(name, value) for name, value in arguments.items() if name != OUTSIDE}


def _recorded(watched: Watched, snapshot: Snapshot, taken: Taken) -> tuple[Recorded, Sequence[Answered]]:
    own = {name: taken[name] for name in watched.signature.parameters}
    return watched.recorded(snapshot, own, tuple(map(_what_a_layout_depends_on, own.values())))


def _can_run(plan: Plan) -> bool:
    try:
        return plan.is_empty or bool(plan.variant)
    except ArgumentError:
        return False


def _key(taken: Taken, wanted: Schedule, backend: Backend | None) -> tuple[Any, ...]:
    """It leaves out the outside values, so that a tuned schedule outlasts them."""
    if OUTSIDE in taken:
        taken = {name: value for name, value in taken.items() if name != OUTSIDE}
    return (backend, wanted, *taken, *map(_what_a_plan_depends_on, taken.values()))


def _what_a_plan_depends_on(argument: Argument) -> Any:
    if isinstance(argument, Buffer):
        return (
            argument.shape,
            argument.strides,
            argument.dtype,
            argument.pointer % ADDRESS_PERIOD,
            argument.device,
        )
    return _what_a_layout_depends_on(argument)


def _what_a_layout_depends_on(argument: Argument) -> Any:
    if isinstance(argument, Buffer):
        return argument.shape, argument.dtype
    if not isinstance(argument, Static):
        return type(argument)
    if isinstance(argument.value, Recorded):
        return argument.value.digest
    # With its type or text, because a dtype equals its own name, and (1,) equals (1.0,).
    return (
        repr(argument.value) if isinstance(argument.value, tuple) else (type(argument.value), argument.value)
    )
