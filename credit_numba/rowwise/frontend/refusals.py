"""Errors for what a row function cannot do, pointing at the user's line."""

import traceback
from pathlib import Path

import numpy as np

from credit_numba.errors import RowFunctionError
from credit_numba.location import PACKAGE

_NOT_THE_USERS = (PACKAGE, Path(np.__file__).parent)
_OWN_ELEMENT = "each element may depend only on its own column and on whole-row statistics"

SCAN = f"a scan makes each element depend on those before it, but {_OWN_ELEMENT}"
SORT = f"a sort or selection compares elements across the row, but {_OWN_ELEMENT}"
STENCIL = (
    f"a stencil, slice or shift reads other columns, but {_OWN_ELEMENT}; mask with credit.columns(x) instead"
)
BRANCH = (
    "`if`, `while`, `and`, `or`, `not` and Python's `max` need the value now, but it is known only when the "
    "kernel runs; use np.where, np.maximum or the operators & | ~, or pass a bool, which specialises"
)
INDEX_OUTSIDE = (
    "a row function's index is outside its row, or an integer's exponent is negative; keep an index between "
    "-len(x) and len(x) - 1, as with np.clip or np.where, and raise floats to negative powers"
)
NEEDS_NUMBER = (
    "this needs a Python number, but the value is known only when the kernel runs; use NumPy's "
    "functions, such as np.sqrt for math.sqrt, or take an int that shapes the code from a closure"
)
ARRAY_OR_SCALAR = (
    "{name} is an array to the caller and a scalar in each row, so a test of its type has no one answer; "
    "pass it as [..., 1], or pass a bool to branch on"
)

_KINDS = {
    SCAN: "cumsum cumprod cumulative_sum cumulative_prod nancumsum nancumprod accumulate",
    SORT: "sort argsort partition argpartition median percentile quantile unique searchsorted nonzero",
    STENCIL: "diff ediff1d gradient convolve correlate roll flip pad concatenate take",
}
_REASONS = {name: reason for reason, names in _KINDS.items() for name in names.split()}


def refusal(reason: str) -> RowFunctionError:
    frames = [
        frame
        for frame in traceback.extract_stack()
        if not any(Path(frame.filename).is_relative_to(folder) for folder in _NOT_THE_USERS)
    ]
    line = frames[-1]
    return RowFunctionError(f"{line.filename}:{line.lineno}, in {line.name}: {reason}\n    {line.line}")


def unsupported(name: str) -> RowFunctionError:
    reason = _REASONS.get(name, "it is not among the elementwise operations and reductions that compile")
    return refusal(f"`{name}` cannot be part of a row function: {reason}")


def require_constant(name: str, value: object) -> None:
    if hasattr(type(value), "is_row"):
        raise refusal(
            f"{name} must be known at compile time, and a number passed as an argument is not; "
            "write it out, or take it from a closure"
        )


def check_axis(axis: object) -> None:
    require_constant("axis", axis)
    if isinstance(axis, np.ndarray) or axis not in (None, -1, 0, (-1,), (0,)):
        raise refusal(f"axis is {axis!r}, but the body sees one row; leave it out, or use -1")
