"""`credit.rowwise`: one row's mathematics, callable on whole arrays."""

from collections.abc import Callable, Collection
from typing import Any, overload

from credit_numba.rowwise.function import RowFunction
from credit_numba.rowwise.op import Op
from credit_numba.rowwise.pickling import UserOp


@overload
def rowwise(function: Callable[..., Any], *, per_row: str | Collection[str] = ()) -> Op: ...
@overload
def rowwise(*, per_row: str | Collection[str] = ()) -> Callable[[Callable[..., Any]], Op]: ...
def rowwise(function: Callable[..., Any] | None = None, *, per_row: str | Collection[str] = ()) -> Any:
    """Compile a NumPy function of one row into one clustered kernel over all rows.

    `[..., N]` arguments are rows, `[N]` is shared by all rows, and `[..., 1]` is one value per row.
    Arguments named in `per_row` are one value per row as `[...]` too.
    """
    decorate = row_op(per_row=(per_row,) if isinstance(per_row, str) else tuple(per_row), widens=True)
    return decorate if function is None else decorate(function)


def row_op(**rules: Any) -> Callable[[Callable[..., Any]], Op]:
    """`rowwise` with any of the `Rules`."""

    def decorate(function: Callable[..., Any]) -> Op:
        made = RowFunction.of(function, **rules)
        return (Op if made.watched is None else UserOp)(made)._wrapping(function)

    return decorate
