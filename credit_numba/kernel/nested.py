"""Arguments and results in nested tuples. A buffer is a leaf, although it is a tuple."""

from collections.abc import Callable, Iterator
from typing import Any

from credit_numba.kernel.buffer import Buffer


def is_branch(argument: Any) -> bool:
    return isinstance(argument, tuple) and not isinstance(argument, Buffer)


def leaves(argument: Any) -> Iterator[Any]:
    if is_branch(argument):
        for member in argument:
            yield from leaves(member)
    else:
        yield argument


def map_leaves(function: Callable[[Any], Any], argument: Any) -> Any:
    if not is_branch(argument):
        return function(argument)
    members = [map_leaves(function, member) for member in argument]
    return argument._make(members) if hasattr(argument, "_make") else tuple(members)
