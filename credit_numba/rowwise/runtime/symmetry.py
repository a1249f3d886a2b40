"""Whether a function treats all columns alike, so that a row's elements may be read in any order."""

from credit_numba.rowwise.frontend.batch import ALONG_ROW
from credit_numba.rowwise.frontend.trace import Traced
from credit_numba.rowwise.ir.core import Cast, Constant, Input, Scalar, Spread
from credit_numba.rowwise.ir.node import ancestors
from credit_numba.rowwise.primitives.branch import Branch
from credit_numba.rowwise.primitives.elementwise import Operation, Variable
from credit_numba.rowwise.primitives.reduce import OverRows, Reduce
from credit_numba.rowwise.primitives.usually import Usually

# Exact types, so that a new primitive counts as knowing its column until it is listed.
_SYMMETRIC = {Input, Scalar, Constant, Cast, Spread, Operation, Variable, Branch, Usually, Reduce, OverRows}


def is_symmetric(traced: Traced) -> bool:
    nodes, roots = traced.graph.nodes, [output.node for output in traced.outputs]
    needed = ancestors(nodes, [*roots, *[position for position, _ in traced.requirements]])
    # A reshape adds no node, and shows only in a result's labels.
    is_flat = all((label or 0) >= ALONG_ROW for result in traced.results for label in result.labels)
    return is_flat and all(type(nodes[at].primitive) in _SYMMETRIC for at in needed)
