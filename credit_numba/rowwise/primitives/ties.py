"""An extreme whose gradient goes to one element, where ties would share it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from credit_numba.rowwise.frontend.tracer import Tracer, bind
from credit_numba.rowwise.primitives.elementwise import Variable
from credit_numba.rowwise.primitives.group import reduce_groups, repeat
from credit_numba.rowwise.primitives.reduce import reduce


@dataclass(frozen=True)
class FirstOfTies(Variable):
    """Its first operand. The gradient of each run of `size` is moved to where its second is true.

    So the search for that place costs nothing in a forward pass, or where the extreme's gradient cancels.
    """

    size: int

    def vjp(self, operand: int, g: Any, y: Any, *xs: Any) -> Any:
        g = Tracer(g.graph, g.graph.spread(g.position, y.size))
        total = (
            reduce("add", g) if self.size == y.size else repeat(reduce_groups("add", g, self.size), self.size)
        )
        return np.where(xs[1], total, 0)


def first_of_ties(row: Tracer, is_first: Tracer, size: int) -> Any:
    return bind(FirstOfTies(0, size), row, is_first) if size > 1 else row
