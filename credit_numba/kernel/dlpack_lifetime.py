"""Releases the arrays that a call has borrowed through DLPack as soon as the call returns.

Counting references is not enough: Numba's compiler leaves exceptions in reference cycles, and their
tracebacks keep the frames of its callers. JAX would refuse to donate an argument until those were collected.
"""

import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

_of_call: ContextVar[list["weakref.ref[DLPackOwner]"] | None] = ContextVar("owners", default=None)


class DLPackOwner:
    """Keeps a borrowed array alive. Its capsule is never marked as used, so dropping it frees the memory."""

    def __init__(self, array: Any, capsule: Any) -> None:
        self.array, self.capsule = array, capsule
        if (owners := _of_call.get()) is not None:
            owners.append(weakref.ref(self))  # so that scratch can go back sooner


def call_and_release_capsules(
    function: Callable[..., Any], given: tuple[Any, ...], named: dict[str, Any]
) -> Any:
    owners: list[weakref.ref[DLPackOwner]] = []
    token = _of_call.set(owners)
    try:
        return function(*given, **named)
    finally:
        _of_call.reset(token)
        for reference in owners:
            if (owner := reference()) is not None:
                owner.capsule = None
