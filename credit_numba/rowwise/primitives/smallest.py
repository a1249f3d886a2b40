"""The start of a row's order, usually in one read: see `collectives.smallest`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from credit_numba.collectives import smallest
from credit_numba.intrinsics.convert import INT64
from credit_numba.rowwise.frontend.tracer import Tracer, bind
from credit_numba.rowwise.ir.steps import Arrays, Collector, Cost, Elements, Room, Site, Step
from credit_numba.rowwise.ir.types import Type, elements, require, require_elements
from credit_numba.rowwise.primitives.keys import column_of, with_columns

_SAMPLED_VECTORS = 4  # by each thread


@dataclass(frozen=True)
class Smallest(Step):
    """`np.sort(keys)[:extent]`, for distinct int64 keys."""

    extent: int
    resweeps = True
    registers = 64
    slack_seconds = 1e-6
    most_in_a_pass = 1

    @property
    def description(self) -> str:
        return "top-k"

    def infer(self, *types: Type) -> Type:
        require_elements(*types)
        require(types[0].dtype == INT64, "it needs int64 keys")
        return elements(INT64, self.extent)

    def reference(self, *arrays: np.ndarray) -> Any:
        return np.sort(np.partition(arrays[0], self.extent - 1, 1)[:, : self.extent], 1)

    def cost(self, room: Room) -> Cost:
        candidates, keys = self.shared(room)["candidates"][0][0], room.longest_slice
        # If most threads draw one of the k smallest, the sample gives no bound, and the slice is swept again.
        is_blind = keys > candidates and room.result_extent * _SAMPLED_VECTORS * room.lanes > keys
        ranked = (1 + 2 * is_blind) * candidates / room.threads + 1
        merged = (room.blocks > 1) * 8 * room.blocks * room.result_extent.bit_length()
        return Cost(4 + 60 * is_blind, 150 * ranked + merged, 14 + 2 * (room.blocks > 1), 2)

    def shared(self, room: Room) -> Arrays:
        samples = _SAMPLED_VECTORS * room.lanes
        return smallest.workspace_layout(
            room.result_extent, room.longest_slice, room.threads, samples, room.blocks
        )

    def collector(self, site: Site) -> Collector:
        return _Gathering(site)


class _Gathering(Collector):
    def __init__(self, site: Site) -> None:
        room, space, self._site = site.room, smallest.Workspace(**site.arrays), site
        self._smallest = smallest.Smallest(room.result_extent, space, site.thread, room.threads, room.blocks)

    def begin(self) -> None:
        site, lanes = self._site, self._site.room.lanes

        def sample(missing: Any) -> list[Any]:
            draws = [site.sample(draw, tuple, (missing,) * lanes) for draw in range(_SAMPLED_VECTORS)]
            return [key for draw in draws for key in draw]

        self._smallest.begin(site.room.longest_slice, sample)

    def visit(self, vectors: Sequence[Elements], state: Any) -> None:
        for vector in vectors:
            self._smallest.visit([key for (key,) in vector.values])

    def finish(self, state: Any) -> None:
        self._smallest.finish(self._site.sweep, self._site.table.store)


def first_columns(keys: Tracer, count: int, from_last: bool = False) -> Any:
    """The first `count` of `np.argsort(keys, stable=True)` for int32 keys, or the last from the end back."""
    first = column_of(bind(Smallest(count), with_columns(~keys if from_last else keys, from_last)))
    return keys.size - 1 - first if from_last else first
