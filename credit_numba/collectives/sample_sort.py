"""Ranks distinct int64 keys in a block's shared memory. This is macro code.

A few of the keys, once sorted, divide the rest into buckets. Only the buckets that hold a wanted rank are
grouped, and each of their keys is compared with the others of its bucket.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from credit_numba.collectives.fold import fold_team
from credit_numba.collectives.histogram import atomic_add, fetch_add
from credit_numba.collectives.reduce import sync_block
from credit_numba.collectives.scan import scan_lanes
from credit_numba.intrinsics.arithmetic import add, maximum, where
from credit_numba.intrinsics.control import short_loop, when
from credit_numba.intrinsics.convert import INT32, INT64, cast
from credit_numba.intrinsics.indices import as_index, short
from credit_numba.intrinsics.machine import Array
from credit_numba.intrinsics.vector import load_vector, store_vector
from credit_numba.kernel.limits import ALL_LANES, WARP_SIZE

LOWEST, HIGHEST = -(2**63), 2**63 - 1
FEWEST_BUCKETS, MOST_BUCKETS = 32, 128
# Keys are compared in aligned runs of so many, which may reach into the neighbouring buckets.
_RUN = 4
_MOST_THREADS_TO_A_SPLITTER = 8
_INT8 = np.dtype(np.int8)

Found = Callable[[Any, Any], None]  # takes a rank and its key


class Workspace(NamedTuple):
    """A block's shared arrays."""

    grouped: Array  # the keys, bucket by bucket
    bucket_of_key: Array
    bucket_of_place: Array
    picks: Array
    splitters: Array
    ends: Array  # each bucket's size, and later the place for its next key
    starts: Array
    span: Array  # the places of the wanted buckets


def workspace_sizes(keys: Any, buckets: int) -> dict[str, tuple[Any, np.dtype]]:
    return {
        "grouped": (keys + _RUN, INT64),
        **dict.fromkeys(["bucket_of_key", "bucket_of_place"], (keys, _INT8)),
        **dict.fromkeys(["picks", "splitters"], (buckets, INT64)),
        "ends": (buckets, INT32),
        "starts": (buckets + 1, INT32),
        "span": (2, INT32),
    }


def power_of_two(value: int, least: int, most: int) -> int:
    """The largest that is not over `value`, within those limits."""
    return 1 << min(max(value, least), most).bit_length() - 1


def _count_below(array: Array, first: Any, size: int, key: Any, total: Any) -> Any:
    """`total`, plus how many of `size` keys from the even place `first` are below `key`."""
    others = [other for at in range(0, size, 2) for other in load_vector(array, first + at, 2)]
    return functools.reduce(add, [cast(other < key, INT32) for other in others], total)


