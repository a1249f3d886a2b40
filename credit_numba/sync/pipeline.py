"""`Pipeline`: stages that run together, each waiting only for the tiles that it reads."""

import contextlib
import dataclasses
import itertools
import math
import numbers
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from credit_numba import sim
from credit_numba.dispatch.allocation import allocate, model_for_scratch
from credit_numba.dispatch.entry_point import entry_point
from credit_numba.dispatch.kernel_arguments import signature_of, take_argument
from credit_numba.dispatch.libraries import describe
from credit_numba.dispatch.placement import run, select_kernel_backend
from credit_numba.dispatch.read_only import naming_read_only
from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.gpu import driver
from credit_numba.gpu.compiler import compile_kernel
from credit_numba.intrinsics.convert import INT32, INT64
from credit_numba.kernel.backend import Backend
from credit_numba.kernel.buffer import Buffer, blank
from credit_numba.kernel.cache import BoundedCache
from credit_numba.kernel.nested import leaves, map_leaves
from credit_numba.sync.graph import Dependency, in_launch_order
from credit_numba.sync.handle import TIMES, Context
from credit_numba.sync.hazards import Accesses, held_back, regions_of
from credit_numba.sync.launching import MODES, Launcher, Launches, Mode, SideStreams
from credit_numba.sync.reports import Description, Producer, Report, label_of, report_for
from credit_numba.sync.semaphores import NO_LIMIT
from credit_numba.sync.stage import AnyStage, KernelCall
from credit_numba.sync.tables import StageTables, tables_of
from credit_numba.sync.timeline import Timeline

_LONGEST_LIMIT = 86_400


class _Placed(NamedTuple):
    """What a pipeline keeps on one backend."""

    backend: Backend
    mode: Mode
    tables: tuple[StageTables, ...]
    report: Report | None
    side_streams: SideStreams


def _uploaded(table: np.ndarray, stream: int) -> Any:
    copy = cuda.device_array(table.shape, table.dtype)
    if table.size:
        driver.copy(copy.__cuda_array_interface__["data"][0], table.ctypes.data, table.nbytes, stream)
    return copy


def _as_seconds(time_limit: Any) -> float | None:
    if time_limit is None:
        return None
    is_number = isinstance(time_limit, numbers.Real) and not isinstance(time_limit, bool)
    if not (is_number and 0 < time_limit <= _LONGEST_LIMIT):
        raise ArgumentError(
            f"time_limit is {time_limit!r}; give seconds, above 0 and at most {_LONGEST_LIMIT}, or None"
        )
    return float(time_limit)


def _described(stage: AnyStage, sources: Sequence[Dependency], time_limit: float | None) -> Description:
    producers = tuple(Producer(array, producer.name, producer.tiles) for producer, array, *_ in sources)
    return Description(stage.name, stage.tiles, producers, time_limit)


