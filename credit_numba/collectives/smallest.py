"""The k smallest of distinct int64 keys that are spread over a block or a cluster, in rising order.

A sample gives a bound that a few times k keys are under. One sweep sets those aside, and a sample sort ranks
them. Each block does so alone, since its slice may be unlike its peers'. The blocks then merge their lists.
"""

import functools
from collections.abc import Callable, Sequence
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from credit_numba.collectives.histogram import atomic_add, atomic_min, fetch_add
from credit_numba.collectives.reduce import sync_block
from credit_numba.collectives.select import Sweep
from credit_numba.intrinsics import cluster
from credit_numba.intrinsics.arithmetic import OPERATIONS, add, maximum, minimum, where
from credit_numba.intrinsics.bits import bit_length
from credit_numba.intrinsics.control import either, loop, repeat, when
from credit_numba.intrinsics.convert import FLOAT32, INT32, INT64, cast
from credit_numba.intrinsics.indices import as_index, divide
from credit_numba.intrinsics.machine import Array
from credit_numba.intrinsics.vector import store_vector
from credit_numba.intrinsics.views import length
from credit_numba.kernel.limits import MAX_THREADS

MOST_SMALLEST = 2048
# The values from here up stand for missing keys.
KEY_LIMIT = 2**63 - MAX_THREADS
_HIGHEST = 2**63 - 1
_LEAST_CANDIDATES, _MOST_CANDIDATES = 512, 4608
_BUCKET_BITS, _KEYS_TO_A_BUCKET, _BATCH = 8, 8, 4
_BUCKETS = 2**_BUCKET_BITS
# A bound leaves this many standard deviations and samples to spare. Under 1 in 100,000 are too tight.
_DEVIATIONS, _SPARE_SAMPLES = 4.5, 6
_INT16 = np.dtype(np.int16)

Found = Callable[[Any, Any], None]  # takes a rank and its key


class Workspace(NamedTuple):
    """A block's shared arrays."""

    candidates: Array
    buckets: Array  # of each candidate
    order: Array  # the candidates, bucket by bucket
    splitters: Array
    sizes: Array
    starts: Array
    filled: Array
    count: Array
    bound: Array
    own: Array = None  # in a cluster, this block's k smallest


def workspace_layout(k: Any, keys: Any, threads: int, samples: int, blocks: int) -> dict[str, Any]:
    """Shapes and dtypes, for a block of so many `keys`, in which each thread draws so many `samples`."""
    expected = 2 * k + keys * (4 * _SPARE_SAMPLES) // (threads * samples) + _LEAST_CANDIDATES
    room = as_index(maximum(minimum(minimum(expected, _MOST_CANDIDATES), keys), threads))
    sizes = {
        "candidates": (room, INT64),
        **dict.fromkeys(["buckets", "order"], (room, _INT16)),
        "splitters": (_BUCKETS, INT64),
        **dict.fromkeys(["sizes", "starts", "filled"], (_BUCKETS, INT32)),
        "count": (1, INT32),
        "bound": (1, INT64),
    }
    return {
        name: ((size,), dtype)
        for name, (size, dtype) in (sizes | {"own": (k, INT64)} if blocks > 1 else sizes).items()
    }


def _total(term: Callable[[Any], Any], first: Any, end: Any) -> Any:
    """Of int32 terms. They are loaded a few at a time, to hide the latency."""

    def batch(start: Any, total: Any) -> Any:
        for at in [start + step for step in range(_BATCH)]:
            total = add(total, where(at < end, cast(term(minimum(at, end - 1)), INT32), np.int32(0)))
        return total

    return as_index(loop(first, end, _BATCH, batch, np.int32(0)))


def _places(arrays: Sequence[Array], size: Any, key: Any) -> list[Any]:
    """How many of each rising array's first `size` keys are below `key`. The searches' loads overlap."""

    def halve(number: Any, places: tuple[Any, ...]) -> tuple[Any, ...]:
        step = as_index(1 << bits - 1 - number)
        return tuple(
            [
                as_index(
                    where((at + step <= size) & (array[minimum(at + step, size) - 1] < key), at + step, at)
                )
                for array, at in zip(arrays, places, strict=True)
            ]
        )

    bits = as_index(bit_length(size))
    return list(loop(0, bits, 1, halve, (as_index(0),) * len(arrays)))


