"""Under dynamic shapes: whether a result's rows keep step with the arguments', or tie the graph to them.

A body is Python, and may do anything with `len(x)`, so it is traced at a few other lengths to find out.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from credit_numba.errors import ArgumentError
from credit_numba.kernel.buffer import blank
from credit_numba.rowwise.frontend.batch import is_inside_row
from credit_numba.rowwise.runtime.layout import Layout
from credit_numba.rowwise.runtime.op_impl import Arguments, OpImpl
from credit_numba.torch.arrays import axis_lengths, result_shapes, stand_ins

_LONG = 2**20
_TRIALS: tuple[Callable[[int, int], int], ...] = (
    lambda length, width: 2,
    lambda length, width: length + 1,
    lambda length, width: 2 * length,
    lambda length, width: length * -(-_LONG // width),
)


def stay_dynamic(op: OpImpl, layout: Layout, arguments: Arguments) -> bool:
    """Whether the trials let the graph run at other lengths. If they do not, this guards it."""
    if op.watched is None or (op.origin is not None and not op.origin.with_value):
        return False  # a shipped op's results, and all gradients, have their arguments' lengths
    symbolic = {
        label: length
        for label, length in axis_lengths(layout, arguments).items()
        if is_inside_row(label) and isinstance(length, torch.SymInt)
    }
    if not symbolic:
        return False
    verdicts = list(_verdicts(op, layout, stand_ins(arguments), set(symbolic)))
    if verdicts and all(verdicts):
        return True
    for length in symbolic.values():
        if length.node.hint is None:
            raise ArgumentError(
                f"the shapes of {op.name}'s results depend on the length of its rows, which here depends on "
                "data; call it outside the compiled function, or pad the rows to a known length"
            )
        int(length)  # which guards on it
    return False


def _verdicts(op: OpImpl, layout: Layout, blanks: Arguments, changing: set[Any]) -> Iterator[bool]:
    width = max(length for label, length in axis_lengths(layout, blanks).items() if label in changing)
    for trial in _TRIALS:
        others = dict(blanks)
        for name, labels in layout.arguments.items():
            axes = zip(labels, np.shape(blanks[name]), strict=True)
            shape = tuple(trial(length, width) if label in changing else length for label, length in axes)
            others[name] = blank(shape, blanks[name].dtype)
        try:
            found = op.layout(others)
        except Exception:  # the body may raise anything, and would do so again if it met these lengths
            continue
        yield _is_like(layout, others, found.shapes) and _dtypes(found) == _dtypes(layout)


def _dtypes(layout: Layout) -> list[np.dtype]:
    return [dtype for _, dtype in layout.results]


def _is_like(layout: Layout, arguments: Arguments, shapes: Any) -> bool:
    return [list(shape) for shape in shapes] == result_shapes(layout, arguments)


def check_promise(op: OpImpl, layout: Layout, arguments: Arguments, results: list[torch.Tensor]) -> None:
    """The trials cannot see every length, and compiled code must not get a shape that it did not expect."""
    if not _is_like(layout, arguments, [result.shape for result in results]):
        raise ArgumentError(
            f"{op.name} returns other shapes at this length of row than the graph was compiled for; "
            "compile it with dynamic=False, or use torch._dynamo.mark_static on the rows' axis"
        )
