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
from credit_numba.intrinsics.indices import as_index, divide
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

    Blocks that are not one cluster leave theirs in `scratch`, which is `[exchange, strip, 3 * group, part]`.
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

    def _by_group(self, count: Any, team: int, term: Callable[..., Any], finish: Callable[..., None]) -> None:
        """A `team` of lanes adds up the pairs `term(group, at)`, and one calls `finish(group, *sums)`."""
        groups, (own, member) = self._tiling.groups, divide(self._lane, team)

        def some_groups(first: Any, _: Any) -> None:
            group, zeros = first + own, (np.float64(0), np.float64(0))
            stop = where(group < groups, as_index(count), as_index(0))
            sums = loop(member, stop, team, lambda at, sums: _add_pairs(sums, term(group, at)), zeros)
            sums = fold_team(sums, _add_pairs, team)
            when((member < 1) & (group < groups), lambda: finish(group, *sums))

        loop(self._warp * (WARP_SIZE // team), groups, self._tiling.threads // team, some_groups)

    def _place(self, strip: Strip, exchange: int, turn: Any, group: Any, part: Any = None) -> list[Any]:
        """The array and the index of each of a group's three values in a part, by default this block's."""
        if not self._tiling.is_held:
            number = self._part.number if part is None else part
            return [(self._scratch, (exchange, strip.number, 3 * group + at, number)) for at in range(3)]
        own = shared_array(self._tiling, "block_sums")
        array = own if part is None or self._tiling.cluster == 1 else cluster.map_shared(own, part)
        # A peer may be one strip ahead, so strips take turns between two sets.
        return [(array, (2 * (turn & 1) + exchange, group, at)) for at in range(3)]

    def publish(self, strip: Strip, exchange: int, turn: Any, lines: Sequence[Sequence[Any]]) -> None:
        """`lines` are two lists, with a value for each of the thread's runs of lanes."""
        tiling, work = self._tiling, self._tiling.work
        table, runs = shared_array(tiling, "run_sums"), work.each // work.run
        self._deposit(table, lines)

        def term(group: Any, at: Any) -> tuple[Any, Any]:
            row, run = divide(at, runs)
            return table[0, row, group * runs + run], table[1, row, group * runs + run]

        def finish(group: Any, *sums: Any) -> None:
            if exchange == 0:
                sums += (cast(self._part.first_pixel(strip, strip.channel + group * work.each), FLOAT64),)
            for (array, index), each in zip(self._place(strip, exchange, turn, group), sums, strict=False):
                array[index] = each

        self._by_group(count := tiling.table_rows * runs, tiling.team(count), term, finish)
        if tiling.is_held:
            (cluster.sync if tiling.cluster > 1 else sync_block)()

    def gather(self, strip: Strip, exchange: int, turn: Any, finish: Callable[..., None]) -> None:
        """One thread calls `finish(group, *sums)` for each group, and then the block sees what that wrote."""

        def term(group: Any, part: Any) -> tuple[Any, ...]:
            return tuple(
                [array[index] for array, index in self._place(strip, exchange, turn, group, part)[:2]]
            )

        def with_origin(group: Any, *sums: Any) -> None:
            array, index = self._place(strip, exchange, turn, group)[2]
            finish(group, *sums, array[index])

        team = self._tiling.team(self._tiling.cluster if self._tiling.is_held else WARP_SIZE)
        self._by_group(self._sizes.parts, team, term, finish if exchange else with_origin)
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
