"""Turns a recorded call into a shortcut: a function that repeats it at other addresses.

`of_op` and `of_kernel` return `missed` if no call like this can have one, and None if a later one might.
"""

import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from cuda.bindings import driver as cu

from credit_numba.dispatch import glances
from credit_numba.dispatch.glances import Kind
from credit_numba.dispatch.libraries import describe
from credit_numba.dispatch.recording import Recording
from credit_numba.gpu import driver
from credit_numba.gpu.launcher import Launcher
from credit_numba.kernel.backend import is_branch, leaves
from credit_numba.kernel.buffer import Buffer

# It takes the arguments' addresses and numbers, and then an op's arguments or a kernel's stream.
Shortcut = Callable[[list[Any], Any], Any]
# What it returns if it did nothing. An unseen call is worth recording.
MISSED, UNSEEN = object(), object()


def missed(words: list[Any], _: Any) -> Any:
    return MISSED


def unseen(words: list[Any], _: Any) -> Any:
    return UNSEEN


def _arrays_among(values: Sequence[Any]) -> tuple[list[int], Kind | None]:
    """Their positions, and their kind if they share one."""
    kinds = {at: kind for at, value in enumerate(values) if (kind := glances.array_kind(type(value)))}
    return list(kinds), next(iter(kinds.values())) if len(set(kinds.values())) == 1 else None


def of_kernel(recording: Recording, values: Sequence[Any]) -> Shortcut | None:
    _, kind = _arrays_among(values)
    if kind is None or not recording.launches:
        return missed
    if not recording.is_whole:
        return None
    ((kernel, arguments),) = recording.launches
    if not (isinstance(kernel, Launcher) and kernel.takes_words) or len(arguments) != len(values):
        return missed
    buffers = [each for each in arguments if type(each) is Buffer]
    if any(each.dtype.kind == "c" for each in buffers):
        return missed  # a glance does not tell a lazily conjugated tensor
    integers = [(value, each) for value, each in zip(values, arguments, strict=True) if type(value) is int]
    if any(each.dtype.kind not in "iu" for _, each in integers):
        return missed  # packing would check and round a large one differently
    if any(value >= 2**63 for value, _ in integers):
        return None  # this kernel took it as unsigned
    launch, current_stream = kernel.send, kind.stream(buffers[0])
    context = int(driver.primary_context(buffers[0].device))

    def shortcut(words: list[Any], stream: Any) -> Any:
        if int(cu.cuCtxGetCurrent()[1]) != context:
            return MISSED
        try:
            return launch(words, current_stream() if stream is None else stream)
        except (struct.error, OverflowError):  # a number that needs another type
            return MISSED

    return shortcut


def of_op(
    recording: Recording, values: Sequence[Any], words: list[Any], result: Any, otherwise: Shortcut
) -> Shortcut | None:
    """`otherwise` takes the calls whose arrays share memory in another way than this one's."""
    arrays, kind = _arrays_among(values)
    if kind is None or any(kind.needs_autograd(values[at]) for at in arrays):
        return missed
    if kind.is_watched() or not recording.is_whole:
        return None
    owners = [*values, *[each.owner for each in recording.allocations]]
    places = {id(owners[at]): at for at in (*arrays, *range(len(values), len(owners)))}
    returned = {places.get(id(leaf), -1) for leaf in leaves(result) if not callable(leaf)}
    used = [each for _, arguments in recording.launches for each in arguments if type(each) is Buffer]
    if not used or min(returned, default=-1) < 0 or not all(id(each.owner) in places for each in used):
        return missed
    # An op returns one of its arguments only as `out`, which is put last.
    out = len(values) - 1
    if min(returned) < out or (len(returned - {out}) < len(recording.allocations) and not kind.keeps_scratch):
        return missed
    starts = [*words, *[each.pointer for each in recording.allocations]]
    script = _Script(recording, places, starts)
    allocators = list(map(kind.allocator, recording.allocations))
    shortcut = _repeating(kind, used[0], allocators, script, _builder(result, places))
    if out in returned:
        if not (is_apart := _test_of_overlap(values, words, arrays))(words):
            return None
        return _only_if_tied_alike(words, _overwriting(shortcut, is_apart, kind), otherwise)
    # The uses of an array that was passed twice cannot be told apart.
    is_tied = len(places) < len(arrays) + len(allocators)
    return _only_if_tied_alike(words, shortcut, otherwise) if is_tied else shortcut


