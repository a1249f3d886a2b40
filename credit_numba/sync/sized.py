"""A pipeline at one size: its tables, and the arguments of its launches."""

import dataclasses
import itertools
import math
import weakref
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numba import cuda

from credit_numba.dispatch.libraries import describe
from credit_numba.gpu import driver
from credit_numba.intrinsics.convert import INT32, INT64
from credit_numba.kernel.buffer import ALLOCATION_ALIGNMENT, Buffer, blank
from credit_numba.kernel.cache import BoundedCache
from credit_numba.kernel.nested import leaves, map_leaves
from credit_numba.sync.copy_stage import Copy
from credit_numba.sync.graph import Dependency, Graph
from credit_numba.sync.handle import TIMES, Context
from credit_numba.sync.launching import Launcher, Launches, Station
from credit_numba.sync.reports import Description, Label, Producer
from credit_numba.sync.semaphores import NO_LIMIT
from credit_numba.sync.stage import AnyStage, KernelCall
from credit_numba.sync.tables import StageTables, tables_of
from credit_numba.sync.timeline import Timeline
from credit_numba.sync.transfers import Transfer

_LAYOUTS_KEPT = 32
# Tables may be dropped while a graph is being captured, which freeing them would invalidate.
# So their device arrays wait here for the next upload.
_dropped: list[Any] = []


@dataclass(frozen=True, eq=False)
class Placed:
    """The tables on one backend. A CUDA graph keeps this alive, and with it what its reports need."""

    stages: tuple[StageTables, ...]
    bands: tuple[Buffer, ...]
    labels: Sequence[Label]


class Sized:
    """A pipeline at one size. Stages with no tiles are left out, and so are their dependencies."""

    def __init__(self, graph: Graph, time_limit: float | None) -> None:
        self.graph = graph
        for producer, _, consumer, _ in graph.dependencies:
            if isinstance(consumer, Copy) or consumer.tickets:
                consumer.check_producer(producer)
        self.stages = [each for each in graph.stages if not isinstance(each, Copy) and each.tickets]
        self.numbers = {stage: number for number, stage in enumerate(self.stages)}
        live = [each for each in graph.dependencies if each.producer in self.numbers]
        self.to_copies = [each for each in live if isinstance(each.consumer, Copy)]
        to_kernels = [each for each in live if each.consumer in self.numbers]
        self.sources: list[list[Dependency]] = [[] for _ in self.stages]
        for each in to_kernels:
            self.sources[self.numbers[each.consumer]].append(each)
        self.tables = tables_of(self.stages, [*to_kernels, *self.to_copies])
        self._limit = np.int64(NO_LIMIT if time_limit is None else math.ceil(1e9 * time_limit))
        # Of the kernels, and then of the copies.
        self.labels = [
            *[_label(*each, time_limit) for each in zip(self.stages, self.sources, strict=True)],
            *[_label(each.consumer, [each], time_limit) for each in self.to_copies],
        ]
        self._placed: dict[int | None, Placed] = {}
        self.held: BoundedCache[frozenset[int]] = BoundedCache(_LAYOUTS_KEPT)
        self.launchers: BoundedCache[Launcher] = BoundedCache(_LAYOUTS_KEPT)
        self.key = object()  # in the launch cache, which must not keep the tables alive

    def placed(self, device: int | None) -> Placed:
        if device not in self._placed:
            stages, bands = _on_device((self.tables.stages, self.tables.bands), device)
            placed = Placed(stages, bands, self.labels)
            if device is not None:
                weakref.finalize(placed, _dropped.extend, [each.owner for each in leaves((stages, bands))])
            self._placed.setdefault(device, placed)
        return self._placed[device]

    def tiles_of_tickets(self) -> list[np.ndarray]:
        pairs = zip(self.tables.stages, self.stages, strict=True)
        return [np.repeat(each.order, stage.splits, 0) for each, stage in pairs]

    def timeline(self, times: Sequence[np.ndarray]) -> Timeline:
        return Timeline([stage.name for stage in self.stages], self.tiles_of_tickets(), times)

    def launches(
        self,
        station: Station,
        named: dict[str, Any],
        counters: Buffer,
        times: Sequence[Buffer] = (),
        held: Collection[int] = (),
    ) -> Launches:
        """The arguments of every launch. `held` has the stages that must not start early."""
        backend, mode, placed = station.backend, station.mode, self.placed(station.backend.device)
        if held and mode == "streams":
            mode = "stream"
        report = station.report.buffer if station.report else blank((0,), INT64)
        copied = tuple(map(np.int64, self.tables.copied))
        labels = [np.int64(label.number) for label in self.labels]
        # The first stage may overlap the reset, but not the caller's work. Nothing of ours follows the last.
        starts_early = [
            bool(counters.size) and backend.limits.has_clusters and mode != "streams" and not copied,
            *[mode == "dependent" and number not in held for number in range(1, len(self.stages))],
            False,
        ]

        def of_stage(number: int, stage: AnyStage) -> KernelCall:
            order, posts, waits = placed.stages[number]
            own_times = times[number] if times else blank((0, TIMES), INT64)
            # Numba cannot index an empty tuple, so each ends with an entry that matches no array.
            sources = (
                *[_around(named[each.array]) for each in self.sources[number]],
                _around(blank((0,), INT32)),
            )
            sizes = (
                np.int64(number),
                labels[number],
                np.int64(starts_early[number + 1]),
                np.int64(stage.splits),
                self._limit,
                np.int64(self.tables.first_own_counters[number]),
            )
            producers = [np.int64(self.numbers[each.producer]) for each in self.sources[number]]
            tables = order, posts, (*producers, np.int64(0)), (*waits, blank((0, 0, 0, 2), INT32))
            context = Context(*sizes, counters, report, own_times, *tables, sources, copied)
            source, launch, own = stage.call(backend, named)
            launch = dataclasses.replace(launch, starts_early=starts_early[number])
            return KernelCall(source, launch, (context, own))

        def of_copy(at: int, dependency: Dependency) -> Transfer:
            copy = cast(Copy, dependency.consumer)
            number, bands, source = len(self.stages) + at, placed.bands[at], named[copy.source]
            step = np.int64(copy.step(dependency.producer, source) if source.size else 0)
            arrays = _flat(source), _flat(named[copy.destination])
            return Transfer(
                self.tables.bands[at],
                (counters, report, labels[number], bands, copied),
                (counters, np.int64(number), bands, step, *arrays),
            )

        stages = list(enumerate(self.stages))
        waits = [
            (counters, report, np.int64(number), labels[number], np.int64(stage.tickets), self._limit, copied)
            for number, stage in stages
        ]
        copies = list(itertools.starmap(of_copy, enumerate(self.to_copies)))
        return Launches(mode, counters, list(itertools.starmap(of_stage, stages)), waits, copies)


