"""Warm calls. The first call with some layouts is recorded, and later ones repeat it at other addresses.

The full path checks a call and decides everything. Its arguments' glances hold all that those decisions
depend on, so equal glances need neither again.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from credit_numba import sim
from credit_numba.dispatch import glances, replay
from credit_numba.dispatch.glances import Glance
from credit_numba.dispatch.recording import Recording, listening
from credit_numba.dispatch.replay import MISSED, UNSEEN, Shortcut
from credit_numba.kernel.cache import BoundedCache

_known: BoundedCache[Shortcut] = BoundedCache(4096)
_OP = object()  # in place of a kernel's stream


def forget() -> None:
    """For when a decision changes, as by tuning."""
    _known.clear()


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
            return self.setdefault(kind, array_kind.glance)
        if glances.is_number(kind):
            return self.setdefault(kind, self._at_number)
        if kind in (str, type(None)) or issubclass(kind, np.dtype) or kind.__name__ == "dtype":
            return self.setdefault(kind, _by_value)
        return _unknown


# An op checks its numbers and computes with them. A kernel's go straight to the GPU.
_OF_OP, _OF_KERNEL = _Glances(_by_value), _Glances(_by_type)


def call(
    key: list[Any],
    values: Sequence[Any],
    in_full: Callable[..., Any],
    arguments: tuple[Any, ...],
    stream: Any = _OP,
) -> Any:
    """`in_full(*arguments)`, which depends only on `values` and on what is in `key`. It extends `key`.

    A kernel gives its `stream`: a handle, or None for its arrays' own.
    """
    if (torch := sys.modules.get("torch")) and torch.compiler.is_dynamo_compiling():
        return in_full(*arguments)
    table, words = _OF_OP if stream is _OP else _OF_KERNEL, []
    try:
        for value in values:
            part, word = table[type(value)](value)
            key.append(part)
            words.append(word)
        shortcut = _known.get(whole_key := tuple(key), replay.unseen)
    except (LookupError, RuntimeError, TypeError):  # the full path has a clearer error, if one is due
        shortcut = replay.missed
    if listening.get() is not None or sim.active() is not None:
        return in_full(*arguments)
    if (result := shortcut(words, values if stream is _OP else stream)) is MISSED:
        return in_full(*arguments)
    if result is not UNSEEN:
        return result
    token = listening.set(recording := Recording())
    try:
        result = in_full(*arguments)
    finally:
        listening.reset(token)
    if stream is _OP:
        found = replay.of_op(recording, values, words, result, otherwise=shortcut)
    else:
        found = replay.of_kernel(recording, values)
    if found:
        _known.add(whole_key, found)
    return result