class Pipeline:
    """Call it with every stage's arguments, by name. It is ordered with the arrays' stream on both sides.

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
        if launch not in (None, *MODES):
            raise ArgumentError(f"launch is {launch!r}; use None, or one of {', '.join(map(repr, MODES))}")
        time_limit = _as_seconds(time_limit)
        self._limit = np.int64(NO_LIMIT if time_limit is None else math.ceil(1e9 * time_limit))
        self._stages, self._mode = in_launch_order(stages, dependencies), launch
        self._numbers = {stage: number for number, stage in enumerate(self._stages)}
        self._sources: list[list[Dependency]] = [[] for _ in self._stages]
        for each in dependencies:
            self._sources[self._numbers[each.consumer]].append(each)
        self._tables = tables_of(self._stages, dependencies)
        self._labels = [
            np.int64(label_of(_described(*each, time_limit)))
            for each in zip(self._stages, self._sources, strict=True)
        ]
        self._names = list(dict.fromkeys(name for stage in self._stages for name in stage.arguments))
        self._placed: dict[Backend, _Placed] = {}
        self._held: BoundedCache[frozenset[int]] = BoundedCache()
        self._launchers: BoundedCache[Launcher] = BoundedCache()

    @entry_point
    def __call__(self, /, **arguments: Any) -> None:
        """With device arrays it returns at once, and a fault fails the next synchronisation."""
        with self._explaining_faults():
            self._run(arguments, ())

    @entry_point
    def trace(self, /, **arguments: Any) -> Timeline:
        """Run it once, wait for it, and return when each tile waited and ran."""
        times = [np.zeros((stage.tickets, TIMES), INT64) for stage in self._stages]
        with self._explaining_faults():
            self._run(arguments, times)
        return self._timeline(times)

    @entry_point
    def ptx(self, arch: str = "sm_90", /, **arguments: Any) -> list[str]:
        """Each stage's PTX for arguments like these, in the order of their launches. It needs no GPU.

        `arch` may be given by name, unless one of the pipeline's arguments has that name.
        """
        if "arch" not in self._names:
            arch = arguments.pop("arch", arch)
        calls, buffers = self._calls(arch, arguments)
        with naming_read_only(buffers):
            return [compile_kernel(source, own, arch).ptx for source, _, own in calls]

    def _calls(self, arch: str, given: dict[str, Any]) -> tuple[Sequence[KernelCall], dict[str, Buffer]]:
        taken, buffers = self._take(given)
        with sim.simulate(arch=arch):
            placed = self._place(select_kernel_backend(buffers), Report(None))
            return self._launches(placed, taken, blank((self._tables.counters,), INT32), ()).stages, buffers

    def _timeline(self, times: Sequence[np.ndarray]) -> Timeline:
        tiles = [
            np.repeat(each.order, stage.splits, 0)
            for each, stage in zip(self._tables.stages, self._stages, strict=True)
        ]
        return Timeline([stage.name for stage in self._stages], tiles, times)

    @entry_point
    def check(self) -> None:
        """Wait for the GPU, and raise the fault that has stopped it, if one has."""
        with self._explaining_faults():
            for backend in list(self._placed):
                if backend.device is not None:
                    driver.synchronize_device(backend.device)

    def _run(self, given: dict[str, Any], times: Sequence[np.ndarray]) -> None:
        taken, buffers = self._take(given)
        backend = select_kernel_backend(buffers)
        model = model_for_scratch(buffers.values())
        placed = self._placed.get(backend) or self._placed.setdefault(
            backend, self._place(backend, report_for(backend))
        )
        # A call's own, so that calls on different streams cannot disturb each other.
        counters = allocate(model, (self._tables.counters,), INT32)
        varying: Any = taken, counters, tuple(describe("times", each) for each in times)
        held = self._held_back(placed, varying)
        like = self._launches(placed, *varying, held=held)
        key = backend, held, *[(source, launch, signature_of(each)) for source, launch, each in like.stages]
        if (launcher := self._launchers.get(key)) is None:
            with naming_read_only(buffers):
                launcher = self._launchers.add(key, Launcher(backend, like, placed.side_streams, placed))

        def launch(values: Sequence[Any], stream: Any) -> None:
            moved = iter(values)  # host arrays have been copied to the GPU
            there = map_leaves(lambda _: next(moved), varying)
            has_moved = any(buffer.device != backend.device for buffer in (*buffers.values(), *varying[2]))
            launcher((self._launches(placed, *there, held=held) if has_moved else like).values(), stream)

        run(backend, launch, list(leaves(varying)))

    def _held_back(self, placed: _Placed, varying: Any) -> frozenset[int]:
        """The stages that share memory with an earlier one, which either writes, with no `Dependency`."""
        if placed.mode == "stream":
            return frozenset()
        regions = regions_of(dict(zip(self._names, varying[0], strict=True)))

        def given(writes: Sequence[Collection[str]]) -> frozenset[int]:
            stages = [
                Accesses(
                    stage.arguments,
                    set(written),
                    {each.array: self._numbers[each.producer] for each in sources},
                )
                for stage, written, sources in zip(self._stages, writes, self._sources, strict=True)
            ]
            return held_back(stages, regions)

        key = placed.backend, tuple(regions.values()), signature_of(varying[0])
        if (held := self._held.get(key)) is None:
            # Learning what a kernel writes means compiling it, which a simulation can often do without.
            if held := given([stage.outputs for stage in self._stages]):
                calls = zip(self._stages, self._launches(placed, *varying).stages, strict=True)
                held = given([stage.written(placed.backend, call) for stage, call in calls])
            self._held.add(key, held)
        return held

    def _take(self, given: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Buffer]]:
        if given.keys() != set(self._names):
            raise ArgumentTypeError(
                f"the pipeline takes {', '.join(self._names)}, and was given {', '.join(given) or 'nothing'}"
            )
        buffers: dict[str, Buffer] = {}
        taken = tuple(take_argument(name, given[name], buffers) for name in self._names)
        for sources in self._sources:
            if scalars := [each.array for each in sources if each.array not in buffers]:
                raise ArgumentTypeError(
                    f"{scalars[0]} is {given[scalars[0]]!r}, but a stage waits on it; pass an array"
                )
            for each in sources:
                each.consumer.check_awaited(each.array, buffers[each.array])
            for first, second in itertools.combinations([each.array for each in sources], 2):
                (low, high), (other_low, other_high) = buffers[first].extent, buffers[second].extent
                if low < other_high and other_low < high:
                    raise ArgumentError(
                        f"{first} and {second} interleave in memory, so a wait is ambiguous; separate them"
                    )
        if not buffers:
            raise ArgumentTypeError("none of the pipeline's arguments is an array; pass at least one")
        return taken, buffers

    def _place(self, backend: Backend, report: Report | None) -> _Placed:
        limits = backend.limits
        if self._mode == "dependent" and not limits.has_clusters:
            raise ArgumentError(
                f'launch is "dependent", which needs sm_90, and the GPU is {limits.arch}; use "streams"'
            )
        mode = self._mode or ("dependent" if limits.has_clusters else "streams")
        tables = self._tables.stages
        if backend.device is not None:
            with cuda.gpus[backend.device], driver.outside_any_graph() as stream:
                tables = map_leaves(lambda table: _uploaded(table, stream), tables)
        tables = map_leaves(lambda table: describe("table", table), tables)
        return _Placed(backend, mode, tables, report, SideStreams())

    def _launches(
        self,
        placed: _Placed,
        taken: tuple[Any, ...],
        counters: Buffer,
        times: Sequence[Buffer],
        *,
        held: Collection[int] = (),
    ) -> Launches:
        named, mode = dict(zip(self._names, taken, strict=True)), placed.mode
        if held and mode == "streams":
            mode = "stream"
        report = placed.report.buffer if placed.report else blank((0,), INT64)
        # The first stage may overlap the reset, but not the caller's work. Nothing of ours follows the last.
        starts_early = [
            bool(counters.size) and placed.backend.limits.has_clusters and mode != "streams",
            *[mode == "dependent" and number not in held for number in range(1, len(self._stages))],
            False,
        ]

        def around(array: Buffer) -> tuple[Buffer, np.int64, np.int64]:
            low, high = array.extent
            return array, np.int64(array.pointer - low), np.int64(high - array.pointer)

        def of_stage(number: int, stage: AnyStage) -> KernelCall:
            order, posts, waits = placed.tables[number]
            own_times = times[number] if times else blank((0, TIMES), INT64)
            # Numba cannot index an empty tuple, so each ends with an entry that matches no array.
            sources = [
                *(around(named[each.array]) for each in self._sources[number]),
                around(blank((0,), INT32)),
            ]
            sizes = (
                np.int64(number),
                self._labels[number],
                np.int64(starts_early[number + 1]),
                np.int64(stage.splits),
                self._limit,
                np.int64(self._tables.first_own_counters[number]),
            )
            producers = [np.int64(self._numbers[each.producer]) for each in self._sources[number]]
            tables = order, posts, (*producers, np.int64(0)), (*waits, blank((0, 0, 0, 2), INT32))
            context = Context(*sizes, counters, report, own_times, *tables, tuple(sources))
            source, launch, own = stage.call(placed.backend, named)
            launch = dataclasses.replace(launch, starts_early=starts_early[number])
            return KernelCall(source, launch, (context, own))

        stages = list(enumerate(self._stages))
        waits = [
            (counters, report, np.int64(number), self._labels[number], np.int64(stage.tickets), self._limit)
            for number, stage in stages
        ]
        return Launches(mode, counters, list(itertools.starmap(of_stage, stages)), waits)

    @contextlib.contextmanager
    def _explaining_faults(self) -> Iterator[None]:
        """The driver says only that a launch failed, so the report takes the place of its error."""
        self._raise_any_fault()
        try:
            yield
        except Exception as failure:
            self._raise_any_fault(*getattr(failure, "__notes__", ()))
            raise

    def _raise_any_fault(self, *notes: str) -> None:
        for placed in list(self._placed.values()):
            if placed.report and (error := placed.report.take_error()):
                for note in notes:
                    error.add_note(note)
                raise error from None
