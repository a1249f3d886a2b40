"""The steps of a reduction, on scratch that the caller provides.

A value is a scalar or a tuple of scalars, and `combine(a, b)` takes two values. It must be associative, and
is always applied in thread order. Scratch holds values as rows of 32-bit words.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from credit_numba.collectives.gather import write_slot
from credit_numba.intrinsics.arithmetic import add, maximum, where
from credit_numba.intrinsics.definition import lowered_by, macro
from credit_numba.intrinsics.device_function import inlined
from credit_numba.intrinsics.emitter import Emitter
from credit_numba.intrinsics.machine import Array
from credit_numba.intrinsics.redux import redux
from credit_numba.intrinsics.words import cast_like, from_words, reconciled, to_words, word_count
from credit_numba.kernel.limits import ALL_LANES, WARP_SIZE

Combine = Callable[[Any, Any], Any]


@inlined
def _word_from_above(mask: int, word: int, distance: int) -> int:
    return cuda.shfl_down_sync(mask, word, distance)


@inlined
def _word_of_first_lane(mask: int, word: int) -> int:
    return cuda.shfl_sync(mask, word, 0)


@inlined
def _word_of_partner(mask: int, word: int, distance: int) -> int:
    return cuda.shfl_xor_sync(mask, word, distance)


@macro
def value_from_above(mask: int, value: Any, distance: int) -> Any:
    return from_words(tuple([_word_from_above(mask, word, distance) for word in to_words(value)]), value)


@macro
def value_of_first_lane(mask: int, value: Any) -> Any:
    return from_words(tuple([_word_of_first_lane(mask, word) for word in to_words(value)]), value)


@macro
def read_slot(slots: Array, slot: int, model: Any) -> Any:
    return from_words(tuple([slots[slot, position] for position in range(word_count(model))]), model)


@macro
def combined(combine: Combine, left: Any, right: Any) -> Any:
    left = reconciled(left, right)
    return cast_like(combine(left, reconciled(right, left)), left)


@inlined
def fold_warp(value: Any, combine: Combine, lane: int, lanes: int) -> Any:
    """Over the warp's first `lanes` lanes. Only lane 0 gets the total."""
    for step in range(5):
        other = value_from_above((1 << lanes) - 1, value, 1 << step)
        if lanes == WARP_SIZE or lane + (1 << step) < lanes:
            value = combined(combine, value, other)
    return value


def fold_team(value: Any, combine: Combine, lanes: int, mask: Any = ALL_LANES, apart: int = 1) -> Any:
    """For macros: over each aligned run of `lanes` lanes, a power of two. All of them get the total.

    Partners combine in opposite orders, so `combine` must commute. The lanes in `mask` call it together.
    With `apart`, another power of two, only lanes that are a multiple of that apart are combined.
    """
    for step in range(apart.bit_length() - 1, lanes.bit_length() - 1):
        words = tuple([_word_of_partner(mask, word, 1 << step) for word in to_words(value)])
        value = combine(value, from_words(words, value))
    return value


def _by_shuffles(value: Any, operation: str, lanes: int) -> Any:
    return fold_team(value, {"add": add, "max": maximum}[operation], lanes)


def _emit_fold_integers(code: Emitter, value: Any, operation: str, lanes: int, lane: Any) -> Any:
    def team_by_team() -> Any:
        """One mask for each team would make the warp diverge."""
        identity, total = np.int32(0 if operation == "add" else -(2**31)), value
        for first in range(0, WARP_SIZE, lanes):
            is_member = (lane >= first) & (lane < first + lanes) if lanes < WARP_SIZE else True
            total = where(is_member, redux(where(is_member, value, identity), operation), total)
        return total

    return code.from_arch(80, team_by_team, lambda: _by_shuffles(value, operation, lanes))


@lowered_by(_emit_fold_integers)
def fold_integers(value: Any, operation: str, lanes: int, lane: Any) -> Any:
    """For macros: `fold_team` of int32 by "add" or "max", for a whole warp of one or two teams."""
    return _by_shuffles(value, operation, lanes)


@inlined
def lane_number() -> int:
    return cuda.laneid + 0


@inlined
def team_mask(lanes: int) -> int:
    """The aligned run of `lanes` lanes that this one is in."""
    return ((1 << lanes) - 1) << (cuda.laneid & -lanes)


@inlined
def deposit_warp_totals(value: Any, combine: Combine, slots: Array, rank: int, threads: int) -> None:
    """Leave each warp's total in its slot, for the whole block to read."""
    warp, lane = rank >> 5, rank & 31
    lanes = WARP_SIZE if threads & 31 == 0 or warp < threads >> 5 else threads & 31
    total = fold_warp(value, combine, lane, lanes)
    if lane == 0:
        write_slot(slots, warp, to_words(total))
    cuda.syncthreads()


@inlined
def fold_slots(slots: Array, count: int, model: Any, combine: Combine) -> Any:
    """Each thread reads every slot. With at most 32, that is quicker than another round of shuffles."""
    total = read_slot(slots, 0, model)
    for slot in range(1, count):
        total = combined(combine, total, read_slot(slots, slot, model))
    return total
