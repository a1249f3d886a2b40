"""One call of a pipeline in full: the checks of its arguments, and its launch."""

import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from credit_numba.dispatch.allocation import allocate, model_for_scratch
from credit_numba.dispatch.kernel_arguments import signature_of
from credit_numba.dispatch.libraries import describe
from credit_numba.dispatch.placement import run
from credit_numba.dispatch.read_only import naming_read_only
from credit_numba.errors import ArgumentError, ArgumentTypeError, brief
from credit_numba.intrinsics.convert import INT32
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.nested import leaves, map_leaves
from credit_numba.sync import destinations
from credit_numba.sync.copy_stage import Copy
from credit_numba.sync.diagnosis import diagnosing
from credit_numba.sync.hazards import Accesses, Regions, held_back, regions_of
from credit_numba.sync.launching import Launcher, Launches, Station
from credit_numba.sync.sized import Sized


def check_arguments(sized: Sized, named: dict[str, Any]) -> None:
    for sources in sized.sources:
        for each in sources:
            if not isinstance(array := named[each.array], Buffer):
                shown = "a tuple" if isinstance(array, tuple) else brief(np.asarray(array).item())
                raise ArgumentTypeError(f"{each.array} is {shown}, but a stage waits on it; pass an array")
            each.consumer.check_awaited(each.array, array)
        for first, second in itertools.combinations([each.array for each in sources], 2):
            if named[first].extent_overlaps(named[second]):
                raise ArgumentError(
                    f"{first} and {second} interleave in memory, so a wait is ambiguous; separate them"
                )
    for stage in sized.graph.stages:
        if not (isinstance(stage, Copy) or stage.tickets):
            stage.check_idle(named)
    for producer, name, consumer, _ in sized.graph.dependencies:
        is_read = isinstance(consumer, Copy) or consumer.tickets
        if is_read and not producer.tickets and isinstance(array := named[name], Buffer) and array.size:
            raise ArgumentError(
                f"{consumer.name} waits for {name}, of shape {array.shape}, but {producer.name} has "
                f"{producer.tiles} tiles, and so would not write it; round the number of tiles up"
            )
        if isinstance(consumer, Copy):
            consumer.check_arrays(producer, named)


