"""The implementation of an op that is one row function: it compiles, plans and caches each kind of call."""

import functools
from collections.abc import Callable, Collection, Hashable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from credit_numba.cost import devices
from credit_numba.dispatch.allocation import model_among, refuses_captured_scratch
from credit_numba.dispatch.launch_cache.recording import Numbers
from credit_numba.dispatch.placement import select_backend
from credit_numba.errors import CreditError, DeviceError
from credit_numba.gpu.compiler import Compiled, compile_kernel
from credit_numba.gpu.device import Device
from credit_numba.gpu.driver import sparing_captures
from credit_numba.kernel.backend import Source
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.cache import BoundedCache
from credit_numba.kernel.limits import limits_of
from credit_numba.kernel.nested import leaves
from credit_numba.location import is_in_package
from credit_numba.rowwise.autodiff.derivative import Derivative
from credit_numba.rowwise.autodiff.origin import Origin
from credit_numba.rowwise.compile import Compilation, compile_body
from credit_numba.rowwise.explain.facts import Explanation
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.arguments import Static
from credit_numba.rowwise.frontend.definition import Definition, Rules, Taken, Written
from credit_numba.rowwise.frontend.graph import VARYING
from credit_numba.rowwise.frontend.outside.watch import OUTSIDE, Watched
from credit_numba.rowwise.frontend.questions import Answered, agree
from credit_numba.rowwise.frontend.trace import trace
from credit_numba.rowwise.frontend.tracer import Tracer
from credit_numba.rowwise.functions.inlining import inlined
from credit_numba.rowwise.primitives.reduce import TOTAL
from credit_numba.rowwise.runtime.call import Call, Pending
from credit_numba.rowwise.runtime.keys import call_key, layout_key, plan_key
from credit_numba.rowwise.runtime.layout import Layout
from credit_numba.rowwise.runtime.moved import Copy, Moved, as_rows
from credit_numba.rowwise.runtime.moved_results import RESULTS, MovedResults
from credit_numba.rowwise.runtime.op_impl import Arguments, OpBase, OpImpl, impl
from credit_numba.rowwise.runtime.out import take_out
from credit_numba.rowwise.runtime.plan import Plan, Target, target_of
from credit_numba.rowwise.runtime.symmetry import is_symmetric
from credit_numba.rowwise.runtime.tuned import Tuned, save
from credit_numba.rowwise.runtime.tuning import seconds_per_call
from credit_numba.rowwise.runtime.write_condition import SKIP_WRITES, with_flag
from credit_numba.rowwise.schedule import Schedule, checked
from credit_numba.rowwise.targets.cuda.emit.kernel import kernel_source
from credit_numba.rowwise.targets.cuda.schedule.variant import Variant


