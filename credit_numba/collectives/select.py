"""Order statistics of keys that are spread over the threads of a block or a cluster.

`narrow` is a radix selection, and takes a sweep over the keys for each 8 bits. `Selection` usually needs one
sweep: a sample brackets the answer, and the few keys inside the bracket are set aside for `narrow`.
"""

import functools
import math
from collections.abc import Callable, Sequence
from operator import or_
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from credit_numba.collectives.histogram import Counters, atomic_add, fetch_add
from credit_numba.collectives.position import block_size, thread_rank
from credit_numba.collectives.reduce import sync_block
from credit_numba.intrinsics.arithmetic import OPERATIONS, add, maximum, minimum, not_equal, where
from credit_numba.intrinsics.assertion import fail
from credit_numba.intrinsics.bits import bit_length, count_between, from_key, key_dtype, to_key
from credit_numba.intrinsics.control import either, loop, repeat, when
from credit_numba.intrinsics.convert import FLOAT32, INT32, INT64, cast
from credit_numba.intrinsics.definition import macro
from credit_numba.intrinsics.device_function import inlined
from credit_numba.intrinsics.indices import as_index
from credit_numba.intrinsics.machine import Array
from credit_numba.intrinsics.vector import load_vector, store_vector
from credit_numba.intrinsics.views import element_dtype, length

# It calls its argument on each list of this thread's keys.
Sweep = Callable[[Callable[[Sequence[Any]], None]], None]

_DIGIT_BITS, _FAN = 8, 16
_BINS = 2**_DIGIT_BITS
# A bracket reaches this many standard deviations each way, and a few samples more. About 1 in 2,000 misses.
_DEVIATIONS, _SPARE_SAMPLES, _ROUGHNESS = 3.5, 4, 8
_BELOW, _INSIDE, _OVERFLOWS, _TALLIES = range(4)


def candidate_dtype(dtype: np.dtype) -> np.dtype:
    key = key_dtype(dtype)
    return key if dtype.kind in "biu" else np.dtype(f"f{key.itemsize}")


def counters_needed(ranks: int) -> int:
    return ranks * (_BINS + _FAN + 4)


def scattered(number: Any) -> Any:
    """A fraction in 65,536ths. Multiples of the golden ratio spread out evenly."""
    return number * 40503 & 2**16 - 1


def bracket_share(samples: int) -> float:
    """The share of all keys that there should be room for."""
    return 1.35 * (_DEVIATIONS / math.sqrt(samples) + 2 * (_SPARE_SAMPLES + _ROUGHNESS) / samples)


class Search(NamedTuple):
    """The key is from `low` to `high`, and has `rank` keys before it among those."""

    low: Any
    high: Any
    rank: Any


def among_all(dtype: np.dtype, rank: Any) -> Search:
    return Search(as_index(np.iinfo(dtype).min), as_index(np.iinfo(dtype).max), as_index(rank))


def _locate(counts: Array, first: Any, rank: Any) -> tuple[Any, Any, Any]:
    """Among the counters from `first`: which holds the rank, the rank within that one, and its count."""
    values = [value for at in range(0, _FAN, 4) for value in load_vector(counts, first + at, 4)]
    running = passed = place = np.int32(0)
    wanted = cast(rank, INT32)
    for value in values[:-1]:
        running = add(running, value)
        is_before = running <= wanted
        place, passed = add(place, cast(is_before, INT32)), where(is_before, running, passed)
    return as_index(place), rank - as_index(passed), as_index(counts[first + as_index(place)])


