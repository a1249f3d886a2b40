"""The k smallest of a row's int32 keys, in rising order, with ties broken by place. This is macro code.

A sample gives a bound that a few times k keys are under. One sweep sets those aside, each with its place, and
a sample sort ranks them. The blocks of a cluster pool their samples, and then what they have set aside.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from credit_numba.collectives import sample_sort
from credit_numba.collectives.fold import fold_team
from credit_numba.collectives.histogram import atomic_min, fetch_add
from credit_numba.collectives.reduce import sync_block
from credit_numba.collectives.sample_sort import HIGHEST, Found, SampleSort, power_of_two
from credit_numba.collectives.scan import scan_lanes, value_of_lane
from credit_numba.collectives.select import scattered
from credit_numba.intrinsics import cluster
from credit_numba.intrinsics.arithmetic import OPERATIONS, add, maximum, minimum, multiply, where
from credit_numba.intrinsics.bits import joined_words
from credit_numba.intrinsics.control import either, repeat, short_loop, when
from credit_numba.intrinsics.convert import FLOAT32, INT32, INT64, cast
from credit_numba.intrinsics.indices import as_index, divide, short
from credit_numba.intrinsics.vector import store_vector
from credit_numba.kernel.limits import ALL_LANES, WARP_SIZE

MOST_SMALLEST = 2048
DRAWS = 4  # vectors that a thread samples at once
_SAMPLED_SHARE = 40  # one key in so many, or more
_SPARE_CANDIDATES, _MOST_CANDIDATES = 1024, 4096
# A bound leaves this many standard deviations and samples to spare. Under 1 in 100,000 are too tight.
_DEVIATIONS, _SPARE_SAMPLES = 4.5, 5
# A group's sample should hold this many of the k smallest, or fewer. With more, its minimum says little.
_HITS_IN_A_GROUP = 0.6
_FEWEST_GROUPS, _MOST_THREADS_IN_A_GROUP = 128, 8
_NEIGHBOURS = 4  # threads that sample side by side, since memory is read 64 bytes at a time
_KEYS_TO_A_BUCKET, _LONGEST_VECTOR, _BATCH = 8, 8, 4


class Vector(NamedTuple):
    """Keys at neighbouring places."""

    keys: Sequence[Any]
    place: Any  # of the first. Places are under 2**31.


Visit = Callable[[Sequence[Vector]], None]
# `sample(fractions, function, otherwise)`: the function of the vectors that lie so many 65,536ths of the way
# through this thread's, if it has any.
Sample = Callable[[Sequence[Any], Callable[[Sequence[Vector]], Any], Any], Any]


class Shape(NamedTuple):
    """How a row is spread. `k`, `extent` and `longest_slice` may be run-time values."""

    k: Any
    most: int  # k, rounded up to a power of two
    extent: Any
    longest_slice: Any
    blocks: int
    threads: int
    lanes: int

    @property
    def team(self) -> int:
        """The threads in a group, which has one minimum for all their samples."""
        return power_of_two(self.threads // max(_FEWEST_GROUPS, 2 * self.most), 1, _MOST_THREADS_IN_A_GROUP)

    @property
    def groups(self) -> int:
        return self.threads // self.team

    @property
    def rounds(self) -> Any:
        """Of `DRAWS`."""
        return divide(self.longest_slice, self.threads * self.lanes * DRAWS * _SAMPLED_SHARE)[0] + 1

    @property
    def room(self) -> Any:
        """For candidates."""
        expected = minimum(2 * self.k + _SPARE_CANDIDATES, _MOST_CANDIDATES)
        return short(maximum(minimum(expected, self.extent), self.groups))

    @property
    def buckets(self) -> int:
        least, most = sample_sort.FEWEST_BUCKETS, sample_sort.MOST_BUCKETS
        return power_of_two(self.most // _KEYS_TO_A_BUCKET, least, most)

    def arrays(self) -> dict[str, Any]:
        """The shapes and dtypes of a block's shared arrays."""
        sizes = sample_sort.workspace_sizes(room := self.room, self.buckets)
        sizes |= {"own": (room + _LONGEST_VECTOR, INT64), "count": (1, INT32), "bound": (1, INT64)}
        if self.blocks > 1:
            sizes |= {"minima": (self.groups, INT64), "pooled": (room, INT64)}
        return {name: ((size,), dtype) for name, (size, dtype) in sizes.items()}


def _least(vector: Vector) -> Any:
    """Its smallest key, with its first place. So a bound never parts the equal keys of a vector."""
    return joined_words(functools.reduce(minimum, vector.keys), vector.place)