class _Script:
    """Each launch picks its values from one list: the arrays' addresses, `constants`, then `views`."""

    def __init__(self, recording: Recording, places: dict[int, int], starts: list[int]) -> None:
        self.constants: list[Any] = []
        self.views: list[tuple[int, int]] = []  # addresses inside an array: its place, and the offset
        self.steps = []
        first_view = len(starts) + sum(
            type(each) is not Buffer for _, arguments in recording.launches for each in arguments
        )
        for kernel, arguments in recording.launches:
            takes_words, picks = isinstance(kernel, Launcher) and kernel.takes_words, []
            for each in arguments:
                if type(each) is not Buffer:
                    picks.append(len(starts) + len(self.constants))
                    self.constants.append(
                        each.item() if takes_words and isinstance(each, np.generic) else each
                    )
                elif offset := each.pointer - starts[at := places[id(each.owner)]]:
                    picks.append(first_view + len(self.views))
                    self.views.append((at, offset))
                else:
                    picks.append(at)
            # Given one position, `itemgetter` would return a bare value.
            pick = operator.itemgetter(*picks if len(picks) > 1 else [slice(picks[0], picks[0] + 1)])
            self.steps.append((cast(Launcher, kernel).send if takes_words else kernel, pick))


def _builder(result: Any, places: dict[int, int]) -> Callable[[list[Any]], Any]:
    """It makes a result like this one from a call's arguments and new arrays."""
    if not is_branch(result):
        return (lambda owners: result) if callable(result) else operator.itemgetter(places[id(result)])
    members, join = [_builder(member, places) for member in result], getattr(type(result), "_make", tuple)
    return lambda owners: join([member(owners) for member in members])


def _repeating(kind: Kind, like: Buffer, allocators: list[Any], script: _Script, build: Any) -> Shortcut:
    must_miss, current_stream = kind.must_miss(like), kind.stream(like)
    context = int(driver.primary_context(like.device))
    constants, views, steps = script.constants, script.views, script.steps

    def shortcut(words: list[Any], values: Sequence[Any]) -> Any:
        if must_miss() or int(cu.cuCtxGetCurrent()[1]) != context:
            return MISSED
        owners, stream = [*values], current_stream()
        for allocate in allocators:
            array, pointer = allocate()
            owners.append(array)
            words.append(pointer)
        words += constants
        for at, offset in views:
            words.append(words[at] + offset)
        for launch, pick in steps:
            launch(pick(words), stream)
        return build(owners)

    return shortcut


def _only_if_tied_alike(recorded: list[Any], shortcut: Shortcut, otherwise: Shortcut) -> Shortcut:
    ties = [*map(recorded.index, recorded)]
    return lambda words, values: (shortcut if [*map(words.index, words)] == ties else otherwise)(
        words, values
    )


def _test_of_overlap(
    values: Sequence[Any], words: list[Any], arrays: list[int]
) -> Callable[[list[Any]], bool]:
    """Whether the last array is clear of all that do not start where it does."""

    def reach(at: int) -> list[int]:
        buffer: Any = describe("an array", values[at])
        return [end - words[at] for end in buffer.extent]

    low, high = reach(-1)
    # The distances from that array to another at which the two would meet.
    clashes = [(at, low - reach(at)[1], high - reach(at)[0]) for at in arrays if words[at] != words[-1]]

    def is_apart(words: list[Any]) -> bool:
        return not [at for at, least, most in clashes if least < words[at] - words[-1] < most]

    return is_apart


def _overwriting(shortcut: Shortcut, is_apart: Callable[[list[Any]], bool], kind: Kind) -> Shortcut:
    def overwrite(words: list[Any], values: Sequence[Any]) -> Any:
        if not is_apart(words) or (result := shortcut(words, values)) is MISSED:
            return MISSED
        kind.mark_written(values[-1])
        return result

    return overwrite