def narrow(
    sweep: Sweep, dtype: np.dtype, searches: Sequence[Search], counters: Counters, roughness: int = 0
) -> list[Search]:
    """For macros. It ends when each range has one value, or at most `roughness` keys."""
    counts, count = counters.array, len(searches)
    coarse, found = count * _BINS, count * (_BINS + _FAN)

    def add_up(group: Any, state: None) -> None:
        values = [value for at in range(0, _FAN, 4) for value in load_vector(counts, group * _FAN + at, 4)]
        counts[coarse + group] = functools.reduce(add, values)

    def tally(number: int, search: Search, shift: Any, keys: Sequence[Any]) -> None:
        low, high = cast(search.low, dtype), cast(search.high, dtype)
        origin = (search.low >> shift) - number * _BINS
        for key in keys:
            digit = (as_index(key) >> shift) - origin
            when((key >= low) & (key <= high), functools.partial(atomic_add, counts, digit, 1))

    def one_round(state: Any) -> tuple[Any, Any]:
        searches = first, *others = [Search(*each) for each in state]
        bits = [minimum(bit_length(each.low ^ each.high), 8 * dtype.itemsize) for each in searches]
        shifts = [as_index(maximum(each - _DIGIT_BITS, 0)) for each in bits]
        # Neighbouring ranks have one range until the last rounds, and then share their counters.
        are_apart = [not_equal(each.low ^ first.low | each.high ^ first.high, 0) for each in others]

        def count_keys(keys: Sequence[Any]) -> None:
            tally(0, first, shifts[0], keys)
            for number, is_apart in enumerate(are_apart, 1):
                when(is_apart, functools.partial(tally, number, searches[number], shifts[number], keys))

        def locate(number: Any, state: None) -> None:
            own, rank = 0, first.rank
            for at, (search, is_apart) in enumerate(zip(others, are_apart, strict=True), 1):
                own, rank = (
                    where((number >= at) & is_apart, at, where(number >= at, 0, own)),
                    where(number >= at, search.rank, rank),
                )
            group, rank, _ = _locate(counts, coarse + own * _FAN, rank)
            place, rank, size = _locate(counts, own * _BINS + group * _FAN, rank)
            store_vector(
                counts,
                found + 4 * number,
                [cast(each, INT32) for each in (group * _FAN + place, rank, size, 0)],
            )

        counters.clear(coarse)
        sweep(count_keys)
        counters.merge(coarse)
        loop(counters.thread, count * _FAN, counters.threads, add_up)
        sync_block()
        loop(counters.thread, count, counters.threads, locate)
        sync_block()
        narrowed, is_open = [], []
        for number, (search, shift) in enumerate(zip(searches, shifts, strict=True)):
            digit, rank, size, _ = map(as_index, load_vector(counts, found + 4 * number, 4))
            start = (search.low >> shift) + digit << shift
            low, high = maximum(search.low, start), minimum(search.high, start | (1 << shift) - 1)
            narrowed.append((as_index(low), as_index(high), rank))
            is_open.append((low < high) & (size > roughness))
        return functools.reduce(or_, is_open), tuple(narrowed)

    start = tuple(map(tuple, searches))
    is_open = functools.reduce(or_, [each.low < each.high for each in searches])
    return [Search(*each) for each in when(is_open, lambda: repeat(one_round, start), otherwise=start)]