class SampleSort:
    """Every thread of the block makes each call. `buckets` is a power of two."""

    def __init__(self, space: Workspace, buckets: int, thread: Any, threads: int) -> None:
        self._space, self._buckets, self._thread, self._threads = space, buckets, thread, threads

    def _for_each(self, first: Any, end: Any, action: Callable[[Any], None]) -> None:
        short_loop(first + self._thread, end, self._threads, lambda at, _: action(at))

    def rank(self, keys: Array, count: Any, first: Any, end: Any, found: Found) -> None:
        """Calls `found` for the ranks from `first` to before `end`, which is above it and at most `count`.

        A barrier must come between the writing of the keys and this call. It ends in one.
        """
        phases: list[Callable[[], Any]] = [
            functools.partial(self._pick, keys, count),
            self._sort_picks,
            functools.partial(self._classify, keys, count),
            functools.partial(when, self._thread < WARP_SIZE, lambda: self._add_up(first, end)),
            functools.partial(self._group, keys, count),
            functools.partial(self._place, first, end, found),
        ]
        for phase in phases:
            phase()
            sync_block()

    def _pick(self, keys: Array, count: Any) -> None:
        def pick(bucket: Any) -> None:
            at = short(maximum(bucket, short(bucket * count) // self._buckets))
            missing = cast(HIGHEST - bucket, INT64)
            self._space.picks[bucket] = when(at < count, lambda: cast(keys[at], INT64), otherwise=missing)
            self._space.ends[bucket] = 0

        self._for_each(0, self._buckets, pick)

    def _sort_picks(self) -> None:
        picks, buckets = self._space.picks, self._buckets
        team = power_of_two(self._threads // buckets, 1, _MOST_THREADS_TO_A_SPLITTER)

        def place(at: Any) -> None:
            key, member, below = picks[at // team], at & team - 1, np.int32(0)
            for first in range(0, buckets, 2 * team):
                below = _count_below(picks, first + 2 * member, 2, key, below)
            below = short(fold_team(below, add, team))
            when(member < 1, lambda: store_vector(self._space.splitters, below, (key,)))

        self._for_each(0, buckets * team, place)

    def _classify(self, keys: Array, count: Any) -> None:
        space = self._space

        def classify(at: Any) -> None:
            key, bucket = keys[at], as_index(0)
            for step in [self._buckets >> power for power in range(1, self._buckets.bit_length())]:
                bucket = short(where(space.splitters[bucket + (step - 1)] < key, bucket + step, bucket))
            space.bucket_of_key[at] = bucket
            atomic_add(space.ends, bucket, 1)

        self._for_each(0, count, classify)

    def _add_up(self, first: Any, end: Any) -> None:
        """For the first warp."""
        space, lane, each = self._space, self._thread, self._buckets // WARP_SIZE
        sizes = load_vector(space.ends, lane * each, each)
        own = functools.reduce(add, sizes)
        place = short(as_index(scan_lanes(own, add, ALL_LANES, lane, lane, WARP_SIZE)) - as_index(own))
        space.starts[lane * each] = place
        for number, size in enumerate(sizes):
            start, place, bucket = place, short(place + as_index(size)), lane * each + number
            space.ends[bucket] = start
            if number < each - 1:
                space.starts[bucket + 1] = place
            when((start <= first) & (first < place), functools.partial(store_vector, space.span, 0, (start,)))
            when((start < end) & (end <= place), functools.partial(store_vector, space.span, 1, (place,)))
        when(lane > WARP_SIZE - 2, lambda: store_vector(space.starts, self._buckets, (place,)))

    def _span(self) -> tuple[Any, Any]:
        low, high = load_vector(self._space.span, 0, 2)
        return short(low), short(high)

    def _group(self, keys: Array, count: Any) -> None:
        space, thread, (low, high) = self._space, self._thread, self._span()

        def group(at: Any) -> None:
            def move() -> None:
                place = short(fetch_add(space.ends, bucket, 1))
                space.grouped[place], space.bucket_of_place[place] = keys[at], bucket

            start = short(space.starts[bucket := short(space.bucket_of_key[at])])
            when((start >= low) & (start < high), move)

        def pad() -> None:
            space.grouped[short(high + thread)] = HIGHEST
            when(thread < low, lambda: store_vector(space.grouped, low - 1 - thread, (np.int64(LOWEST),)))

        when(thread < _RUN, pad)
        self._for_each(0, count, group)

    def _place(self, first: Any, end: Any, found: Found) -> None:
        space = self._space

        def place(at: Any) -> None:
            key, bucket = space.grouped[at], short(space.bucket_of_place[at])
            start, stop = short(space.starts[bucket]) & -_RUN, short(space.starts[bucket + 1])

            def add_run(run: Any, total: Any) -> Any:
                return _count_below(space.grouped, run, _RUN, key, total)

            rank = short(short_loop(start, stop, _RUN, add_run, cast(start, INT32)))
            when((rank >= first) & (rank < end), lambda: found(rank, key))

        self._for_each(*self._span(), place)
