"""`Pipeline`: stages that run together, each waiting only for the tiles that it reads."""

import numbers
import threading
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from credit_numba import sim
from credit_numba.dispatch.entry_point import entry_point
from credit_numba.dispatch.kernel_arguments import take_argument
from credit_numba.dispatch.launch_cache import shortcuts
from credit_numba.dispatch.libraries import describe
from credit_numba.dispatch.placement import select_kernel_backend
from credit_numba.dispatch.read_only import naming_read_only
from credit_numba.errors import ArgumentError, ArgumentTypeError, brief
from credit_numba.gpu import driver
from credit_numba.gpu.compiler import compile_kernel
from credit_numba.intrinsics.convert import INT32, INT64
from credit_numba.intrinsics.pickling import reduced_by_value
from credit_numba.kernel.backend import Backend
from credit_numba.kernel.buffer import Buffer, blank
from credit_numba.kernel.writes import mark_written
from credit_numba.sync import destinations, typing_errors, warm
from credit_numba.sync.call import Call, check_arguments
from credit_numba.sync.copy_stage import Copy
from credit_numba.sync.graph import Dependency, graph_of
from credit_numba.sync.handle import TIMES
from credit_numba.sync.launching import MODES, Mode, Station
from credit_numba.sync.lines import shown
from credit_numba.sync.reports import Report, report_for
from credit_numba.sync.sized import Sized
from credit_numba.sync.sizes import Sizes
from credit_numba.sync.stage import MAX_TILES, AnyStage, KernelCall
from credit_numba.sync.timeline import Timeline

_LONGEST_LIMIT = 86_400
_SIZES_KEPT = 256
_STAGES_SHOWN = 8


def _as_seconds(time_limit: Any) -> float | None:
    if time_limit is None:
        return None
    is_number = isinstance(time_limit, numbers.Real) and not isinstance(time_limit, bool)
    if not (is_number and 0 < time_limit <= _LONGEST_LIMIT):
        raise ArgumentError(
            f"time_limit is {brief(time_limit)}; give seconds, above 0 and at most {_LONGEST_LIMIT}, or None"
        )
    return float(time_limit)