class RowFunction(OpImpl):
    """Its methods that `OpImpl` lacks take `taken` arguments: buffers, numbers and `Static` values."""

    def __init__(self, definition: Definition, origin: Origin | None = None) -> None:
        super().__init__(definition.name, definition.signature, origin)
        self.definition = definition
        self.takes_axis = definition.rules.has_axis or "axis" not in self.names
        if isinstance(definition, Watched):
            self.watched = definition
        self._calls: BoundedCache[Call] = BoundedCache()
        self._layouts: BoundedCache[Layout] = BoundedCache()
        self._tuned: dict[Any, tuple[Any, Call]] = {}  # each with the recorded body that it was timed with
        self._sources: BoundedCache[Source] = BoundedCache()

    @classmethod
    def of(cls, function: Callable[..., Any], **rules: Any) -> "RowFunction":
        """`rules` are the fields of `Rules`. Only a user's function is watched for outside values."""
        is_shipped = isinstance(function, FunctionType) and is_in_package(function.__code__)
        made = cls((Written if is_shipped else Watched)(function, Rules(**rules)))
        if is_shipped:
            made.module = function.__module__
        return made

    def start(self, arguments: Arguments, schedule: Schedule | None, out: Any) -> Pending:
        with sparing_captures():
            taken, moved = self._moved_last(arguments, schedule)
            if (results := MovedResults.of(arguments, taken, moved, self._layout_of)) is None:
                call, given = self.prepared(taken, schedule, out)
                return call.start(taken, given)
            return results.start(
                out, lambda taken, *written: self._call(taken, schedule, *written), start_copy
            )

    def prepared(
        self, taken: Taken, schedule: Schedule | None, out: Any
    ) -> tuple[Call, Sequence[Buffer | None]]:
        """The call, and its `out` as buffers."""
        given, overwritten = ((), ()) if out is None else take_out(out, self._layout_of(taken), taken)
        return self._call(taken, schedule, given, overwritten), given

    def numbers(self, arguments: Arguments) -> Numbers | None:
        given, _ = as_rows(self, rules := self.definition.rules, arguments)
        if any(isinstance(each, Buffer) and not each.size for each in given.values()):
            return None  # with no kernel, no formula would check an index
        given |= {name: each._replace(owner=None) for name, each in given.items() if isinstance(each, Buffer)}
        is_number = {name: isinstance(each, int | float) for name, each in rules.apply(given.copy()).items()}
        answered: Sequence[Answered] = ()
        if self.watched is not None:
            if (found := arguments[OUTSIDE].runs.find(*_own(self.watched, given))) is None:
                return None
            answered = found[1]

        def checked_with(numbers: Taken) -> Taken | None:
            taken = rules.apply(given | numbers)
            if [isinstance(value, int | float) for value in taken.values()] != [*is_number.values()]:
                return None  # one of them specialises
            return taken if agree(answered, taken) else None

        return Numbers([name for name in is_number if is_number[name]], checked_with)

    def layout(self, arguments: Arguments) -> Layout:
        with sparing_captures():
            taken, moved = self._moved_last(arguments)
            return self._layout_of(taken) if moved is None else moved.layout(self._layout_of(taken))

    def main(
        self, arguments: Arguments, schedule: Schedule | None, with_copies: bool = False
    ) -> tuple["RowFunction", Taken]:
        taken, moved = self._moved_last(arguments, schedule)
        results = MovedResults.of(arguments, taken, moved, self._layout_of)
        taken = taken if results is None else results.taken()
        if with_copies and moved is not None:
            for name, (scratch, copy) in moved.copies().items():
                taken[name] = scratch
                start_copy(copy)()
        return self, taken

    def inline(self, arguments: Arguments, out: Any) -> Any:
        if out is not None:
            raise refusals.refusal(
                f"{self.name} takes no `out` inside a row function; use the returned value"
            )
        body = functools.partial(self.definition.body, is_inlined=True)
        axis = arguments.get("axis", -1) if self.takes_axis else None
        returned = inlined(body, arguments, self.definition.rules, axis, self.origin is not None)
        if any(isinstance(value, Tracer) and value.node.op == "over_rows" for value in leaves(returned)):
            raise refusals.refusal(f'the body sees one row, so call {self.name} with reduction="none"')
        return returned

    def differentiate(self, origin: Origin) -> "RowFunction":
        return RowFunction(Derivative(self.definition, origin), origin)

    def take(self, given: tuple[Any, ...], named: dict[str, Any]) -> Taken:
        return self.main(self.bind(given, named)[0], None)[1]

    def _moved_last(
        self, arguments: Arguments, schedule: Schedule | None = None
    ) -> tuple[Taken, Moved | None]:
        """The arguments as taken and checked."""
        rules = self.definition.rules
        if schedule is not None and checked(schedule).batch_invariant:
            # One row's value, `values[row]`, must take the path that the whole array takes.
            names = [*rules.per_row, *rules.per_row_if_integer]
            lone = {
                name: np.asarray(arguments[name]) for name in names if isinstance(arguments[name], np.generic)
            }
            arguments = arguments | lone
        taken, moved = as_rows(self, rules, arguments)
        try:
            rules.apply(taken)
            if self.watched is not None:
                layout, own = _own(self.watched, taken)
                taken[OUTSIDE] = Static(self.watched.recorded(arguments[OUTSIDE], own, layout))
            if (
                moved is not None
                and self._layout_of(taken).is_symmetric
                and not checked(schedule).batch_invariant
            ):
                taken |= moved.follow_memory()
        except CreditError as error:
            if moved is not None:
                moved.explain(error)
            raise
        return taken, moved

    def _layout_of(self, taken: Taken) -> Layout:
        key = tuple([(name, layout_key(value)) for name, value in taken.items()])
        if (layout := self._layouts.get(key)) is not None:
            return layout
        taken = _for_body(taken)
        traced = trace(self.definition.body, taken, self.definition.batch(taken))
        batch, results = traced.batch, [(result.labels, result.dtype) for result in traced.results]
        labels = {name: each for name, each in batch.labels.items() if name in taken}
        shapes = [batch.shape_of(each) for each, _ in results]
        numbers_rows = any(node.op == "row_number" for node in traced.graph.nodes)
        layout = Layout(labels, results, traced.pack, shapes, batch.row_labels, numbers_rows)
        return self._layouts.add(key, layout._replace(is_symmetric=is_symmetric(traced)))

    def _call(
        self,
        taken: Taken,
        schedule: Schedule | None,
        out: Sequence[Buffer | None] = (),
        overwritten: Sequence[str] = (),
    ) -> Call:
        buffers = {name: value for name, value in taken.items() if isinstance(value, Buffer)}
        backend, wanted = select_backend(buffers), checked(schedule)
        key = call_key(taken, wanted, backend)
        run, calls = None, self._calls
        if OUTSIDE in taken:
            run = taken[OUTSIDE].value
            calls = run.calls.setdefault(self, BoundedCache())
        timed_with, tuned = self._tuned.get(key, (None, None)) if self._tuned else (None, None)
        # Decided before any capture, so that the call which precedes one loads the same kernel.
        spares_scratch = bool(out) and all(out) and refuses_captured_scratch(model_among(buffers.values()))
        if out or timed_with is not run:
            wanted = tuned.main.schedule if tuned else wanted
            key = (key, wanted, spares_scratch, *overwritten, *[each and plan_key(each) for each in out])
        elif tuned:
            return tuned
        if (call := calls.get(key)) is not None:
            return call
        compilation, target = self.compilation(taken, overwritten), target_of(backend)
        call = Call(Plan(compilation, target, wanted, self._source, out := out or _results(taken)))
        if (tuned or SKIP_WRITES in taken) and not call.main.can_run:
            # The schedule was chosen for a kernel that needs a little less room.
            call = Call(Plan(compilation, target, Schedule(), self._source, out))
        return calls.add(key, Call(call.plan.without_scratch()) if spares_scratch else call)

    def compilation(self, taken: Taken, overwritten: Collection[str] = ()) -> Compilation:
        definition, own = self.definition, _for_body(taken)
        return with_flag(compile_body(definition.body, own, definition.batch(own), overwritten), taken)

    def plan(self, taken: Taken, schedule: Schedule | None) -> Plan:
        return self._call(taken, schedule).described(taken)

    def new_plan(self, taken: Taken, wanted: Schedule, target: Target) -> Plan:
        return Plan(self.compilation(taken), target, wanted, self._source, _results(taken))

    def _source(self, variant: Variant) -> Source:
        return self._sources.get(variant) or self._sources.add(variant, kernel_source(variant, self.name))

    def explain(self, name: str, taken: Taken, schedule: Schedule | None, device: Any) -> Explanation:
        if device is None:
            call = self._call(taken, schedule)
            return Explanation(name, call.described(taken), call.place(taken))
        costs = devices.named(device)
        target = Target(None, costs.profile.limits, costs)
        return Explanation(name, self.new_plan(taken, checked(schedule), target))

    def compile(self, taken: Taken, schedule: Schedule | None, arch: str) -> Compiled:
        plan = self.new_plan(taken, checked(schedule), Target(None, limits_of(arch), devices.reference()))
        return compile_kernel(plan.source, plan.kernel_arguments(), arch)

    def tune(self, taken: Taken, schedule: Schedule | None, candidates: int) -> Schedule:
        call = self._call(taken, schedule)
        plan = call.main
        if not isinstance(device := plan.target.backend, Device):
            raise DeviceError(
                f"{self.name}.tune times kernels, so it needs a GPU, outside credit.simulate(); "
                f"{self.name}.explain predicts their times"
            )
        if not (plan.is_empty or _is_stored(plan, candidates)):
            rivals = [plan.using(variant) for variant in plan.ranking().legal[:candidates]]
            rivals = [each for each in rivals if each.fits] or rivals
            seconds = seconds_per_call(device, rivals, call.for_main(taken))
            plan = rivals[seconds.index(min(seconds))]
            save(device, plan.problem, plan.wanted, Tuned(plan.schedule, candidates))
            run = taken[OUTSIDE].value if OUTSIDE in taken else None
            self._tuned[call_key(taken, plan.wanted, device)] = run, call.using(plan)
            self._calls.clear()  # other calls may have the same problem, as a chunk of host images does
        return plan.schedule