class Call:
    """One call, on the buffers and scalars in `named`. Making it checks them, and `run` launches it."""

    def __init__(
        self, sized: Sized, station: Station, named: dict[str, Any], times: Sequence[np.ndarray]
    ) -> None:
        self.sized, self.named, self._station, backend = sized, named, station, station.backend
        copies = [each for each in sized.graph.stages if isinstance(each, Copy)]
        # The destinations that stay where they are. Any other array that is not on the backend is moved.
        self.elsewhere: dict[str, Buffer] = {}
        for name in [copy.destination for copy in copies]:
            if backend.device not in (None, named[name].device):
                assert backend.device is not None
                destinations.check_pinned(name, named[name], backend.device)
                self.elsewhere[name] = named[name]
        self._here = {name: value for name, value in named.items() if name not in self.elsewhere}
        buffers = [leaf for leaf in leaves((*self._here.values(),)) if isinstance(leaf, Buffer)]
        # A call's own, so that calls on different streams cannot disturb each other.
        self.counters = allocate(model_for_scratch(buffers), (sized.tables.counters,), INT32)
        self._times: Any = tuple(describe("times", each) for each in times)
        self._has_moved = any(each.device != backend.device for each in (*buffers, *self._times))
        self._layouts = signature_of((*named.values(),))
        self._held = self._held_back()
        self.like = self._launches(self._held)
        self.stream: Any = None  # once it has been launched

    def run(self, buffers: dict[str, Buffer]) -> None:
        """`buffers` has every array, under the name that an error gives it."""
        backend, like = self._station.backend, self.like
        kernels = [(source, launch, signature_of(each)) for source, launch, each in like.stages]
        places = tuple((name, each.device) for name, each in self.elsewhere.items())
        key = backend, self._held, self._layouts, places, *kernels
        if (launcher := self.sized.launchers.get(key)) is None:
            with naming_read_only(buffers):
                launcher = Launcher(self._station, like, self.sized.placed(backend.device))
            self.sized.launchers.add(key, launcher)
        self.launcher = launcher
        run(backend, self, list(leaves(self._varying)))

    @property
    def _varying(self) -> Any:
        return (*self._here.values(),), self.counters, self._times

    def __call__(self, values: Sequence[Any], stream: Any) -> None:
        """The launch, on the leaves of `_varying` as they lie on the backend."""
        named, launches, device = self.named, self.like, self._station.backend.device
        if self._has_moved:
            moved = iter(values)
            here, counters, times = map_leaves(lambda _: next(moved), self._varying)
            named = dict(zip(self._here, here, strict=True)) | self.elsewhere
            launches = self.sized.launches(self._station, named, counters, times, self._held)
        self.stream = stream
        if device is None:
            with diagnosing(self.sized, named, self._station.report):
                self.launcher(launches.values(), stream)
        elif on_other_gpus := {
            name: each for name, each in self.elsewhere.items() if each.device is not None
        }:
            with destinations.ordered_with(on_other_gpus, device, stream):
                self.launcher(launches.values(), stream)
        else:
            self.launcher(launches.values(), stream)

    def _launches(self, held: Collection[int] = ()) -> Launches:
        return self.sized.launches(self._station, self.named, self.counters, self._times, held)

    def _held_back(self) -> frozenset[int]:
        """The stages that share memory with an earlier one, which either writes, with no `Dependency`."""
        sized, backend = self.sized, self._station.backend
        if self._station.mode == "stream" and not sized.to_copies:
            return frozenset()
        regions = regions_of(self.named)

        def given(writes: Sequence[Collection[str] | None]) -> frozenset[int]:
            stages = [
                Accesses(
                    stage.arguments,
                    set(stage.outputs if written is None else written),
                    {each.array: sized.numbers[each.producer] for each in sources},
                )
                for stage, written, sources in zip(sized.stages, writes, sized.sources, strict=True)
            ]
            return held_back(stages, regions)

        key = backend, tuple(regions.values()), self._layouts
        if (held := sized.held.get(key)) is None:
            self._check_destinations(regions)
            # Learning what a kernel writes means compiling it, which a simulation can often do without.
            possible = [stage.outputs for stage in sized.stages]
            if (held := given(possible)) or self._overwritten_source(regions, possible):
                calls = zip(sized.stages, self._launches().stages, strict=True)
                known = [stage.written(backend, call) for stage, call in calls]
                if refusal := self._overwritten_source(regions, known):
                    raise refusal
                held = given(known)
            sized.held.add(key, held)
        return held

    def _check_destinations(self, regions: Regions) -> None:
        for name in [each.consumer.outputs[0] for each in self.sized.to_copies]:
            if others := [each for each in regions if each != name and {*regions[each]} & {*regions[name]}]:
                raise ArgumentError(
                    f"{name} shares memory with {others[0]}, and a copy fills it while the stages run; "
                    "give it memory of its own"
                )

    def _overwritten_source(
        self, regions: Regions, writes: Sequence[Collection[str] | None]
    ) -> ArgumentError | None:
        """The refusal, if a stage after a copy's producer writes its source.

        Writes are unknown only with no compiler, and then the simulator reports the race.
        """
        stages = self.sized.stages
        for producer, source, copy, _ in self.sized.to_copies:
            later = self.sized.numbers[producer] + 1
            for stage, written in zip(stages[later:], writes[later:], strict=True):
                if names := [name for name in written or () if {*regions[name]} & {*regions[source]}]:
                    return ArgumentError(
                        f"{stage.name} writes {names[0]} while {copy.name} may still be reading {source}; "
                        f"make {copy.name} depend on {stage.name}, or write to another array"
                    )
        return None