class Pipeline:
    """Stages that run together, each waiting only for the tiles that it reads.

    Call it with every stage's arguments, by name. It is ordered with the arrays' stream on both sides.

    launch: "dependent" (sm_90 and later), "streams" with wait kernels, or "stream" for no overlap.
        By default it is the first of these that the GPU has.
    time_limit: the seconds after which a wait stops the GPU's work. By default a wait does so only when
        every block of its producer has exited.
    """

    def __init__(
        self,
        stages: Sequence[AnyStage],
        dependencies: Sequence[Dependency] = (),
        *,
        launch: Mode | None = None,
        time_limit: float | None = None,
    ) -> None:
        if not isinstance(launch, str | None) or launch not in (None, *MODES):
            raise ArgumentError(
                f"launch is {brief(launch)}; use None, or one of {', '.join(map(repr, MODES))}"
            )
        self._mode, self._time_limit = launch, _as_seconds(time_limit)
        self._graph = graph = graph_of(stages, dependencies)
        self._names = dict.fromkeys(name for stage in graph.stages for name in stage.arguments)
        self._destinations = [each.destination for each in graph.stages if isinstance(each, Copy)]
        self._sizes = Sizes(graph, list(self._names))
        self._sized: dict[tuple[Any, ...], Sized] = {}  # oldest first
        self._lock = threading.Lock()
        self._stations: dict[Backend, Station] = {}
        if self._sizes.are_fixed:
            self._at(())

    def __repr__(self) -> str:
        stages, dependencies = self._graph
        edges = [
            f"{shown(array)}: {shown(producer.name)} -> {shown(consumer.name)}"
            for producer, array, consumer, _ in dependencies
        ]
        parts = [_listed([stage.call_text for stage in stages]), _listed(edges)]
        return f"<pipeline {'; '.join(filter(None, parts))}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Its declaration, with any lambdas in it, and nothing that was compiled or placed on a GPU."""
        return reduced_by_value(_Declaration(*self._graph, self._mode, self._time_limit))

    @entry_point
    def __call__(self, /, **arguments: Any) -> None:
        """With device arrays it returns at once, and a fault fails the next synchronisation."""
        self._raise_any_fault()
        try:
            sized = self._for(arguments)
            values, site, on_host = self._for_launch_cache(sized, arguments)
            place = shortcuts.call(site, values, self._run, (sized, arguments), None, None, warm.shortcut_of)
            if on_host and place is not None:
                mark_written(on_host)
                destinations.hold(on_host, *place)
        except Exception as failure:
            self._raise_fault_or(failure)

    @entry_point
    def trace(self, /, **arguments: Any) -> Timeline:
        """Run it once, wait for it, and return when each tile waited and ran."""
        self._raise_any_fault()
        try:
            sized = self._for(arguments)
            times = [np.zeros((stage.tickets, TIMES), INT64) for stage in sized.stages]
            self._run(sized, arguments, times)
        except Exception as failure:
            self._raise_fault_or(failure)
        return sized.timeline(times)

    @entry_point
    def ptx(self, arch: str = "sm_90", /, **arguments: Any) -> list[str]:
        """Each kernel's PTX for arguments like these, in the order of their launches. It needs no GPU.

        `arch` may be given by name, unless one of the pipeline's arguments has that name.
        """
        if "arch" not in self._names:
            arch = arguments.pop("arch", arch)
        calls, buffers = self._calls(arch, arguments)
        try:
            with naming_read_only(buffers):
                return [compile_kernel(source, own, arch).ptx for source, _, own in calls.values()]
        except Exception as failure:
            typing_errors.shorten(failure)
            raise

    @entry_point
    def check(self) -> None:
        """Wait for the GPU, and raise the fault that has stopped it, if one has."""
        self._raise_any_fault()
        try:
            for device in self._gpus():
                driver.synchronize_device(device)
        except Exception as failure:
            self._raise_fault_or(failure)

    def _gpus(self) -> list[int]:
        return [backend.device for backend in list(self._stations) if backend.device is not None]

    def _calls(
        self, arch: str, given: dict[str, Any]
    ) -> tuple[dict[AnyStage, KernelCall], dict[str, Buffer]]:
        sized = self._for(given)
        named, buffers = self._take(given)
        check_arguments(sized, named)
        with sim.simulate(arch=arch):
            station = self._station(self._backend(buffers), Report(None))
            calls = sized.launches(station, named, blank((sized.tables.counters,), INT32)).stages
        return dict(zip(sized.stages, calls, strict=True)), buffers

    def _timeline(self, times: Sequence[np.ndarray]) -> Timeline:
        return self._at(()).timeline(times)

    def _for(self, given: dict[str, Any]) -> Sized:
        if given.keys() != self._names.keys():
            raise ArgumentTypeError(
                f"the pipeline takes {', '.join(self._names)}, and was given {', '.join(given) or 'nothing'}"
            )
        try:
            sizes = self._sizes(given)
        except Exception:
            self._take(given)  # an argument that no stage could take is the likelier cause
            raise
        if sized := self._sized.get(sizes):
            return sized
        with driver.sparing_captures():
            return self._at(sizes)

    def _at(self, sizes: tuple[Any, ...]) -> Sized:
        with self._lock:
            if sizes not in self._sized:
                self._sized[sizes] = Sized(self._sizes.graph_at(sizes), self._time_limit)
                self._drop_old_sizes()
            return self._sized[sizes]

    def _drop_old_sizes(self) -> None:
        """Those that are left hold no more tiles together than one pipeline may."""
        entries = sum(each.tables.entries for each in self._sized.values())
        while len(self._sized) > _SIZES_KEPT or entries > MAX_TILES:
            entries -= self._sized.pop(next(iter(self._sized))).tables.entries

    def _for_launch_cache(self, sized: Sized, given: dict[str, Any]) -> tuple[list[Any], Any, list[Buffer]]:
        """The cache's values and site, and the host destinations, which it takes as bare addresses."""
        site, on_host = [sized.key], {}
        for name in self._destinations:
            if (array := describe(name, given[name])) is not None and array.device is None:
                on_host[name] = array
                site.append((name, array.shape, array.strides, array.dtype, array.writable))
        values = [on_host[name].pointer if name in on_host else given[name] for name in self._names]
        return values, tuple(site), [*on_host.values()]

    def _run(self, sized: Sized, given: dict[str, Any], times: Sequence[np.ndarray] = ()) -> Any:
        """The full path of a call. It returns (device, stream) if it ran on a GPU."""
        named, buffers = self._take(given)
        check_arguments(sized, named)
        backend = self._backend(buffers)
        if backend.device is None:
            select_kernel_backend(buffers)  # a simulation moves the destinations too, from one GPU at most
        station = self._stations.get(backend) or self._stations.setdefault(
            backend, self._station(backend, report_for(backend))
        )
        if not sized.stages:
            return None
        call = Call(sized, station, named, times)
        call.run(buffers)
        if backend.device is None:
            return None
        mark_written([named[name] for name in self._destinations])
        return backend.device, call.stream

    def _take(self, given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Buffer]]:
        buffers: dict[str, Buffer] = {}
        named = {name: take_argument(name, given[name], buffers) for name in self._names}
        if not buffers:
            raise ArgumentTypeError("none of the pipeline's arguments is an array; pass at least one")
        return named, buffers

    def _backend(self, buffers: dict[str, Buffer]) -> Backend:
        return select_kernel_backend(
            {name: buffers[name] for name in buffers if name not in self._destinations}
        )

    def _station(self, backend: Backend, report: Report | None) -> Station:
        limits = backend.limits
        if self._mode == "dependent" and not limits.has_clusters:
            raise ArgumentError(
                f'launch is "dependent", which needs sm_90, and the GPU is {limits.arch}; use "streams"'
            )
        return Station(backend, self._mode or ("dependent" if limits.has_clusters else "streams"), report)

    def _raise_fault_or(self, failure: Exception) -> NoReturn:
        """The driver says only that a launch failed, so the report takes the place of its error."""
        self._raise_any_fault()
        typing_errors.shorten(failure)
        raise failure

    def _raise_any_fault(self) -> None:
        for station in [*self._stations.values()]:
            if station.report and (error := station.report.take_error()):
                raise error from None


def _listed(parts: Sequence[str]) -> str:
    more = [f"and {len(parts) - _STAGES_SHOWN} more"] if len(parts) > _STAGES_SHOWN else []
    return ", ".join([*parts[:_STAGES_SHOWN], *more])


class _Declaration:
    """A pipeline's arguments, which unpickle as a new pipeline."""

    def __init__(self, *parts: Any) -> None:
        self._parts = parts

    def __reduce__(self) -> tuple[Any, ...]:
        return _declared, self._parts


def _declared(stages: Any, dependencies: Any, launch: Mode | None, time_limit: float | None) -> Pipeline:
    return Pipeline(stages, dependencies, launch=launch, time_limit=time_limit)
