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
    highest = operands[0]
    for each in operands[1:]:
        if each.level > highest.level:
            highest = each
        elif each.level is Level.ELEMENT and each.extent != highest.extent:
            raise MalformedGraphError(f"operands have the extents {highest.extent} and {each.extent}")
    return highest if highest.dtype is dtype else Type(dtype, highest.level, highest.extent)


def elements(dtype: np.dtype, extent: int) -> Type:
    return Type(dtype, Level.ELEMENT, extent)


def require_elements(*operands: Type) -> int:
    """Their common extent."""
    require(all(each.level == Level.ELEMENT for each in operands), "an operand is not a row")
    return broadcast(operands[0].dtype, operands).extent
