"""Values in nested tuples, lists and dictionaries, as a loop's state or a path's result."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from credit_numba.kernel.nested import MOST_NESTING
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.graph import MOST_OPERATIONS, current_graph
from credit_numba.rowwise.frontend.made import Made, settled
from credit_numba.rowwise.frontend.tracer import Tracer

_NUMERIC = (Tracer, bool, int, float, np.generic, np.ndarray)


def flatten(value: Any) -> tuple[list[Any], Any]:
    """The arrays and numbers, and a structure that holds all the rest."""
    leaves: list[Any] = []
    visits = iter(range(MOST_OPERATIONS))

    def describe(part: Any, depth: int) -> Any:
        if depth > MOST_NESTING or next(visits, None) is None:
            raise refusals.refusal(
                f"this value is nested over {MOST_NESTING} deep, or has over {MOST_OPERATIONS:,} parts, "
                "which is the limit; put its numbers in an array"
            )
        if isinstance(part := settled(part), _NUMERIC):
            leaves.append(part)
            return None
        if isinstance(part, dict):
            return type(part), {key: describe(part[key], depth + 1) for key in sorted(part, key=repr)}
        if isinstance(part, tuple | list):
            return type(part), [describe(member, depth + 1) for member in part]
        return None, part

    return leaves, describe(value, 0)


def unflatten(leaves: Sequence[Any], structure: Any) -> Any:
    return _built(iter(leaves), structure)


def _built(leaves: Iterator[Any], structure: Any) -> Any:
    if structure is None:
        return next(leaves)
    kind, members = structure
    if kind is None:
        return members
    if isinstance(members, dict):
        return {key: _built(leaves, member) for key, member in members.items()}
    return getattr(kind, "_make", kind)([_built(leaves, member) for member in members])


def are_alike(first: Any, second: Any) -> bool:
    """Of two structures. A list may stand for a tuple."""
    if first is None or second is None:
        return first is second
    (kind, members), (other_kind, others) = first, second
    if kind is None or other_kind is None:
        return kind is other_kind and (members is others or (isinstance(members, str) and members == others))
    if isinstance(members, dict) or isinstance(others, dict):
        if type(members) is not type(others) or list(members) != list(others):
            return False
        members, others = list(members.values()), list(others.values())
    return len(members) == len(others) and all(map(are_alike, members, others))


def copied(value: Any) -> Any:
    """The same value, in arrays that may be updated in place."""
    leaves, structure = flatten(value)
    return unflatten([own_copy(leaf) for leaf in leaves], structure)


def own_copy(leaf: Any) -> Any:
    if isinstance(leaf := settled(leaf), Tracer):
        return leaf.renewed()
    if type(leaf) is not np.ndarray:
        return leaf
    return Made(leaf.copy()) if leaf.ndim and current_graph() else leaf.copy()


def shown(value: Any) -> str:
    """Its nesting and shapes, for a message."""
    leaves, structure = flatten(value)
    names = [f"array{leaf.shape}" if getattr(leaf, "shape", ()) else "number" for leaf in leaves]
    return repr(unflatten(names, structure)).replace("'", "")[:200]