class Smallest:
    """For macros. Every thread of the scope calls `begin`, then `visit` on its keys, and then `finish`."""

    def __init__(self, k: Any, space: Workspace, thread: Any, threads: int, blocks: int) -> None:
        self._k, self._space, self._thread, self._threads, self._blocks = k, space, thread, threads, blocks
        self._bound: Any = _HIGHEST

    def _for_each(self, count: Any, action: Callable[[Any], None]) -> None:
        loop(self._thread, count, self._threads, lambda at, _: action(at))

    def _rank(self, count: Any, wanted: Any, found: Found) -> None:
        """Ranks the first `count` candidates. It calls `found` on the `wanted` smallest, between barriers.

        The last of those goes to the workspace's `bound`.
        """
        keys, buckets, order, splitters, sizes, starts, filled, _, bound, _ = self._space
        last_bucket = as_index(minimum(count // _KEYS_TO_A_BUCKET, _BUCKETS - 1))
        stride, _ = divide(count, maximum(last_bucket, 1))

        def prepare(bucket: Any) -> None:
            def place_splitter() -> None:
                key = keys[bucket * stride]
                splitters[_total(lambda at: keys[at * stride] < key, 0, last_bucket)] = key

            sizes[bucket] = filled[bucket] = 0
            when(bucket < last_bucket, place_splitter)

        def classify(at: Any) -> None:
            (bucket,) = _places([splitters], last_bucket, keys[at])
            buckets[at] = bucket
            atomic_add(sizes, bucket, 1)

        def add_up(bucket: Any) -> None:
            starts[bucket] = _total(lambda at: sizes[at], 0, bucket)

        def in_wanted_buckets(action: Callable[[Any, Any, Any], None]) -> Callable[[Any], None]:
            def if_wanted(at: Any) -> None:
                start = as_index(starts[bucket := as_index(buckets[at])])
                when(start < wanted, lambda: action(at, bucket, start))

            return if_wanted

        def group(at: Any, bucket: Any, start: Any) -> None:
            order[start + as_index(fetch_add(filled, bucket, 1))] = at

        def place(at: Any, bucket: Any, start: Any) -> None:
            key, end = keys[at], start + as_index(sizes[bucket])
            rank = start + _total(lambda other: keys[as_index(order[other])] < key, start, end)
            when(rank < wanted, lambda: found(rank, key))
            when((rank < wanted) & (rank + 2 > wanted), lambda: store_vector(bound, 0, (key,)))

        for size, action in [
            (last_bucket + 1, prepare),
            (count, classify),
            (last_bucket + 1, add_up),
            (count, in_wanted_buckets(group)),
            (count, in_wanted_buckets(place)),
        ]:
            self._for_each(size, action)
            sync_block()

    def begin(self, keys: Any, sample: Callable[[Any], Sequence[Any]]) -> None:
        """The block has at most so many `keys`. `sample(missing)` gives a few of this thread's, or that."""
        space, threads = self._space, self._threads

        def from_sample() -> Any:
            drawn = sample(cast(_HIGHEST - self._thread, INT64))
            space.candidates[self._thread] = functools.reduce(minimum, drawn)
            # The chance that a thread has drawn none of the k smallest.
            misses = maximum(np.float32(1) - cast(self._k, FLOAT32) / cast(keys, FLOAT32), np.float32(0))
            misses = functools.reduce(OPERATIONS["multiply"], [misses] * len(drawn))
            hits = (np.float32(1) - misses) * np.float32(threads)
            most = hits + np.float32(_DEVIATIONS) * OPERATIONS["sqrt"](hits * misses)
            rank = as_index(minimum(as_index(cast(most, INT32)) + _SPARE_SAMPLES, self._k))
            sync_block()

            def at_rank() -> Any:
                self._rank(as_index(threads), rank, lambda rank, key: None)
                return as_index(space.bound[0])

            return when(rank <= threads, at_rank, otherwise=as_index(_HIGHEST))

        when(self._thread < 1, lambda: store_vector(space.count, 0, (np.int32(0),)))
        self._bound = when(keys > length(space.candidates), from_sample, otherwise=as_index(_HIGHEST))
        sync_block()

    def visit(self, keys: Sequence[Any]) -> None:
        """It takes one vector, so that few warps leave the straight path."""
        candidates = self._space.candidates

        def set_aside(key: Any) -> None:
            at = as_index(fetch_add(self._space.count, 0, 1))
            when(at < length(candidates), lambda: store_vector(candidates, at, (key,)))

        def set_each_aside() -> None:
            for key in keys:
                when(key <= self._bound, functools.partial(set_aside, key))

        when(functools.reduce(or_, [key <= self._bound for key in keys]), set_each_aside)

    def _sweep_again(self, sweep: Sweep, bound: Any) -> None:
        """Keys that find no room compete for it, so the survivors give a far tighter bound."""
        space, room = self._space, length(self._space.candidates)

        def set_aside(key: Any) -> None:
            atomic_min(space.candidates, divide(fetch_add(space.count, 0, 1), room)[1], key)

        def visit(keys: Sequence[Any]) -> None:
            for key in keys:
                when(key <= bound, functools.partial(set_aside, key))

        self._for_each(room, lambda at: store_vector(space.candidates, at, (np.int64(_HIGHEST),)))
        when(self._thread < 1, lambda: store_vector(space.count, 0, (np.int32(0),)))
        sync_block()
        sweep(visit)

    def finish(self, sweep: Sweep, found: Found) -> None:
        """`sweep` is used only if the bound let too few keys through, or too many.

        In a cluster, a barrier must follow before a block exits or begins again, since peers read its list.
        """
        space, k, room = self._space, self._k, length(self._space.candidates)
        keep = found if self._blocks == 1 else lambda rank, key: store_vector(space.own, rank, (key,))

        def attempt(state: tuple[Any, Any]) -> tuple[Any, tuple[Any, Any]]:
            sync_block()
            count = as_index(space.count[0])
            is_short, is_over = (count < k) & (state[0] < _HIGHEST), count > room
            self._rank(as_index(minimum(count, room)), k, keep)
            bound = either(is_over, lambda: as_index(space.bound[0]), lambda: as_index(_HIGHEST))
            when(is_short | is_over, lambda: self._sweep_again(sweep, bound))
            return is_short | is_over, (bound, count)

        _, count = repeat(attempt, (as_index(self._bound), as_index(0)))
        if self._blocks > 1:
            self._merge(count, found)

    def _merge(self, count: Any, found: Found) -> None:
        own, k = self._space.own, self._k
        self._for_each(k - count, lambda at: store_vector(own, count + at, (np.int64(_HIGHEST),)))
        cluster.sync()
        lists = [cluster.map_shared(own, peer) for peer in range(self._blocks)]
        # Every block has its share of k at or under this.
        bound = functools.reduce(maximum, [each[(k - 1) // self._blocks] for each in lists])

        def place(at: Any) -> None:
            def among_all() -> None:
                rank = functools.reduce(add, _places(lists, k, key))
                when(rank < k, lambda: found(as_index(rank), key))

            key = own[at]
            when(key <= bound, among_all)

        self._for_each(minimum(count, k), place)