def _label(stage: AnyStage, sources: Sequence[Dependency], time_limit: float | None) -> Label:
    producers = [Producer(each.array, each.producer.name, each.producer.post_lines) for each in sources]
    own = None if isinstance(stage, Copy) else stage.tiles
    description = Description(stage.name, stage.post_lines, tuple(producers), time_limit)
    return Label(description, [*[each.producer.tiles for each in sources], own])


def _around(array: Buffer) -> tuple[Buffer, np.int64, np.int64]:
    low, high = array.extent
    return array, np.int64(array.pointer - low), np.int64(high - array.pointer)


def _flat(array: Buffer) -> Buffer:
    return array._replace(shape=(array.size,), strides=(array.dtype.itemsize,))


def _on_device(tables: Any, device: int | None) -> Any:
    """The tables as buffers. On a GPU they share one allocation, so that a new size costs one copy."""
    if device is None:
        return map_leaves(lambda table: describe("table", table), tables)
    each = list(leaves(tables))
    padded = [
        np.pad(table.ravel(), (0, -table.size % (ALLOCATION_ALIGNMENT // INT32.itemsize))) for table in each
    ]
    whole = np.concatenate(padded)
    with cuda.gpus[device], driver.outside_any_graph() as stream:
        _dropped.clear()
        uploaded = describe("table", cuda.device_array(whole.shape, whole.dtype))
        assert uploaded is not None
        driver.copy(uploaded.pointer, whole.ctypes.data, whole.nbytes, stream)
    starts = itertools.accumulate([table.nbytes for table in padded], initial=uploaded.pointer)
    return map_leaves(
        lambda table: blank(table.shape, INT32)._replace(
            pointer=next(starts), device=device, owner=uploaded.owner
        ),
        tables,
    )
