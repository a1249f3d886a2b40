"""All the launches of one call: totals that its kernel needs, the kernel, and the sums that follow it."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from credit_numba.dispatch.allocation import allocate, check_scratch, model_among
from credit_numba.dispatch.launch_cache.recording import listening
from credit_numba.dispatch.placement import place_of
from credit_numba.errors import ArgumentError
from credit_numba.kernel.buffer import Buffer, is_only_layout
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.frontend.batch import is_inside_row
from credit_numba.rowwise.runtime.host_values import host_values
from credit_numba.rowwise.runtime.plan import Plan
from credit_numba.rowwise.runtime.streaming import Streamed, streamed_form
from credit_numba.rowwise.schedule import Schedule
from credit_numba.rowwise.targets.cuda.summation import Summation
from credit_numba.rowwise.targets.numpy.function import NumpyFunction

_THREAD_PER_ROW = Schedule(threads=64, rows_per_block=64)


class Pending(NamedTuple):
    """A call that has been checked, compiled and given its results, which are still unwritten."""

    results: list[Buffer]
    launch: Callable[[], None]
    pack: Callable[[Sequence[Any]], Any]
    # Values over all rows, by name. A gradient that is given them as arguments does not compute them again.
    totals: tuple[tuple[str, Buffer], ...] = ()


class _Launches(NamedTuple):
    kernel: Callable[[list[Buffer], Sequence[Any]], None]
    terms: dict[int, Buffer]  # the layouts that the kernel writes in place of some results
    summations: list[tuple[list[int], Summation]]  # each with the results that it makes
    scratch: list[Buffer]


class Call:
    def __init__(self, plan: Plan) -> None:
        self.plan, compilation, batch = plan, plan.compilation, plan.batch
        self._results = [(batch.shape_of(result.labels), result.dtype) for result in compilation.results]
        model = model_among(batch.buffers.values())
        self._model = next(name for name, buffer in batch.buffers.items() if buffer is model)
        self._earlier = {
            name: Call(
                Plan(
                    each, plan.target, Schedule() if each.program.stages else _THREAD_PER_ROW, plan.source_of
                )
            )
            for name, each in compilation.earlier.items()
        }
        # A passive input is an upstream, which the next gradient may not share.
        self._reusable = [
            name
            for name, each in compilation.earlier.items()
            if set(each.input_names).isdisjoint(batch.passive)
        ]

    @functools.cached_property
    def _launches(self) -> _Launches:
        plan, backend = self.plan, self.plan.target.backend
        assert backend is not None
        kernel = plan.launcher()
        terms = {at: layout for at, layout in enumerate(plan.outputs) if not plan.is_direct(at)}
        alike: dict[Any, list[int]] = {}
        for position, layout in terms.items():
            alike.setdefault(self._summing(position, layout), []).append(position)
        summations = []
        for (layout, summed, scale), positions in alike.items():
            dtypes = tuple(self._results[position][1] for position in positions)
            summations.append((positions, Summation(backend, layout, summed, dtypes, scale)))
        return _Launches(kernel, terms, summations, plan.scratch if plan.has_kernel else [])

    @functools.cached_property
    def _in_numpy(self) -> NumpyFunction:
        return NumpyFunction(self.plan.compilation, self.plan.wanted.batch_invariant)

    @functools.cached_property
    def _streamed(self) -> Streamed | None:
        return streamed_form(self.plan, Call)

    @property
    def main(self) -> Plan:
        """The plan of the kernel that runs, which for a streamed call is that of its first chunk."""
        streamed = self._streamed
        return self.plan if streamed is None else streamed.call_for(streamed.chunks[0]).plan

    def described(self, arguments: dict[str, Any]) -> Plan:
        """Arrays that are only layouts stand for arrays on the GPU, which do not stream."""
        return self.plan if is_only_layout(arguments[self._model]) else self.main

    def for_main(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """What `main` runs on. It computes any totals over all rows."""
        arguments, launches = self.totals(arguments)
        for launch in launches:
            launch()
        return arguments if self._streamed is None else self._streamed.first_chunk(arguments)

    def using(self, main: Plan) -> "Call":
        if self._streamed is None:
            return Call(main)
        other = Call(self.plan)
        other._streamed = Streamed(self.plan, Call, main)
        return other

    def place(self, arguments: dict[str, Any]) -> str | None:
        """Where the call runs, in words. None if its arrays are only layouts."""
        backend = self.plan.target.backend
        if (place := place_of(backend, arguments[self._model])) is None:
            return None
        if backend is None:
            return f"{place}, {self._in_numpy.blocks}"
        if backend.device is not None and self._streamed is not None:
            return f"on GPU {backend.device}, {self._streamed}. The schedule below is for one chunk"
        return place

    def _summing(self, position: int, terms: Buffer) -> tuple[Buffer, tuple[bool, ...], float]:
        """A result's terms, which of their axes are summed, and the factor that follows."""
        batch = self.plan.batch
        result, role = self.plan.compilation.results[position], self.plan.program.outputs[position].role
        if role is Role.SHARED:
            return terms._replace(shape=(terms.shape[0], batch.width)), (True, False), 1
        scale = 1 if not result.is_mean else 1 / batch.rows if batch.rows else math.nan
        labels = batch.full_labels(role, (batch.extent_of(result.labels) or 0,))
        is_kept = [label in result.labels or is_inside_row(label) for label in labels]
        return terms, tuple(not each for each in is_kept), scale

    def totals(self, arguments: dict[str, Any]) -> tuple[dict[str, Any], list[Callable[[], None]]]:
        """The arguments with the kernel's inputs from all rows added, and the launches that write those."""
        pending = {
            name: call.start(arguments) for name, call in self._earlier.items() if name not in arguments
        }
        totals = {name: each.results[0] for name, each in pending.items()}
        return arguments | totals, [each.launch for each in pending.values()]

    def start(self, arguments: dict[str, Any], out: Sequence[Buffer | None] = ()) -> Pending:
        model, parameters = arguments[self._model], self.parameters(arguments)
        is_whole = self.plan.target.backend is not None and self._streamed is None
        if self._earlier or (is_whole and (self._launches.terms or self._launches.scratch)):
            check_scratch(model)
        computed = [name for name in self._reusable if name not in arguments]
        arguments, earlier = self.totals(arguments) if self._earlier else (arguments, [])
        results = [
            allocate(model, *result) if given is None else given
            for result, given in zip(self._results, out or [None] * len(self._results), strict=True)
        ]
        if is_whole:
            launch_own = self._on_whole_arrays(arguments, parameters, results)
        elif self._streamed is not None:
            launch_own = self._streamed.prepare(arguments, results)
        else:
            launch_own = functools.partial(self._in_numpy, arguments, results, has_out=any(out))

        def launch() -> None:
            for launch_earlier in earlier:
                launch_earlier()
            launch_own()

        totals = tuple([(name, arguments[name]) for name in computed])
        return Pending(results, launch, self.plan.compilation.traced.pack, totals)

    def _on_whole_arrays(
        self, arguments: dict[str, Any], parameters: tuple[Any, ...], results: list[Buffer]
    ) -> Callable[[], None]:
        """Allocates the kernels' scratch, and returns their launch."""
        (kernel, terms, summations, scratch), model = self._launches, arguments[self._model]
        written = results.copy()
        for position, layout in terms.items():
            written[position] = allocate(model, layout.shape, layout.dtype)
        buffers = [arguments[name]._replace(writable=False) for name in self.plan.compilation.input_names]
        buffers += [*written, *[allocate(model, each.shape, each.dtype) for each in scratch]]

        def launch() -> None:
            kernel(buffers, parameters)
            if self.plan.has_kernel and (recording := listening.get()) is not None:
                recording.formulas[len(recording.launches) - 1] = self.parameters, len(parameters)
            for positions, summation in summations:
                summation([written[at] for at in positions], [results[at] for at in positions])

        return launch

    def parameters(self, arguments: dict[str, Any]) -> tuple[Any, ...]:
        """What the kernel takes from the call's numbers, once any indices are checked."""
        for name, width in self.plan.compilation.traced.graph.index_arguments:
            indices = host_values(arguments[name])
            extremes = (indices.min(), indices.max()) if indices.size else ()
            if outside := [each for each in extremes if not -width <= each < width]:
                raise ArgumentError(
                    f"{name} holds {outside[0]}, outside rows of width {width}; use 0 to {width - 1}, "
                    "or replace an ignored index with np.where before indexing"
                )
        return self.plan.compilation.parameters(arguments)
