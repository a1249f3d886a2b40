"""Arguments and results in nested tuples. A buffer is a leaf, although it is a tuple."""

from collections.abc import Callable, Iterator
from typing import Any

from credit_numba.errors import ArgumentError
from credit_numba.kernel.buffer import Buffer

MOST_NESTING = 32


def is_branch(argument: Any) -> bool:
    return isinstance(argument, tuple) and not isinstance(argument, Buffer)


def check_nesting(name: str, argument: Any) -> None:
    """Call it before anything that recurses into a caller's tuple."""
    level = [argument]
    for _ in range(MOST_NESTING + 1):
        if not (branches := {id(each): each for each in level if is_branch(each)}):
            return
        level = [member for branch in branches.values() for member in branch]
    raise ArgumentError(f"{name} has tuples nested over {MOST_NESTING} deep, which is the limit; flatten it")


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
