"""Warm calls. The first call with some layouts is recorded, and later ones repeat it at other addresses.

The full path checks a call and decides everything. Its arguments' glances hold all that those decisions
depend on, so equal glances need neither again.
"""

import operator
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from credit_numba import sim
from credit_numba.dispatch import glances
from credit_numba.dispatch.glances import Glance, Kind
from credit_numba.dispatch.libraries import describe
from credit_numba.dispatch.recording import Recording, listening
from credit_numba.gpu import driver
from credit_numba.gpu.launcher import Launcher
from credit_numba.kernel.backend import is_branch, leaves
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.cache import BoundedCache

# It takes the arguments' addresses and values, and perhaps a stream. It returns `MISSED` if it did nothing.
Shortcut = Callable[[list[Any], Any], Any]
MISSED = object()
_known: BoundedCache[Shortcut] = BoundedCache(4096)


def forget() -> None:
    """For when a decision changes, as by tuning."""
    _known.clear()


def _missed(words: list[Any], stream: Any) -> Any:
    return MISSED


def _unknown(value: Any) -> tuple[Any, Any]:
    raise LookupError


def _by_value(value: Any) -> tuple[Any, Any]:
    # With its type, since 1 equals 1.0 and True, and with the text of a zero, which has a sign.
    return (type(value), value or repr(value)), None


def _by_type(value: Any) -> tuple[Any, Any]:
    return type(value), value


class _Glances(dict[type, Glance]):
    def __init__(self, at_number: Glance) -> None:
        self._at_number = at_number

    def __missing__(self, kind: type) -> Glance:
        if array_kind := glances.array_kind(kind):
            glance = array_kind.glance
        elif glances.is_number(kind):
            glance = self._at_number
        else:
            is_constant = kind in (str, type(None)) or issubclass(kind, np.dtype) or kind.__name__ == "dtype"
            glance = _by_value if is_constant else _unknown
        return self.setdefault(kind, glance)


# An op checks its numbers and computes with them. A kernel's go straight to the GPU.
_OF_OP, _OF_KERNEL = _Glances(_by_value), _Glances(_by_type)


def call(key: list[Any], values: Sequence[Any], in_full: Callable[[], Any], stream: Any = MISSED) -> Any:
    """`in_full()`, whose arguments are `values`, and whatever else is in `key`, which this extends.

    A kernel gives its `stream`: a handle, or None for its arrays' own.
    """
    if "torch" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
        return in_full()
    table, words = _OF_OP if stream is MISSED else _OF_KERNEL, []
    try:
        for value in values:
            part, word = table[type(value)](value)
            key.append(part)
            words.append(word)
        shortcut = _known.get(whole_key := tuple(key))
    except (LookupError, RuntimeError, TypeError):  # the full path has a clearer error, if one is due
        shortcut = _missed
    if listening.get() is not None or sim.active() is not None:
        return in_full()
    if shortcut is not None:
        return in_full() if (result := shortcut(words, stream)) is MISSED else result
    token = listening.set(recording := Recording())
    try:
        result = in_full()
    finally:
        listening.reset(token)
    if shortcut := _shortcut_of(recording, values, words, result, is_kernel=stream is not MISSED):
        _known.add(whole_key, shortcut)
    return result