class Smallest:
    """Every thread of the scope calls `begin`, then `visit` on its keys, and then `finish`."""

    def __init__(self, shape: Shape, arrays: dict[str, Any], thread: Any, rank: Any) -> None:
        self._shape, self._arrays, self._thread, self._rank = shape, arrays, short(thread), short(rank)
        self._k, self._room = short(shape.k), shape.room
        self._space = sample_sort.Workspace(*[arrays[name] for name in sample_sort.Workspace._fields])
        self._own, self._count = arrays["own"], arrays["count"]
        self._pooled = arrays.get("pooled", self._own)
        self._spilled = self._space.grouped  # no sort needs it during a sweep
        self._bound: Any = None

    def _for_each(self, count: Any, action: Callable[[Any], None]) -> None:
        short_loop(self._thread, count, self._shape.threads, lambda at, _: action(at))

    def _fill(self, array: Any) -> None:
        self._for_each(self._room, lambda at: store_vector(array, at, (np.int64(HIGHEST),)))

    def _sort(self, buckets: int, count: Any, first: Any, end: Any, found: Found) -> None:
        sort = SampleSort(self._space, buckets, self._thread, self._shape.threads)
        sort.rank(self._pooled, count, first, end, found)

    def _keep_as_bound(self, rank: Any, key: Any) -> None:
        self._arrays["bound"][0] = key

    def begin(self, sample: Sample) -> None:
        is_needed = self._shape.extent > self._room
        self._bound = when(is_needed, lambda: self._bound_from(sample), otherwise=as_index(HIGHEST))
        self._clear()

    def _clear(self) -> None:
        self._fill(self._spilled)
        when(self._thread < 1, lambda: store_vector(self._count, 0, (np.int32(0),)))
        sync_block()

    def _bound_from(self, sample: Sample) -> Any:
        shape, thread = self._shape, self._thread
        group, is_first = thread // shape.team, thread & shape.team - 1 < 1

        def one_round(number: Any, least: Any) -> Any:
            turn = thread // _NEIGHBOURS + (number * shape.blocks + self._rank) * (
                shape.threads // _NEIGHBOURS
            )
            offset = scattered(turn) // DRAWS
            fractions = [offset + draw * 2**16 // DRAWS for draw in range(DRAWS)]
            return sample(
                fractions, lambda drawn: functools.reduce(minimum, map(_least, drawn), least), least
            )

        # A missing key is unlike any other, as the sort needs.
        least = short_loop(0, shape.rounds, 1, one_round, cast(HIGHEST - group, INT64))
        least = fold_team(least, minimum, shape.team)
        when(is_first, lambda: store_vector(self._arrays.get("minima", self._own), group, (least,)))
        peers, rank = self._sample_size()
        if shape.blocks > 1:
            cluster.sync()
            when(thread < shape.groups, lambda: self._pool_minima(peers))
        sync_block()

        def at_rank() -> Any:
            groups = short(shape.groups)
            self._sort(sample_sort.FEWEST_BUCKETS, groups, short(rank - 1), rank, self._keep_as_bound)
            return as_index(self._arrays["bound"][0])

        return when(rank <= shape.groups, at_rank, otherwise=as_index(HIGHEST))

    def _sample_size(self) -> tuple[Any, Any]:
        """How many blocks each group pools, and the rank of the minimum that is likely to pass k keys."""
        shape, reciprocal = self._shape, OPERATIONS["quick_reciprocal"]
        share = multiply(cast(self._k, FLOAT32), reciprocal(cast(shape.extent, FLOAT32)))
        own = minimum(
            short(shape.rounds * (DRAWS * shape.lanes)), divide(shape.longest_slice, shape.threads)[0] + 1
        )
        # The expected number of the k smallest in one block's part of a group, rounded up generously.
        expected = multiply(cast(own * shape.team, FLOAT32), multiply(share, add(share, np.float32(1))))
        peers: Any = 1
        if shape.blocks > 1:
            wanted = multiply(np.float32(_HITS_IN_A_GROUP), reciprocal(expected))
            peers = short(cast(minimum(maximum(wanted, np.float32(1)), np.float32(shape.blocks)), INT32))
        misses = OPERATIONS["quick_exp"](-multiply(expected, cast(peers, FLOAT32)))
        hits = multiply(add(np.float32(1), -misses), np.float32(shape.groups))
        most = add(hits, multiply(np.float32(_DEVIATIONS), OPERATIONS["sqrt"](multiply(hits, misses))))
        return peers, short(minimum(short(cast(most, INT32)) + _SPARE_SAMPLES, self._k))

    def _pool_minima(self, peers: Any) -> None:
        """Each group has a part in several blocks, so it does not matter if one holds all the smallest."""
        group, blocks = self._thread, self._shape.blocks
        missing, first = cast(HIGHEST - group, INT64), group // _NEIGHBOURS * peers

        def minimum_of(peer: Any) -> Any:
            return cast(cluster.map_shared(self._arrays["minima"], peer & blocks - 1)[group], INT64)

        parts = [
            when(number < peers, functools.partial(minimum_of, first + number), otherwise=missing)
            for number in range(blocks)
        ]
        self._pooled[group] = functools.reduce(minimum, parts)

    def visit(self, vectors: Sequence[Vector]) -> None:
        for vector in vectors:
            when(_least(vector) <= self._bound, functools.partial(self._set_aside, vector))

    def _set_aside(self, vector: Vector) -> None:
        is_past = short(vector.place) > self._bound & 2**32 - 1
        limit = cast((self._bound >> 32) - as_index(is_past), INT32)
        counts = [cast(key <= limit, INT32) for key in vector.keys]
        entries = [joined_words(key, vector.place + lane) for lane, key in enumerate(vector.keys)]
        first = short(fetch_add(self._count, 0, functools.reduce(add, counts)))

        def append() -> None:
            at = first
            for key, entry, count in zip(vector.keys, entries, counts, strict=True):
                when(key <= limit, functools.partial(store_vector, self._own, at, (entry,)))
                at = short(at + as_index(count))

        def spill() -> None:
            """Keys that find no room compete for it, so the survivors give a far tighter bound."""

            def compete(lane: Any, at: Any) -> Any:
                entry = entries[0]
                for number, other in enumerate(entries[1:], 1):
                    entry = where(lane >= number, other, entry)
                atomic_min(self._spilled, at, entry)
                return short(where(at + 1 < self._room, at + 1, 0))

            short_loop(0, len(entries), 1, compete, divide(first, self._room)[1])

        either(first < self._room, append, spill)

    def finish(self, sweep: Callable[[Visit], None], found: Found) -> None:
        """`found` takes keys with their places as the low words. Each block finds its share of the ranks.

        `sweep` is used only if the bound let too few keys through, or too many. In a cluster, a barrier must
        follow before a block exits or begins again, since peers read its list.
        """
        k, blocks = self._k, self._shape.blocks
        share = (k + (blocks - 1)) // blocks
        own_first, own_end = short(self._rank * share), short(minimum((self._rank + 1) * share, k))

        def attempt(nothing: None) -> tuple[Any, None]:
            count = self._candidates()
            is_short, is_over = count < k, count > self._room
            first, end = short(where(is_over, k - 1, own_first)), short(where(is_over, k, own_end))

            def keep(rank: Any, key: Any) -> None:
                either(is_over, lambda: self._keep_as_bound(rank, key), lambda: found(rank, key))

            def sweep_again() -> None:
                self._bound = when(is_over, lambda: as_index(self._arrays["bound"][0]), as_index(HIGHEST))
                if blocks > 1:
                    cluster.sync()  # all have read this block's list
                self._clear()
                sweep(self.visit)

            size = short(minimum(count, self._room))
            when(
                (first < end) & (end <= size), lambda: self._sort(self._shape.buckets, size, first, end, keep)
            )
            when(is_short | is_over, sweep_again)
            return is_short | is_over, None

        repeat(attempt, None)

    def _candidates(self) -> Any:
        """Pools the keys that passed the bound, as far as there is room. It returns how many passed."""

        def take_spilled(at: Any) -> None:
            self._own[at] = minimum(self._own[at], self._spilled[at])

        sync_block()
        count = short(self._count[0])
        when(count > self._room, lambda: self._for_each(self._room, take_spilled))
        if self._shape.blocks > 1:
            cluster.sync()
            count = self._pool_lists()
        sync_block()
        return count

    def _pool_lists(self) -> Any:
        """A team of threads fetches each block's list. It returns the sum of their counts."""
        blocks, room, lane = self._shape.blocks, self._room, self._thread & WARP_SIZE - 1
        team = self._shape.threads // blocks
        peer, member = divide(self._thread, team)
        count = cast(cluster.map_shared(self._count, lane & blocks - 1)[0], INT32)
        size = minimum(count, cast(room, INT32))
        end = scan_lanes(size, add, ALL_LANES, lane, lane, blocks)
        size, end = map(short, value_of_lane(ALL_LANES, (size, end), peer))
        total, start = short(fold_team(count, add, blocks)), short(end - size)
        keys = cluster.map_shared(self._own, peer)

        def copy(first: Any, nothing: None) -> None:
            batch = [short(minimum(first + step * team, size - 1)) for step in range(_BATCH)]
            for step, key in enumerate([keys[at] for at in batch]):
                at = short(first + step * team)
                when(at < size, functools.partial(store_vector, self._pooled, start + at, (key,)))

        def compete(at: Any, nothing: None) -> None:
            atomic_min(self._pooled, divide(start + at, room)[1], keys[at])

        def keep_the_best() -> None:
            self._fill(self._pooled)
            sync_block()
            short_loop(member, size, team, compete)

        either(total > room, keep_the_best, lambda: short_loop(member, size, _BATCH * team, copy))
        return total
