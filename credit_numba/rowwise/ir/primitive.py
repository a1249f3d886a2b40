"""What the compiler needs to know of each kind of node.

A primitive is a frozen dataclass, and its fields are its static parameters. A field called `extent` is
replaced by a run-time size when the kernel's program is cut out, so that one kernel serves many widths.
"""

import abc
import enum
import functools
import re
from typing import Any, ClassVar

import numpy as np

from credit_numba.rowwise.ir.types import MalformedGraphError, Type


@functools.cache
def _snake_case(name: str) -> str:
    return re.sub(r"(?<!^)([A-Z])", r"_\1", name).lower()


class Reach(enum.Enum):
    """Which elements of its operands one element of the result depends on."""

    NONE = "it has no rows among its operands, or belongs to its own place"
    OWN = "the one in its own column"
    WINDOW = "some at other columns"
    GROUP = "those of its group of neighbours"
    PREFIX = "all on one side of it"
    ROW = "all"


class Primitive(abc.ABC):
    """`graph` is a `Builder` and `rewrite` a `Rewrite`. Their operands are positions in the graph."""

    reach: ClassVar[Reach]

    @property
    def op(self) -> str:
        return _snake_case(type(self).__name__)

    @property
    def description(self) -> str:
        """What `explain` calls it, if it is a step of a pass."""
        return self.op.replace("_", " ")

    @abc.abstractmethod
    def infer(self, *types: Type) -> Type:
        """The result's type. It raises if the operands' types do not suit."""

    def reference(self, *arrays: np.ndarray) -> Any:
        """The meaning, which the NumPy route runs. Arrays are `[rows, extent]`, or `[rows, 1]`.

        Only a primitive that reaches its own column may be given an array that has yet to be broadcast.
        """
        raise MalformedGraphError(f"{self.op} exists only in kernels")

    def vjp(self, operand: int, g: Any, y: Any, *xs: Any) -> Any:
        """What the gradient `g` of the result `y` adds to that of `xs[operand]`, or None. All are tracers.

        It is asked only about float operands of a float result.
        """
        raise MalformedGraphError(f"{self.op} has no rule for its gradient")

    def expand(self, *xs: Any) -> Any:
        """The same value from other primitives, on tracers, or None if this one stays."""
        return None

    def simplify(self, rewrite: Any, *operands: int) -> int:
        return rewrite.graph.add(self, *operands)

    def lower(self, rewrite: Any, *operands: int) -> int:
        """The same value from the forms that a kernel has: see `ir.steps`."""
        return rewrite.graph.add(self, *operands)

    def reindexed(self, graph: Any, operands: tuple[int, ...], index: int) -> int | None:
        """The elements at the columns `index`, if they can be had without computing the others."""
        return None

    def picked(self, y: Any, column: Any) -> Any:
        """`y[column]` by a shorter way, on tracers and before any gradient is taken, or None."""
        return None

    def sliced(self, y: Any, start: int, step: int, count: int) -> Any:
        """The same for a slice."""
        return None