def _shortcut_of(
    recording: Recording, values: Sequence[Any], words: list[Any], result: Any, is_kernel: bool
) -> Shortcut | None:
    """`_missed` if no call like this can have one, and None if a later one might."""
    kinds = {at: kind for at, value in enumerate(values) if (kind := glances.array_kind(type(value)))}
    if len(set(kinds.values())) != 1:
        return _missed
    kind, first = next(iter(kinds.values())), describe("an array", values[min(kinds)])
    if not is_kernel and any(kind.needs_autograd(values[at]) for at in kinds):
        return _missed
    if kind.is_watched() or not recording.is_whole or first is None:
        return None
    if not recording.launches:
        return _missed
    owners = [*values, *[each.owner for each in recording.allocations]]
    places = {id(owners[at]): at for at in (*kinds, *range(len(values), len(owners)))}
    if is_kernel:
        return _of_kernel(recording, values, kind, first)
    if len(places) < len(kinds) + len(recording.allocations):
        return None  # one array was passed twice, so its uses cannot be told apart
    returned = {places.get(id(leaf), -1) for leaf in leaves(result) if not callable(leaf)}
    used = [each for _, arguments in recording.launches for each in arguments if type(each) is Buffer]
    if min(returned, default=-1) < len(values) or not all(id(each.owner) in places for each in used):
        return _missed
    if len(returned) < len(recording.allocations) and not kind.keeps_scratch:
        return _missed
    starts = [*words, *[each.pointer for each in recording.allocations]]
    steps = [_step(kernel, arguments, places, starts) for kernel, arguments in recording.launches]
    allocators = list(map(kind.allocator, recording.allocations))
    return _of_op(kind, first, allocators, steps, _builder(result, places, len(values)))


def _step(kernel: Any, arguments: list[Any], places: dict[int, int], starts: list[int]) -> tuple[Any, ...]:
    """What launches it, its fixed values, and where each address goes: (position, array, offset)."""
    slots = [
        (position, at := places[id(each.owner)], each.pointer - starts[at])
        for position, each in enumerate(arguments)
        if type(each) is Buffer
    ]
    fixed = [0 if type(each) is Buffer else each for each in arguments]
    if isinstance(kernel, Launcher) and kernel.takes_words:
        return kernel.send, [each.item() if isinstance(each, np.generic) else each for each in fixed], slots
    return kernel, fixed, slots


def _builder(result: Any, places: dict[int, int], skipped: int) -> Callable[[list[Any]], Any]:
    """It makes a result like this one from a call's new arrays."""
    if not is_branch(result):
        return (
            (lambda made: result) if callable(result) else operator.itemgetter(places[id(result)] - skipped)
        )
    members, join = (
        [_builder(member, places, skipped) for member in result],
        getattr(type(result), "_make", tuple),
    )
    return lambda made: join([member(made) for member in members])


def _of_op(kind: Kind, like: Buffer, allocators: list[Any], steps: list[Any], build: Any) -> Shortcut:
    is_watched, current_stream = kind.is_watched, kind.stream(like)
    context = int(driver.primary_context(like.device))

    def shortcut(words: list[Any], _: Any) -> Any:
        if is_watched() or int(cu.cuCtxGetCurrent()[1]) != context:
            return MISSED
        made, stream = [], current_stream()
        for allocate in allocators:
            array, pointer = allocate()
            made.append(array)
            words.append(pointer)
        for launch, fixed, slots in steps:
            values = fixed.copy()
            for position, at, offset in slots:
                values[position] = words[at] + offset
            launch(values, stream)
        return build(made)

    return shortcut


def _of_kernel(recording: Recording, values: Sequence[Any], kind: Kind, like: Buffer) -> Shortcut | None:
    ((kernel, arguments),) = recording.launches
    if not (isinstance(kernel, Launcher) and kernel.takes_words) or len(arguments) != len(values):
        return _missed
    if any(type(each) is Buffer and each.dtype.kind == "c" for each in arguments):
        return _missed  # a glance does not tell a lazily conjugated tensor
    if any(type(value) is int and value >= 2**63 for value in values):
        return None  # this kernel took it as unsigned
    launch, current_stream, context = kernel.send, kind.stream(like), int(driver.primary_context(like.device))

    def shortcut(words: list[Any], stream: Any) -> Any:
        if int(cu.cuCtxGetCurrent()[1]) != context:
            return MISSED
        try:
            return launch(words, current_stream() if stream is None else stream)
        except (struct.error, OverflowError):  # a number that needs another type
            return MISSED

    return shortcut
