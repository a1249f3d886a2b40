"""Sums over a strip's pixels, in a fixed order: for each group, and for each channel. All are macros."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from credit_numba.collectives.fold import fold_team, value_from_above
from credit_numba.collectives.reduce import sync_block
from credit_numba.intrinsics import cluster
from credit_numba.intrinsics.arithmetic import add, where
from credit_numba.intrinsics.control import loop, when
from credit_numba.intrinsics.convert import FLOAT64, cast
from credit_numba.intrinsics.indices import divide
from credit_numba.intrinsics.views import dynamic_shared
from credit_numba.kernel.limits import ALL_LANES, WARP_SIZE
from credit_numba.ops.group_norm.channels_last.part import Part, Sizes, Strip
from credit_numba.ops.group_norm.channels_last.tiling import Tiling


def shared_array(tiling: Tiling, name: str) -> Any:
    return dynamic_shared(*tiling.arrays()[name], name)


def _add_pairs(left: Any, right: Any) -> tuple[Any, ...]:
    return tuple(map(add, left, right))


class Sums:
    """Each group has a pair of float64 sums in each exchange. Exchange 0 also carries its first element.

    Blocks that are not one cluster leave theirs in `scratch`, which is `[exchange, block, group, 3]`.
    """

    def __init__(self, tiling: Tiling, sizes: Sizes, part: Part, scratch: Any) -> None:
        self._tiling, self._sizes, self._part, self._scratch = tiling, sizes, part, scratch
        self._warp, self._lane = part.thread >> 5, part.thread & (WARP_SIZE - 1)

    def _deposit(self, table: Any, lines: Sequence[Sequence[Any]]) -> None:
        """Adds up each line over the warp's threads that have the same channels, into a row of `table`."""
        tiling, part, lane = self._tiling, self._part, self._lane
        distance = tiling.across
        while distance < WARP_SIZE:
            has_partner = lane < WARP_SIZE - distance
            lines = [
                [
                    where(has_partner, add(each, value_from_above(ALL_LANES, each, distance)), each)
                    for each in line
                ]
                for line in lines
            ]
            distance *= 2
        is_narrow = tiling.across < WARP_SIZE
        row = self._warp if is_narrow else part.row

        def write() -> None:
            for number, line in enumerate(lines):
                for at, each in enumerate(line):
                    table[number, row, part.column * len(line) + at] = each

        when(lane < tiling.across if is_narrow else row < tiling.down, write)
        sync_block()

    def _by_group(self, count: Any, term: Callable[[Any, Any], Any], finish: Callable[..., None]) -> None:
        """A warp adds up the pairs `term(group, at)`, and its first lane calls `finish(group, *sums)`."""

        def one_group(group: Any, _: Any) -> None:
            zeros = np.float64(0), np.float64(0)
            own = loop(
                self._lane, count, WARP_SIZE, lambda at, sums: _add_pairs(sums, term(group, at)), zeros
            )
            sums = fold_team(own, _add_pairs, WARP_SIZE)
            when(self._lane < 1, lambda: finish(group, *sums))

        loop(self._warp, self._tiling.groups, self._tiling.threads // WARP_SIZE, one_group)

    def _place(self, strip: Strip, exchange: int, turn: Any, part: Any = None) -> tuple[Any, tuple[Any, ...]]:
        """The array and the leading indices of a part's sums, by default this block's."""
        if not self._tiling.is_held:
            number = self._part.number if part is None else part
            return self._scratch, (exchange, strip.number * self._sizes.parts + number)
        # A peer may be one strip ahead, so strips take turns between two sets.
        own = shared_array(self._tiling, "block_sums")
        is_own = part is None or self._tiling.cluster == 1
        return own if is_own else cluster.map_shared(own, part), (2 * (turn & 1) + exchange,)

    def publish(self, strip: Strip, exchange: int, turn: Any, lines: Sequence[Sequence[Any]]) -> None:
        """`lines` are two lists, with a value for each of the thread's runs of lanes."""
        tiling, work = self._tiling, self._tiling.work
        table, runs = shared_array(tiling, "run_sums"), work.each // work.run
        self._deposit(table, lines)

        def term(group: Any, at: Any) -> tuple[Any, Any]:
            row, run = divide(at, runs)
            return table[0, row, group * runs + run], table[1, row, group * runs + run]

        def finish(group: Any, *sums: Any) -> None:
            array, place = self._place(strip, exchange, turn)
            if exchange == 0:
                sums += (cast(self._part.first_pixel(strip, strip.channel + group * work.each), FLOAT64),)
            for at, each in enumerate(sums):
                array[(*place, group, at)] = each

        self._by_group(tiling.table_rows * runs, term, finish)
        if tiling.is_held:
            (cluster.sync if tiling.cluster > 1 else sync_block)()

    def gather(self, strip: Strip, exchange: int, turn: Any, finish: Callable[..., None]) -> None:
        """One thread calls `finish(group, *sums)` for each group, and then the block sees what that wrote."""

        def term(group: Any, part: Any) -> tuple[Any, Any]:
            array, place = self._place(strip, exchange, turn, part)
            return array[(*place, group, 0)], array[(*place, group, 1)]

        def with_origin(group: Any, *sums: Any) -> None:
            array, place = self._place(strip, exchange, turn)
            finish(group, *sums, array[(*place, group, 2)])

        self._by_group(self._sizes.parts, term, finish if exchange else with_origin)
        sync_block()

    def write_channels(self, strip: Strip, lines: Sequence[Sequence[Any]], terms: Sequence[Any]) -> None:
        """Each line has a value for each lane. Its sums go to this block's row of its array of `terms`."""
        tiling, table = self._tiling, shared_array(self._tiling, "channel_sums")
        self._deposit(table, lines)

        def one_channel(channel: Any, _: Any) -> None:
            for number, array in enumerate(terms):
                total = table[number, 0, channel]
                for row in range(1, tiling.table_rows):
                    total = add(total, table[number, row, channel])
                array[strip.image * self._sizes.parts + self._part.number, strip.channel + channel] = total

        loop(self._part.thread, tiling.channels, tiling.threads, one_channel)
