"""Turns a recorded call into a shortcut: a function that repeats it at other addresses.

`of_op` and `of_kernel` return None if this call gives no shortcut, but a later one like it might.
"""

import struct
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from credit_numba.dispatch.launch_cache import array_keys
from credit_numba.dispatch.launch_cache.array_keys import Kind
from credit_numba.dispatch.launch_cache.guards import IN_FULL, UNLIKE, Guards
from credit_numba.dispatch.launch_cache.recording import Recording, Tracked
from credit_numba.dispatch.launch_cache.script import Script, tuple_of
from credit_numba.gpu import driver
from credit_numba.gpu.launcher import Launcher
from credit_numba.kernel.backend import BoundKernel
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.cache import BoundedCache
from credit_numba.kernel.nested import is_branch, leaves

# It takes the arguments, and a stream or None.
Shortcut = Callable[[Sequence[Any], int | None], Any]
_REMEMBERED_NUMBERS = 32


def _numbers_among(values: Sequence[Any]) -> list[int]:
    return [at for at, value in enumerate(values) if array_keys.is_number(type(value))]


def _takes_words(kernel: BoundKernel) -> bool:
    return isinstance(kernel, Launcher) and kernel.takes_words


def _word(kernel: BoundKernel, value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) and _takes_words(kernel) else value


def to_full_path(values: Sequence[Any], kind: Kind) -> Shortcut:
    """A shortcut that sends its calls down the full path, so that they are not recorded again."""
    script = Guards(values, kind, _numbers_among(values)).script
    script.add(f"return {script.constant(IN_FULL)}")
    return script.function()


def require_setting(script: Script, kind: Kind, like: Buffer) -> None:
    """Adds checks that no tracer must see the call, and that its device is the current one."""
    script.require(f"not {script.call(kind.must_miss(like))}", IN_FULL)
    context = int(driver.primary_context(like.device))
    script.require(
        f"int({script.constant(driver.cu)}.cuCtxGetCurrent()[1]) == {script.constant(context)}", IN_FULL
    )


def mark_written(script: Script, kind: Kind, places: Sequence[int]) -> None:
    if places and kind.mark_written is not None:
        script.add(script.call(kind.mark_written, tuple_of([f"a{at}" for at in places])))


def of_kernel(recording: Recording, values: Sequence[Any], kind: Kind) -> Shortcut | None:
    if kind.is_watched() or not recording.is_whole:
        return None
    ((kernel, arguments),) = recording.launches
    if not _takes_words(kernel) or len(arguments) != len(values) or tuple in map(type, values):
        return to_full_path(values, kind)
    buffers = [each for each in arguments if type(each) is Buffer]
    if any(
        each.owner is not value for value, each in zip(values, arguments, strict=True) if type(each) is Buffer
    ):
        return None  # the kernel read a copy
    integers = [
        (value, each)
        for value, each in zip(values, arguments, strict=True)
        if isinstance(value, int | np.integer) and type(value) is not bool
    ]
    if any(each.dtype.kind not in "iu" for _, each in integers):
        return to_full_path(values, kind)  # packing would check and round a large one differently
    if any(type(value) is int and value >= 2**63 for value, _ in integers):
        return None  # this kernel took it as unsigned
    guards = Guards(values, kind, [at for at, value in enumerate(values) if value is not None])
    script = guards.script
    require_setting(script, kind, buffers[0])
    script.add(f"if stream is None: stream = {script.call(kind.stream(buffers[0]))}")
    words = tuple_of([f"{'p' if at in guards.arrays else 'a'}{at}" for at in range(len(values))])
    script.add(script.call(cast(Launcher, kernel).send, words, "stream"))
    mark_written(script, kind, cast(Launcher, kernel).written)
    return script.function()


