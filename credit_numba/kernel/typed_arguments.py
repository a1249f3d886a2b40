"""Arguments whose Numba type their numbers and buffers do not show.

Each is a tuple of those parts, so code that moves, copies or packs leaves needs no case for it.
"""

from collections.abc import Iterable
from typing import Any, Self


class Typed(tuple[Any, ...]):
    numba_type: Any

    def __new__(cls, parts: Iterable[Any], numba_type: Any) -> Self:
        typed = super().__new__(cls, parts)
        typed.numba_type = numba_type
        return typed

    def _make(self, parts: Iterable[Any]) -> Self:
        """The same kind of argument with other parts. Named tuples have a method of this name too."""
        return type(self)(parts, self.numba_type)


class EnumArgument(Typed):
    """A member of an enumeration. Its one part is the member's value."""


class RecordArgument(Typed):
    """Its one part is a 0-d array, of which the kernel gets only the address."""


class PointerArgument(Typed):
    """Its one part is an address, or a 1-D array of all that the kernel may reach from that address."""


class StructArgument(Typed):
    """A value of a type that an extension defines. Its one part is a named tuple of the type's fields."""
