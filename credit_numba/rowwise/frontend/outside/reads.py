"""Tells whether any value that a body could read from outside has changed."""

import functools
import hashlib
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from credit_numba.rowwise.frontend.outside.walk import C_METHODS, OpaqueError, Walk


class Reads:
    """What a body, which is the first of `functions`, and the functions that are passed to it can read.

    `obstacle` names a value that cannot be compared, if there is one. Then nothing counts as unchanged.
    """

    def __init__(self, functions: Iterable[Any]) -> None:
        walk, self.obstacle = Walk(), ""
        try:
            walk.run(functions)
        except OpaqueError as error:
            self.obstacle = str(error)
        self._checks = [] if self.obstacle else walk.checks
        self._evidence = walk.evidence
        if not (self.obstacle or self.are_unchanged()):
            self.obstacle = "an attribute that is a new value each time"

    def add(self, read: Callable[[], Any]) -> None:
        """A value that a run has turned out to depend on."""
        if not any(known is read for known, _ in self._checks):
            self._checks.append((read, read()))

    def are_unchanged(self) -> bool:
        try:
            for read, value in self._checks:
                if (now := read()) is not value and not _is_same(now, value):
                    return False
        except Exception:  # a property may raise anything, and the body will raise it again
            return False
        return not self.obstacle

    @functools.cached_property
    def digest(self) -> str:
        """Of the code and the plain values, so it is the same in another process."""
        return hashlib.sha256(repr(self._evidence).encode()).hexdigest()


def _is_same(now: Any, value: Any) -> bool:
    if now is value:
        return True
    if (kind := type(value)) is not type(now):
        return False
    if isinstance(value, tuple):
        return len(now) == len(value) and all(map(_is_same, now, value))
    if isinstance(value, float | complex | np.generic):
        return np.array(now).tobytes() == np.array(value).tobytes()  # -0.0 equals 0.0, and NaN nothing
    return (kind in (int, str, bytes, types.MethodType, *C_METHODS) or isinstance(value, np.dtype)) and (
        now == value
    )
