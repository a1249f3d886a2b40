"""A pipeline's shortcut in the launch cache, which repeats a call's launches at other addresses.

Its values are the arguments, with each copy's host destination as an address. It returns (device, stream).
"""

import itertools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from credit_numba.dispatch.launch_cache import array_keys, replay
from credit_numba.dispatch.launch_cache.array_keys import Kind
from credit_numba.dispatch.launch_cache.guards import IN_FULL, UNLIKE, Guards
from credit_numba.dispatch.launch_cache.recording import Recording
from credit_numba.dispatch.launch_cache.script import Script, tuple_of
from credit_numba.gpu import driver
from credit_numba.gpu.launcher import Launcher
from credit_numba.gpu.pinned import is_pinned
from credit_numba.kernel.buffer import Buffer
from credit_numba.sync.call import Call
from credit_numba.sync.stage import Stage

# A shortcut compares the addresses of every pair.
_MOST_ARRAYS = 32


def shortcut_of(recording: Recording, values: Sequence[Any], kind: Kind) -> replay.Shortcut | None:
    if kind.is_watched() or not recording.is_whole or not recording.launches:
        return None
    call = cast(Call, recording.launches[-1][0])
    taken = list(call.named.values())
    pinned = [at for at, name in enumerate(call.named) if name in call.elsewhere]
    arrays = [at for at, each in enumerate(taken) if type(each) is Buffer and at not in pinned]
    if any(taken[at].owner is not values[at] for at in arrays):
        return None  # a stage read a copy
    is_unsuited = len(arrays) > _MOST_ARRAYS or any(taken[at].device is not None for at in pinned)
    if is_unsuited or tuple in map(type, values) or not kind.can_allocate(call.counters):
        return replay.to_full_path(values, kind)
    numbers = _passed_through(call, values)
    guards = Guards(values, kind, [*numbers, *pinned])
    # Which stages are held back depends on which arrays overlap.
    if not all([guards.keep_clear_of(at) for at in guards.arrays]):
        return replay.to_full_path(values, kind)

    script, first = guards.script, taken[arrays[0]]
    for at in numbers:
        if type(values[at]) is int:  # packing a larger one would fail between two launches
            script.require(f"-2**63 <= a{at} < 2**63", UNLIKE)
    replay.require_setting(script, kind, first)
    _require_pinned(script, {at: taken[at].size * taken[at].dtype.itemsize for at in pinned})
    script.add(f"stream = {script.call(kind.stream(first))}")
    if not kind.keeps_scratch:
        script.require(f"not (stream and {script.call(driver.is_capturing, 'stream')})", IN_FULL)
    script.add(f"counters = {script.call(kind.allocator(call.counters))}")
    script.add(f"p{len(values)} = {script.call(kind.address, 'counters')}")

    places = guards.places | {id(call.counters.owner): len(values)}
    direct = {id(taken[at]): at for at in numbers} | {id(taken[at].owner): at for at in pinned}

    def word(leaf: Any) -> str:
        if type(leaf) is not Buffer:
            if id(leaf) in direct:
                return f"a{direct[id(leaf)]}"
            return script.constant(int(leaf) if type(leaf) is np.int64 else leaf)
        if id(leaf.owner) in direct:
            return f"a{direct[id(leaf.owner)]}"
        if id(leaf.owner) in places:
            return replay.address_of(script, leaf, places[id(leaf.owner)], kind)
        return script.constant(leaf.pointer)  # a table, or the report

    of_each = call.like.values()
    script.add(
        script.call(call.launcher, tuple_of([tuple_of([*map(word, own)]) for own in of_each]), "stream")
    )
    stages = zip(cast(list[Launcher], call.launcher.stages), of_each[1:], strict=False)
    written = {id(own[at].owner) for kernel, own in stages for at in kernel.written}
    written |= {id(copy.copy[-1].owner) for copy in call.like.copies}
    replay.mark_written(script, kind, [at for owner, at in guards.places.items() if owner in written])
    script.add(f"return {script.constant(first.device)}, stream")
    return script.function()


def _passed_through(call: Call, values: Sequence[Any]) -> list[int]:
    """The positions of the numbers that only become kernel parameters, and so may change freely."""
    computed_with = {
        name for each in call.sized.stages if not isinstance(each, Stage) for name in each.arguments
    }
    identities = [id(each) for each in call.named.values()]
    return [
        at
        for at, (name, taken) in enumerate(call.named.items())
        if array_keys.is_number(type(values[at])) and name not in computed_with and name not in call.elsewhere
        # A kernel is compiled for a timedelta's unit, and for whether an integer is too large to be signed.
        if type(taken) is not np.timedelta64 and (type(values[at]) is not int or type(taken) is np.int64)
        if identities.count(id(taken)) == 1  # or its uses under two names could not be told apart
    ]


def _require_pinned(script: Script, sizes: dict[int, int]) -> None:
    """For the host destinations, by position. The full path has the errors."""
    for at, nbytes in sizes.items():
        script.require(script.call(is_pinned, f"a{at}", f"a{at} + {script.constant(nbytes)}"), IN_FULL)
    for first, second in itertools.combinations(sizes, 2):
        below, above = script.constant(-sizes[first]), script.constant(sizes[second])
        script.require(f"not {below} < a{first} - a{second} < {above}", IN_FULL)