def of_op(
    recording: Recording, values: Sequence[Any], kind: Kind, names: Sequence[str], result: Any
) -> Shortcut | None:
    """`names` are those of the op's parameters that took `values`."""
    if (tracked := recording.tracked) is not None:
        result = tracked.made
    elif any(array_keys.array_kind(type(value)) and kind.needs_autograd(value) for value in values):
        return to_full_path(values, kind)
    if kind.is_watched() or not recording.is_whole:
        return None
    free = recording.numbers.names if recording.numbers else ()
    changing = {at: names[at] for at in _numbers_among(values[: len(names)]) if names[at] in free}
    guards = Guards(values, kind, changing)
    made = dict(enumerate(recording.allocations, len(values)))
    lasting = [each for each in recording.private if id(each) not in guards.places]
    places = guards.places | {
        id(each): at
        for at, each in enumerate([*[each.owner for each in made.values()], *lasting], len(values))
    }
    private = {places[id(each)] for each in recording.private}
    returned = {places.get(id(leaf), -1) for leaf in leaves(result) if not _is_constant(leaf)}
    used = [each for _, arguments in recording.launches for each in arguments if type(each) is Buffer]
    # An op returns one of its arguments only as `out`, which is put last.
    out = guards.places.get(id(values[-1]))
    if (
        not (used and returned and all(id(each.owner) in places for each in used))
        or not returned <= {out, *made, *private}
        or (made.keys() - returned and not kind.keeps_scratch)
        or not all(map(kind.can_allocate, made.values()))
    ):
        return to_full_path(values, kind)
    writes_out = out is not None and out in returned - private
    if writes_out and not guards.keep_clear_of(len(values) - 1):
        return None

    script = guards.script
    require_setting(script, kind, used[0])
    tails = _add_parameters(script, recording, values, changing) if changing else {}
    script.add(f"stream = {script.call(kind.stream(used[0]))}")
    if made and not kind.keeps_scratch:
        script.require(f"not (stream and {script.call(driver.is_capturing, 'stream')})", IN_FULL)
    for at, each in made.items():
        script.add(f"a{at} = {script.call(kind.allocator(each))}")
        script.add(f"p{at} = {script.call(kind.address, f'a{at}')}")
    for each in lasting:
        script.add(f"p{places[id(each)]} = {script.call(kind.address, script.constant(each))}")
    _add_launches(script, recording, kind, places, tails)
    if writes_out:
        mark_written(script, kind, [len(values) - 1])
    rebuilt = _rebuilt(script, result, places)
    script.add(
        f"return {rebuilt if tracked is None else _attached(script, tracked, rebuilt, names[: len(values)])}"
    )
    return script.function()


def _attached(script: Script, tracked: Tracked, made: str, names: Sequence[str]) -> str:
    given = {name: f"a{at}" for at, name in enumerate(names)}
    constants = [given.get(name) or script.constant(value) for name, value in tracked.constants.items()]
    return script.call(tracked.attach, made, tuple_of(constants), *[given[name] for name in tracked.tensors])


def _add_launches(
    script: Script, recording: Recording, kind: Kind, places: dict[int, int], tails: dict[int, list[str]]
) -> None:
    for position, (kernel, arguments) in enumerate(recording.launches):
        tail = tails.get(position, [])
        words = [
            address_of(script, each, places[id(each.owner)], kind)
            if type(each) is Buffer
            else script.constant(_word(kernel, each))
            for each in arguments[: len(arguments) - len(tail)]
        ]
        launch = cast(Launcher, kernel).send if _takes_words(kernel) else kernel
        script.add(script.call(launch, tuple_of(words + tail), "stream"))


def address_of(script: Script, buffer: Buffer, place: int, kind: Kind) -> str:
    offset = buffer.pointer - kind.address(buffer.owner)
    return f"p{place} + {script.constant(offset)}" if offset else f"p{place}"


def _is_constant(leaf: Any) -> bool:
    return leaf is None or callable(leaf) or type(leaf) is str


def _rebuilt(script: Script, result: Any, places: dict[int, int]) -> str:
    if not is_branch(result):
        return script.constant(result) if _is_constant(result) else f"a{places[id(result)]}"
    members = tuple_of([_rebuilt(script, member, places) for member in result])
    return script.call(result._make, members) if hasattr(result, "_make") else members


def _add_parameters(
    script: Script, recording: Recording, values: Sequence[Any], changing: dict[int, str]
) -> dict[int, list[str]]:
    """Adds lines that compute kernel parameters from the scalars. Returns their names for each launch."""
    # As bytes, since 0.0 equals -0.0.
    codes = ["d" if isinstance(values[at], float | np.floating) else "q" for at in changing]
    parameters = _Parameters(recording, list(changing.values()), struct.Struct("".join(codes)))
    packed = script.call(parameters.layout.pack, *[f"a{at}" for at in changing])
    script.add(f"parameters = {script.constant(parameters)}[{packed}]")
    script.require("parameters is not None", UNLIKE)
    tails = {
        at: [f"n{at}_{number}" for number in range(count)] for at, (_, count) in recording.formulas.items()
    }
    script.add(f"{tuple_of([name for tail in tails.values() for name in tail])} = parameters")
    return tails


class _Parameters(BoundedCache[list[Any] | None]):
    """The kernels' parameters for an op's numbers, or None for numbers that need other kernels."""

    def __init__(self, recording: Recording, names: list[str], layout: struct.Struct) -> None:
        super().__init__(_REMEMBERED_NUMBERS)
        assert recording.numbers is not None
        self.layout, self._names, self._checked = layout, names, recording.numbers.checked
        self._formulas = [
            (recording.launches[at][0], formula) for at, (formula, _) in recording.formulas.items()
        ]

    def __missing__(self, packed: bytes) -> list[Any] | None:
        arguments = self._checked(dict(zip(self._names, self.layout.unpack(packed), strict=True)))
        if arguments is None:
            return self.add(packed, None)
        return self.add(
            packed, [_word(kernel, each) for kernel, formula in self._formulas for each in formula(arguments)]
        )