def row_function(op: OpBase) -> RowFunction:
    """`impl(op)`, for an op that is known to be one row function."""
    function = impl(op)
    assert isinstance(function, RowFunction)
    return function


def is_row_function(value: Any) -> bool:
    return isinstance(value, OpBase) and isinstance(impl(value), RowFunction)


def _results(taken: Taken) -> Sequence[Buffer | None]:
    return taken[RESULTS].value if RESULTS in taken else ()


def _for_body(taken: Taken) -> Taken:
    """Without what only the kernel reads: the flag that skips its writes, totals and results' layouts."""
    return {
        name: value for name, value in taken.items() if not name.startswith((SKIP_WRITES, TOTAL, RESULTS))
    }


def _own(watched: Watched, taken: Taken) -> tuple[Hashable, Taken]:
    """The function's own arguments, without any upstream, after what a trace of them depends on."""
    own = {name: taken[name] for name in (*watched.signature.parameters, VARYING) if name in taken}
    return tuple(map(layout_key, own.values())), own


def _is_stored(plan: Plan, candidates: int) -> bool:
    """Whether it already runs the quickest of that many candidates, or more."""
    stored = plan.stored
    return stored is not None and stored.candidates >= candidates and stored.schedule == plan.schedule


@functools.partial(RowFunction.of, widens=True)
def _copy(x: Any) -> Any:
    return x


@RowFunction.of
def _total(x: Any) -> Any:
    return x.sum().astype(x.dtype)


def start_copy(copy: Copy) -> Callable[[], None]:
    """Returns its launch."""
    arguments, destination = copy.as_rows()
    return (_total if "axis" in arguments else _copy).start(arguments, None, destination).launch
