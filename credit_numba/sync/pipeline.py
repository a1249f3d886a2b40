"""`Pipeline`: stages that run together, each waiting only for the tiles that it reads."""

import itertools
import math
from collections.abc import Sequence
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
from credit_numba.errors import ArgumentError, ArgumentTypeError, DeadlockError, OutOfBoundsError
from credit_numba.gpu import driver
from credit_numba.gpu.compiler import compile_kernel
from credit_numba.intrinsics.convert import INT32, INT64
from credit_numba.kernel.backend import Backend
from credit_numba.kernel.buffer import Buffer, blank
from credit_numba.kernel.cache import BoundedCache
from credit_numba.kernel.nested import leaves, map_leaves
from credit_numba.sync import semaphores
from credit_numba.sync.graph import Dependency, in_launch_order
from credit_numba.sync.handle import TIMES, Context
from credit_numba.sync.launching import MODES, Launcher, Launches, Mode, SideStreams
from credit_numba.sync.reports import new_report, take_fault
from credit_numba.sync.semaphores import Fault
from credit_numba.sync.stage import AnyStage, KernelCall
from credit_numba.sync.tables import StageTables, tables_of
from credit_numba.sync.timeline import Timeline

_LONGEST_LIMIT = 86_400


class _Placed(NamedTuple):
    """What a pipeline keeps on one backend."""

    backend: Backend
    mode: Mode
    tables: tuple[StageTables, ...]
    report: Any  # in host memory that the backend can write
    side_streams: SideStreams


def _uploaded(table: np.ndarray, stream: int) -> Any:
    copy = cuda.device_array(table.shape, table.dtype)
    if table.size:
        driver.copy(copy.__cuda_array_interface__["data"][0], table.ctypes.data, table.nbytes, stream)
    return copy


