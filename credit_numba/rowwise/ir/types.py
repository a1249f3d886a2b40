"""The type of a value: its dtype, how often it changes, and how many elements it has in each row."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Level(enum.IntEnum):
    """How often a value changes."""

    CALL = 0  # constants, scalar arguments, and what the host computes from them
    ROW = 1
    ELEMENT = 2


class Type(NamedTuple):
    """Values are flat. Only the frontend knows of a row with several axes."""

    dtype: np.dtype
    level: Level
    extent: int = (
        0  # the length of an ELEMENT value. In a `Program` it is a position among the run-time sizes.
    )


class MalformedGraphError(AssertionError):
    """A fault in the compiler, and not in the user's function."""


def require(condition: object, what: str) -> None:
    if not condition:
        raise MalformedGraphError(what)


def broadcast(dtype: np.dtype, operands: Sequence[Type]) -> Type:
    """Lower levels broadcast to higher ones. Extents never do: that takes a `View`."""
    extents = {each.extent for each in operands if each.level == Level.ELEMENT}
    if len(extents) > 1:
        raise MalformedGraphError(f"operands have the extents {sorted(extents)}")
    return Type(dtype, max([each.level for each in operands]), *extents)


def elements(dtype: np.dtype, extent: int) -> Type:
    return Type(dtype, Level.ELEMENT, extent)


def require_elements(*operands: Type) -> int:
    """Their common extent."""
    require(all(each.level == Level.ELEMENT for each in operands), "an operand is not a row")
    return broadcast(operands[0].dtype, operands).extent
