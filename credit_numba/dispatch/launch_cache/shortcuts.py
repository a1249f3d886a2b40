"""The cache's lookup. A shortcut is a generated function that repeats a recorded call on other arrays.

The full path checks a call and decides everything. A shortcut's guards hold all that those decisions
depend on, so a call that passes them needs neither again. The two tables only suggest shortcuts to try.
"""

import struct
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from credit_numba import sim
from credit_numba.dispatch.launch_cache import array_keys, replay
from credit_numba.dispatch.launch_cache.array_keys import Kind
from credit_numba.dispatch.launch_cache.guards import IN_FULL, UNLIKE
from credit_numba.dispatch.launch_cache.recording import Recording, listening
from credit_numba.dispatch.launch_cache.replay import Shortcut
from credit_numba.dispatch.torch_private import is_loaded, private
from credit_numba.gpu.driver import sparing_captures
from credit_numba.kernel.cache import BoundedCache

# By the keys of all the arguments, newest first. They differ in what a key omits, such as a number's value.
_known: BoundedCache[tuple[Shortcut, ...]] = BoundedCache(4096)
_ALIKE = 8
# By the first argument's shape alone, which nearly always suffices and takes a fraction of the time.
_latest: BoundedCache[Shortcut] = BoundedCache(1024)


def forget() -> None:
    """Drops every shortcut. Call it when a decision changes, as it does after tuning."""
    _known.clear()
    _latest.clear()


def call(
    site: Hashable,
    values: Sequence[Any],
    in_full: Callable[..., Any],
    arguments: tuple[Any, ...],
    names: Sequence[str] | None = None,
    stream: int | None = None,
    replayer: Callable[[Recording, Sequence[Any], Kind], Shortcut | None] | None = None,
) -> Any:
    """Returns `in_full(*arguments)`, through a shortcut if there is one.

    That call may depend only on `site`, `values` and its recording's `conditions`.
    An op gives its values' `names`, as far as it knows them. A kernel gives None, and perhaps a `stream`.
    A pipeline makes its own shortcuts, with `replayer`.
    """
    # Dynamo may have given up on this function, and then it would still trace the shortcut.
    if is_loaded("torch._dynamo"):
        import torch

        if torch.compiler.is_dynamo_compiling() or private.get_eval_frame_callback():
            return in_full(*arguments)
    if listening.get() is not None or sim.active() is not None:
        return in_full(*arguments)
    hint: Hashable
    try:
        latest = _latest.get(hint := (site, getattr(values[0], "shape", None)))
    except (LookupError, RuntimeError, TypeError):  # the full path has a clearer error, if one is due
        hint = latest = None
    try:
        result = UNLIKE if latest is None else latest(values, stream)
        if result is UNLIKE:
            kind, key = (None, None) if hint is None else array_keys.at_call(site, values)
            result = IN_FULL if kind is None else _try_known(key, hint, values, stream)
    except (struct.error, OverflowError):  # a number that needs another type; nothing has been launched
        result = IN_FULL
    if result is IN_FULL:
        return in_full(*arguments)
    if result is not UNLIKE:
        return result

    assert kind is not None
    with sparing_captures():
        token = listening.set(recording := Recording())
        try:
            result = in_full(*arguments)
        finally:
            listening.reset(token)
        if names is None:
            found = (replayer or replay.of_kernel)(recording, values, kind)
        else:
            found = replay.of_op(recording, values, kind, names, result)
    if found:
        for condition in recording.conditions:
            found = _only_while(condition, found)
        _known.add(key, (found, *_known.get(key, ())[: _ALIKE - 1]))
        _latest.add(hint, found)
    return result


def _only_while(condition: Callable[[], bool], shortcut: Shortcut) -> Shortcut:
    return lambda values, stream: shortcut(values, stream) if condition() else UNLIKE


def _try_known(key: Hashable, hint: Hashable, values: Sequence[Any], stream: int | None) -> Any:
    for shortcut in _known.get(key, ()):
        if (result := shortcut(values, stream)) is not UNLIKE:
            _latest.add(hint, shortcut)
            return result
    return UNLIKE