class Selection:
    """For macros: the keys at a few neighbouring ranks, in rising order.

    Every thread of the scope calls `bracket`, then `visit` on its values, and then `finish`.
    """

    start = np.int32(0)  # of the state that `visit` takes and returns

    def __init__(self, ranks: Sequence[Any], candidates: Array, tallies: Array, counters: Counters) -> None:
        """`candidates` and the 4 int32 `tallies` are shared arrays. `counters` has room for two searches."""
        self._ranks, self._candidates, self._counters = list(map(as_index, ranks)), candidates, counters
        self._tallies, self._kind = counters._replace(array=tallies), element_dtype(candidates)
        self._dtype = key_dtype(self._kind)
        self._low, self._high, _ = among_all(self._dtype, 0)

    def bracket(self, is_needed: Any, sample: Callable[[], Sequence[Any]], samples: Any, total: Any) -> None:
        """`sample()` gives this thread's part of `samples` keys, which are drawn from all `total`."""

        def in_sample(rank: Any, side: int) -> Any:
            count = cast(samples, FLOAT32)
            share = cast(rank, FLOAT32) / cast(total, FLOAT32)
            deviation = OPERATIONS["sqrt"](count * share * (np.float32(1) - share))
            middle = cast(count * share + np.float32(side * _DEVIATIONS) * deviation, INT64)
            return as_index(middle) + side * _SPARE_SAMPLES

        def from_sample() -> tuple[Any, Any]:
            keys, ranks = sample(), (in_sample(self._ranks[0], -1), in_sample(self._ranks[-1], 1))
            searches = [among_all(self._dtype, minimum(maximum(rank, 0), samples - 1)) for rank in ranks]
            lower, upper = narrow(
                lambda visit: visit(keys), self._dtype, searches, self._counters, _ROUGHNESS
            )
            return where(ranks[0] >= 0, lower.low, self._low), where(
                ranks[1] < samples, upper.high, self._high
            )

        self._low, self._high = when(is_needed, from_sample, otherwise=(self._low, self._high))
        self._low, self._high = map(as_index, self._as_values(self._low, self._high))
        self._tallies.clear(_TALLIES)

    def _as_values(self, low: Any, high: Any) -> tuple[Any, Any]:
        """A bracket in which comparing floats gives what comparing their keys would. It holds no NaN."""
        if self._kind.kind != "f":
            return low, high
        infinity = as_index(to_key(self._kind.type(np.inf)))
        low, high = (minimum(maximum(each, -1 - infinity), infinity) for each in (low, high))
        return where(not_equal(low, 0), low, -1), where(not_equal(high, -1), high, 0)  # -0.0's key is -1

    def visit(self, values: Sequence[Any], below: Any) -> Any:
        """It compares the values themselves, since making keys of them would double its work."""
        low, high, tallies = (
            from_key(self._low, self._kind),
            from_key(self._high, self._kind),
            self._tallies.array,
        )
        values, count = [cast(value, self._kind) for value in values], np.int32(0)
        for value in values:
            below, count = count_between(value, low, high, below, count)

        def store_from(place: Any) -> None:
            for value in values:
                is_inside = (value >= low) & (value <= high)
                when(is_inside, functools.partial(store_vector, self._candidates, place, (value,)))
                place = where(is_inside, add(place, np.int32(1)), place)

        def set_aside() -> None:
            place = fetch_add(tallies, _INSIDE, count)
            either(
                place + count <= length(self._candidates),
                lambda: store_from(place),
                lambda: atomic_add(tallies, _OVERFLOWS, 1),
            )

        when(count > 0, set_aside)
        return below

    def finish(self, below: Any, sweep: Sweep) -> list[Any]:
        """`sweep` is used only if the bracket missed, or held too many keys."""
        tallies, counters = self._tallies.array, self._counters
        when(below > 0, lambda: atomic_add(tallies, _BELOW, below))
        sync_block()
        own = as_index(tallies[_INSIDE])
        self._tallies.merge(_TALLIES)
        below, inside, overflows = (as_index(tallies[each]) for each in (_BELOW, _INSIDE, _OVERFLOWS))
        is_hit = (below <= self._ranks[0]) & (self._ranks[-1] < below + inside)

        def search(rank: Any) -> Search:
            pairs = zip((self._low, self._high, rank - below), among_all(self._dtype, rank), strict=True)
            return Search(*[where(is_hit, *pair) for pair in pairs])

        def over_keys(visit: Callable[[Sequence[Any]], None]) -> None:
            def take(at: Any, state: None) -> None:
                visit([to_key(cast(load_vector(self._candidates, at, 1)[0], self._kind))])

            either(
                is_hit & (overflows < 1),
                lambda: loop(counters.thread, own, counters.threads, take),
                lambda: sweep(visit),
            )

        found = narrow(over_keys, self._dtype, list(map(search, self._ranks)), counters)
        return [cast(each.low, self._dtype) for each in found]


_ONE_SEARCH = counters_needed(1)


@macro
def _select(values: Array, rank: int, counts: Array) -> Any:
    counters, dtype = Counters(counts, thread_rank(), block_size(), True), element_dtype(values)

    def sweep(visit: Callable[[Sequence[Any]], None]) -> None:
        loop(counters.thread, length(values), counters.threads, lambda at, _: visit([to_key(values[at])]))

    def declare_length() -> None:
        counts[0] = length(values)

    when(counters.thread < 1, declare_length)
    counters.merge(1)  # its barrier also shows that the values are written
    total, rank = as_index(counts[0]), as_index(rank)
    when((rank < -total) | (rank >= total), lambda: fail("cluster.select's rank is outside its values"))
    sync_block()
    search = among_all(key_dtype(dtype), where(rank < 0, rank + total, rank))
    return from_key(narrow(sweep, key_dtype(dtype), [search], counters)[0].low, dtype)


@inlined
def cluster_select(values: Array, rank: int) -> Any:
    """`np.sort(joined)[rank]`, where `joined` has the elements of every block's 1-D array `values`."""
    return _select(values, rank, cuda.shared.array(_ONE_SEARCH, np.int32, alignment=16))