class Pipeline:
    """Call it with every stage's arguments, by name. It is ordered with the arrays' stream on both sides.

    launch: "dependent" (sm_90 and later), "streams" with wait kernels, or "stream" for no overlap.
        By default it is the first of these that the GPU has.
    time_limit: the seconds after which a wait gives up.
    """

    def __init__(
        self,
        stages: Sequence[AnyStage],
        dependencies: Sequence[Dependency] = (),
        *,
        launch: Mode | None = None,
        time_limit: float = 5.0,
    ) -> None:
        if launch not in (None, *MODES):
            raise ArgumentError(f"launch is {launch!r}; use None, or one of {', '.join(map(repr, MODES))}")
        if not (isinstance(time_limit, int | float) and 0 < time_limit <= _LONGEST_LIMIT):
            raise ArgumentError(
                f"time_limit is {time_limit!r}; give seconds, above 0 and at most {_LONGEST_LIMIT}"
            )
        self._stages, self._mode, self._time_limit = in_launch_order(stages, dependencies), launch, time_limit
        self._sources = [[each for each in dependencies if each.consumer is stage] for stage in self._stages]
        self._tables = tables_of(self._stages, dependencies)
        self._names = list(dict.fromkeys(name for stage in self._stages for name in stage.arguments))
        self._placed: dict[Backend, _Placed] = {}
        self._launchers: BoundedCache[Launcher] = BoundedCache()

    @entry_point
    def __call__(self, **arguments: Any) -> None:
        """With device arrays it returns at once, and the next call or `check` reports any fault."""
        self._run(arguments, ())

    @entry_point
    def trace(self, **arguments: Any) -> Timeline:
        """Run it once, wait for it, and return when each tile waited and ran."""
        times = [np.zeros((stage.tickets, TIMES), INT64) for stage in self._stages]
        self._run(arguments, times)
        return self._timeline(times)

    @entry_point
    def ptx(self, *, arch: str = "sm_90", **arguments: Any) -> list[str]:
        """Each stage's PTX for arguments like these, in the order of their launches. It needs no GPU."""
        taken, buffers = self._take(arguments)
        with sim.simulate(arch=arch):
            placed = self._place(select_kernel_backend(buffers))
            stages = self._launches(placed, taken, blank((self._tables.counters,), INT32), ()).stages
        with naming_read_only(buffers):
            return [compile_kernel(source, own, arch).ptx for source, _, own in stages]

    def _timeline(self, times: Sequence[np.ndarray]) -> Timeline:
        tiles = [
            np.repeat(each.order, stage.splits, 0)
            for each, stage in zip(self._tables.stages, self._stages, strict=True)
        ]
        return Timeline([stage.name for stage in self._stages], tiles, times)

    @entry_point
    def check(self) -> None:
        """Wait for the GPU, and raise if a wait has given up."""
        for backend in list(self._placed):
            if backend.device is not None:
                driver.synchronize_device(backend.device)
        self._raise_any_fault()

    def _run(self, given: dict[str, Any], times: Sequence[np.ndarray]) -> None:
        self._raise_any_fault()
        taken, buffers = self._take(given)
        backend = select_kernel_backend(buffers)
        model = model_for_scratch(buffers.values())
        placed = self._placed.get(backend) or self._placed.setdefault(backend, self._place(backend))
        # A call's own, so that calls on different streams cannot disturb each other.
        counters = allocate(model, (self._tables.counters,), INT32)
        varying: Any = taken, counters, tuple(describe("times", each) for each in times)
        like = self._launches(placed, *varying)
        key = backend, *[(source, launch, signature_of(each)) for source, launch, each in like.stages]
        if (launcher := self._launchers.get(key)) is None:
            with naming_read_only(buffers):
                launcher = self._launchers.add(
                    key, Launcher(backend, placed.mode, like, placed.side_streams, placed)
                )

        def launch(values: Sequence[Any], stream: Any) -> None:
            moved = iter(values)  # host arrays have been copied to the GPU
            there = map_leaves(lambda _: next(moved), varying)
            has_moved = any(buffer.device != backend.device for buffer in (*buffers.values(), *varying[2]))
            launcher((self._launches(placed, *there) if has_moved else like).values(), stream)

        run(backend, launch, list(leaves(varying)))
        self._raise_any_fault()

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

    def _place(self, backend: Backend, report: Buffer | None = None) -> _Placed:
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
        return _Placed(backend, mode, tables, report or new_report(backend), SideStreams())

    def _launches(
        self, placed: _Placed, taken: tuple[Any, ...], counters: Buffer, times: Sequence[Buffer]
    ) -> Launches:
        named, limit = dict(zip(self._names, taken, strict=True)), np.int64(math.ceil(1e9 * self._time_limit))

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
                np.int64(stage.splits),
                limit,
                np.int64(self._tables.first_own_counters[number]),
            )
            tables = order, posts, (*waits, blank((0, 0, 0, 2), INT32))
            context = Context(*sizes, counters, placed.report, own_times, *tables, tuple(sources))
            source, launch, own = stage.call(placed.backend, named)
            return KernelCall(source, launch, (context, own))

        stages = list(enumerate(self._stages))
        waits = [
            (counters, placed.report, np.int64(number), np.int64(stage.tickets), limit)
            for number, stage in stages
        ]
        return Launches(counters, list(itertools.starmap(of_stage, stages)), waits)

    def _raise_any_fault(self) -> None:
        for placed in list(self._placed.values()):
            if fault := take_fault(placed.report):
                raise self._error(fault)

    def _error(self, fault: Fault) -> Exception:
        stage, advice = self._stages[fault.stage], "that run's results are not valid"
        if fault.kind == semaphores.STAGE_NEVER_STARTED:
            return DeadlockError(
                f"{stage.name} had not started all its blocks after {self._time_limit:g} s, "
                f"and {advice}; raise time_limit if it is only slow"
            )
        who, tile = f"tile {fault.own_row, fault.own_column} of {stage.name}", (fault.row, fault.column)
        if fault.source == semaphores.OWN_TILES:
            return OutOfBoundsError(
                f"{who} posted tile {tile}, outside its {stage.tiles} tiles, and {advice}"
            )
        producer, array, *_ = self._sources[fault.stage][fault.source]
        if fault.kind == semaphores.NO_SUCH_TILE:
            return OutOfBoundsError(
                f"{who} waited for tile {tile} of {array}, outside the {producer.tiles} tiles "
                f"of {producer.name}, and {advice}"
            )
        return DeadlockError(
            f"{who} waited {self._time_limit:g} s for tile {tile} of {array}, and {advice}; "
            f"make {producer.name} post every tile, or raise time_limit if it is only slow"
        )
